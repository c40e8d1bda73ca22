"""The built-in refiner."""

import numpy as np

from colmap_plugins.errors import InputError
from colmap_plugins.hookspecs import hookimpl
from colmap_plugins.kernels.chunks import Chunk, ChunkMatches
from colmap_plugins.kernels.frame_trust import FrameConventions
from colmap_plugins.kernels.frames import has_frames, keypoint_frames
from colmap_plugins.kernels.pairs import first_occurrences
from colmap_plugins.kernels.pinning import Pinned, pin
from colmap_plugins.options import DeepOptions, MatchOptions
from colmap_plugins.refinement.refiner import refine_chunk
from colmap_plugins.types import Collection, Demand, Features, Matches

# Frames that keep under this share of the strict matches may be wrong. Right ones keep more than there were.
_DOUBTFUL_SHARE = 0.75
# Even trusted frames are doubted where this share of the features is strictly matched; chance gives up to 3%.
_CLEAR_SHARE = 0.05
_DOUBTING_GAIN = 1.2  # positions overrule frames only with clearly more matches


class Refiner:
    _conventions: FrameConventions | None = None  # if frames are used

    @hookimpl
    def start_run(self, collection: Collection, options: MatchOptions) -> None:
        if options.refiner != "none":
            collection.demands.add(Demand.PROPOSALS)
        if options.refiner in ("auto", "rrwm"):
            collection.demands.add(Demand.AGREEING_FRAMES)
        is_needed = options.refiner in ("auto", "rrwm") and not options.dry_run
        self._conventions = FrameConventions.of(collection) if is_needed else None

    @hookimpl
    def refine_matches(
        self, features1: Features, features2: Features, matches: Matches, options: MatchOptions
    ) -> Matches | None:
        if options.refiner == "none":
            return None
        return self.refine_matches_in(
            Chunk.of_pair(features1, features2), ChunkMatches.join([matches]), options
        ).of(0)

    def refine_matches_in(self, chunk: Chunk, matches: ChunkMatches, options: MatchOptions) -> ChunkMatches:
        if options.refiner == "none":
            return matches
        images, max_ratio = chunk.derive(self._pin_frames), options.max_ratio or 0.0
        framed = chunk.by_side(has_frames)
        if isinstance(options, DeepOptions):
            from colmap_plugins.refinement.outliers import mark_supported

            seeded = mark_supported(images, chunk.pairs, matches)
            return refine_chunk(images, chunk.pairs, seeded, framed[:, 0] & framed[:, 1], np.inf)[0]
        if options.refiner == "rrwm":
            for image in chunk.pairs[~framed & (matches.counts > 0)[:, None]].tolist():
                name = chunk.features[image].image.name
                raise InputError(
                    f"the keypoints of {name} have no scale and orientation, which rrwm needs; use rrwhm"
                )
        by_frames = framed[:, 0] & framed[:, 1] & (options.refiner != "rrwhm")
        refined, num_strict = refine_chunk(images, chunk.pairs, matches, by_frames, max_ratio)
        is_doubtful = refined.counts < _DOUBTFUL_SHARE * num_strict
        if options.refiner != "auto" or not is_doubtful.any():
            return refined

        is_trusted = by_frames & chunk.by_side(self._is_trusted).all(axis=1)
        is_doubtful &= ~is_trusted | (num_strict >= _CLEAR_SHARE * chunk.by_side(len).max(axis=1))
        if len(rows := np.flatnonzero(is_doubtful & by_frames)):
            by_positions = refine_chunk(
                images, chunk.pairs[rows], matches.take(rows), ~by_frames[rows], max_ratio
            )[0]
            is_better = by_positions.counts > _DOUBTING_GAIN * refined.counts[rows]
            refined = refined.replace(rows[is_better], by_positions.take(is_better))
        # Triangles miss a weak pair across a wide baseline. Epipolar geometry, held tight, may not.
        is_missed = (refined.counts < options.min_num_inliers) & (num_strict >= 2 * options.min_num_inliers)
        rows = np.flatnonzero(is_doubtful & ~is_trusted & is_missed)
        return refined.replace(
            rows,
            ChunkMatches.join(
                _distinct_unconfirmed(*chunk.both(row), matches.of(row)) for row in rows.tolist()
            ),
        )

    def _is_trusted(self, features: Features) -> bool:
        return bool(self._conventions and self._conventions.trusts(features))

    def _pin_frames(self, features: Features) -> Pinned:
        known = self._conventions
        return pin(features.derive(known.frames) if known else keypoint_frames(features.keypoints))


def _distinct_unconfirmed(features1: Features, features2: Features, matches: Matches) -> Matches:
    """The best strict match at each place. Repeated keypoints would let chance link a pair."""
    matches = matches.select(matches.strict)
    matches = matches.select(np.argsort(-matches.scores, kind="stable"))
    for side, features in enumerate((features1, features2)):
        places = features.keypoints[matches.indices[:, side], :2].astype(np.int64)
        matches = matches.select(first_occurrences(places))
    return matches._replace(strict=np.zeros_like(matches.strict))
