"""Training the pruner on a matched database."""

import os
from pathlib import Path

from threadpoolctl import threadpool_limits

from colmap_plugins.formats.database import Database
from colmap_plugins.kernels.compiling import announcing_compilation
from colmap_plugins.options import MatchOptions
from colmap_plugins.outputs import check_output, replacing
from colmap_plugins.pipeline.collection import DatabaseCollection
from colmap_plugins.pipeline.workers.memory import cache_limit
from colmap_plugins.similarity.training import train_on_stored


def train_pruner(
    database: str | os.PathLike,
    output: str | os.PathLike,
    *,
    overwrite: bool = False,
    threads: int | None = None,
    seed: int = 0,
) -> None:
    """Save a model for `match(pruner_model=...)`. The database is only read."""
    options, output = MatchOptions(pairs="exhaustive", threads=threads, seed=seed), Path(output)
    check_output(output, overwrite=overwrite, inputs=[Path(database)])
    with (
        Database(database) as opened,
        announcing_compilation(),
        threadpool_limits(1),
        replacing(output, overwrite=overwrite) as scratch,
    ):
        train_on_stored(
            DatabaseCollection(opened, cache_limit(options), threads=options.num_threads), options
        ).save(scratch)
