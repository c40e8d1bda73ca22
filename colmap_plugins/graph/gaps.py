"""Where new photos would most likely join a component to a larger one."""

from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from colmap_plugins.formats.names import capture_order, folder_of
from colmap_plugins.graph import capture
from colmap_plugins.graph.analysis import Analysis
from colmap_plugins.graph.links import Links
from colmap_plugins.types import MAPPER_MIN_INLIERS

# A gap that is many times longer than the links is another site, not a hole in this one.
_MAX_GAP_IN_LINK_LENGTHS = 10
_MAX_GAPS_BY_POSITION = 100  # each costs a search tree, and the report lists no more


class Gap(NamedTuple):
    image: str
    partner: str  # in a larger component
    evidence: str


def find_gaps(analysis: Analysis) -> list[Gap]:
    """The gap of each component that shows one: by position, else by name, else by matches."""
    gaps = _by_matches(analysis) | _by_name(analysis) | _by_position(analysis)
    return [gaps[number] for number in sorted(gaps)]


def _by_matches(analysis: Analysis) -> dict[int, Gap]:
    return {
        number: Gap(image, partner, f"{matches:,} matches, not confirmed; they may show different things")
        for number, (matches, image, partner) in analysis.attempts.near_misses.items()
        if matches >= MAPPER_MIN_INLIERS
    }


def _by_name(analysis: Analysis) -> dict[int, Gap]:
    graph, component_of = analysis.graph, analysis.component_of
    folders = defaultdict(list)
    for name in capture_order(graph):
        folders[folder_of(name)].append(name)
    gaps: dict[int, Gap] = {}
    for walk in (names for names in folders.values() if capture.is_sequence(graph, names)):
        for pair in pairwise(walk):
            partner, image = sorted(pair, key=component_of.__getitem__)
            if component_of[image] != component_of[partner]:
                gaps.setdefault(component_of[image], Gap(image, partner, "next to each other by name"))
    return gaps


def _by_position(analysis: Analysis) -> dict[int, Gap]:
    names, positions = list(analysis.coordinates), analysis.positions
    points = positions.in_metres(ignore_z=True)[positions.is_known]
    ends = Links.of(analysis.graph, names).ends
    if not len(ends):
        return {}
    link_length = np.median(np.linalg.norm(points[ends[:, 0]] - points[ends[:, 1]], axis=1))
    component = np.array([analysis.component_of[name] for name in names])
    unit = " m" if positions.are_gps else ""
    gaps = {}
    for number in np.unique(component)[1 : 1 + _MAX_GAPS_BY_POSITION].tolist():
        inside, larger = np.flatnonzero(component == number), np.flatnonzero(component < number)
        distances, nearest = KDTree(points[larger]).query(points[inside])
        best = distances.argmin()
        if distances[best] < _MAX_GAP_IN_LINK_LENGTHS * link_length:
            evidence = f"closest by position, {distances[best]:,.1f}{unit} apart"
            gaps[number] = Gap(names[inside[best]], names[larger[nearest[best]]], evidence)
    return gaps
