"""COLMAP's own commands: we extract, match and map, and hand the rest to COLMAP or pycolmap."""

import difflib
import importlib.metadata
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import click

from colmap_plugins.cli.colmap.executable import find_colmap, hand_over, has_command, read_help
from colmap_plugins.cli.colmap.matchers import MATCHERS, run_matcher
from colmap_plugins.cli.colmap.spellings import RENAMED, read_flags
from colmap_plugins.cli.colmap.table import NeedsColmap
from colmap_plugins.cli.flags import dry_run_flag, json_flag, matching_flags, to_arguments
from colmap_plugins.cli.stages import print_result
from colmap_plugins.errors import InputError
from colmap_plugins.options import did_you_mean

#: By command, its module and what it does. Each is a function there, and imports what only it needs.
_OURS = {
    "feature_extractor": ("extractor", "Extract SIFT features."),
    "mapper": ("mapper", "Build models."),
    "automatic_reconstructor": ("automatic", "Extract, match and map."),
}
_SINCE_3_12 = "global_mapper", "view_graph_calibrator", "rig_configurator"  # which a real COLMAP may lack
_NEEDS = {
    "patch_match_stereo": "the COLMAP program, built with CUDA, and an NVIDIA GPU",
    "gui": "the COLMAP program, built with Qt, and a display",
    "delaunay_mesher": "the COLMAP program, built with CGAL",
    "advancing_front_mesher": "the COLMAP program, built with CGAL",
}
_colmap_flags = click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="[COLMAP'S FLAGS]")


class ColmapGroup(click.Group):
    """A group that also answers to every command of COLMAP's."""

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in MATCHERS:
            return _matcher_command(cmd_name)
        if cmd_name == "help":
            return click.Command(cmd_name, callback=lambda: click.echo(ctx.get_help()))
        if cmd_name == "version":
            return click.Command(cmd_name, callback=lambda: click.echo(versions()))
        if cmd_name in self.commands or difflib.get_close_matches(cmd_name, self.commands, cutoff=0.75):
            return self.commands.get(cmd_name)
        return _ForwardedCommand(cmd_name)

    def format_help(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        formatter.write(f"{_version_banner()}\n\n")  # wrappers read COLMAP's version from it
        super().format_help(ctx, formatter)
        with formatter.section("COLMAP's commands"):
            rows = [(name, matcher.description) for name, matcher in MATCHERS.items()]
            rows += [(name, description) for name, (_, description) in _OURS.items()]
            others = "Runs on the colmap on PATH. Without one, the common sparse commands run on pycolmap."
            formatter.write_dl([*rows, ("any other", others)])


def versions() -> str:
    """COLMAP's first, since that is what a script that takes us for it looks for."""
    return f"{_version_banner()}\ncolmap-plugins, version {importlib.metadata.version('colmap-plugins')}"


def _version_banner() -> str:
    if colmap := find_colmap():
        return read_help(colmap).partition("\n\n")[0]
    try:
        version = importlib.metadata.version("pycolmap")
    except importlib.metadata.PackageNotFoundError:  # it is pycolmap-cuda12, or built from source
        version = importlib.import_module("pycolmap").__version__
    return f"COLMAP {version} -- through pycolmap"


def _matcher_command(name: str) -> click.Command:
    matcher = MATCHERS[name]

    @click.command(
        name,
        help=matcher.description,
        epilog=_list_flags(matcher.flags),
        context_settings={"ignore_unknown_options": True},
    )
    @_colmap_flags
    @matching_flags
    @dry_run_flag
    @json_flag
    def command(arguments: tuple[str, ...], as_json: bool, **flags: Any) -> None:
        own = to_arguments(flags)
        try:
            summary = run_matcher(name, read_flags(arguments, matcher.flags), own)
        except NeedsColmap as error:
            if own or as_json:
                raise InputError(f"{error}, and it would not know the flags of colmap-plugins") from error
            if not (colmap := find_colmap()):
                raise InputError(f"{error}, and none is on PATH") from error
            click.echo(f"{error}: handing over to {colmap}.", err=True)
            hand_over(colmap, name, arguments)
        print_result(summary, flags["dry_run"], as_json)

    return command


class _ForwardedCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.args = args
        return args

    def invoke(self, ctx: click.Context) -> None:
        name = str(self.name)
        colmap = find_colmap()
        if colmap and name not in _OURS and (name not in _SINCE_3_12 or has_command(colmap, name)):
            hand_over(colmap, name, ctx.args)
        from colmap_plugins.cli.colmap.fields import HelpRequested

        try:
            run_command(name, ctx.args)
        except NeedsColmap as error:
            if not colmap:
                raise InputError(f"{error}, and none is on PATH") from error
            click.echo(f"{error}: handing over to {colmap}.", err=True)
            hand_over(colmap, name, ctx.args)
        except HelpRequested as request:
            click.echo(f"{_version_banner()}\n\n{_list_flags(request.args[0])}".replace("\b\n", ""))


def run_command(name: str, arguments: Sequence[str]) -> None:
    """One of COLMAP's other than a matcher, without its program."""
    if name in _OURS:
        command = getattr(importlib.import_module(f"{__package__}.{_OURS[name][0]}"), name)
    else:
        from colmap_plugins.cli.colmap.standins import STANDINS, run_standin

        if name not in STANDINS:
            advice = "" if name in _NEEDS else did_you_mean(name, [*MATCHERS, *_OURS, *STANDINS])
            needs = _NEEDS.get(name, "the COLMAP program, if it is one of that program's commands")
            raise InputError(f"{name!r} needs {needs}, and no colmap is on PATH{advice}")
        command = partial(run_standin, name)
    try:
        command(arguments)
    except InputError:
        raise
    except (ValueError, RuntimeError, IndexError) as error:  # pycolmap's failed checks
        raise InputError(f"{name}: {error}") from error


def _list_flags(flags: Iterable[str]) -> str:
    older = {new: f" (or --{old})" for old, new in RENAMED.items()}
    lines = (f"  --{flag} arg{older.get(flag, '')}" for flag in ("project_path", *flags))
    return "\n".join(["\b", "COLMAP's flags:", *lines])  # click does not rewrap a paragraph that starts so
