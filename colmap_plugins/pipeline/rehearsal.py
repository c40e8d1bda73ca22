"""Compiling matching's kernels ahead of need, in child processes, since one process compiles one at a time.

Each child runs a built-in stage on two made-up images, which leaves that stage's kernels in the cache.
"""

import threading
from contextlib import suppress
from typing import Self

import numpy as np

from colmap_plugins.child import Child
from colmap_plugins.kernels import activity
from colmap_plugins.options import MatchOptions
from colmap_plugins.types import Camera, Features, Image, Matches

_STAGES = ("verify", "refine", "match")  # the command itself starts from the other end
_NUM_FEATURES = 100  # enough for every stage to do all of its work


class Rehearsals:
    """Starts the children when any kernel proves to be missing, and ends them with the command."""

    def __init__(self, options: MatchOptions) -> None:
        self._stages = list(_STAGES[: options.num_threads] if options.num_threads > 1 else ())
        self._started: list[tuple[Child, threading.Thread]] = []
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        activity.observers.append(self._start)
        return self

    def __exit__(self, *_: object) -> None:
        activity.observers.remove(self._start)
        with self._lock:
            self._stages.clear()
        for child, thread in self._started:
            while thread.is_alive():  # its process may not have started yet
                child.kill()
                thread.join(0.01)

    def _start(self) -> None:
        with self._lock:
            while self._stages:
                child = Child(Rehearsal)
                thread = threading.Thread(target=_rehearse, args=(child, self._stages.pop(0)), daemon=True)
                self._started.append((child, thread))
                thread.start()


def _rehearse(child: Child, stage: str) -> None:
    with suppress(Exception):  # the command compiles whatever it then lacks
        child.call(stage)
    child.close()


class Rehearsal:
    def __init__(self) -> None:
        rng, camera = np.random.default_rng(0), Camera(1, 0, 1000, 1000, (1000.0, 500.0, 500.0), False)
        points = rng.uniform((-1, -1, 4), (1, 1, 6), (_NUM_FEATURES, 3))
        descriptors = self._descriptors = rng.integers(0, 80, (_NUM_FEATURES, 128), np.uint8)
        self._features = []
        for number in range(2):
            pixels = 500 + 1000 * (points[:, :2] - number / 2) / points[:, 2:]
            keypoints = np.c_[pixels, np.tile([2, 0, 0, 2], (_NUM_FEATURES, 1))].astype(np.float32)
            self._features.append(Features(Image(number, "", camera, _NUM_FEATURES), keypoints, descriptors))
        self._matches = Matches.from_indices(
            np.arange(_NUM_FEATURES, dtype=np.uint32).repeat(2).reshape(-1, 2)
        )

    def verify(self) -> None:
        from colmap_plugins.verification.plugin import Verifier

        Verifier().verify_matches(self._features[0], self._features[1], self._matches, MatchOptions())

    def refine(self) -> None:
        from colmap_plugins.refinement.plugin import Refiner

        Refiner().refine_matches(self._features[0], self._features[1], self._matches, MatchOptions())

    def match(self) -> None:
        from colmap_plugins.matching import Hasher, MatchRules, match_cascade
        from colmap_plugins.matching.plugin import PROPOSAL_RATIO

        index = Hasher.train(self._descriptors).index(self._descriptors)
        match_cascade(index, index, MatchRules(proposal_ratio=PROPOSAL_RATIO))
