"""Why photos are in no model, where models failed to join, and what to reshoot."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from colmap_plugins.graph.analysis import Analysis
from colmap_plugins.graph.verdict import MIN_MODEL_SIZE, close_gaps, why_isolated
from colmap_plugins.judging.model import Model
from colmap_plugins.kernels.pairs import ImageRows, merge_components
from colmap_plugins.mapping.agreement import PairSamples
from colmap_plugins.mapping.parallax import only_turned
from colmap_plugins.mapping.scene import Scene
from colmap_plugins.verdicts import Finding, Item, count
from colmap_plugins.view_graph import ViewGraph

_MIN_TO_REGISTER = 30  # COLMAP's Mapper.abs_pose_min_num_inliers
TURNED = "the camera turned without moving, which shows no depth"


class Absences:
    """Images are rows, in the graph's order. The graph is what the mapper saw, with all images."""

    def __init__(self, graph: ViewGraph, samples: PairSamples, models: Sequence[Model]) -> None:
        self._graph, self._samples, self._pairs = graph, samples, samples.pairs
        self._images = list(graph.images.values())
        #: (N,) the largest model that each image is in, or -1.
        self._numbers = np.full(len(self._images), -1)
        for number, model in reversed(list(enumerate(models))):
            self._numbers[model.scene.is_registered] = number
        self._groups = merge_components(np.arange(len(self._images)), self._pairs)
        gone = list(graph.set_aside())
        ends = ImageRows(graph.images).of(np.array(gone, np.int64).reshape(-1, 2))
        self._set_aside = dict(zip(map(tuple, ends.tolist()), map(graph.reasons.get, gone), strict=True))

    @cached_property
    def analysis(self) -> Analysis:
        return Analysis(self._graph.database, self._graph)

    def reasons(self, causes: Mapping[str, str]) -> dict[str, str]:
        """By name, for each image that is in no model. `causes` are those that the mapper has given."""
        is_in, size = self._numbers >= 0, len(self._numbers)
        to_model = is_in[self._pairs[:, ::-1]]  # (P, 2) whether the other end is in a model
        links = np.bincount(self._pairs[to_model], minlength=size)
        inliers = np.bincount(
            self._pairs[to_model], self._graph.num_inliers.repeat(2)[to_model.ravel()], size
        )
        sizes, is_mapped = np.bincount(self._groups), np.bincount(self._groups, is_in) > 0
        filtered = {row: reason for pair, reason in self._set_aside.items() for row in pair}
        of_groups = {
            group: self._why_not_mapped(group, sizes[group])
            for group in np.flatnonzero((sizes > 1) & ~is_mapped).tolist()
        }
        reasons = {}
        for row in np.flatnonzero(~is_in).tolist():
            name, group = self._images[row].name, self._groups[row]
            partners = count(links[row], "registered photo")
            shares = f"it shares {count(int(inliers[row]), 'inlier')} with {partners}"
            if name in causes or group in of_groups:
                reasons[name] = causes.get(name) or of_groups[group]
            elif sizes[group] == 1 and row in filtered:
                reasons[name] = f"all its pairs were set aside, one because {filtered[row]}"
            elif sizes[group] == 1:
                reasons[name] = why_isolated(self.analysis, name)
            elif not links[row]:
                reasons[name] = "it is linked only to photos that are left out too"
            elif inliers[row] < 2 * _MIN_TO_REGISTER:  # half of them may have a point
                reasons[name] = f"{shares}, which is too few to place it"
            else:
                reasons[name] = f"{shares}, but too few of them fit one position"
        return reasons

    def _why_not_mapped(self, group: int, size: int) -> str:
        apart = f"it is in a separate component of {size:,} photos"
        if size < MIN_MODEL_SIZE and (self._numbers >= 0).any():
            return f"{apart}, which is too small for a further model"
        rows = np.flatnonzero(self._groups[self._pairs[:, 0]] == group)
        tracks = self._samples.tracks
        own = tracks.select(self._groups[tracks.images] == group)
        if only_turned(
            own, Scene.of(self._images, {}), self._pairs[rows[np.argsort(-self._graph.num_inliers[rows])]]
        ):
            return TURNED
        cause = "no two share enough from places far enough apart to start a model"
        return f"of the photos that it is linked with, {cause}"

    def joins(self) -> list[Item]:
        """For each further model, the pair that came nearest to joining it to a larger one."""
        ends, items = self._numbers[self._pairs], []
        for number in range(1, self._numbers.max() + 1):
            is_across = (ends.max(axis=1) == number) & (ends.min(axis=1) >= 0) & (ends[:, 0] != ends[:, 1])
            aside = (
                pair
                for pair in self._set_aside
                if 0 <= min(own := self._numbers[[*pair]]) < max(own) == number
            )
            if len(rows := np.flatnonzero(is_across)):
                best = rows[self._graph.num_inliers[rows].argmax()]
                inliers = self._graph.num_inliers[best]
                note = f"the strongest of {count(len(rows), 'link')}, with {inliers:,} inliers"
                items.append(self._item(self._pairs[best], f"model {number} did not join at {note}"))
            elif pair := next(aside, None):
                items.append(
                    self._item(pair, f"model {number} was kept apart, because {self._set_aside[pair]}")
                )
            elif len(own := np.flatnonzero(self._numbers == number)):
                items.append(self._item(own[:1], f"no photo of model {number} is linked to a larger model"))
        return items

    def reshoot(self) -> Iterator[Finding]:
        """Where linked photos lie in different models or in none, and then the gaps between groups."""
        ends, strongest = self._numbers[self._pairs], dict[object, Item]()
        rows = np.flatnonzero(ends[:, 0] != ends[:, 1])
        for row in rows[np.argsort(-self._graph.num_inliers[rows], kind="stable")].tolist():
            left_out = self._pairs[row][ends[row] < 0].tolist()
            note = f"they share {self._graph.num_inliers[row]:,} inliers"
            strongest.setdefault(
                ("photo", *left_out) if left_out else ends[row].max(), self._item(self._pairs[row], note)
            )
        if strongest:
            text = "Take photos between the two of each pair below, in small steps, and run again with them."
            yield Finding("Bridge the weak links", text, list(strongest.values()))
        if len(set(self._groups.tolist())) > 1:
            yield from close_gaps(self.analysis)

    def _item(self, rows: Sequence[int] | np.ndarray, note: str) -> Item:
        return Item([self._images[row].name for row in rows], note)
