"""Filter the same candidates with our refiner, a plain neighbour vote, kornia's AdaLAM and the ratio test.

Each result then goes through our verification. Correct means within 2 px of the true epipolar geometry,
or 3 px of the true homography in DATA/homography. Times are the filter's alone, on one thread.
Needs `pip install kornia`.
"""

import itertools
import time
from collections import defaultdict

import numpy as np
import pycolmap
import torch
from kornia.feature.adalam import AdalamFilter
from scipy.spatial import KDTree
from threadpoolctl import threadpool_limits

import colmap_plugins as cp
from colmap_plugins.formats.database import Database
from colmap_plugins.matching import Hasher, MatchRules, match_cascade
from colmap_plugins.matching.plugin import PROPOSAL_RATIO
from colmap_plugins.refinement.refiner import refine
from colmap_plugins.verification.two_view import estimate_two_view_geometry

from measuring import header, row
from scenes import Scenes, parser
from scoring import count_correct, read_poses

MAX_PAIRS = 200


def walk(features1, features2, matches):
    return refine(features1.keypoints, features2.keypoints, matches, has_frames=True)


def neighbor_vote(features1, features2, matches):
    """Keep a candidate if 4 of its 16 nearest land where its own frames put them; best score first."""
    first, second = features1.keypoints[matches.indices[:, 0]], features2.keypoints[matches.indices[:, 1]]
    near = KDTree(first[:, :2]).query(first[:, :2], min(17, len(first)))[1][:, 1:]
    transfer = second[:, 2:].reshape(-1, 2, 2) @ np.linalg.inv(first[:, 2:].reshape(-1, 2, 2))
    predicted = (first[near, :2] - first[:, None, :2]) @ transfer.transpose(0, 2, 1)
    seen = second[near, :2] - second[:, None, :2]
    votes = (np.linalg.norm(predicted - seen, axis=2) < 0.45 * np.linalg.norm(seen, axis=2)).sum(axis=1)
    return one_to_one(matches.select(votes >= 4))


def one_to_one(matches):
    matches = matches.select(np.argsort(-matches.scores, kind="stable"))
    for side in range(2):
        matches = matches.select(np.sort(np.unique(matches.indices[:, side], return_index=True)[1]))
    return matches


def adalam(features1, features2, matches):
    """With its default settings. It takes one candidate a keypoint, so each candidate is a keypoint."""
    first, second = features1.keypoints[matches.indices[:, 0]], features2.keypoints[matches.indices[:, 1]]
    tensors = {}
    for side, (frames, features) in enumerate([(first, features1), (second, features2)], 1):
        tensors |= {
            f"k{side}": torch.tensor(frames[:, :2]),
            f"o{side}": torch.tensor(np.degrees(np.arctan2(frames[:, 4], frames[:, 2]))),
            f"s{side}": torch.tensor(np.hypot(frames[:, 2], frames[:, 4])),
            f"im{side}shape": (features.image.camera.height, features.image.camera.width),
        }
    squared_ratios = torch.tensor(1 / matches.scores - 1)
    kept = AdalamFilter().filter_matches(
        putative_matches=torch.arange(len(first)), scores=squared_ratios, mnn=squared_ratios < 1, **tensors
    )
    return one_to_one(matches.select(kept[:, 0].numpy()))


def scene_pairs(path, pairs):
    with Database(path) as database:
        features = [database.read_features(image_id) for image_id in database.images]
    hasher = Hasher.train(np.vstack([each.descriptors[:: len(features)] for each in features]))
    for first, second in pairs(features):
        indexes = hasher.index(first.descriptors), hasher.index(second.descriptors)
        yield first, second, match_cascade(*indexes, MatchRules(proposal_ratio=PROPOSAL_RATIO)), indexes


def compare(name, cases, count):
    totals = defaultdict(lambda: np.zeros(5))
    for first, second, candidates, indexes in cases:
        strict = match_cascade(*indexes)
        methods = {
            "walk": walk,
            "AdaLAM": adalam,
            "vote": neighbor_vote,
            "none": lambda *_, kept=strict: kept,
        }
        for label, method in methods.items():
            if label not in totals:
                method(first, second, candidates)  # loads its code
            start = time.process_time()
            kept = method(first, second, candidates)
            seconds = time.process_time() - start
            inliers = estimate_two_view_geometry(first, second, kept, cp.MatchOptions()).inlier_matches
            counts = [(count(first, second, rows), len(rows)) for rows in (kept.indices, inliers)]
            totals[label] += [*counts[0], *counts[1], seconds]
    for label, (right, size, correct, inliers, seconds) in totals.items():
        slower = f"{seconds / totals['walk'][4]:.0f}x" if label in ("AdaLAM", "vote") else ""
        row(name, label, int(right), f"{right / size:.3f}", int(correct), f"{correct / inliers:.3f}", slower)


def main():
    options = parser(__doc__).parse_args()
    scenes = Scenes(options)
    torch.set_num_threads(1)
    threadpool_limits(1)
    header(
        "Scene", "Filter", "Correct", "Precision", "Correct, verified", "Precision", "Time against the walk"
    )

    def homography_cases():
        for folder in sorted((options.data / "homography").iterdir()):
            if not (path := scenes.work / f"homography-{folder.name}.db").exists():
                pycolmap.extract_features(path, folder / "images")
            for number, case in enumerate(scene_pairs(path, lambda f: [(f[0], other) for other in f[1:]]), 2):
                truths[case[1]] = np.loadtxt(folder / f"H1to{number}p.txt")
                yield case

    def on_homography(first, second, rows):
        # The published matrices put the first pixel's centre at 0, and COLMAP at 0.5.
        mapped = np.c_[first.keypoints[rows[:, 0], :2] - 0.5, np.ones(len(rows))] @ truths[second].T
        return (
            np.linalg.norm(mapped[:, :2] / mapped[:, 2:] + 0.5 - second.keypoints[rows[:, 1], :2], axis=1) < 3
        ).sum()

    def some_pairs(features):
        pairs = list(itertools.combinations(features, 2))
        return [pairs[k] for k in np.random.default_rng(0).permutation(len(pairs))[:MAX_PAIRS]]

    truths = {}
    compare("homography", homography_cases(), on_homography)
    for path in sorted(scenes.root.glob("*/poses.txt")):
        poses = read_poses(path)

        def on_poses(first, second, rows, poses=poses):
            points = first.keypoints[rows[:, 0]], second.keypoints[rows[:, 1]]
            return count_correct(poses[first.image.name], poses[second.image.name], *points)

        compare(path.parent.name, scene_pairs(scenes.features(path.parent.name), some_pairs), on_poses)


if __name__ == "__main__":
    main()
