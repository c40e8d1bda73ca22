"""Time each interface beside its peer, as whole processes, on small, large and unusual inputs.

Rendered and synthetic inputs are made in --work. Rows are printed worst first.
"""

import json
import shutil
import sys
from pathlib import Path
from statistics import median

import numpy as np
import pycolmap

import colmap_plugins as cp
from colmap_plugins.reconstruction.demo import render_scene

from measuring import OURS, header, measure, python, row
from scenes import Scenes, parser

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import synthetic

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
"""
STOCK_RUN = """
import json, time; clock = [time.perf_counter()]; images, work = {!r}, {!r}; db = work + '/database.db'
pycolmap.extract_features(db, images, camera_mode=pycolmap.CameraMode.SINGLE); clock += [time.perf_counter()]
pycolmap.match_exhaustive(db); clock += [time.perf_counter()]
pycolmap.incremental_mapping(db, images, work, {{'random_seed': 0}}); clock += [time.perf_counter()]
print(json.dumps([b - a for a, b in zip(clock, clock[1:])]))
""".strip()


class Inputs:
    def __init__(self, scenes):
        self.scenes, self.work = scenes, scenes.work

    def synthetic(self, num_images, num_features, *, step=8.0, change=None):
        path = self.work / f"synthetic-{num_images}-{num_features}-{change.__name__ if change else 'sift'}.db"
        if not path.exists():
            span = min(360, step * (num_images - 1) + 120)
            views = synthetic.orbit(
                num_images, int(num_features * span / 360), step=step, clutter=2 * num_features // 3
            )
            synthetic.write_database(path, [change(view) or view for view in views] if change else views)
        return path

    def rendered(self, num_images, step):
        if not (path := self.work / f"rendered-{num_images}.db").exists():
            render_scene(folder := path.with_suffix(""), num_images, step_degrees=step, seed=5)
            pycolmap.extract_features(path, folder, camera_mode=pycolmap.CameraMode.SINGLE)
        return path

    def matched(self, source, label, **options):
        cp.match(path := self.scenes.fresh_copy(source, label), progress=False, **options)
        return path


def bare(view):
    view.keypoints = view.keypoints[:, :2].copy()


def floats(view):
    view.descriptors = (view.descriptors / 512).astype(np.float32)


def cases(inputs):
    """(label, database, our words, the peer's statement). {} stands for a copy of the database."""
    ten, street = inputs.rendered(10, 15), inputs.scenes.features("lund")
    match, database = [*OURS, "match", "{}"], ["--database_path", "{}"]
    exhaustive, sequential = "pycolmap.match_exhaustive('{}')", "pycolmap.match_sequential('{}')"
    (plugin := inputs.work / "every_hook.py").write_text(EVERY_HOOK)
    chain = inputs.matched(ten, "chain", pairs="sequential", overlap=1)
    unverified = inputs.matched(street, "unverified", refiner="none", skip_geometric_verification=True)
    listed = inputs.work / "listed.txt"
    listed.write_text("".join(f"{a} {b}\n" for a, b in cp.match(ten, dry_run=True).planned_pairs))
    from_list = f"pycolmap.match_image_pairs('{{}}', pairing_options=dict(match_list_path={str(listed)!r}))"

    def call(statement):
        return [sys.executable, "-c", f"import colmap_plugins as cp; cp.{statement}"]

    yield "`match`, 10 images of 500 features", inputs.synthetic(10, 500), match, exhaustive
    yield "`match`, 10 rendered photos", ten, match, exhaustive
    yield "`match`, 10 images of 30,000 features", inputs.synthetic(10, 30_000), match, exhaustive
    yield (
        "`match`, 10 images of 4,000 bare keypoints",
        inputs.synthetic(10, 4000, change=bare),
        match,
        exhaustive,
    )
    yield (
        "`match`, a Python plugin on each hook, 10 rendered photos",
        ten,
        [*match, "--plugin", plugin],
        exhaustive,
    )
    guided = "pycolmap.match_exhaustive('{}', dict(guided_matching=True))"
    yield "`match --guided-matching`, 10 rendered photos", ten, [*match, "--guided-matching"], guided
    exact = "import colmap_plugins as cp; cp.match('{}', matcher='exact')"
    label = "`match`, 10 images of 4,000 float descriptors, beside `--matcher exact`"
    yield label, inputs.synthetic(10, 4000, change=floats), match, exact
    yield (
        "`exhaustive_matcher`, 10 rendered photos",
        ten,
        [*OURS, "exhaustive_matcher", *database],
        exhaustive,
    )
    command = [*OURS, "sequential_matcher", *database]
    yield (
        "`sequential_matcher`, 1,000 images of 500 features",
        inputs.synthetic(1000, 500, step=0.36),
        command,
        sequential,
    )
    yield "`sequential_matcher`, 40 dense video frames", inputs.rendered(40, 0.3), command, sequential
    yield (
        "`spatial_matcher`, lund",
        street,
        [*OURS, "spatial_matcher", *database],
        "pycolmap.match_spatial('{}')",
    )
    yield (
        "`transitive_matcher`, 10 rendered photos, beside all their pairs",
        chain,
        [*OURS, "transitive_matcher", *database],
        from_list,
    )
    yield (
        "`matches_importer`, 10 rendered photos",
        ten,
        [*OURS, "matches_importer", *database, "--match_list_path", listed],
        from_list,
    )
    yield (
        "`geometric_verifier`, lund",
        unverified,
        [*OURS, "geometric_verifier", *database],
        "pycolmap.geometric_verification('{}')",
    )
    yield "`cp.match_exhaustive`, 10 rendered photos", ten, call("match_exhaustive('{}')"), exhaustive
    yield "`cp.match_sequential`, lund", street, call("match_sequential('{}')"), sequential


def time_on_copy(scenes, source, words, repeats):
    """The first of several runs compiles whatever is new, and the median leaves it out."""
    copies = (scenes.fresh_copy(source) for _ in range(repeats))
    return median(measure(*(str(word).replace("{}", str(copy)) for word in words)).seconds for copy in copies)


def matchers(scenes):
    rows = []
    for label, source, words, statement in cases(Inputs(scenes)):
        ours = time_on_copy(scenes, source, words, 3)
        rows.append((python(statement.format(scenes.fresh_copy(source))).seconds, ours, label))
    header("Interface and input", "Peer, s", "Ours, s", "Ratio")
    for peer, ours, label in sorted(rows, key=lambda cells: cells[0] / cells[1]):
        row(label, f"{peer:.2f}", f"{ours:.2f}", f"{peer / ours:.1f}x")


def other_commands(scenes):
    header("Command, which has no peer", "lund, s", "All scenes, mined, s")
    inputs = Inputs(scenes)
    sources = (
        inputs.matched(scenes.features("lund"), "small"),
        inputs.matched(scenes.combine("mixed", scenes.photos())[0], "large"),
    )
    for command, suffix in ("train", "model"), ("prune", "db"), ("graph", "graphml"), ("report", "html"):
        flags = "--output", scenes.work / f"output.{suffix}", "--overwrite"
        seconds = [measure(*OURS, command, source, *flags).seconds for source in (sources[0], *sources)][1:]
        row(f"`{command}`", *(f"{each:.1f}" for each in seconds))


def photos_to_model(scenes):
    header("Photos to model", "Extraction, s", "Matching, s", "Mapping, s", "Whole process, s")
    for name in ("castle", "lund"):
        images, workspace = scenes.root / name / "images", scenes.work / "workspace"
        for label in ("stock", "`run`"):
            shutil.rmtree(workspace, ignore_errors=True)
            workspace.mkdir()
            if label == "stock":
                stages = json.loads((run := python(STOCK_RUN.format(str(images), str(workspace)))).output)
            else:
                run = measure(*OURS, "run", images, workspace, "--single-camera", "--json")
                stages = [run.summary["seconds"][stage] for stage in ("extraction", "matching", "mapping")]
            row(f"{name}, {label}", *(f"{each:.1f}" for each in (*stages, run.seconds)))


def main():
    parts = {part.__name__: part for part in (matchers, other_commands, photos_to_model)}
    arguments = parser(__doc__)
    arguments.add_argument("--only", nargs="+", choices=parts, default=parts)
    options = arguments.parse_args()
    for name in options.only:
        parts[name](Scenes(options))


if __name__ == "__main__":
    main()
