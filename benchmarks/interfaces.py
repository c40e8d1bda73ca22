"""Time each interface beside its peer, as whole processes, on small, large and unusual inputs.

Rows are printed worst first. The solvers need pygmtools.
"""

import os
import subprocess
import sys
from pathlib import Path
from statistics import median
from typing import NamedTuple

import colmap_plugins as cp

from inputs import Inputs, bare, floats
from measuring import OURS, header, measure, processor, row, script
from scenes import Scenes, parser

EVERY_HOOK = """
import colmap_plugins as cp
@cp.hookimpl
def schedule_pairs(collection): return [[(a, b) for a in collection.images for b in collection.images]]
@cp.hookimpl
def prune_pairs(pairs): return [True for _ in pairs]
@cp.hookimpl
def match_features(features1): pass
@cp.hookimpl
def refine_matches(matches): return matches.select(matches.scores > 0.3)
@cp.hookimpl
def verify_matches(matches): pass
@cp.hookimpl
def pair_verified(geometry): len(geometry.inlier_matches)
@cp.hookimpl
def run_finished(summary): pass
@cp.hookimpl
def start_run(collection): len(collection.images)
@cp.hookimpl
def match_guided(geometry): pass
@cp.hookimpl
def batch_finished(outcomes): len(outcomes)
@cp.hookimpl
def extract_features(pixels): pixels()
@cp.hookimpl
def filter_graph(graph): return graph.select(graph.num_inliers >= 20, "it is weak")
@cp.hookimpl
def map_images(graph): len(graph)
@cp.hookimpl
def model_finished(model): model.num_points3D()
"""
STOCK_RUN = """
pycolmap.extract_features('{{}}.new', {0!r}, camera_mode=pycolmap.CameraMode.SINGLE)
pycolmap.match_exhaustive('{{}}.new', dict(guided_matching={1}))
pycolmap.incremental_mapping('{{}}.new', {0!r}, '{{}}.out')
""".strip()


# What a user would write in place of `image_graph`, and of the `graph` command.
STOCK_GRAPH = """
import networkx as nx; db = pycolmap.Database.open('{}'); graph = nx.Graph()
names = dict((image.image_id, image.name) for image in db.read_all_images())
graph.add_nodes_from(names.values())
for pair_id, inliers in zip(*db.read_two_view_geometry_num_inliers()):
    graph.add_edge(*map(names.get, pycolmap.pair_id_to_image_pair(pair_id)), weight=inliers)
""".strip()
STOCK_ANALYSES = """
matches = dict(zip(*db.read_num_matches()))
for pair_id, geometry in zip(*db.read_two_view_geometries()):
    if inliers := len(geometry.inlier_matches):
        graph.add_edge(*map(names.get, pycolmap.pair_id_to_image_pair(pair_id)), inliers=inliers, linked=True,
            matches=matches[pair_id], config=int(geometry.config), bridge=False, loop_closure=False)
nx.set_edge_attributes(graph, dict.fromkeys(nx.bridges(graph), True), 'bridge')
list(nx.articulation_points(graph)), nx.community.louvain_communities(graph, seed=0)
for part in nx.connected_components(graph):
    len(part) > 2 and nx.fiedler_vector(graph.subgraph(part), method='lobpcg')
nx.write_graphml(graph, '{}.graphml')
"""
POINTS = """
import numpy as np; rng = np.random.default_rng(0)
a = rng.normal(size=(%d, 2)); b = a + rng.normal(0, 0.02, a.shape)
"""
PYGMTOOLS = """
import pygmtools as gm; d1, d2 = (np.linalg.norm(p[:, None] - p, axis=2).astype('f4') for p in (a, b))
affinity = np.exp(-np.square((d2[:, None, :, None] - d1[None, :, None, :]) / 0.35)).reshape(len(a) ** 2, -1)
gm.hungarian(gm.rrwm(affinity, len(a), len(b)))
"""
HLOC_OPTIONS = "options=dict(ransac=dict(max_num_trials=20000, min_inlier_ratio=0.1))"
REPEATS, LONG_SECONDS = 5, 3


class Case(NamedTuple):
    """{} in a process's words stands for a fresh copy of the database."""

    label: str
    database: Path
    ours: list
    peer: list


def command(name, *flags):
    return [*OURS, name, *(["--database_path"] if "_" in name else []), "{}", *flags]


def call(function, arguments=""):
    return python(f"cp.{function}('{{}}', {arguments})")


def stock(function, arguments=""):
    return script(f"pycolmap.{function}('{{}}', {arguments})")


def sizes_and_kinds(inputs):
    match, exhaustive = command("match"), stock("match_exhaustive")
    smallest, ten = inputs.synthetic(10, 500), inputs.rendered(10, 15)
    yield Case("`match`, 10 images of 500 features", smallest, match, exhaustive)
    yield Case("`cp.match`, 10 images of 500 features", smallest, call("match"), exhaustive)
    yield Case(
        "`cp.match`, 10 images of 1,000 features", inputs.synthetic(10, 1000), call("match"), exhaustive
    )
    yield Case("`match`, 10 rendered photos", ten, match, exhaustive)
    yield Case("`match`, 10 images of 30,000 features", inputs.synthetic(10, 30_000), match, exhaustive)
    yield Case(
        "`match`, 10 images of 4,000 bare keypoints",
        inputs.synthetic(10, 4000, change=bare),
        match,
        exhaustive,
    )
    label = "`match`, 10 images of 4,000 float descriptors, beside `--matcher exact`"
    yield Case(label, inputs.synthetic(10, 4000, change=floats), match, [*match, "--matcher", "exact"])
    plugin, guided = every_hook(inputs), stock("match_exhaustive", "dict(guided_matching=True)")
    label = "`match`, a plugin on each hook of matching, 10 rendered photos"
    yield Case(label, ten, [*match, "--plugin", plugin, "--guided-matching"], guided)
    yield Case("`match --guided-matching`, 10 rendered photos", ten, [*match, "--guided-matching"], guided)
    many, sequential = (
        inputs.synthetic(1000, 500, step=0.36),
        (command("sequential_matcher"), stock("match_sequential")),
    )
    yield Case("`sequential_matcher`, 1,000 images of 500 features", many, *sequential)
    yield Case("`sequential_matcher`, 40 dense video frames", inputs.rendered(40, 0.3), *sequential)
    mined = listed(inputs.pair_list("mined", inputs.matched(many, "mined")))
    label = "`match`, 1,000 images of 500 features, beside stock given the pairs that we chose"
    yield Case(label, many, match, stock("match_image_pairs", mined))


def every_hook(inputs):
    (path := inputs.work / "every_hook.py").write_text(EVERY_HOOK)
    return path


def python(statement):
    return [sys.executable, "-c", f"import colmap_plugins as cp; {statement}"]


def stages(inputs):
    """From photos on. Each process also finds an empty folder {}.out, and no file {}.new."""
    ten = inputs.rendered(10, 15)
    photos, matched = str(ten.with_suffix("")), inputs.matched(ten, "stages")
    large = inputs.some_photos("full-size/seneca", 2)
    for label, folder in ("10 rendered photos", photos), ("2 photos of 10 megapixels", large):
        peer = script(f"pycolmap.extract_features('{{}}.new', {folder!r})")
        yield Case(f"`extract`, {label}", ten, [*OURS, "extract", folder, "{}.new"], peer)
        ours = python(f"cp.extract_features('{{}}.new', {folder!r})")
        yield Case(f"`cp.extract_features`, {label}", ten, ours, peer)
    arguments = f"{photos!r}, '{{}}.out'"
    peer = stock("incremental_mapping", arguments)
    yield Case("`map`, 10 rendered photos", matched, command("map", "-o", "{}.out", "--images", photos), peer)
    yield Case(
        "`cp.incremental_mapping`, 10 rendered photos", matched, call("incremental_mapping", arguments), peer
    )
    run, peer = [*OURS, "run", photos, "{}.out", "--single-camera"], script(STOCK_RUN.format(photos, False))
    yield Case("`run`, 10 rendered photos", ten, run, peer)
    yield Case("`cp.run`, 10 rendered photos", ten, python(f"cp.run({arguments}, single_camera=True)"), peer)
    flags = "--workspace_path", "{}.out", "--image_path", photos, "--single_camera", 1
    yield Case(
        "`automatic_reconstructor`, 10 rendered photos", ten, [*OURS, "automatic_reconstructor", *flags], peer
    )
    hooked = [*run, "--plugin", every_hook(inputs), "--guided-matching"]
    yield Case(
        "`run`, a plugin on all 14 hooks, 10 rendered photos",
        ten,
        hooked,
        script(STOCK_RUN.format(photos, True)),
    )


def standins(inputs):
    """The commands that pycolmap does the work of, beside a script that calls it."""
    ten = inputs.rendered(10, 15)
    photos, matched = str(ten.with_suffix("")), inputs.matched(ten, "standins")
    model = cp.map_images(matched, inputs.work / "standins", overwrite=True, progress=False).models[0].path
    read, to_map = f"pycolmap.Reconstruction({model!r})", ["--image_path", photos, "--output_path", "{}.out"]
    paths = f"'{{}}', {photos!r}, '{{}}.out'"
    for words, statement in (
        (command("global_mapper", *to_map), f"pycolmap.global_mapping({paths})"),
        (command("hierarchical_mapper", *to_map), f"pycolmap.hierarchical_mapping({paths})"),
        (
            command("point_triangulator", *to_map, "--input_path", model),
            f"pycolmap.triangulate_points({read}, {paths})",
        ),
        (command("view_graph_calibrator"), "pycolmap.calibrate_view_graph('{}')"),
        ([*OURS, "model_analyzer", "--path", model], f"print({read}.summary())"),
    ):
        yield Case(f"`{words[len(OURS)]}`, 10 rendered photos", matched, words, script(statement))


def listed(path):
    return f"pairing_options=dict(match_list_path={path!r})"


def drop_ins(inputs):
    """Each of COLMAP's commands, and the function of pycolmap's that does the same."""
    ten, street = inputs.rendered(10, 15), inputs.scenes.features("lund")
    pairs = inputs.pair_list("ten", inputs.matched(ten, "ten"))
    tree = f"pairing_options=dict(vocab_tree_path={str(inputs.scenes.vocabulary_tree(ten, 256))!r})"
    unverified = inputs.matched(street, "unverified", refiner="none", skip_geometric_verification=True)
    importer = ["matches_importer", "--match_list_path", pairs]
    for label, database, words, function, arguments in (
        ("10 rendered photos", ten, ["exhaustive_matcher"], "match_exhaustive", ""),
        ("10 rendered photos", ten, ["vocab_tree_matcher"], "match_vocabtree", tree),
        ("10 rendered photos", ten, importer, "match_image_pairs", listed(pairs)),
        ("lund", street, ["sequential_matcher"], "match_sequential", ""),
        ("lund", street, ["spatial_matcher"], "match_spatial", ""),
        ("lund", unverified, ["geometric_verifier"], "geometric_verification", ""),
    ):  # fmt: skip
        peer = stock(function, arguments)
        yield Case(f"`{words[0]}`, {label}", database, command(*words), peer)
        yield Case(f"`cp.{function}`, {label}", database, call(function, arguments), peer)
    chain = inputs.matched(ten, "chain", pairs="sequential", overlap=1)
    label = "`transitive_matcher`, 10 rendered photos, beside all their pairs"
    yield Case(label, chain, command("transitive_matcher"), stock("match_image_pairs", listed(pairs)))
    for name in ("sacre-coeur", "castle"):
        database = inputs.like_hloc(name)
        arguments = "verify_matches", f"{inputs.pair_list(name, database)!r}, {HLOC_OPTIONS}"
        yield Case(
            f"`cp.verify_matches`, {name} as hloc stores it", database, call(*arguments), stock(*arguments)
        )


def graphs(inputs):
    for label, database in (
        ("lund", inputs.matched(inputs.scenes.features("lund"), "small")),
        ("mixed", inputs.mixed()),
    ):
        yield Case(
            f"`cp.image_graph`, {label}, beside pycolmap and NetworkX",
            database,
            call("image_graph"),
            script(STOCK_GRAPH),
        )
        label = f"`graph`, {label}, beside the same export by pycolmap and NetworkX"
        yield Case(
            label, database, command("graph", "--output", "{}.graphml"), script(STOCK_GRAPH + STOCK_ANALYSES)
        )


def solvers(inputs):
    ours = "from colmap_plugins.refinement import match_points; match_points(a, b, method='rrwm')"
    for size in (10, 60):
        both = ([sys.executable, "-c", POINTS % size + rest] for rest in (ours, PYGMTOOLS))
        yield Case(f"RRWM, {size} points to {size}, beside pygmtools", inputs.synthetic(10, 500), *both)


def beside_peers(scenes, cases):
    """Medians of runs by turns, after one of ours that compiles whatever is new. A slow peer runs once."""

    def run(database, words):
        copy = str(scenes.fresh_copy(database))
        Path(f"{copy}.out").mkdir()
        return measure(*(str(word).replace("{}", copy) for word in words), stderr=subprocess.DEVNULL).seconds

    rows, long_runs = [], {}
    for label, database, ours, peer in cases:
        run(database, ours)
        our_times, peer_times = [], long_runs.get((database, *peer), [])
        while len(our_times) < REPEATS and sum(our_times) < 3 * LONG_SECONDS:
            our_times.append(run(database, ours))
            if not peer_times or peer_times[0] < LONG_SECONDS:
                peer_times.append(run(database, peer))
        if peer_times[0] >= LONG_SECONDS:
            long_runs[database, *peer] = peer_times
        rows.append((median(peer_times), median(our_times), label))
    header("Interface and input", "Peer, s", "Ours, s", "Ratio")
    for peer, ours, label in sorted(rows, key=lambda cells: cells[0] / cells[1]):
        row(label, f"{peer:.2f}", f"{ours:.2f}", f"{peer / ours:.{1 if peer > 2 * ours else 2}f}x")


def other_commands(scenes):
    header("Command, which has no peer", "lund, s", "All scenes, mined, s")
    inputs = Inputs(scenes)
    sources = inputs.matched(scenes.features("lund"), "small"), inputs.mixed()
    for name, suffix in ("train", "model"), ("prune", "db"), ("report", "html"):
        flags = "--output", scenes.work / f"output.{suffix}", "--overwrite"
        seconds = [measure(*OURS, name, source, *flags).seconds for source in (sources[0], *sources)][1:]
        row(f"`{name}`", *(f"{each:.1f}" for each in seconds))


def main():
    with_peers = {
        part.__name__: part for part in (sizes_and_kinds, stages, drop_ins, standins, graphs, solvers)
    }
    tables = {"other_commands": other_commands}
    parts = [*with_peers, *tables]
    arguments = parser(__doc__)
    arguments.add_argument("--only", nargs="+", choices=parts, default=parts)
    options = arguments.parse_args()
    scenes, os.environ["COLMAP_PLUGINS_COLMAP"] = Scenes(options), "pycolmap"
    print(processor())
    if chosen := [with_peers[name] for name in options.only if name in with_peers]:
        beside_peers(scenes, (case for part in chosen for case in part(Inputs(scenes))))
    for table in (tables[name] for name in options.only if name in tables):
        table(scenes)


if __name__ == "__main__":
    main()
