"""The hooks. A plugin implements any of them, and may leave out arguments that it does not need.

Users' plugins are called before the built-in ones, in the order given. A hook either *replaces*
(the first answer that is not None wins), *chains* (each plugin gets what the one before it left) or
*observes* (every plugin is called).

Worker hooks run on several threads at once, or on a cluster, to which their plugin is pickled after
`start_run`. The others run on the thread that started the command.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pluggy

if TYPE_CHECKING:
    import numpy as np
    import pycolmap

    from colmap_plugins.options import ExtractOptions, MapOptions, MatchOptions
    from colmap_plugins.summaries import MapSummary, ModelVerdict, Summary
    from colmap_plugins.types import Collection, Features, Image, Matches, Outcome, Pixels, TwoViewGeometry
    from colmap_plugins.view_graph import ViewGraph

    Batch = Sequence[tuple[int, int]] | np.ndarray
    Schedule = Generator[Batch, list[Outcome], None] | Iterable[Batch]

PROJECT = "colmap_plugins"
hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)

PAIR_HOOKS = ("match_features", "refine_matches", "verify_matches", "match_guided")  # on workers


@hookspec(firstresult=True)
def extract_features(
    image: Image, pixels: Pixels, mask: np.ndarray | None, options: ExtractOptions
) -> tuple[np.ndarray, np.ndarray | None] | Features | None:
    """Find a photo's features. Replaces; worker.

    Return (N, 2), (N, 4) or (N, 6) keypoints, and (N, D) uint8 or float descriptors or None. `mask` is
    (H, W) uint8 and 0 where the photo is to be ignored; features there are dropped afterwards.
    """


@hookspec
def start_run(collection: Collection, options: MatchOptions) -> None:
    """Prepare, before any pair is scheduled. Observes; coordinating thread."""


@hookspec(firstresult=True)
def schedule_pairs(collection: Collection, options: MatchOptions) -> Schedule | None:
    """Choose the pairs to try. Replaces; coordinating thread.

    Return or yield batches of image id pairs. A generator hears what became of each batch:
    `outcomes = yield batch` gives one `Outcome` per distinct pair, in the batch's order. Pairs may be
    reversed or repeated, and a pair of one image is dropped. Large batches keep many threads busy.
    Wrap a generator in a `CountedSchedule` for progress to show the time left.
    """


@hookspec
def prune_pairs(pairs: np.ndarray, collection: Collection, options: MatchOptions) -> np.ndarray | None:
    """Drop pairs before they are matched. Chains; coordinating thread.

    `pairs` is (K, 2) image ids, the smaller first. Return K booleans, True to keep, or None to keep
    all. Pairs that are already stored pass through here too, so that a resumed run decides as the
    interrupted one did; pruning one never removes its rows.
    """


@hookspec(firstresult=True)
def match_features(
    features1: Features, features2: Features, options: MatchOptions
) -> Matches | np.ndarray | None:
    """Propose correspondences, as `Matches` or (M, 2) feature indices. Replaces; worker."""


@hookspec
def refine_matches(
    features1: Features, features2: Features, matches: Matches, options: MatchOptions
) -> Matches | np.ndarray | None:
    """Return better matches, or None to leave them. Chains; worker. Not called on stored matches."""


@hookspec(firstresult=True)
def verify_matches(
    features1: Features, features2: Features, matches: Matches, options: MatchOptions
) -> TwoViewGeometry | None:
    """Estimate the geometry of a pair that has at least `min_num_inliers` matches. Replaces; worker."""


@hookspec(firstresult=True)
def match_guided(
    features1: Features, features2: Features, geometry: TwoViewGeometry, options: MatchOptions
) -> Matches | np.ndarray | None:
    """With `guided_matching`, return the inliers to store for a verified pair. Replaces; worker."""


@hookspec
def pair_verified(image1: Image, image2: Image, matches: np.ndarray, geometry: TwoViewGeometry) -> None:
    """Hear of each pair that this run verified, linked or not. Observes; coordinating thread."""


@hookspec
def batch_finished(outcomes: list[Outcome], collection: Collection) -> None:
    """Hear the outcomes that the scheduler is about to hear. Observes; coordinating thread."""


@hookspec
def run_finished(summary: Summary, collection: Collection) -> None:
    """Hear of the end of matching, after its last commit. Observes; coordinating thread."""


@hookspec
def filter_graph(graph: ViewGraph, options: MapOptions, progress: Callable[[int], None]) -> ViewGraph | None:
    """Return the graph with fewer pairs or inliers, or None to leave it. Chains; coordinating thread.

    The result is what the mapper sees. The database keeps every pair. `progress` is that of `map_images`.
    """


@hookspec(firstresult=True)
def map_images(
    graph: ViewGraph, database: Callable[[], Path], options: MapOptions, progress: Callable[[int], None]
) -> Iterable[pycolmap.Reconstruction] | None:
    """Build models from the filtered graph. Replaces; coordinating thread.

    `database()` writes the graph to a scratch database, which the plugin may change. `progress(count)`
    shows how many images are registered, and raises if the command has been cancelled.
    """


@hookspec
def model_finished(model: pycolmap.Reconstruction, verdict: ModelVerdict, summary: MapSummary) -> None:
    """Hear of each model once it is written, the largest first. Observes; coordinating thread."""
