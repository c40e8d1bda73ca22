"""What each command did."""

import math
from dataclasses import dataclass, field
from typing import Any

from colmap_plugins.verdicts import Finding, Verdict, count

_NAMES_SHOWN = 5  # enough to recognise a group by, and they fit on one line


@dataclass
class ExtractSummary:
    database: str
    num_images: int = 0  # photos of the folder that now have features
    num_extracted: int = 0  # of those, in this run
    left_out: dict[str, str] = field(default_factory=dict)  # the cause, by photo
    changes: dict[str, list[str]] = field(default_factory=dict)  # the photos, by what was new about them
    seconds: float = 0.0
    cancelled: bool = False

    def __str__(self) -> str:
        verb = "Stopped after extracting" if self.cancelled else "Extracted"
        lines = [f"{verb} {self.num_extracted:,} photos in {self.seconds:.1f} s."]
        if self.num_images > self.num_extracted:
            lines.append(f"{self.num_images - self.num_extracted:,} more were in {self.database} already.")
        return "\n".join(lines + _left_out(self.left_out))


@dataclass
class ExportSummary:
    folder: str
    model: str  # the one that was exported
    num_images: int
    num_points: int
    has_masks: bool
    seconds: float

    def __str__(self) -> str:
        return (
            f"Exported {self.num_images:,} images{', their masks' if self.has_masks else ''} and "
            f"{self.num_points:,} points to {self.folder} in {self.seconds:.1f} s."
        )


@dataclass
class Summary:
    """Of matching."""

    database: str
    num_images: int = 0
    num_matched: int = 0  # pairs matched or verified in this run
    num_verified: int = 0  # of those, pairs that link their images
    num_inliers: int = 0  # in those pairs
    num_stored: int = 0  # scheduled pairs that were already finished
    num_pruned: int = 0
    num_skipped: int = 0  # pairs that lack the features to be matched
    num_deep_tries: int = 0  # pairs that the deep pass tried, which no count above includes
    num_deep_links: int = 0  # of those, pairs that now link their images
    seconds: float = 0.0
    cancelled: bool = False
    plugins: list[str] = field(default_factory=list)  # users' plugins, in call order
    #: Names of the images in each linked group of the whole database, the largest group first.
    components: list[list[str]] = field(default_factory=list)
    isolated_images: list[str] = field(default_factory=list)
    unusable_images: dict[str, str] = field(default_factory=dict)  # name: reason
    planned_pairs: list[tuple[str, str]] = field(default_factory=list)  # only in a dry run

    def __str__(self) -> str:
        lines = [
            f"{'Stopped after matching' if self.cancelled else 'Matched'} {self.num_matched:,} pairs of "
            f"{self.num_images:,} images in {self.seconds:.1f} s: "
            f"{self.num_verified:,} verified, with {self.num_inliers:,} inliers."
        ]
        if self.num_deep_links:
            lines.append(f"The deep pass linked {self.num_deep_links:,} of {self.num_deep_tries:,} pairs.")
        if self.num_stored:
            lines.append(
                f"Skipped {self.num_stored:,} finished pairs; "
                "--reverify checks them again and --rematch replaces them."
            )
        if self.num_pruned:
            lines.append(f"Pruned {self.num_pruned:,} pairs; a later run can still try them.")
        if self.num_skipped:
            lines.append(f"Could not try {self.num_skipped:,} pairs, for lack of usable features.")
        for number, names in enumerate(self.components[:_NAMES_SHOWN], 1):
            lines.append(f"Component {number}: {len(names):,} images ({some_of(names)}).")
        if len(self.components) > _NAMES_SHOWN:
            lines.append(f"{len(self.components) - _NAMES_SHOWN:,} smaller components; --json lists them.")
        if self.isolated_images:
            lines.append(f"Left out: {len(self.isolated_images):,} images ({some_of(self.isolated_images)}).")
        if self.unusable_images:
            lines.append(
                f"Unusable: {len(self.unusable_images):,} images ({some_of([*self.unusable_images])})."
            )
        return "\n".join(lines)


@dataclass
class ControlPoint:
    name: str
    num_marks: int = 0  # in registered photos, that agree on where it is
    wrong_marks: list[str] = field(default_factory=list)  # the photos whose marks do not
    is_used: bool = False
    ground_pixel: float = 0.0  # metres that a pixel covers there
    #: Metres east, north and up from the survey to the model; empty if the marks do not locate it.
    error: list[float] = field(default_factory=list)
    #: The same under a fit to the other points, which shows what to expect between them.
    error_left_out: list[float] = field(default_factory=list)

    @property
    def status(self) -> str:
        return "used" if self.is_used else "wrong" if self.error else "not located"

    def __str__(self) -> str:
        if not self.error:
            return "no two marks in registered photos agree on where it is"
        text = f"{math.hypot(*self.error):.3f} m off"
        if not self.is_used:
            text += ", so it was ignored"
        elif self.error_left_out:
            text += f", and {math.hypot(*self.error_left_out):.3f} m when left out of the fit"
        return text + (f"; ignored its mark in {some_of(self.wrong_marks)}" if self.wrong_marks else "")


@dataclass
class Georeference:
    """How a model fits its control points or GPS. Errors are standard deviations, for independent noise."""

    num_fixes: int
    #: Latitude, longitude and altitude. Empty if the model does not fit its GPS.
    origin: list[float] = field(default_factory=list)
    median_residual: float = 0.0  # in metres
    gps_offset: float = 0.0  # its horizontal part, which no datum of heights affects
    scale_error: float = 0.0  # as a share
    heading_error: float = 0.0  # in degrees; also that of the slope along the path
    roll_error: float = 0.0  # in degrees, about the path's longest axis
    is_roll_from_cameras: bool = False  # from how they were held, since the fixes lie near a line
    wrong_fixes: dict[str, float] = field(default_factory=dict)  # by photo, its residual
    control_points: list[ControlPoint] = field(default_factory=list)  # if the model was fitted to those
    control_failure: str = ""  # why it was not, although some were given

    def __str__(self) -> str:
        if not self.origin:
            cause = self.control_failure or "its GPS fixes lie too close together, or do not fit it"
            return f"It is not in metres: {cause}."
        fit = f"a median of {self.median_residual:.2f} m from its GPS"
        if self.control_points:
            fit = f"fitted to {sum(point.is_used for point in self.control_points)} control points"
        text = (
            f"It is in metres east, north and up, {fit}. "
            f"The scale is known to {self.scale_error:.2%}, the heading to {self.heading_error:.2f} degrees "
            f"and the roll to {self.roll_error:.2f}."
        )
        if self.is_roll_from_cameras:
            text += " The fixes lie near a line, so the roll comes from how the camera was held."
        if self.wrong_fixes:
            names = list(self.wrong_fixes)
            text += f" Ignored the GPS of {count(len(names), 'photo')}: {some_of(names)}."
        return text + "".join(f"\n    {point.name}: {point}." for point in self.control_points)


@dataclass
class ModelVerdict:
    path: str
    num_images: int
    num_points: int
    num_shared: int = 0  # images that were given the camera of another
    principal_points: dict[int, list[float]] = field(default_factory=dict)  # those that moved, by camera id
    mean_error: float = 0.0  # of reprojection, in pixels
    median_angle: float = 0.0  # of triangulation, in degrees
    is_usable: bool = True
    doubts: list[Finding] = field(default_factory=list)  # folds, misplaced photos, calibration and so on
    georeference: Georeference | None = None  # if it has control points, or three photos with GPS

    @property
    def measures(self) -> str:
        return (
            f"{count(self.num_points, 'point')}, with a mean reprojection error of {self.mean_error:.2f} "
            f"pixels and a median triangulation angle of {self.median_angle:.1f} degrees"
        )


@dataclass
class MapSummary:
    database: str
    num_images: int = 0
    num_pairs: int = 0  # that the mapper saw
    #: Two names, and a filter's reason.
    removed_pairs: list[tuple[str, str, str]] = field(default_factory=list)
    models: list[ModelVerdict] = field(default_factory=list)  # the largest first
    unregistered: dict[str, str] = field(default_factory=dict)  # why each photo is in no model
    verdict: Verdict | None = None  # on all models together; None if cancelled
    seconds: float = 0.0
    cancelled: bool = False

    @property
    def has_usable_model(self) -> bool:
        return any(model.is_usable for model in self.models)

    def __str__(self) -> str:
        lines = []
        if self.removed_pairs:
            lines.append(
                f"Kept {count(len(self.removed_pairs), 'pair')} from the mapper; --json gives the reasons."
            )
        for model in self.models:
            share = f"{model.num_images:,} of {self.num_images:,} images"
            lines.append(f"Model {model.path}: {share}, {model.num_points:,} points.")
            lines += [f"  {model.georeference}"] if model.georeference else []
        if num_shared := sum(model.num_shared for model in self.models):
            lines.append(
                f"{num_shared:,} photos without a focal length turned out to share another's camera."
            )
        if any(model.principal_points for model in self.models):
            lines.append(
                "The principal point was refined, which makes the poses more accurate. Some splat trainers "
                "ignore it, so give them the folder that `colmap-plugins export` writes."
            )
        if self.verdict:
            lines.append(f"\n{self.verdict}" if lines else str(self.verdict))
        elif not self.models:
            lines.append("Stopped before a model was built.")
        return "\n".join(lines)


@dataclass
class RunSummary:
    matching: Summary
    mapping: MapSummary
    models: list[ModelVerdict] = field(default_factory=list)  # the largest first
    report: str = ""
    verdict: str = ""  # the headline of `mapping.verdict`
    seconds: dict[str, float] = field(default_factory=dict)  # by stage
    lookalikes: Any = None  # what `remove_lookalikes` removed
    left_out: dict[str, str] = field(default_factory=dict)  # the cause, by photo
    changes: dict[str, list[str]] = field(default_factory=dict)  # the photos, by what was new about them
    cancelled: bool = False
    is_up_to_date: bool = False  # nothing was new, so `models` and `verdict` are the earlier run's

    def __str__(self) -> str:
        if self.is_up_to_date:
            return f"Nothing is new, so nothing was changed; --overwrite maps again. {self.verdict}"
        lines = [self.matching, self.lookalikes, *_left_out(self.left_out)]
        lines.append(f"Time: {', '.join(f'{stage} {time:.1f} s' for stage, time in self.seconds.items())}.")
        lines += [self.report and f"Report: {self.report}", self.mapping]
        return "\n".join(str(line) for line in lines if line)


def _left_out(causes: dict[str, str]) -> list[str]:
    return [f"Could not use {len(causes):,} photos; --json lists them with their causes."] if causes else []


def some_of(names: list[str]) -> str:
    return ", ".join(names[:_NAMES_SHOWN]) + (", ..." if len(names) > _NAMES_SHOWN else "")
