"""Time COLMAP's commands beside `match`, or `verify_matches` beside pycolmap's.

python benchmarks/compat_speed.py commands UNMATCHED_DATABASE
python benchmarks/compat_speed.py verify MATCHED_DATABASE

`verify` keeps only keypoint positions and raw matches, as hloc's databases do, and uses hloc's options.
"""

import argparse
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np

from colmap_plugins.database import Database
from colmap_plugins.scene.lists import format_pairs

OURS = [sys.executable, "-m", "colmap_plugins"]
VERIFY = """
import sys, time, zlib, pycolmap, {module}
verify = {module}.verify_matches
start = time.perf_counter()
verify(*sys.argv[1:], options={{"ransac": {{"max_num_trials": 20000, "min_inlier_ratio": 0.1}}}})
print(time.perf_counter() - start)
"""


def run_on_copy(source, copy, words):
    """The seconds that a process takes, and its output."""
    shutil.copy(source, copy)
    start = time.perf_counter()
    output = subprocess.run(list(map(str, words)), capture_output=True, text=True, check=True).stdout
    return time.perf_counter() - start, output


def time_commands(source, folder, repeats):
    copy, listed = folder / "copy.db", folder / "pairs.txt"
    listed.write_text(
        run_on_copy(source, copy, [*OURS, "match", copy, "--pairs", "sequential", "--dry-run"])[1]
    )
    commands = {
        "exhaustive_matcher": ([], ["exhaustive"]),
        "sequential_matcher": ([], ["sequential"]),
        "spatial_matcher": ([], ["spatial"]),
        "vocab_tree_matcher": ([], ["mined", "--budget", 100]),
        "matches_importer": (["--match_list_path", listed], [listed]),
    }
    print("| Command | Seconds | `match` on the same pairs | Ratio |\n" + "|---" * 4 + "|")
    for name, (flags, pairs) in commands.items():
        both = [*OURS, name, "--database_path", copy, *flags], [*OURS, "match", copy, "--pairs", *pairs]
        times = [[run_on_copy(source, copy, words)[0] for words in both] for _ in range(repeats)]
        command, match = np.min(times, axis=0)
        print(f"| {name} | {command:.2f} | {match:.2f} | {command / match:.2f} |", flush=True)


def strip_to_hloc(path):
    with closing(sqlite3.connect(path)) as database, database:
        database.executescript("DELETE FROM descriptors; DELETE FROM two_view_geometries")
        for image_id, rows, data in database.execute("SELECT image_id, rows, data FROM keypoints").fetchall():
            points = np.frombuffer(data, "f4").reshape(rows, -1)[:, :2].tobytes()
            database.execute("UPDATE keypoints SET cols = 2, data = ? WHERE image_id = ?", (points, image_id))


def read_inliers(path):
    with Database(path) as database:
        pairs = [pair[:2] for pair in database.stored_pairs(min_rows=1)]
        return {
            (*pair, *row) for pair in pairs for row in database.read_geometry(*pair).inlier_matches.tolist()
        }


def time_verification(source, folder, repeats):
    stripped, copy, listed = folder / "hloc.db", folder / "copy.db", folder / "pairs.txt"
    strip_to_hloc(shutil.copy(source, stripped))
    with Database(stripped) as database:
        pairs = [
            [database.images[i].name for i in pair[:2]]
            for pair in database.stored_pairs("matches", min_rows=1)
        ]
    listed.write_text("".join(format_pairs(pairs)), encoding="utf-8")
    results = []
    for module, count in ("pycolmap", 1), ("colmap_plugins", repeats):
        words = [sys.executable, "-c", VERIFY.format(module=module), copy, listed]
        seconds = min(float(run_on_copy(stripped, copy, words)[1]) for _ in range(count))
        results.append((seconds, read_inliers(copy)))
    (stock_seconds, stock), (seconds, ours) = results
    print("| Database | Pairs | Stock s | Ours s | Ratio | Inliers, of stock's | Stock's inliers kept |")
    print("|---" * 7 + "|")
    print(
        f"| {source.stem} | {len(pairs):,} | {stock_seconds:.1f} | {seconds:.2f} "
        f"| {stock_seconds / seconds:.1f}x | {len(ours) / len(stock):.1%} "
        f"| {len(ours & stock) / len(stock):.1%} |"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=["commands", "verify"])
    parser.add_argument("database", type=Path)
    parser.add_argument("--repeats", type=int, default=3, help="the fastest run counts")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        measure = time_commands if arguments.what == "commands" else time_verification
        measure(arguments.database, Path(folder), arguments.repeats)


if __name__ == "__main__":
    main()
