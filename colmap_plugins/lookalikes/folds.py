"""Finding two sets of photos that a model has put on top of each other.

Single pairs conflict for many innocent reasons. In a fold nearly all pairs between the two sets do.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from colmap_plugins.kernels.positions import POSITION_ERROR, Positions
from colmap_plugins.lookalikes.conflicts import Conflicts, measure_conflicts
from colmap_plugins.mapping.scene import Points, Scene, Tracks

#: The score from which a fold is suspected. Ordinary scenes reach 0.029, and folded ones 0.03 to 0.3.
SUSPECT = 0.032
# The worst of more joins is worse by chance, so each doubling beyond so many images discounts a score.
_FEW_IMAGES, _DISCOUNT = 32, 0.1
_PRIOR_WEIGHT = 50  # added to that of the pairs between two sets, so that it takes several pairs to convince
_NUM_EXAMPLES = 3  # pairs that show a fold, and that it takes to tell one from a wrong GPS fix
_MIN_CORRELATION = 0.7  # of the other links' lengths by GPS and in the model
_MAX_STRETCH = 2.0  # of a link's length in the model, whose scale in metres is rough


class Fold(NamedTuple):
    score: float
    sides: tuple[list[int], list[int]]  # images
    examples: list[tuple[tuple[int, int], str]]  # pairs, with what is wrong
    telling: Tracks | None = None  # the points that tell its copies apart


NO_FOLD = Fold(0.0, ([], []), [])


def worst_fold(scene: Scene, points: Points, links: np.ndarray) -> Fold:
    """`links` are (L, 2) images whose matches the model agrees with."""
    if not len(points.xyz):
        return NO_FOLD
    if fold := _by_positions(scene, links):
        return fold
    conflicts = measure_conflicts(scene, points)
    return _by_conflicts(conflicts)._replace(
        telling=points.tracks.select(conflicts.is_telling[points.tracks.numbers])
    )


def _by_conflicts(conflicts: Conflicts) -> Fold:
    """Sets are joined by their strongest pair, and each join is scored by all the pairs between the two."""
    pairs, missing, scores, weights, strengths, _ = conflicts
    members = {image: [image] for image in np.unique(pairs).tolist()}
    sets, between = {image: image for image in members}, defaultdict[int, dict[int, list[int]]](dict)
    for row, (first, second) in enumerate(pairs.tolist()):
        between[first][second] = between[second][first] = [row]
    worst, discount = NO_FOLD, 1 + _DISCOUNT * np.log2(max(len(members) / _FEW_IMAGES, 1))
    for pair in pairs[np.argsort(-strengths, kind="stable")].tolist():
        small, large = sorted((sets[image] for image in pair), key=lambda each: len(members[each]))
        if small == large:
            continue
        rows = between[large].pop(small)
        score = scores[rows] @ weights[rows] / (weights[rows].sum() + _PRIOR_WEIGHT) / discount
        if score > worst.score and len(members[small]) > 1:  # one odd photo is no fold
            examples = [
                (tuple(pairs[row].tolist()), f"they lack {missing[row]:.0%} of what both should show")
                for row in sorted(rows, key=lambda row: -scores[row] * weights[row])[:_NUM_EXAMPLES]
            ]
            worst = Fold(float(score), ([*members[small]], [*members[large]]), examples)
        for other, own in between.pop(small).items():
            if other != large:
                del between[other][small]
                between[other][large] = between[large][other] = between[large].get(other, []) + own
        sets |= dict.fromkeys(members[small], large)
        members[large] += members.pop(small)
    return worst


def _by_positions(scene: Scene, links: np.ndarray) -> Fold | None:
    """Links that are far longer by GPS than in the model, between photos whose neighbours bear GPS out."""
    positions, links = Positions.of(scene.images), links[scene.is_registered[links].all(axis=1)]
    metres, units = (
        np.linalg.norm(np.subtract(*places[links.T]), axis=1)
        for places in (positions.in_metres(ignore_z=True), scene.centers)
    )
    if not positions.are_gps or not (is_known := (metres > 0) & (units > 0)).any():
        return None
    # Under the median, since up to most of the links of a folded model are too long.
    scale = np.percentile(metres[is_known] / units[is_known], 25)
    is_far = metres > _MAX_STRETCH * (scale * units + POSITION_ERROR)
    is_near = is_known & ~is_far
    # Indoors a phone's fixes jump about, and then say nothing.
    with np.errstate(all="ignore"):
        if is_near.sum() < 2 or not np.corrcoef(metres[is_near], units[is_near])[0, 1] > _MIN_CORRELATION:
            return None
    is_borne_out = np.isin(links, links[is_near]).all(axis=1)
    examples, used = [], set[int]()
    for row in np.flatnonzero(is_far & is_borne_out).tolist():
        if used.isdisjoint(pair := tuple(links[row].tolist())):
            used.update(pair)
            examples.append(
                (pair, f"GPS puts them {metres[row]:,.0f} m apart, and the model {scale * units[row]:,.0f} m")
            )
    if len(examples) < _NUM_EXAMPLES:
        return None
    first, second = ({*links[is_near & (links == image).any(axis=1)].flat} for image in examples[0][0])
    return Fold(1.0, ([*first - second], [*second - first]), examples[:_NUM_EXAMPLES])
