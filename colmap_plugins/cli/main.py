"""The `colmap-plugins` command."""

import gc
import io
import logging
import os
import sys

import click

from colmap_plugins.cli import analysis, stages
from colmap_plugins.cli.colmap.commands import ColmapGroup, versions
from colmap_plugins.cli.colmap.shim import shim
from colmap_plugins.errors import ColmapPluginsError
from colmap_plugins.machine import interrupt_on_signals


def _print_versions(ctx: click.Context, _: click.Parameter, is_given: bool) -> None:
    if is_given:
        click.echo(versions())
        ctx.exit()


@click.group(
    cls=ColmapGroup,
    commands=[
        stages.demo,
        stages.run,
        stages.extract,
        stages.match,
        stages.map_images,
        stages.export,
        stages.plugins,
        analysis.train,
        analysis.prune,
        analysis.graph,
        analysis.report,
        shim,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.option(
    "-v", "--version", is_flag=True, expose_value=False, callback=_print_versions, help="Show the versions."
)
def cli() -> None:
    """From photos to a COLMAP model, fast."""


def main() -> None:
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):  # a name may lie outside the console's code page
            stream.reconfigure(errors="backslashreplace")
    logging.basicConfig(format="%(message)s")
    logging.getLogger("colmap_plugins").setLevel(logging.INFO)
    interrupt_on_signals()
    gc.set_threshold(200_000)  # importing Numba would otherwise spend a fifth of its time collecting
    try:
        sys.exit(cli(prog_name="colmap-plugins", standalone_mode=False))
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except click.Abort:
        print(
            "Interrupted. Finished work is saved; run the command again to resume.",
            file=sys.stderr,
            flush=True,
        )
        os._exit(130)  # the database is closed, and a slow plugin's thread need not finish
    except (ColmapPluginsError, OSError) as error:
        sys.exit(f"Error: {error}")
    except MemoryError:
        sys.exit("Error: out of memory. Finished work is saved; lower --memory or --threads and run again.")
    finally:
        gc.freeze()  # spares the interpreter a last collection of Numba's objects
