"""The `graph` command."""

from pathlib import Path

import click

from colmap_plugins.errors import InputError
from colmap_plugins.outputs import check_output, replacing


@click.command()
@click.argument("database", type=click.Path(path_type=Path))
@click.option(
    "--output",
    "-o",
    type=click.Path(path_type=Path, dir_okay=False),
    help="Export to a .graphml, .gexf or .csv file, or to a COLMAP pair list (.txt).",
)
@click.option(
    "--lists",
    type=click.Path(path_type=Path),
    metavar="FOLDER",
    help="Write an image list for each component or community, to map them apart.",
)
@click.option(
    "--by",
    type=click.Choice(["component", "community"]),
    default="component",
    show_default=True,
    help="What each image list holds.",
)
@click.option(
    "--min-inliers", type=click.IntRange(min=0), default=15, show_default=True, help="The least for a link."
)
@click.option(
    "--config",
    "configs",
    multiple=True,
    metavar="NAME",
    help="Link only pairs of this two-view configuration, such as calibrated. Repeatable.",
)
@click.option("--include-failed", is_flag=True, help="Also export the pairs that were tried but do not link.")
@click.option("--overwrite", is_flag=True, help="Replace existing outputs.")
def graph(
    database: Path,
    output: Path | None,
    lists: Path | None,
    by: str,
    min_inliers: int,
    configs: tuple[str, ...],
    include_failed: bool,
    overwrite: bool,
) -> None:
    """Explain or export the match graph of DATABASE, which is only read."""
    from colmap_plugins.database import Database
    from colmap_plugins.graph import export
    from colmap_plugins.graph.analysis import Analysis
    from colmap_plugins.graph.loading import read_graph
    from colmap_plugins.graph.verdict import count, judge

    if output:
        write = export.writer_for(output)
        check_output(output, overwrite=overwrite, inputs=[database])
    if lists:
        lists = lists.resolve() if ".." in lists.parts else lists  # or the guards would look elsewhere
        export.check_list_folder(lists)
        check_output(lists, overwrite=overwrite or not any(lists.glob("*")), inputs=[database])
        if output and output.resolve().is_relative_to(lists.resolve()):
            raise InputError(f"{output} is inside {lists}, which is for the image lists alone")
    with Database(database) as opened:
        analysis = Analysis(opened, min_inliers=min_inliers, configs=configs or None)
        pairs = analysis.graph
        if include_failed:
            pairs = read_graph(opened, min_inliers=min_inliers, configs=configs or None, include_failed=True)
        click.echo(judge(analysis))
    if output:
        with replacing(output, overwrite=overwrite) as scratch:
            write(export.annotate(analysis, pairs), scratch)
        click.echo(f"\nWrote {count(len(pairs.edges), 'pair')} to {output}")
    if lists:
        parts = analysis.components if by == "component" else analysis.communities
        groups = [part for part in parts if len(part) > 1]
        export.write_image_lists(groups, lists, by)
        click.echo(f"\nWrote {count(len(groups), 'image list')} to {lists}")
