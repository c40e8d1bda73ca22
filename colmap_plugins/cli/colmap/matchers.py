"""COLMAP's matcher commands. The command line and pycolmap's functions both come through here."""

import dataclasses
import logging
import os
import re
import shlex
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from colmap_plugins.cli.colmap.spellings import LOG_FLAGS, Setting, require
from colmap_plugins.cli.colmap.table import MATCHER_TYPE, TABLE, to_options
from colmap_plugins.cli.flags import stage_flags, to_arguments
from colmap_plugins.errors import InputError
from colmap_plugins.options import ExtractOptions, MapOptions, MatchOptions, Options
from colmap_plugins.pipeline.plugins.loading import as_list

if TYPE_CHECKING:
    from colmap_plugins.summaries import Summary

logger = logging.getLogger(__name__)
FLAGS_VARIABLE = "COLMAP_PLUGINS_FLAGS"
_SHARED_SECTIONS = ("FeatureMatching", "SiftMatching", "AlikedMatching", "LomaMatching", "TwoViewGeometry")


class MatcherCommand(NamedTuple):
    description: str
    options: dict[str, Any]  # what the command itself implies; without `pairs`, its input names them
    section: str = ""
    bare_flags: tuple[str, ...] = ()

    @property
    def flags(self) -> list[str]:
        sections = (self.section, *_SHARED_SECTIONS)
        prefixed = [name for section in sections for name in TABLE if name.startswith(f"{section}.")]
        return ["database_path", *self.bare_flags, MATCHER_TYPE, *prefixed, "default_random_seed", *LOG_FLAGS]


MATCHERS = {
    "exhaustive_matcher": MatcherCommand("Match every pair.", {"pairs": "exhaustive"}, "ExhaustiveMatching"),
    "sequential_matcher": MatcherCommand(
        "Match neighbours by name.", {"pairs": "sequential"}, "SequentialMatching"
    ),
    "spatial_matcher": MatcherCommand(
        "Match neighbours by position.", {"pairs": "spatial"}, "SpatialMatching"
    ),
    "vocab_tree_matcher": MatcherCommand(
        "Match similar images, without a vocabulary tree.",
        {"pairs": "mined"},
        "VocabTreeMatching",
    ),
    "transitive_matcher": MatcherCommand(
        "Match neighbours' neighbours.", {"pairs": "transitive"}, "TransitiveMatching"
    ),
    "matches_importer": MatcherCommand(
        "Match listed pairs, or import listed matches.",
        {},
        "ImagePairsMatching",
        ("match_list_path", "match_type"),
    ),
    "geometric_verifier": MatcherCommand(
        "Verify stored matches.", {}, bare_flags=("batch_size", "num_threads", "rig_verification")
    ),
}


def run_matcher(command: str, settings: Mapping[str, Setting], own: Mapping[str, Any]) -> "Summary":
    """Run a command, with COLMAP's settings and our own arguments."""
    settings = dict(settings)
    database = require(settings, "database_path")
    implied = MATCHERS[command].options
    if "pairs" not in implied and "pairs" in own:
        raise InputError(f"{command} takes its pairs from its input, so it has no option pairs")
    arguments = with_environment(MatchOptions, {"deep_pass": False} | implied | to_options(settings), own)
    if "pairs" not in implied:
        arguments.pop("pairs", None)

    # Imported last, so that a bad flag fails at once.
    from colmap_plugins.cli.colmap import jobs

    if command == "matches_importer":
        kind = settings["match_type"].text if "match_type" in settings else "pairs"
        return jobs.import_list(database, require(settings, "match_list_path"), kind, **arguments)
    if command == "geometric_verifier":
        return jobs.verify_stored(database, **arguments)
    return jobs.match_pairs(database, **arguments)


def with_environment(
    stage: type[Options], from_colmap: Mapping[str, Any], own: Mapping[str, Any]
) -> dict[str, Any]:
    """A stage's keyword arguments. Ours override the environment's, and those COLMAP's. Plugins add up."""
    given = environment_arguments()
    names = {option.name for option in dataclasses.fields(stage)} | (
        set() if stage is MapOptions else {"scheduler"}
    )
    arguments = {**from_colmap, **{name: value for name, value in given.items() if name in names}, **own}
    for name in ("plugins", "disable_plugins"):
        arguments[name] = [*as_list(own.get(name, ())), *given.get(name, ())]
    return arguments


def environment_arguments() -> dict[str, Any]:
    """The keyword arguments, of any stage, that the environment gives as flags."""
    if not (text := os.environ.get(FLAGS_VARIABLE, "").strip()):
        return {}
    logger.warning("%s: %s", FLAGS_VARIABLE, text)
    parser = click.command(add_help_option=False)(
        stage_flags(ExtractOptions, MatchOptions, MapOptions)(lambda: None)
    )
    try:
        return to_arguments(parser.make_context(FLAGS_VARIABLE, _split_flags(text)).params)
    except click.ClickException as error:
        raise InputError(f"{FLAGS_VARIABLE}: {error.format_message()}") from error
    except ValueError as error:
        raise InputError(f"{FLAGS_VARIABLE}: {error}") from error


def _split_flags(text: str) -> list[str]:
    """As a shell does, but a backslash escapes only white space and quotes: in Windows paths it stays."""
    protected = re.sub(r"""\\(?![\s'"])""", "\0", text)  # no variable can hold NUL
    return [word.replace("\0", "\\") for word in shlex.split(protected)]
