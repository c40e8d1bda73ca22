"""The share of a `run` that goes to the deep pass. Comparing two runs would drown it in noise."""

import logging
import pkgutil
import shutil
import time
from contextlib import ExitStack
from unittest.mock import patch

import colmap_plugins as cp

from measuring import header, row
from scenes import parser
from stock_stages import has_one_camera

SCENES = "fountain", "castle", "sacre-coeur", "lund", "temple", "bonsai", "seneca", "oxford"
PARTS = (
    "pairing.plugin.link_weak_photos",
    "pairing.mining_run.link_weak_photos",
    "lookalikes.unfolding._is_torn",
    "lookalikes.unfolding._Plain.of",
    "lookalikes.unfolding._extended",
    "mapping.plugin.find_loose",
)


def timed(function, spent):
    def call(*arguments):
        start = time.perf_counter()
        result = function(*arguments)
        spent.append(time.perf_counter() - start)
        return result

    return call


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--scenes", nargs="+", default=SCENES)
    options = arguments.parse_args()
    logging.disable(logging.WARNING)
    header("Scene", "Run, s", "Time added", "Tries in `match`", "New links", "Registered")
    for name in options.scenes:
        folder, spent = options.data / "scenes" / name, []
        shutil.rmtree(workspace := options.work / "workspace", ignore_errors=True)
        with ExitStack() as stack:
            for part in (f"colmap_plugins.{each}" for each in PARTS):
                stack.enter_context(patch(part, timed(pkgutil.resolve_name(part), spent)))
            start = time.perf_counter()
            summary = cp.run(
                folder / "images", workspace, single_camera=has_one_camera(folder), progress=False
            )
        seconds, matching = time.perf_counter() - start, summary.matching
        added = f"{sum(spent) / (seconds - sum(spent)):.0%}"
        row(
            name,
            f"{seconds:.1f}",
            added,
            matching.num_deep_tries,
            matching.num_deep_links,
            summary.models[0].num_images,
        )


if __name__ == "__main__":
    main()
