"""The built-in verifier."""

from collections.abc import Iterator

from colmap_plugins.hookspecs import hookimpl
from colmap_plugins.kernels.chunks import Chunk, ChunkMatches
from colmap_plugins.options import MatchOptions
from colmap_plugins.types import Features, Matches, TwoViewGeometry
from colmap_plugins.verification.two_view import estimate_two_view_geometry, verify_chunk


class Verifier:
    @hookimpl
    def verify_matches(
        self, features1: Features, features2: Features, matches: Matches, options: MatchOptions
    ) -> TwoViewGeometry:
        return estimate_two_view_geometry(features1, features2, matches, options)

    def verify_matches_in(
        self, chunk: Chunk, matches: ChunkMatches, options: MatchOptions
    ) -> Iterator[TwoViewGeometry]:
        return verify_chunk(chunk, matches, options)
