"""The built-in refiner."""

from colmap_plugins.errors import InputError
from colmap_plugins.hookspecs import hookimpl
from colmap_plugins.options import MatchOptions
from colmap_plugins.refinement.refiner import refine
from colmap_plugins.scene.frames import image_frames
from colmap_plugins.types import Features, Matches


class Refiner:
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
        return refine(frames1, frames2, matches, has_frames=has_frames and options.refiner != "rrwhm")
