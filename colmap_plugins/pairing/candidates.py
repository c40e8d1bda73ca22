"""Each image's most promising untried partners, from retrieval, priors and the outcomes so far."""

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from colmap_plugins.kernels import kernel, leaf


class Evidence(IntEnum):
    """The columns that describe a candidate pair. Hints fill those up to RIG."""

    RANK = 0  # 2 / rank distance, where that is the harmonic mean of each image's rank in the other's list
    SIMILARITY = 1
    OUTSIDE_RANK = 2  # like RANK, among the images of other components
    SEQUENCE = 3
    POSITION = 4
    RIG = 5
    LIKE_LINKED = 6  # relevance feedback: the partner's mean similarity to the images that the query links to
    LIKE_FAILED = 7  # and to those that it failed with
    SHARED_LINKS = 8  # images linked to both
    PATH_INLIERS = 9  # of the weaker link, on the best path of two links
    SHARED_FAILURES = 10  # images linked to one that failed with the other
    FAILURE_SHARE = 11  # of both images' tries
    BIAS = 12


NUM_COLUMNS = len(Evidence)
_MAX_FEEDBACK = 12  # links, and failures, that move a query; the mean of more would hardly differ
_UNRANKED = 0.01  # the RANK of a pair that neither image retrieved: just past the ends of their lists
_WEAK_LINK = 30  # inliers; a path's worth grows linearly below it, and logarithmically above
_UNSEEN_TRIES = 4  # so that an image's first failure does not count as a share of 1
_MAX_PATHS = 64  # tries followed from one image, which bounds the cost of hubs


class Adjacency(NamedTuple):
    """Undirected pairs, listed under both images in the order given."""

    starts: np.ndarray  # (N + 1,) int64
    partners: np.ndarray  # (2 E,) int32
    rows: np.ndarray  # (2 E,) int32, into the pairs


def adjacency(pairs: np.ndarray, num_images: int) -> Adjacency:
    """Of (E, 2) int32 pairs that are all within range."""
    return Adjacency(*_adjacency(pairs, num_images))


@kernel
def _adjacency(pairs: np.ndarray, num_images: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    starts = np.zeros(num_images + 1, np.int64)
    partners, rows = np.empty(2 * len(pairs), np.int32), np.empty(2 * len(pairs), np.int32)
    for row in range(len(pairs)):
        starts[pairs[row, 0]] += 1
        starts[pairs[row, 1]] += 1
    for image in range(num_images):
        starts[image + 1] += starts[image]
    for row in range(len(pairs) - 1, -1, -1):
        for side in range(2):
            starts[pairs[row, side]] -= 1
            partners[starts[pairs[row, side]]], rows[starts[pairs[row, side]]] = pairs[row, 1 - side], row
    return starts, partners, rows


@kernel
def best_candidates(
    queries: np.ndarray,
    count: int,
    across: bool,
    labels: np.ndarray,
    hints: tuple,
    lists: tuple,
    tries: tuple,
    tallies: np.ndarray,
    weights: np.ndarray,
    min_rank: float,
    min_gap: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Up to `count` partners for each query: (Q, count) images or -1, their values, and their evidence.

    Args:
        across: Look in other components, where value is the chance of a link. Otherwise look in the
            query's own, where value also grows with how much the link would add.
        hints: An `Adjacency`, then each hint's column and value.
        lists: (N, K) retrieved images, and their similarities.
        tries: An `Adjacency`, then each tried pair's inliers, or -1 while it is being tried.
        tallies: (N, 2) float32 links and failures.
        weights: Of a logistic model over `Evidence`.
        min_rank: The least RANK at which retrieval alone makes a candidate across components.
        min_gap: The least difference between a candidate's two image numbers.
    """
    best, values = np.full((len(queries), count), -1, np.int32), np.zeros((len(queries), count), np.float32)
    evidence = np.zeros((len(queries), count, NUM_COLUMNS), np.float32)
    # Each image that a query touches gets a row of `sums`. Row 0 takes what may not be a candidate.
    slots, seen_by = np.zeros(len(labels), np.int32), np.full(len(labels), -1, np.int32)
    touched, sums = np.empty(len(labels) + 1, np.int32), np.empty((len(labels) + 1, NUM_COLUMNS), np.float32)
    for q in range(len(queries)):
        query = queries[q]
        state = (query, across, labels, seen_by, slots, touched, sums)
        touched[0] = 1  # the rows in use
        _exclude_tried(tries, state)
        _add_hints(hints, state)
        _add_outcomes(tries, lists, tallies, state)
        for slot in range(1, touched[0]):
            image = touched[slot]
            if (across and not _is_suggested(sums, slot, min_rank)) or abs(image - query) < min_gap:
                continue
            novelty = 1 / math.sqrt(1 + sums[slot, Evidence.SHARED_LINKS.value])
            _finish(sums, slot, tallies, query, image)
            value = _chance_of_link(sums, slot, weights)
            if not across:
                need = 1 / (1 + tallies[query, 0]) + 1 / (1 + tallies[image, 0])  # high with few links
                value *= novelty * need
            worst = 0
            for k in range(count):
                worst = k if values[q, k] < values[q, worst] else worst
            if value > values[q, worst]:
                best[q, worst], values[q, worst] = image, value
                for column in range(NUM_COLUMNS):
                    evidence[q, worst, column] = sums[slot, column]
    return best, values, evidence


@leaf
def _exclude_tried(tries: tuple, state: tuple) -> None:
    (starts, partners, _, _), (query, _, _, seen_by, slots, _, _) = tries, state
    seen_by[query], slots[query] = query, 0
    for at in range(starts[query], starts[query + 1]):
        seen_by[partners[at]], slots[partners[at]] = query, 0


@leaf
def _add_hints(hints: tuple, state: tuple) -> None:
    (starts, partners, rows, columns, values), query, sums = hints, state[0], state[-1]
    for at in range(starts[query], starts[query + 1]):
        sums[_slot(partners[at], state), columns[rows[at]]] += values[rows[at]]


@leaf
def _add_outcomes(tries: tuple, lists: tuple, tallies: np.ndarray, state: tuple) -> None:
    """Go through each image that the query was tried with. Only a link leads to new candidates."""
    (starts, partners, rows, inliers), (retrieved, similarities) = tries, lists
    query, across, _, seen_by, slots, _, sums = state
    num_linked = num_failed = 0
    for at in range(starts[query], min(starts[query + 1], starts[query] + _MAX_PATHS)):
        middle, first = partners[at], inliers[rows[at]]
        if first < 0:
            continue
        # Relevance feedback: the images that it resembles.
        num_linked, num_failed = num_linked + (first > 0), num_failed + (first == 0)
        if (num_linked if first else num_failed) <= _MAX_FEEDBACK:
            feedback, kind = (Evidence.LIKE_LINKED, 0) if first else (Evidence.LIKE_FAILED, 1)
            weight = 1 / min(tallies[query, kind], _MAX_FEEDBACK)
            for k in range(retrieved.shape[1]):
                image = retrieved[middle, k]
                if image >= 0 and (first or seen_by[image] == query):
                    sums[_slot(image, state), feedback.value] += weight * similarities[middle, k]
        # Paths of two tries: the images that it was tried with in turn.
        for onward in range(starts[middle], min(starts[middle + 1], starts[middle] + _MAX_PATHS)):
            image, second = partners[onward], inliers[rows[onward]]
            if first and second > 0 and not across:
                slot = _slot(image, state)
                sums[slot, Evidence.SHARED_LINKS.value] += 1
                best_path = sums[slot, Evidence.PATH_INLIERS.value]
                sums[slot, Evidence.PATH_INLIERS.value] = max(best_path, min(first, second))
            elif second >= 0 and (first or second) and seen_by[image] == query:
                sums[slots[image], Evidence.SHARED_FAILURES.value] += 1


@leaf
def _is_suggested(sums: np.ndarray, slot: int, min_rank: float) -> bool:
    """By a good rank, a prior or relevance feedback."""
    is_suggested = max(sums[slot, Evidence.RANK.value], sums[slot, Evidence.OUTSIDE_RANK.value]) >= min_rank
    for column in range(Evidence.SEQUENCE.value, Evidence.LIKE_LINKED.value + 1):
        is_suggested |= sums[slot, column] > 0
    return is_suggested


@leaf
def _chance_of_link(sums: np.ndarray, slot: int, weights: np.ndarray) -> float:
    logit = 0.0
    for column in range(NUM_COLUMNS):
        logit += weights[column] * sums[slot, column]
    return 1 / (1 + math.exp(-logit))


@leaf
def _slot(image: int, state: tuple) -> int:
    """An image's row of `sums`, which it gets when this query first meets it."""
    query, across, labels, seen_by, slots, touched, sums = state
    if seen_by[image] != query:
        seen_by[image], slots[image] = query, 0
        if (labels[image] != labels[query]) == across:
            slots[image], touched[touched[0]] = touched[0], image
            touched[0] += 1
            for column in range(NUM_COLUMNS):
                sums[slots[image], column] = 0
    return slots[image]


@leaf
def _finish(sums: np.ndarray, slot: int, tallies: np.ndarray, query: int, image: int) -> None:
    """Turn sums into evidence on which the odds of a link depend about linearly."""
    sums[slot, Evidence.RANK.value] = math.log(sums[slot, Evidence.RANK.value] + _UNRANKED)
    for column in Evidence.OUTSIDE_RANK.value, Evidence.SHARED_LINKS.value, Evidence.SHARED_FAILURES.value:
        sums[slot, column] = math.sqrt(sums[slot, column])
    sums[slot, Evidence.PATH_INLIERS.value] = math.log(
        1 + sums[slot, Evidence.PATH_INLIERS.value] / _WEAK_LINK
    )
    failures = tallies[query, 1] + tallies[image, 1]
    sums[slot, Evidence.FAILURE_SHARE.value] = failures / (
        failures + tallies[query, 0] + tallies[image, 0] + _UNSEEN_TRIES
    )
    sums[slot, Evidence.BIAS.value] = 1
