"""The flags of each stage, for every command that runs it."""

import dataclasses
import json
from collections.abc import Callable
from typing import Any

import click

from colmap_plugins.errors import InputError
from colmap_plugins.options import (
    EXTRACTORS,
    MAPPERS,
    MATCHERS,
    PRUNERS,
    REFINERS,
    ExtractOptions,
    MapOptions,
    MatchOptions,
    Options,
    did_you_mean,
)

_COMMON = (
    click.option(
        "--set", "settings", multiple=True, metavar="NAME=VALUE", help="Any option in docs/options.md."
    ),
    click.option("--plugin", "plugins", multiple=True, metavar="FILE_OR_MODULE", help="Load a plugin."),
    click.option("--disable-plugin", "disable_plugins", multiple=True, metavar="NAME", help="Leave one out."),
    click.option("--threads", type=int, metavar="N", help="[default: all processors]"),
    click.option("--seed", type=int, metavar="N", help="[default: 0]"),
)
_SCHEDULER = click.option(
    "--scheduler", metavar="ADDRESS", help="Work on the workers of this Dask scheduler."
)
_DEEP_PASS = click.option(
    "--deep-pass/--no-deep-pass",
    default=None,
    help="Whether to try much harder for photos that would be left out.  [default: deep-pass]",
)
_EXTRACTION = (
    click.option(
        "--extractor",
        type=click.Choice(EXTRACTORS),
        help="fast is our SIFT, and the default; colmap is COLMAP's.",
    ),
    click.option("--camera-model", metavar="NAME", help="As in COLMAP.  [default: SIMPLE_RADIAL]"),
    click.option("--single-camera", is_flag=True, default=None, help="All photos share their intrinsics."),
    click.option("--masks", metavar="FOLDER", help="NAME.png for each photo NAME, black where to ignore it."),
    click.option("--max-num-features", type=int, metavar="N", help="Features a photo.  [default: 8192]"),
    click.option(
        "--max-image-size", type=int, metavar="PIXELS", help="Reduce larger photos.  [default: 3200]"
    ),
    _SCHEDULER,
)
_MAPPING = (
    click.option(
        "--mapper", type=click.Choice(MAPPERS), help="fast is ours, and the default; colmap is COLMAP's."
    ),
    click.option(
        "--remove-lookalikes/--keep-lookalikes",
        default=None,
        help="Whether to keep false pairs between look-alike structures from the mapper.  [default: remove]",
    ),
    _DEEP_PASS,
    click.option("--gcp", metavar="FILE", help="Fit the model to ground control, in OpenDroneMap's format."),
    click.option("--overwrite", is_flag=True, default=None, help="Replace existing models and reports."),
)
_MATCHING = (
    click.option(
        "--pairs",
        metavar="auto|exhaustive|mined|sequential|spatial|FILE",
        help="Which pairs to try. auto, the default, tries all where that is cheap and mines otherwise.",
    ),
    click.option(
        "--budget", type=float, metavar="PAIRS_PER_IMAGE", help="Cap the pairs that mining matches."
    ),
    click.option("--matcher", type=click.Choice(MATCHERS), help="exact is the slow reference."),
    click.option(
        "--refiner", type=click.Choice(REFINERS), help="Graph matching; auto follows the keypoints."
    ),
    click.option("--pruner", type=click.Choice(PRUNERS), help="auto screens mined pairs only."),
    click.option("--pruner-model", metavar="FILE", help="Prune with a model saved by the train command."),
    click.option(
        "--guided-matching", is_flag=True, default=None, help="Match again under each pair's geometry."
    ),
    _DEEP_PASS,
    click.option("--min-num-inliers", type=int, help="Inliers that link a pair.  [default: 15]"),
    click.option("--max-error", type=float, metavar="PIXELS", help="An inlier's error.  [default: 4]"),
    click.option("--max-ratio", type=float, help="Store only matches that pass this ratio test."),
    click.option("--max-distance", type=float, help="Store only matches this near.  [default: 0.7]"),
    click.option("--memory", metavar="SIZE", help="Limit cached features, such as 4GiB."),
    _SCHEDULER,
    click.option(
        "--reverify", is_flag=True, default=None, help="Verify finished pairs' stored matches again."
    ),
    click.option("--rematch", is_flag=True, default=None, help="Replace finished pairs' matches."),
)
dry_run_flag = click.option(
    "--dry-run", is_flag=True, default=None, help="List the pairs, and write nothing."
)
json_flag = click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON.")


images_flag = click.option("--images", metavar="FOLDER", help="The photos that the features are from.")
_STAGES = {ExtractOptions: _EXTRACTION, MatchOptions: _MATCHING, MapOptions: _MAPPING}


def stage_flags(*stages: type[Options]) -> Callable[[Callable], Callable]:
    def decorate(command: Callable) -> Callable:
        for flag in reversed([*dict.fromkeys(flag for stage in stages for flag in _STAGES[stage]), *_COMMON]):
            command = flag(command)
        return command

    return decorate


matching_flags = stage_flags(MatchOptions)


def to_arguments(flags: dict[str, Any]) -> dict[str, Any]:
    """A function's keyword arguments, from the values of `stage_flags`."""
    arguments = {
        name: value for name, value in flags.items() if value not in (None, ()) and name != "settings"
    }
    return arguments | dict(map(_parse_setting, flags["settings"]))


def _parse_setting(setting: str) -> tuple[str, Any]:
    name, _, text = setting.partition("=")
    name = name.strip().replace("-", "_")
    annotations = {option.name: str(option.type) for stage in _STAGES for option in dataclasses.fields(stage)}
    if name not in annotations:
        raise InputError(f"--set {setting}: unknown option{did_you_mean(name, list(annotations))}")
    kind = {"bool": click.BOOL, "int": click.INT, "float": click.FLOAT}.get(
        annotations[name].removesuffix(" | None")
    )
    if not text.strip():  # which click would take for false
        raise InputError(
            f"--set {setting} needs a value, as in {name}={'true' if kind is click.BOOL else 'VALUE'}"
        )
    try:
        return name, kind.convert(text, None, None) if kind else text
    except click.BadParameter as error:
        raise InputError(f"--set {setting}: {error.message}") from error


def print_summary(summary: Any, as_json: bool) -> None:
    click.echo(json.dumps(dataclasses.asdict(summary)) if as_json else str(summary))
