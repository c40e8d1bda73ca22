"""What the page's scripts draw, as columns of plain values. Images are numbered in capture order."""

from __future__ import annotations

import base64
import logging
from collections import Counter
from typing import TYPE_CHECKING, Any

import numpy as np

from colmap_plugins.formats.georeference import read_residuals
from colmap_plugins.formats.names import capture_order
from colmap_plugins.graph.analysis import Analysis
from colmap_plugins.graph.capture import is_sequence
from colmap_plugins.graph.links import Links
from colmap_plugins.graph.structure import covering_images, group_numbers
from colmap_plugins.graph.verdict import why_isolated
from colmap_plugins.report.cloud import MAX_POINTS, to_cloud
from colmap_plugins.report.layout import lay_out
from colmap_plugins.report.samples import Samples, sample_matches
from colmap_plugins.report.thumbnails import MAX_THUMBNAILS, Thumbnail, Thumbnails
from colmap_plugins.verdicts import count
from colmap_plugins.view_graph import ViewGraph

if TYPE_CHECKING:
    from colmap_plugins.judging.judge import Judgement

logger = logging.getLogger(__name__)

MAX_IMAGES_DRAWN = 2000  # a larger collection opens as a graph of its communities
MAX_LINKS = 50_000  # a browser draws more only slowly, and each adds to the page's size
MAX_SET_ASIDE = 2000  # pairs, the strongest first; nobody looks through more
# Of eight bytes each, so that they add about 3 MB to the page.
_MATCHES_OF_LINKS, _MATCHES_SET_ASIDE = 250_000, 40_000


class PageData:
    def __init__(
        self,
        analysis: Analysis,
        judgement: Judgement | None,
        photos: Thumbnails | None,
        featured: list[tuple[str, ...]],
    ) -> None:
        """`featured` are the images and pairs that the verdict lists, which the page never leaves out."""
        self.analysis = analysis
        self.names = capture_order(analysis.graph)
        self.index = {name: number for number, name in enumerate(self.names)}
        self.images = [analysis.database.images[analysis.graph.nodes[n]["image_id"]] for n in self.names]
        self.links = Links.of(analysis.graph, self.names)
        self.communities = [community for community in analysis.communities if len(community) > 1]
        self.in_sequence = is_sequence(analysis.graph, self.names)
        self.summarized = len(self.names) > MAX_IMAGES_DRAWN
        self.notices: list[str] = []
        self.reasons = (
            judgement.unregistered if judgement else {n: why_isolated(analysis, n) for n in analysis.isolated}
        )
        self._number_of = {image.image_id: number for number, image in enumerate(self.images)}
        thumbnails = self._thumbnails(photos, featured)
        self._turns = np.array(
            [thumbnails[n].turns if n in thumbnails else 0 for n in range(len(self.names))], int
        )
        self.columns = {
            "images": self._image_columns(judgement)
            | {"thumbnail": {n: each.webp for n, each in thumbnails.items()}},
            "links": self._link_columns(featured),
            "aside": self._set_aside(),
            "models": self._clouds(judgement) if judgement else [],
            "overview": self._overview() if self.summarized else None,
            "geographic": analysis.positions.are_gps,
        }

    def _clouds(self, judgement: Judgement) -> list[dict[str, Any]]:
        """The models share the points evenly, as each fills the view."""
        numbers = [self._number_of[image_id] for image_id in judgement.graph.images]
        models = judgement.models
        return [to_cloud(model, numbers, self._turns[numbers], MAX_POINTS // len(models)) for model in models]

    def _set_aside(self) -> dict[str, Any]:
        """Pairs that a filter kept from the mapper, or that `prune` has marked in this database."""
        database, views = self.analysis.database, self.analysis.views
        reasons = dict.fromkeys(sorted(database.marked_lookalikes()), "it was removed as a look-alike")
        reasons |= {pair: str(reason) for pair, reason in views.set_aside().items()}
        stored = ViewGraph.read(database, min_inliers=1) if reasons else views
        inliers = dict(zip(map(tuple, stored.pairs.tolist()), stored.num_inliers.tolist(), strict=True))
        pairs = [pair for pair in reasons if set(pair) <= self._number_of.keys()]
        listed = sorted(pairs, key=lambda pair: -inliers.get(pair, 0))[:MAX_SET_ASIDE]
        ends = np.array([self._number_of[each] for pair in listed for each in pair], int).reshape(-1, 2)
        return {
            **_pair_columns(ends, sample_matches(stored, self.images, self._turns, ends, _MATCHES_SET_ASIDE)),
            "reason": [reasons[pair] for pair in listed],
            "total": len(pairs),
        }

    def _image_columns(self, judgement: Judgement | None) -> dict[str, list]:
        analysis, graph = self.analysis, self.analysis.graph
        component_of, community_of = (
            group_numbers(analysis.linked_components),
            group_numbers(self.communities),
        )
        notes: dict[str, list[str]] = {name: [] for name in self.names}
        for name, reason in self.reasons.items():
            notes[name].append(f"left out: {reason}")
        for note, names in {
            "weakly held": analysis.weak,
            "others depend on it": [point.image for point in analysis.articulation_points],
            "closes a loop": {name for pair in analysis.loop_closures for name in pair},
            "near-duplicate": {name for pair in analysis.near_duplicates for name in pair},
        }.items():
            for name in names:
                notes[name].append(note)
        residuals: dict[str, list[float]] = {}
        for model in judgement.models[::-1] if judgement else ():
            residuals |= read_residuals(model.path)
        sizes = np.array([(image.camera.width, image.camera.height) for image in self.images]).reshape(-1, 2)
        widths, heights = np.where(self._turns[:, None] % 2, sizes[:, ::-1], sizes).clip(1).T.tolist()
        return {
            "name": self.names,
            "width": widths,
            "height": heights,
            "isLeftOut": [int(name in self.reasons) for name in self.names],
            "features": [image.num_features for image in self.images],
            "component": [component_of.get(name, 0) for name in self.names],
            "community": [community_of.get(name, 0) for name in self.names],
            "links": [graph.degree(name) for name in self.names],
            "inliers": self.links.matrix(self.links.inliers).sum(axis=1).astype(int).tolist(),
            "tried": [analysis.attempts.by_image[name] for name in self.names],
            "notes": ["; ".join(notes[name]) for name in self.names],
            "residual": [residuals.get(name) for name in self.names],
            "position": [analysis.coordinates.get(name) for name in self.names],
            "place": self._places().round(2).tolist(),
        }

    def _places(self) -> np.ndarray:
        if not self.summarized:
            return lay_out(self.links)
        places = np.empty((len(self.names), 2))
        for names in (*self.communities, self.analysis.isolated):
            places[[self.index[name] for name in names]] = lay_out(Links.of(self.analysis.graph, names))
        return places

    def _overview(self) -> dict[str, list]:
        """The graph of communities, counted from 0."""
        community_of = group_numbers(self.communities)
        ends = np.array([community_of.get(name, 0) - 1 for name in self.names])[self.links.ends]
        crossing = Counter(map(tuple, np.sort(ends[ends[:, 0] != ends[:, 1]], axis=1).tolist()))
        links = Links(
            [community[0] for community in self.communities],
            np.array(list(crossing), int).reshape(-1, 2),
            np.array(list(crossing.values()), int),
        )
        return {"place": lay_out(links).round(2).tolist(), "ends": links.ends[links.ranks() <= 4].tolist()}

    def _link_columns(self, featured: list[tuple[str, ...]]) -> dict[str, Any]:
        analysis, graph = self.analysis, self.analysis.graph
        marks = {frozenset(pair): "loop closure" for pair in analysis.loop_closures}
        marks |= {frozenset(bridge[:2]): "only link" for bridge in analysis.bridges}
        pairs, ranks = self.links.named_pairs(), self.links.ranks()
        listed = set(map(frozenset, featured))
        ranks[[frozenset(pair) in listed for pair in pairs]] = 0
        kept = np.lexsort((-self.links.inliers, ranks))[: max(MAX_LINKS, np.count_nonzero(ranks == 0))]
        if len(kept) < len(pairs):
            self.notices.append(
                f"The verdict and the counts use all {len(pairs):,} links. To keep the page small, the plots "
                f"and lists hold {len(kept):,}: the strongest of each photo."
            )
        pairs = [pairs[row] for row in kept]
        edges = [graph.edges[pair] for pair in pairs]
        samples = sample_matches(
            analysis.views, self.images, self._turns, self.links.ends[kept], _MATCHES_OF_LINKS
        )
        if damaged := np.flatnonzero(samples.counts == 0).tolist():
            self._warn(
                f"The stored matches or keypoints of {count(len(damaged), 'link')} are damaged, and may "
                "stop the mapper. The first is between {} and {}.".format(*pairs[damaged[0]])
            )
        return {
            **_pair_columns(self.links.ends[kept], samples),
            "rank": ranks[kept].tolist(),
            **{key: [int(edge[key]) for edge in edges] for key in ("inliers", "matches", "config")},
            "mark": {row: marks[key] for row, key in enumerate(map(frozenset, pairs)) if key in marks},
        }

    def _thumbnails(self, photos: Thumbnails | None, featured: list[tuple[str, ...]]) -> dict[int, Thumbnail]:
        if photos is None:
            self.notices.append("To see the photos themselves, make this report again with --images FOLDER.")
            return {}
        names = self.names
        if len(names) > MAX_THUMBNAILS:
            wanted = [name for item in featured for name in item] + covering_images(self.analysis.graph)
            names = list(dict.fromkeys(wanted))[:MAX_THUMBNAILS]
            self.notices.append(
                f"To keep the page small, only {count(len(names), 'photo')} can be seen: those listed above, "
                "and a set that covers the collection."
            )
        made = [each.result() for each in photos.start([self.images[self.index[name]] for name in names])]
        if missing := [name for name, thumbnail in zip(names, made, strict=True) if thumbnail is None]:
            self._warn(
                f"{len(missing):,} of {count(len(names), 'photo')} could not be found or read in the image "
                f"folder, such as {missing[0]}."
            )
        return {self.index[name]: data for name, data in zip(names, made, strict=True) if data}

    def _warn(self, text: str) -> None:
        logger.warning(text)
        self.notices.append(text)


def _pair_columns(ends: np.ndarray, samples: Samples) -> dict[str, Any]:
    return {
        "first": ends[:, 0].tolist(),
        "second": ends[:, 1].tolist(),
        "sampled": samples.counts.tolist(),
        "sample": base64.b64encode(samples.points.tobytes()).decode(),
    }
