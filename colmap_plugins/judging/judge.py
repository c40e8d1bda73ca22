"""One verdict on all the models of a database."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from colmap_plugins.judging.doubts import FOLD, control_doubts, find_doubts
from colmap_plugins.judging.model import Model
from colmap_plugins.kernels.cameras import is_spherical, to_pycolmap
from colmap_plugins.mapping.agreement import PairSamples
from colmap_plugins.mapping.placement import CONTRADICTS
from colmap_plugins.summaries import Georeference, ModelVerdict
from colmap_plugins.verdicts import Finding, Item, Level, Verdict, count
from colmap_plugins.view_graph import ViewGraph

_MIN_USABLE_POINTS = 15  # as many as link two photos
_MIN_USABLE_ANGLE = 1.0  # degrees, the median. COLMAP keeps no point under 1.5, but other programs do.
_MIN_GOOD_SHARE = 0.95  # of the photos; most captures have a few strays


class Judgement(NamedTuple):
    graph: ViewGraph  # that the mapper saw, with all of the database's images
    models: list[Model]  # the largest first
    figures: list[ModelVerdict]  # of each
    unregistered: dict[str, str]  # the reason, by name
    verdict: Verdict


def judge_models(
    graph: ViewGraph,
    paths: Sequence[Path],
    causes: Mapping[str, str] = MappingProxyType({}),
    fits: Sequence[Georeference | None] = (),
) -> Judgement:
    """`causes` says, by name, why photos are known to be left out. `fits` go with the paths."""
    keypoints = [graph.keypoints(image_id)[:, :2].copy() for image_id in graph.images]
    has_keypoints = [image_id for image_id, each in zip(graph.images, keypoints, strict=True) if len(each)]
    readable = graph.select(np.isin(graph.pairs, has_keypoints).all(axis=1), "its keypoints are damaged")
    samples = PairSamples(readable, keypoints)
    models = sorted((Model(path, readable, samples) for path in paths), key=lambda model: -model.scene.size)
    figures = [_figures(model, readable, samples.pairs) for model in models]
    for each, fit in zip(figures, fits, strict=False):
        each.georeference = fit
    if figures:
        figures[0].doubts += control_doubts(figures[0].georeference)
    placed = {
        model.name(row) for model in models for row in np.flatnonzero(model.scene.is_registered).tolist()
    }
    torn = [Item([name]) for name, cause in causes.items() if cause == CONTRADICTS and name not in placed]
    if figures and torn:
        text = (
            "These photos were taken out, since their poses contradicted their matches. A repeated pattern "
            "does that, and may have misplaced their neighbours too. Take photos in smaller steps there."
        )
        figures[0].doubts.append(Finding("Contradictory matches", text, torn))
    doubts = [doubt for each in figures for doubt in each.doubts]
    if len(models) == 1 and models[0].scene.is_registered.all() and figures[0].is_usable:
        return Judgement(graph, models, figures, {}, _verdict(figures, len(graph.images), [], doubts))

    # Only now, since it imports NetworkX and SciPy.
    from colmap_plugins.graph.verdict import judge
    from colmap_plugins.judging.absences import TURNED, Absences

    absences = Absences(readable, samples, models)
    reasons, actions = absences.reasons(causes), list(absences.reshoot())
    if len(models) > 1:
        text = "Each has its own position and scale. They are numbered from 0, the largest first."
        doubts.append(Finding("Separate models", text, absences.joins()))
    if reasons:
        items = [Item([name], reason) for name, reason in reasons.items()]
        doubts.append(Finding("Photos left out", "These are in no model.", items))
    if any(each.is_usable for each in figures):
        return Judgement(
            graph, models, figures, reasons, _verdict(figures, len(graph.images), actions, doubts)
        )

    text = "No two photos share enough from places far enough apart to start one."
    if figures:
        text = f"The best has {count(figures[0].num_images, 'photo')}, {figures[0].measures}."
    elif TURNED in reasons.values():
        text = "The camera turned without moving, which shows no depth."
    elif (outlook := judge(absences.analysis)).level == "bad":
        text, actions = f"{outlook.headline} {outlook.text}", list(outlook.actions)
    if len(graph):
        advice = "Take a step sideways between photos, and keep most of the last one in view."
        actions.insert(0, Finding("Move the camera", advice))
    verdict = Verdict("bad", "There is no usable model.", text, actions, doubts, has_usable_model=False)
    return Judgement(graph, models, figures, reasons, verdict)


def _verdict(
    figures: list[ModelVerdict], total: int, actions: list[Finding], findings: list[Finding]
) -> Verdict:
    first = figures[0]
    share = f"{first.num_images:,} of the {total:,}" if first.num_images < total else f"all {total:,}"
    text = f"It has {first.measures}."
    is_folded = any(finding.title == FOLD for finding in findings)
    if is_folded:
        headline = "A model may be folded: it seems to put two places on top of each other."
        text = f"The largest model holds {share} photos. {text}"
    elif len(figures) > 1:
        headline = f"The photos made {len(figures):,} separate models, and the largest holds {share}."
    elif first.doubts:
        headline = f"One model holds {share} photos, but it may be wrong."
    else:
        headline = f"One model holds {share} photos."
    is_bad = is_folded or 2 * first.num_images <= total
    is_good = len(figures) == 1 and not first.doubts and first.num_images >= _MIN_GOOD_SHARE * total
    level: Level = "bad" if is_bad else "good" if is_good else "warning"
    return Verdict(level, headline, text, actions, findings, has_usable_model=True)


def _figures(model: Model, graph: ViewGraph, pairs: np.ndarray) -> ModelVerdict:
    size, num_points, angle = model.scene.size, len(model.errors), float(np.median(model.angles))
    verdict = ModelVerdict(str(model.path), size, num_points, median_angle=angle)
    verdict.mean_error = float(model.errors.mean()) if num_points else 0.0
    # Two photos fit any lens, and so check nothing.
    has_photos = size >= min(3, len(graph.images))
    verdict.is_usable = has_photos and num_points >= _MIN_USABLE_POINTS and angle >= _MIN_USABLE_ANGLE
    verdict.doubts = list(find_doubts(model, graph, pairs)) if verdict.is_usable else []
    for row in np.flatnonzero(model.scene.is_registered & model.has_given_size).tolist():
        cameras = model.given[row].camera, model.scene.images[row].camera
        verdict.num_shared += cameras[0].camera_id != cameras[1].camera_id
        if cameras[0].model >= 0 and not any(map(is_spherical, cameras)):
            given, found = (
                each.params[each.principal_point_idxs()].tolist() for each in map(to_pycolmap, cameras)
            )
            if given != found:
                verdict.principal_points[cameras[1].camera_id] = found
    return verdict
