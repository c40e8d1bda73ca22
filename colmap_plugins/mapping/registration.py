"""Starting and growing models from few tracks. docs/methods/mapping.md explains the steps."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from colmap_plugins.kernels.pairs import merge_components
from colmap_plugins.mapping.merging import merge
from colmap_plugins.mapping.parallax import only_turned
from colmap_plugins.mapping.problem import TO_REGISTER, Problem
from colmap_plugins.mapping.scene import Scene, Tracks
from colmap_plugins.mapping.seeds import find_seeds
from colmap_plugins.mapping.solver import Start
from colmap_plugins.mapping.triangulation import triangulate

_MIN_KEYFRAMES = 20  # so few cost little, and fix the lens well enough to register the others
_TO_START_AGAIN = 5000  # all of any photo that thinning could have starved
#: Tried in turn on each seed, and then on all pairs.
_STARTS = Start(1.0, 1.0, False), Start(1.0, 0.5, True), Start(0.5, 0.125, True)
_LAST_STARTS = Start(1.0, 0.5, True), Start(0.5, 0.125, True), Start(0.25, 0.125, True)
_NUM_PROBES = 2  # seeds; if so many have no pair that meets a rule, the steps are too short for it
_MAX_STARTS = 4  # that are grown; a group that none of them spreads through holds no model
_SEED_FRAMES = 8  # enough to fix the lens, and for a bent model to fit worse than a straight one
_MIN_CONFINED = 3  # frames; a start that gets further is not what holds a model back
_NUM_RIVALS = 3  # starts from several guessed focal lengths, each of which may be bent and would stay so
# Frames added with all their tracks, before the cheaper thinned ones take over again.
_RETRIED_SHARE, _MIN_RETRIED = 0.1, 10
_TO_JUDGE = 200  # observations of each image, drawn fairly, which give its share to a few per cent
_MIN_SUPPORT = 0.6  # a sound model explains most, and a misplaced image under half
_MIN_SEED_SUPPORT = 0.6  # a start from a wrong relative pose still grows, but on a third of its matches
_MAX_UNSOUND_SEEDS = 3  # one or two may have met a wrong pose; more show that the tracks are at fault


class _SpoiltTracks(Exception):
    """Growing a model from them would take minutes, and tear it."""


class Registration:
    def __init__(
        self, problem: Problem, progress: Callable[[int], None], strong: Callable[[], Problem] | None = None
    ) -> None:
        """`strong` gives the same problem with only its strong pairs."""
        self._problem, self._progress, self._strong = problem, progress, strong
        self._is_mapped = np.zeros(len(problem.frames), np.bool_)  # by an earlier model

    def run(self, starts: Sequence[Scene] = ()) -> list[Scene]:
        """The models' poses: those that are given, grown, and then from the largest group of images down."""
        scenes: list[Scene] = []
        for scene in starts:
            if (scene.is_registered & ~self._is_mapped).any():
                # The deep pass's few matches would not survive thinning.
                group = scene.is_registered if self._problem.is_lenient else ~self._is_mapped
                scenes = self._add(scenes, self._grow(scene, group, scene.is_registered))
                self._is_mapped = np.any([each.is_registered for each in scenes], axis=0)
        problem, settings, rows = self._problem, self._problem.settings, np.arange(len(self._is_mapped))
        is_left, links = ~self._is_mapped, np.r_[problem.pairs, np.c_[rows, problem.frames]]
        while len(scenes) < (settings.max_num_models if settings.multiple_models else 1) and is_left.any():
            labels = merge_components(rows, links[is_left[links].all(axis=1)])
            group = is_left & (labels == np.bincount(labels[is_left]).argmax())
            # As in COLMAP, only the first model may be small.
            if group.sum() < (settings.min_model_size if scenes else 2):
                break
            if (scene := self._build(group)).size:
                scenes = self._add(scenes, scene)
                self._is_mapped = np.any([each.is_registered for each in scenes], axis=0)
            is_left &= ~(scene.is_registered if self._is_enough(scene, group) else group)
        scenes.sort(key=lambda scene: -scene.size)
        return scenes[:1] + [scene for scene in scenes[1:] if scene.size >= settings.min_model_size]

    def _is_enough(self, scene: Scene, group: np.ndarray) -> bool:
        least = min(self._problem.settings.min_model_size, int(0.8 * group.sum()))  # COLMAP's rule
        return bool((scene.is_registered & group).sum() >= max(least, 2))

    def _build(self, group: np.ndarray) -> Scene:
        """A model of these images, which in a dense capture is built again if it contradicts many matches."""
        best, tracks = self._problem.initial, self._problem.tracks_of(group)
        pairs = self._problem.pairs[group[self._problem.pairs].all(axis=1)]
        if only_turned(tracks, best, pairs):
            return best
        is_keyframe = self._problem.keyframes(tracks, group, _MIN_KEYFRAMES)
        if (is_keyframe == group).all():
            return self._from_starts(tracks, group, group)
        with suppress(_SpoiltTracks):
            best = self._from_starts(tracks, group, is_keyframe, may_give_up=bool(self._strong))
        if (support := self._support(best, tracks)) >= _MIN_SUPPORT:
            return best
        if self._strong:
            # Weak pairs on a repeated texture join the tracks of its copies, which thinning then prefers.
            again = Registration(self._strong(), self._progress)._build(group)
            again = self._grow(again, group, again.is_registered) if again.size else again
        if not self._strong or not self._is_enough(again, group):
            again = self._from_starts(tracks, group, group)
        is_better = not best.size or self._support(again, tracks) > support
        return again if is_better and self._is_enough(again, group) else best

    def _from_starts(
        self, tracks: Tracks, group: np.ndarray, is_keyframe: np.ndarray, *, may_give_up: bool = False
    ) -> Scene:
        best, starts = self._problem.initial, self._starts(tracks, is_keyframe, may_give_up)
        for start in itertools.islice(starts, _MAX_STARTS) if len(tracks) else ():
            best = _larger(best, self._grow(start, group, is_keyframe))
            if self._is_enough(best, group):
                break
        return best

    def _support(self, scene: Scene, tracks: Tracks, *, may_split: bool = False) -> float:
        """The share of their observations that a model explains, in all but its worst twentieth of images.

        Unless tracks `may_split`, only each one's largest point counts: misplaced images may agree on a copy.
        """
        stride = max(len(tracks.images) // (_TO_JUDGE * max(scene.size, 1)), 1)
        sample = tracks.select(scene.is_registered[tracks.images] & (tracks.numbers % stride == 0), 3)
        if not len(sample):
            return 0.0
        limits = self._problem.limits._replace(min_angle=0)
        explained = triangulate(sample, scene, limits, self._problem.options.num_threads).tracks
        if not may_split and len(explained):
            origins = sample.numbers[sample.find(explained)[explained.starts[:-1]]]
            order = np.lexsort((-explained.lengths, origins))
            largest = order[np.unique(origins[order], return_index=True)[1]]
            explained = explained.select(np.isin(explained.numbers, largest))
        shares = [len(explained.by_image.get(row, ())) / len(own) for row, own in sample.by_image.items()]
        return float(np.percentile(shares, 5))

    def _starts(self, tracks: Tracks, is_keyframe: np.ndarray, may_give_up: bool) -> Iterator[Scene]:
        """Small models, the most promising first. One that is stunted or unsound comes late."""
        problem, initial, stunted = self._problem, self._problem.initial, self._problem.initial
        found = find_seeds(tracks.select(is_keyframe[tracks.images]), initial, problem.frames, TO_REGISTER)
        full_size = max(min(_SEED_FRAMES, int(0.8 * is_keyframe.sum())), 2)
        best_merit, rivals = (0, 0.0), list[tuple[float, Scene]]()
        done = set[int]()  # seeds that have started well, which a laxer rule would only repeat
        unsound = set[int]()
        for rule, seeds in zip(_STARTS, itertools.tee(found, len(_STARTS)), strict=True):
            has_pair = rule is _STARTS[-1]
            for number, seed in (each for each in enumerate(seeds) if each[0] not in done):
                if number >= _NUM_PROBES and not has_pair:
                    break
                scene = self._run("start", initial, seed.tracks, seed.pairs, rule, _SEED_FRAMES)
                has_pair |= scene.size > 0
                cameras = {scene.images[row].camera for row in np.flatnonzero(scene.is_registered)}
                merit = min(scene.size, full_size), self._support(scene, seed.tracks, may_split=True)
                is_sound = merit[1] >= _MIN_SEED_SUPPORT and not problem.has_diverged(scene).any()
                done |= {number} if is_sound and merit[0] > _MIN_CONFINED else set()
                unsound |= {number} if merit[0] == full_size and merit[1] < _MIN_SEED_SUPPORT else set()
                if may_give_up and len(unsound) == _MAX_UNSOUND_SEEDS:
                    raise _SpoiltTracks
                if merit[0] < full_size or not is_sound:
                    stunted, best_merit = (scene, merit) if merit > best_merit else (stunted, best_merit)
                elif sum(not camera.has_prior_focal_length for camera in cameras) < 2:
                    yield scene
                else:
                    rivals.append((self._misfit(scene, seed.tracks), scene))
                if len(rivals) == _NUM_RIVALS:
                    yield from _best_first(rivals)
                    rivals = []
        yield from _best_first(rivals)
        if stunted.size > 2:
            yield stunted
        everything = tracks.select(problem.thin(tracks, _TO_START_AGAIN, np.ones_like(is_keyframe)))
        for rule in _LAST_STARTS:
            if (scene := self._run("start", initial, everything, None, rule, _SEED_FRAMES)).size:
                yield scene
        if stunted.size == 2:
            yield stunted

    def _misfit(self, scene: Scene, tracks: Tracks) -> float:
        """The mean reprojection error."""
        errors = scene.residuals(self._problem.triangulate(tracks, scene))
        return errors.mean() if len(errors) else np.inf

    def _grow(self, scene: Scene, group: np.ndarray, is_keyframe: np.ndarray) -> Scene:
        """Add images by few tracks. Where that ends, offer those at the model's rim all of theirs."""
        problem = self._problem
        while True:
            if (group & ~scene.is_registered).any():
                needy = is_keyframe | scene.is_registered
                tracks = problem.tracks_of(group | needy)
                scene = self._resume(scene, tracks.select(problem.thin(tracks, TO_REGISTER, needy)), needy)
            grown = self._retry_rim(scene)
            # Images of other models are worth having only until the two have enough in common to be merged.
            if (
                grown.size <= scene.size
                or not (grown.is_registered & ~scene.is_registered & ~self._is_mapped).any()
            ):
                return _larger(scene, grown)
            scene = grown

    def _retry_rim(self, scene: Scene) -> Scene:
        problem, is_in, is_rim = self._problem, scene.is_registered, np.zeros_like(self._is_mapped)
        is_rim[problem.pairs[is_in[problem.pairs].any(axis=1)]] = True
        if not (is_rim := problem.whole_frames(is_rim) & ~is_in).any():
            return scene
        tracks = problem.tracks_of(is_in | is_rim)
        is_wanted = (tracks.count(is_rim[tracks.images]) > 0)[tracks.numbers]
        tracks = tracks.select(is_wanted | problem.thin(tracks, TO_REGISTER, is_in))
        limit = len(np.unique(problem.frames[is_in])) + max(_MIN_RETRIED, int(_RETRIED_SHARE * scene.size))
        return self._resume(scene, tracks, is_in | is_rim, limit)

    def _resume(
        self, scene: Scene, tracks: Tracks, is_keyframe: np.ndarray, max_frames: int | None = None
    ) -> Scene:
        if not len((points := self._problem.triangulate(tracks, scene)).xyz):
            return scene
        return self._run("resume", scene, tracks, is_keyframe, points, max_frames)

    def _add(self, scenes: list[Scene], scene: Scene) -> list[Scene]:
        """The models with a new one, which joins any that it agrees with."""
        for number, other in enumerate(scenes):
            if merged := merge(*sorted((other, scene), key=lambda each: -each.size)):
                return self._add(scenes[:number] + scenes[number + 1 :], merged)
        return [*scenes, scene]

    def _run(self, *call: Any) -> Scene:
        self._problem.solve(*call)
        num_mapped = int((self._is_mapped & ~call[1].is_registered).sum())
        while not isinstance(result := self._problem.solve("step"), Scene):
            self._progress(num_mapped + result)
        return result


def _best_first(rivals: list[tuple[float, Scene]]) -> list[Scene]:
    return [scene for _, scene in sorted(rivals, key=lambda rival: rival[0])]


def _larger(first: Scene, second: Scene) -> Scene:
    return second if second.size > first.size else first
