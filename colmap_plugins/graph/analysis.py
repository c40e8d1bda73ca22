"""The analyses of one database, each computed once for the verdict, the exports and the report."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import networkx as nx

from colmap_plugins.formats.database import Database, StoredPair
from colmap_plugins.formats.names import capture_order
from colmap_plugins.graph import capture, spectral, structure
from colmap_plugins.graph.loading import to_networkx
from colmap_plugins.kernels.positions import Positions
from colmap_plugins.types import Config
from colmap_plugins.view_graph import ViewGraph


@dataclass
class Attempts:
    """What was tried, whether it linked or not."""

    num_pairs: int = 0
    num_unverified: int = 0
    num_watermarks: int = 0
    watermark_joins_components: bool = False
    by_image: Counter[str] = field(default_factory=Counter)
    #: By component number: its pairs with other components.
    outward: Counter[int] = field(default_factory=Counter)
    #: By component number: the raw matches and names of its best pair with a larger component.
    near_misses: dict[int, tuple[int, str, str]] = field(default_factory=dict)


class Analysis:
    """`attempts` reads the database, which must still be open. Keywords are `image_graph`'s filters.

    `views` stands in for the database's own pairs, once some have been set aside.
    """

    def __init__(self, database: Database, views: ViewGraph | None = None, **filters: Any) -> None:
        self.database = database
        self.views = ViewGraph.read(database, **filters) if views is None else views
        self.graph: nx.Graph = to_networkx(self.views, **filters)
        self.components = structure.components(self.graph)
        self.component_of = structure.group_numbers(self.components)
        #: The components that have a link.
        self.linked_components = [component for component in self.components if len(component) > 1]
        self.isolated = structure.isolated_images(self.graph)
        self.weak = structure.weak_images(self.graph)
        self.bridges, self.articulation_points = structure.single_points_of_failure(self.graph)
        self.near_duplicates = capture.near_duplicates(self.graph)
        self.positions = Positions.of(database.images.values())  # in the order of the graph's nodes
        rows = zip(self.graph, self.positions.priors.tolist(), self.positions.is_known, strict=True)
        #: Latitude and longitude, or x and y, of the images that have a position.
        self.coordinates = {name: (x, y) for name, (x, y, _), is_known in rows if is_known}

    @cached_property
    def communities(self) -> list[list[str]]:
        return structure.communities(self.graph)

    @cached_property
    def cuts(self) -> list[spectral.Cut]:
        """The weakest cut of each component."""
        return [spectral.weakest_cut(self.graph, component) for component in self.linked_components]

    @cached_property
    def loop_closures(self) -> list[tuple[str, str]]:
        """Those of the components whose names follow the camera's path."""
        walks = (
            component for component in self.linked_components if capture.is_sequence(self.graph, component)
        )
        order = [name for walk in walks for name in capture_order(walk)]
        return capture.loop_closures(self.graph, order)

    @cached_property
    def attempts(self) -> Attempts:
        """Tallied as the pairs stream by: failed pairs can outnumber links a hundredfold."""
        matched = self.database.stored_pairs("matches", min_rows=1)
        attempts = Attempts(num_unverified=sum(not pair.is_verified for pair in matched))
        names = {image_id: name for name, image_id in self.graph.nodes(data="image_id")}
        for pair in self.database.stored_pairs():
            self._tally(attempts, pair, names[pair.image_id1], names[pair.image_id2])
        return attempts

    def _tally(self, attempts: Attempts, pair: StoredPair, name1: str, name2: str) -> None:
        attempts.num_pairs += 1
        attempts.by_image[name1] += 1
        attempts.by_image[name2] += 1
        is_watermark = pair.config == Config.WATERMARK and bool(pair.num_inliers)
        attempts.num_watermarks += is_watermark
        number1, number2 = self.component_of[name1], self.component_of[name2]
        if number1 == number2:
            return
        attempts.watermark_joins_components |= is_watermark
        attempts.outward[number1] += 1
        attempts.outward[number2] += 1
        if pair.num_matches and not is_watermark:
            miss = (pair.num_matches, name1, name2) if number1 > number2 else (pair.num_matches, name2, name1)
            smaller = max(number1, number2)
            attempts.near_misses[smaller] = max(miss, attempts.near_misses.get(smaller, miss))
