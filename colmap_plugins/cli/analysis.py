"""The commands that read a matched database: `graph`, `report`, `prune` and `train`."""

from pathlib import Path

import click

from colmap_plugins.cli.flags import json_flag, print_summary
from colmap_plugins.errors import InputError
from colmap_plugins.outputs import check_output, replacing
from colmap_plugins.verdicts import count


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
    from colmap_plugins.formats.database import Database
    from colmap_plugins.graph import export
    from colmap_plugins.graph.analysis import Analysis
    from colmap_plugins.graph.loading import to_networkx
    from colmap_plugins.graph.verdict import judge
    from colmap_plugins.view_graph import ViewGraph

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
            pairs = to_networkx(ViewGraph.read(opened, include_failed=True), min_inliers, configs or None)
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


@click.command()
@click.argument("database", type=click.Path(path_type=Path))
@click.option(
    "--images",
    type=click.Path(path_type=Path),
    metavar="FOLDER",
    help="The folder that features were extracted from. With it, the report shows the photos.",
)
@click.option(
    "--output",
    "-o",
    type=click.Path(path_type=Path, dir_okay=False),
    default="report.html",
    show_default=True,
    help="The page to write.",
)
@click.option(
    "--model",
    type=click.Path(path_type=Path),
    metavar="FOLDER",
    help="Show and judge this COLMAP model, or the numbered ones in this folder.",
)
@click.option("--overwrite", is_flag=True, help="Replace an existing page.")
@json_flag
def report(
    database: Path, images: Path | None, output: Path, model: Path | None, overwrite: bool, as_json: bool
) -> None:
    """Write a page that shows whether DATABASE will make one model, or whether a model is right."""
    from colmap_plugins.report import write_report

    verdict = write_report(database, output, images=images, model=model, overwrite=overwrite)
    if as_json:
        print_summary(verdict, as_json)
    else:
        click.echo(f"{verdict}\n" if model else f"{verdict.headline} {verdict.text}")
        click.echo(f"Wrote {output}")
    if model and not verdict.has_usable_model:
        raise InputError(f"{model} holds no usable model")


@click.command()
@click.argument("database", type=click.Path(path_type=Path))
@click.option(
    "--output",
    "-o",
    type=click.Path(path_type=Path),
    required=True,
    metavar="NEW_DATABASE",
    help="Where to write the copy.",
)
@click.option("--overwrite", is_flag=True, help="Replace an existing output.")
@json_flag
def prune(database: Path, output: Path, overwrite: bool, as_json: bool) -> None:
    """Copy DATABASE without the false pairs between look-alike structures, and list them."""
    from colmap_plugins.lookalikes import remove_lookalikes

    summary = remove_lookalikes(database, output, overwrite=overwrite)
    if not as_json:
        for pair in summary.removed:
            click.echo(pair)
    print_summary(summary, as_json)


@click.command()
@click.argument("database", type=click.Path(path_type=Path))
@click.option("--output", required=True, type=click.Path(path_type=Path, dir_okay=False), metavar="MODEL")
@click.option("--overwrite", is_flag=True, help="Replace an existing model.")
@click.option("--threads", type=int, metavar="N", help="[default: all processors]")
@click.option("--seed", type=int, default=0, metavar="N")
def train(database: Path, output: Path, overwrite: bool, threads: int | None, seed: int) -> None:
    """Train the pruner on a matched database, for --pruner-model on others."""
    from colmap_plugins.pipeline.training import train_pruner

    train_pruner(database, output, overwrite=overwrite, threads=threads, seed=seed)
    click.echo(f"Wrote {output}.")
