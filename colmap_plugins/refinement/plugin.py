"""The built-in refiner."""

import numpy as np

from colmap_plugins.errors import InputError
from colmap_plugins.hookspecs import hookimpl
from colmap_plugins.kernels.frame_trust import layout_of, trusted_layouts
from colmap_plugins.kernels.frames import image_frames
from colmap_plugins.kernels.pairs import first_occurrences
from colmap_plugins.options import MatchOptions
from colmap_plugins.refinement.refiner import refine
from colmap_plugins.types import Collection, Demand, Features, Matches

# Frames that keep under this share of the strict matches may be wrong. Right ones keep more than there were.
_DOUBTFUL_SHARE = 0.75
# Even trusted frames are doubted where this share of the features is strictly matched; chance gives up to 3%.
_CLEAR_SHARE = 0.05
_DOUBTING_GAIN = 1.2  # positions overrule frames only with clearly more matches


class Refiner:
    @hookimpl
    def start_run(self, collection: Collection, options: MatchOptions) -> None:
        if options.refiner != "none":
            collection.demands.add(Demand.PROPOSALS)
        if options.refiner in ("auto", "rrwm"):
            collection.demands.add(Demand.AGREEING_FRAMES)
        is_needed = options.refiner == "auto" and not options.dry_run
        self._trusted_layouts = trusted_layouts(collection) if is_needed else set()

    @hookimpl
    def refine_matches(
        self, features1: Features, features2: Features, matches: Matches, options: MatchOptions
    ) -> Matches | None:
        if options.refiner == "none":
            return None
        frames1, has_frames1 = features1.derive(image_frames)
        frames2, has_frames2 = features2.derive(image_frames)
        has_frames = has_frames1 and has_frames2
        if options.refiner == "rrwm" and not has_frames and len(matches.indices):
            name = (features2 if has_frames1 else features1).image.name
            raise InputError(
                f"the keypoints of {name} have no scale and orientation, which rrwm needs; use rrwhm"
            )
        has_frames &= options.refiner != "rrwhm"
        max_ratio = options.max_ratio or 0.0
        refined = refine(frames1, frames2, matches, has_frames=has_frames, max_ratio=max_ratio)
        num_strict = np.count_nonzero(matches.strict)
        if options.refiner != "auto" or len(refined.indices) >= _DOUBTFUL_SHARE * num_strict:
            return refined
        is_trusted = has_frames and {layout_of(features1), layout_of(features2)} <= self._trusted_layouts
        if is_trusted and num_strict < _CLEAR_SHARE * max(len(features1), len(features2)):
            return refined
        if has_frames:
            by_positions = refine(frames1, frames2, matches, has_frames=False, max_ratio=max_ratio)
            refined = (
                by_positions if len(by_positions.indices) > _DOUBTING_GAIN * len(refined.indices) else refined
            )
        if not is_trusted and len(refined.indices) < options.min_num_inliers <= num_strict / 2:
            # Triangles miss a weak pair across a wide baseline. Epipolar geometry, held tight, may not.
            return _distinct_unconfirmed(frames1, frames2, matches)
        return refined


def _distinct_unconfirmed(frames1: np.ndarray, frames2: np.ndarray, matches: Matches) -> Matches:
    """The best strict match at each place. Repeated keypoints would let chance link a pair."""
    matches = matches.select(matches.strict)
    matches = matches.select(np.argsort(-matches.scores, kind="stable"))
    for side, frames in enumerate((frames1, frames2)):
        matches = matches.select(first_occurrences(frames[matches.indices[:, side], :2].astype(np.int64)))
    return matches._replace(strict=np.zeros_like(matches.strict))
