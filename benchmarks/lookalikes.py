"""Time `prune` on a matched database and, given true poses, map it before and after.

python benchmarks/lookalikes.py DATABASE [--images FOLDER --poses FILE] [--shuffle SEED]

A line of the poses is: name fx fy cx cy, then the camera-from-world R by rows, and t.
"""

import argparse
import tempfile
import time
from pathlib import Path

import networkx as nx
import numpy as np
import pycolmap

from colmap_plugins.formats.database.layouts import readable_by_pycolmap
from colmap_plugins.graph import image_graph
from colmap_plugins.lookalikes import remove_lookalikes

from scoring import read_poses, score_model


def shuffle(database, path, seed):
    """Copy a database with its names and ids in two random orders. Returns the old name of each new one."""
    random = np.random.default_rng(seed)
    with pycolmap.Database.open(database) as source, pycolmap.Database.open(path) as copy:
        images, ids, names = source.read_all_images(), {}, {}
        for camera in source.read_all_cameras():
            copy.write_camera(camera, use_camera_id=True)
        for row, number in zip(*(random.permutation(len(images)) for _ in range(2)), strict=True):
            image, name = images[row], f"{number:06d}.jpg"
            ids[image.image_id] = copy.write_image(pycolmap.Image(name=name, camera_id=image.camera_id))
            copy.write_keypoints(ids[image.image_id], source.read_keypoints(image.image_id))
            names[name] = image.name
        for pair_id, geometry in zip(*source.read_two_view_geometries(), strict=True):
            copy.write_two_view_geometry(*map(ids.get, pycolmap.pair_id_to_image_pair(pair_id)), geometry)
    return names


def map_and_score(database, images, poses, names):
    score = score_model(database, images, poses, names=names)
    return f"{score['registered']} images, AUC@5 {score['auc_5']:.3f}"


def describe(database):
    graph = image_graph(database)
    inliers, groups = int(graph.size("inliers")), nx.number_connected_components(graph)
    return f"{len(graph.edges):,} pairs, {inliers:,} inliers, {groups} components"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("database", type=Path)
    parser.add_argument("--images", type=Path)
    parser.add_argument("--poses", type=Path)
    parser.add_argument("--shuffle", type=int, metavar="SEED")
    arguments = parser.parse_args()
    pycolmap.logging.minloglevel = 2
    with tempfile.TemporaryDirectory() as folder:
        database, pruned, names = arguments.database, Path(folder, "pruned.db"), {}
        if arguments.shuffle is not None:
            database = Path(folder, "shuffled.db")
            with readable_by_pycolmap(arguments.database) as source:
                names = shuffle(source, database, arguments.shuffle)
        start = time.process_time()
        print(remove_lookalikes(database, pruned), f"Processor time: {time.process_time() - start:.1f} s.")
        for label, path in ("before", database), ("after", pruned):
            print(f"{label:>6}: {describe(path)}")
            if arguments.poses:
                print(" " * 7, map_and_score(path, arguments.images, read_poses(arguments.poses), names))


if __name__ == "__main__":
    main()
