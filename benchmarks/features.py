"""Judge our features beside stock's: by models, by correct matches, and mixed into one database.

`models` matches and maps both with our defaults. `homography` and `mixed` use stock's matcher. `faint` lowers
the contrast of photos, and extracts them with and without lowering the peak threshold.
"""

import logging
import shutil
import sqlite3
from contextlib import closing
from statistics import median

import cv2
import numpy as np
import pycolmap

import colmap_plugins as cp
from colmap_plugins.formats.database import Database

from extraction import SCENES, extract
from measuring import header, row
from scenes import parser
from scoring import describe_model, read_poses, score_edges
from stock_stages import Stock

CORRECT_PIXELS = 3.0  # the homographies themselves are good to about one


def copy_of(database, options, name):
    for leftover in options.work.glob(f"{name}.db*"):
        leftover.unlink()
    return shutil.copy(database, options.work / f"{name}.db")


def score(options, database, poses_path=None):
    """Of the largest model, the medians over the seeds."""
    poses, scores = read_poses(poses_path) if poses_path and poses_path.exists() else None, []
    for seed in range(options.seeds):
        copy, output = copy_of(database, options, "judged"), options.work / "judged"
        shutil.rmtree(output, ignore_errors=True)
        cp.match(copy, seed=seed, progress=False)
        if cp.map_images(copy, output, seed=seed, progress=False).models:
            scores.append(describe_model(pycolmap.Reconstruction(output / "0"), copy, poses))
        else:
            scores.append({"registered": 0, "all_points": 0, "auc_5": 0, "error": 0})
    return {key: median(each[key] for each in scores) for key in scores[0] if all(key in s for s in scores)}


def cells(scores):
    layouts = {"registered": ".0f", "all_points": ",.0f", "error": ".3f", "auc_5": ".3f"}
    return [
        "; ".join(format(each[key], layout) for each in scores if key in each)
        for key, layout in layouts.items()
    ]


def models(options):
    header("Scene", "Registered", "Points", "Mean error, px", "auc_5", "Share of the points")
    for scene in options.scenes:
        databases = Stock(options).extracted(scene).output, extract(options, scene)[0]
        stock, ours = (score(options, each, options.data / scene / "poses.txt") for each in databases)
        row(scene, *cells([stock, ours]), f"{ours['all_points'] / stock['all_points']:.0%}")


def faint(options):
    header("Scene", "Contrast", "Registered", "Points", "Mean error, px")
    for scene, step in ("temple", 12), ("castle", 1), ("bonsai", 8):
        for contrast in 0.3, 0.1:
            shutil.rmtree(folder := options.work / "faint", ignore_errors=True)
            folder.mkdir()
            for path in sorted((options.data / "scenes" / scene / "images").iterdir())[::step]:
                cv2.imwrite(folder / path.name, (100 + contrast * cv2.imread(path)).astype(np.uint8))
            scores = []
            for minimum in 0, None:
                database = options.work / f"faint-{minimum}.db"
                for leftover in options.work.glob(f"{database.name}*"):
                    leftover.unlink()
                cp.extract(folder, database, single_camera=True, min_num_features=minimum, progress=False)
                scores.append(score(options, database))
            row(scene, contrast, *cells(scores)[:3])


def homography(options):
    header("Scene", "Stock's correct matches", "Ours", "Share")
    for folder in sorted((options.data / "homography").iterdir()):
        scene, counts = f"homography/{folder.name}", []
        for database in Stock(options).extracted(scene).output, extract(options, scene)[0]:
            pycolmap.match_exhaustive(copy := copy_of(database, options, "judged"))
            counts.append(sum(count_correct(copy, folder, number) for number in range(2, 7)))
        row(folder.name, *counts, f"{counts[1] / counts[0]:.1%}")


def count_correct(path, folder, number):
    """Of the raw matches between the first image and this one."""
    with Database(path) as database:
        ids = {image.name: image.image_id for image in database.images.values()}
        pair = ids["img1.jpg"], ids[f"img{number}.jpg"]
        matches = database.read_matches(*sorted(pair))[:, :: 1 if pair[0] < pair[1] else -1]
        first, second = (
            database.read_features(i).keypoints[m, :2] - 0.5 for i, m in zip(pair, matches.T, strict=True)
        )
    mapped = np.c_[first, np.ones(len(first))] @ np.loadtxt(folder / f"H1to{number}p.txt").T
    return int((np.linalg.norm(mapped[:, :2] / mapped[:, 2:] - second, axis=1) < CORRECT_PIXELS).sum())


def mixed(options):
    """Every pair that is matched has stock's features on one side and ours on the other."""
    header("Scene", "Stock's inliers on its own", "With ours on every other photo", "Share")
    for scene in options.scenes:
        stock, ours = Stock(options).extracted(scene).output, extract(options, scene)[0]
        names = sorted(path.name for path in (options.data / scene / "images").iterdir())[:40]
        pairs = [f"{a} {b}" for step in (1, 3) for a, b in zip(names, names[step:], strict=False)]
        (listed := options.work / "pairs.txt").write_text("\n".join(pairs))
        counts = []
        for replaced in [], names[::2]:
            replace_features(copy := copy_of(stock, options, "judged"), ours, replaced)
            pycolmap.match_image_pairs(copy, pairing_options={"match_list_path": listed})
            counts.append(sum(inliers for inliers, _ in score_edges(copy).values()))
        row(scene, *counts, f"{counts[1] / max(counts[0], 1):.1%}")


def replace_features(path, source, names):
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("ATTACH ? AS source", [str(source)])
        for table in "keypoints", "descriptors":
            new = f"SELECT rows, cols, data FROM source.{table} NATURAL JOIN source.images WHERE name = ?1"
            old = "SELECT image_id FROM main.images WHERE name = ?1"
            sql = f"UPDATE main.{table} SET (rows, cols, data) = ({new}) WHERE image_id = ({old})"
            db.executemany(sql, [(name,) for name in names])


def main():
    tables = {table.__name__: table for table in (models, homography, mixed, faint)}
    arguments = parser(__doc__)
    arguments.add_argument("--scenes", nargs="+", default=SCENES, help="folders within DATA")
    arguments.add_argument("--tables", nargs="+", default=tables, choices=tables)
    arguments.add_argument("--seeds", type=int, default=1)
    options = arguments.parse_args()
    logging.disable(logging.WARNING)
    options.work.mkdir(parents=True, exist_ok=True)
    for name in options.tables:
        tables[name](options)


if __name__ == "__main__":
    main()
