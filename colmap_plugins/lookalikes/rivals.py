"""Choosing among rival explanations of a view graph, by the models that they give."""

import dataclasses
from collections.abc import Iterator

import numpy as np
from networkx.utils import UnionFind

from colmap_plugins.kernels.pairs import merge_components, pair_rows
from colmap_plugins.lookalikes.detection import Evidence, Lookalike
from colmap_plugins.lookalikes.explanation import CONFIRMED, CONTRADICTED, Explanation
from colmap_plugins.lookalikes.folds import SUSPECT
from colmap_plugins.lookalikes.rules import Rules, main_motions
from colmap_plugins.mapping.agreement import MIN_AGREEMENT
from colmap_plugins.view_graph import ViewGraph

# A sound rival's score. Once look-alikes are known to be there, less of a fold is suspect.
_SOUND = 0.022
_MAX_RIVALS = 8  # each undoes one fold, and a row of copies may need several


def settle(first: Explanation) -> Explanation:
    """From the explanation by all pairs, which has raised a doubt, to the best one."""
    graph, drafter = first.graph, first.drafter
    rules = Rules(graph, drafter.keypoints)
    shares, pairs = first.confirmation(graph), pair_rows(graph)
    # The components whose model seems folded, or contradicts a pair that is trusted above all others.
    suspects = [*first.folded_images, *pairs[rules.core()[0] & (shares < CONTRADICTED)].flat]
    labels = merge_components(np.arange(len(graph.images)), pairs)
    in_doubt = np.isin(labels, labels[suspects])
    reasons = rules.lookalikes()
    thinned = main_motions(graph, drafter.keypoints, in_doubt) if suspects else graph
    for rival, proposal in _rivals(first, thinned, in_doubt) if suspects else ():
        is_whole = rival.size_among(in_doubt) >= first.size_among(in_doubt)
        if (
            rival.fold.score < _SOUND
            and (is_whole or first.fold.score >= SUSPECT)
            and rival.size_among(in_doubt)
        ):
            return _completed(thinned, rival, proposal, in_doubt, reasons)

    # Where no rival was sound either, the contradictions stay for the verdict to see.
    is_false = (shares < CONTRADICTED) & ~in_doubt[pairs[:, 0]]
    if first.may_have_drifted:  # and then contradicts the true pairs that would close its loops
        is_false &= np.isin(np.arange(len(graph)), list(reasons))
    return first.of(_without(graph, is_false, shares, reasons), first)


def _rivals(
    first: Explanation, graph: ViewGraph, in_doubt: np.ndarray
) -> Iterator[tuple[Explanation, ViewGraph]]:
    """The core of the graph, and again and again without the pairs that hold its worst fold together.

    Each comes with the pairs that it was chosen from.
    """
    keypoints, images = first.drafter.keypoints, first.drafter.scene.images
    telling, rival = [np.zeros(len(each), np.bool_) for each in keypoints], first
    for _ in range(_MAX_RIVALS):
        if tracks := rival.fold.telling:
            for row, observations in tracks.by_image.items():
                telling[row][tracks.features[observations]] = True
        pairs = pair_rows(graph)
        is_used = Rules(graph, keypoints).core(telling)[1] | ~in_doubt[pairs[:, 0]]
        yield (rival := first.of(graph.select(is_used))), graph
        if rival.fold.score < _SOUND or not all(rival.fold.sides):
            return
        is_across = _are_across(
            rival.fold.sides, pairs, np.argsort(-graph.num_inliers * is_used)[: is_used.sum()]
        )
        # What the folded model contradicts may be the true way between the two.
        is_false = is_across & (is_used | ~(rival.confirmation(graph) < MIN_AGREEMENT))
        if not is_false.any():
            return
        pair, note = rival.fold.examples[0]
        names = " and ".join(images[row].name for row in pair)
        reason = Lookalike(Evidence.FOLD, f"it would put {names} in one place, although {note}")
        graph = graph.select(~is_false, [reason] * int(is_false.sum()))


def _are_across(sides: tuple[list[int], list[int]], pairs: np.ndarray, order: np.ndarray) -> np.ndarray:
    """(P,) between two sets of images, once each has taken those that the pairs in `order` bring to it."""
    sets = UnionFind()
    for side in sides:
        sets.union(*side)
    for pair in pairs[order].tolist():
        if {sets[image] for image in pair} != {sets[side[0]] for side in sides}:
            sets.union(*pair)
    labels = np.array([sets[image] for image in range(pairs.max() + 1)])[pairs]
    return (labels == sets[sides[0][0]]).any(axis=1) & (labels == sets[sides[1][0]]).any(axis=1)


def _completed(
    graph: ViewGraph,
    rival: Explanation,
    proposal: ViewGraph,
    in_doubt: np.ndarray,
    reasons: dict[int, Lookalike],
) -> Explanation:
    """The rival with all the pairs that it confirms, which close its loops."""
    shares, is_weak = rival.confirmation(graph), graph.num_inliers < rival.drafter.settings.min_num_matches
    is_flagged = np.isin(np.arange(len(graph)), list(reasons))
    is_banned = ~graph.are_in(proposal)
    reasons = reasons | {
        row: proposal.reasons[tuple(graph.pairs[row].tolist())] for row in np.flatnonzero(is_banned).tolist()
    }
    is_false = ~(shares >= CONFIRMED) & ~graph.are_in(rival.graph)
    # Mapping anew closes the loops, but may fold again. Drift leaves a long loop for the rules to judge.
    is_plausible = rival.may_have_drifted & ~is_flagged & ~is_banned
    tries = [is_false & ~is_plausible, is_false] if is_plausible.any() else [is_false]
    for each in tries:
        anew = rival.of(_without(graph, each | is_weak, shares, reasons))
        if anew.fold.score < _SOUND and anew.size_among(in_doubt) >= rival.size_among(in_doubt):
            return anew
    return rival.of(anew.graph, rival)


def _without(
    graph: ViewGraph, is_false: np.ndarray, shares: np.ndarray, reasons: dict[int, Lookalike]
) -> ViewGraph:
    """The strongest pair's reason comes first."""
    rows, given = np.flatnonzero(is_false), {}
    rows = rows[
        np.diff(graph.select(is_false).sample_inliers(1).starts) > 0
    ]  # a damaged pair is left as it is
    for row in rows[np.argsort(-graph.num_inliers[rows], kind="stable")].tolist():
        own = Lookalike(Evidence.MODEL, f"{1 - shares[row]:.0%} of its inliers join two places of the model")
        if np.isnan(shares[row]):
            own = Lookalike(
                Evidence.UNCONFIRMED, "the scene has look-alikes, and no model bears this pair out"
            )
        given[tuple(graph.pairs[row].tolist())] = reasons.get(row, own)
    return dataclasses.replace(
        graph.select(~np.isin(np.arange(len(graph)), rows)), reasons={**graph.reasons, **given}
    )
