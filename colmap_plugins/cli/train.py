"""`colmap-plugins train`."""

from pathlib import Path

import click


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
