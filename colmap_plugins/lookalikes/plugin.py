"""The built-in filter."""

from colmap_plugins.hookspecs import hookimpl
from colmap_plugins.options import MapOptions
from colmap_plugins.view_graph import ViewGraph


class LookalikeFilter:
    @hookimpl
    def filter_graph(self, graph: ViewGraph, options: MapOptions) -> ViewGraph | None:
        if not options.remove_lookalikes:
            return None
        from colmap_plugins.lookalikes.removal import without_lookalikes

        return without_lookalikes(graph)
