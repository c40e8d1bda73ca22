"""The chance that a candidate pair links, learned from the pairs tried so far."""

import numpy as np

from colmap_plugins.pairing.candidates import NUM_COLUMNS, Evidence

# What is believed before any outcome. A few dozen outcomes outweigh it, so a misleading prior costs little.
_FIRST_WEIGHTS = {
    Evidence.RANK: 0.6,
    Evidence.SIMILARITY: 1.0,
    Evidence.OUTSIDE_RANK: 0.5,
    Evidence.SEQUENCE: 1.5,
    Evidence.POSITION: 1.5,
    Evidence.RIG: 1.0,
    Evidence.LIKE_LINKED: 0.8,
    Evidence.LIKE_FAILED: -0.4,
    Evidence.SHARED_LINKS: 0.8,
    Evidence.PATH_INLIERS: 0.5,
    Evidence.SHARED_FAILURES: -0.6,
    Evidence.FAILURE_SHARE: -1.0,
    Evidence.BIAS: -1.0,
}
_STIFFNESS = 4.0  # the pull of those weights: a Gaussian prior with a deviation of a half
_MAX_EXAMPLES = 50_000  # the latest, which bounds each refit and follows the falling yield
_NEWTON_STEPS = 8  # at most; each fit starts from the last one's weights


class LinkModel:
    """Logistic regression whose weights are drawn towards the first ones, not towards zero."""

    def __init__(self, ignored: tuple[Evidence, ...] = ()) -> None:
        self._is_used = ~np.isin(np.arange(NUM_COLUMNS), ignored)
        self.weights = self._first = np.array([_FIRST_WEIGHTS[column] for column in Evidence]) * self._is_used
        self._evidence, self._is_linked = np.empty((0, NUM_COLUMNS)), np.empty(0, np.bool_)

    def learn(self, evidence: np.ndarray, is_linked: np.ndarray) -> None:
        step = 1 + 2 * len(evidence) // _MAX_EXAMPLES
        self._evidence = np.r_[self._evidence, evidence[::step] * self._is_used][-_MAX_EXAMPLES:]
        self._is_linked = np.r_[self._is_linked, is_linked[::step]][-_MAX_EXAMPLES:]
        for _ in range(_NEWTON_STEPS):
            chances = (1 + np.tanh(self._evidence @ self.weights / 2)) / 2
            gradient = self._evidence.T @ (chances - self._is_linked) + _STIFFNESS * (
                self.weights - self._first
            )
            hessian = (self._evidence.T * (chances * (1 - chances))) @ self._evidence + _STIFFNESS * np.eye(
                NUM_COLUMNS
            )
            change = np.linalg.solve(hessian, gradient)
            self.weights = self.weights - change / max(1, np.abs(change).max())  # long steps overshoot
            if np.abs(change).max() < 0.01:
                break
