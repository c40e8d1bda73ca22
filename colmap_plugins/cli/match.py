"""`colmap-plugins match` and `colmap-plugins plugins`."""

from pathlib import Path
from typing import Any

import click

from colmap_plugins.cli.matching_flags import (
    dry_run_flag,
    json_flag,
    match_arguments,
    matching_flags,
    print_summary,
)
from colmap_plugins.pipeline.summary import Summary


@click.command()
@click.argument("database", type=click.Path(path_type=Path))
@matching_flags
@dry_run_flag
@json_flag
def match(database: Path, as_json: bool, **flags: Any) -> None:
    """Choose, match and verify the pairs of a COLMAP database."""
    from colmap_plugins.pipeline import run

    print_result(run.match(database, **match_arguments(flags)), flags["dry_run"], as_json)


def print_result(summary: Summary, is_dry_run: bool, as_json: bool) -> None:
    """A dry run's standard output is a pair list that reads back, so it is UTF-8 in any locale."""
    if is_dry_run and not as_json:
        from colmap_plugins.scene.lists import format_pairs

        click.echo("".join(format_pairs(summary.planned_pairs)).encode(), nl=False)
        click.echo(
            f"{len(summary.planned_pairs):,} pairs, of which {summary.num_stored:,} are finished.", err=True
        )
    else:
        print_summary(summary, as_json)


@click.command()
@click.option("--plugin", "given", multiple=True, metavar="FILE_OR_MODULE", help="Load this one too.")
def plugins(given: tuple[str, ...]) -> None:
    """List the plugins in call order, with their hooks."""
    from colmap_plugins.plugins.calling import Hooks
    from colmap_plugins.plugins.loading import load_plugins

    hooks = Hooks(load_plugins(given))
    width = max(len(plugin.name) for plugin in hooks.plugins)
    for plugin in hooks.plugins:
        click.echo(
            f"{plugin.name:{width}}  {plugin.origin:9}  {', '.join(hooks.implemented_by(plugin.name))}"
        )
