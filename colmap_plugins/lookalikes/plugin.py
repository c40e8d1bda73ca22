"""The built-in filter."""

from collections.abc import Callable
from contextlib import ExitStack, closing

from colmap_plugins.hookspecs import hookimpl
from colmap_plugins.mapping.drafting import Drafter
from colmap_plugins.options import MapOptions
from colmap_plugins.view_graph import ViewGraph


class LookalikeFilter:
    def __init__(self) -> None:
        self._stack = ExitStack()

    @hookimpl
    def filter_graph(
        self, graph: ViewGraph, options: MapOptions, progress: Callable[[int], None]
    ) -> ViewGraph | None:
        if not options.remove_lookalikes or not len(graph):
            return None
        # The built-in mapper goes on from its poses, so a scene without doubt is registered only once.
        drafter = graph.shared[Drafter] = self._stack.enter_context(
            closing(Drafter(graph, options, progress))
        )
        from colmap_plugins.kernels.compiling import announcing_compilation
        from colmap_plugins.lookalikes.unfolding import unfold

        with announcing_compilation():
            return unfold(graph, drafter)

    def close(self) -> None:
        self._stack.close()
