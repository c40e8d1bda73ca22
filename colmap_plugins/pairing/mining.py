"""MatchMiner for people without a COLMAP database."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from colmap_plugins.errors import InputError
from colmap_plugins.kernels.retrieval.neighbors import Vectors
from colmap_plugins.options import DEFAULT_BUDGET, MatchOptions
from colmap_plugins.pairing.miner import Answer, Miner, MinerParts
from colmap_plugins.pairing.priors import position_hints


class MinedGraph(NamedTuple):
    pairs: np.ndarray  # (K, 2) rows of the vectors, in the order tried
    inliers: np.ndarray  # (K,) what `verify` answered
    labels: np.ndarray  # (N,) each image's component, named by its least row


def mine_pairs(
    vectors: ArrayLike,
    verify: Callable[[np.ndarray], ArrayLike],
    *,
    budget: float = DEFAULT_BUDGET,
    positions: ArrayLike | None = None,
    parts: MinerParts = MinerParts(),
    threads: int | None = None,
) -> MinedGraph:
    """Find the image graph's components, and strengthen them, within `budget` times N verifications.

    Args:
        vectors: (N, D) image vectors, compared by their cosine.
        verify: Takes (K, 2) rows, and returns each pair's inliers (0 if it fails), or booleans.
        positions: (N, 2) or (N, 3) metres, with NaN rows where unknown.
    """
    options = MatchOptions(budget=budget, threads=threads)
    vectors = np.asarray(vectors, np.float32)
    if vectors.ndim != 2 or not vectors.shape[1] or not np.isfinite(vectors).all():
        raise InputError(
            f"vectors must be a finite (N, D) array, not one of shape {vectors.shape} or with NaN"
        )
    hints = []
    if positions is not None:
        positions = np.asarray(positions, np.float64)
        if positions.shape not in ((len(vectors), 2), (len(vectors), 3)):
            raise InputError(
                f"positions must have {len(vectors)} rows of 2 or 3, not shape {positions.shape}"
            )
        hints = list(position_hints(positions))
    miner = Miner(Vectors(vectors), budget, hints=hints, parts=parts, threads=options.num_threads)
    return run_miner(miner, verify)


def run_miner(miner: Miner, verify: Callable[[np.ndarray], ArrayLike]) -> MinedGraph:
    batches, answers = [np.empty((0, 2), np.int64)], [np.empty(0, np.int64)]
    schedule = miner.mine()
    pairs = next(schedule, None)
    while pairs is not None:
        inliers = np.asarray(verify(pairs.copy()))
        if inliers.shape != (len(pairs),) or inliers.dtype.kind not in "biuf" or not (inliers >= 0).all():
            raise InputError(f"verify must return {len(pairs)} booleans or counts, one for each pair")
        batches.append(pairs)
        answers.append(np.ceil(inliers.astype(np.float64).clip(max=2**30)).astype(np.int64))
        pairs = None
        with suppress(StopIteration):
            pairs = schedule.send(Answer(len(inliers), answers[-1].copy))
    return MinedGraph(np.concatenate(batches), np.concatenate(answers), miner.labels)
