"""The graph as files for other programs."""

import csv
import logging
import re
from collections.abc import Callable, Iterable
from pathlib import Path

import networkx as nx

from colmap_plugins.errors import InputError
from colmap_plugins.formats.lists import format_pairs, quote_name
from colmap_plugins.formats.names import as_cell
from colmap_plugins.graph.analysis import Analysis
from colmap_plugins.graph.structure import group_numbers
from colmap_plugins.outputs import scratch_folder, swap_files

logger = logging.getLogger(__name__)

_EDGE_COLUMNS = ("inliers", "matches", "config", "linked", "bridge", "loop_closure")
_LIST_NAME = re.compile(r"(component|community)-\d+\.txt")


def annotate(analysis: Analysis, pairs: nx.Graph) -> nx.Graph:
    """`pairs` with the analyses as attributes, and each configuration by name."""
    graph = nx.Graph()
    community_of = group_numbers(analysis.communities)
    for name, node in pairs.nodes(data=True):
        graph.add_node(name, **node, component=analysis.component_of[name], community=community_of[name])
    for name1, name2, edge in pairs.edges(data=True):
        values = edge | {"config": edge["config"].name.lower(), "weight": float(edge["inliers"])}
        graph.add_edge(name1, name2, **values, bridge=False, loop_closure=False)
    nx.set_edge_attributes(graph, {bridge[:2]: True for bridge in analysis.bridges}, "bridge")
    nx.set_edge_attributes(graph, dict.fromkeys(analysis.loop_closures, True), "loop_closure")
    return graph


def writer_for(path: Path) -> Callable[[nx.Graph, Path], None]:
    """The function that writes an annotated graph in the format of this file name."""
    writers = {".graphml": _write_xml, ".gexf": _write_xml, ".csv": _write_csv, ".txt": _write_pair_list}
    if path.suffix.lower() not in writers:
        raise InputError(f"{path} must end in one of {', '.join(writers)}")
    return writers[path.suffix.lower()]


def _write_xml(graph: nx.Graph, path: Path) -> None:
    _refuse_names(graph, r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]", "XML cannot hold; export .csv instead")
    (nx.write_gexf if path.suffix.lower() == ".gexf" else nx.write_graphml)(graph, path)


def _write_csv(graph: nx.Graph, path: Path) -> None:
    """A row for each edge, and one with no second image for each image without an edge."""
    component = dict(graph.nodes(data="component"))
    with path.open("w", encoding="utf-8", newline="") as file:
        # Every text is quoted, or a spreadsheet that splits at semicolons would find a formula inside it.
        table = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        table.writerow(["image1", "image2", "component1", "component2", *_EDGE_COLUMNS])
        for name1, name2, edge in graph.edges(data=True):
            values = [edge[column] for column in _EDGE_COLUMNS]
            table.writerow([as_cell(name1), as_cell(name2), component[name1], component[name2], *values])
        for name in nx.isolates(graph):
            table.writerow([as_cell(name), "", component[name], *[""] * (1 + len(_EDGE_COLUMNS))])


def _write_pair_list(graph: nx.Graph, path: Path) -> None:
    paired = [name for name, degree in graph.degree if degree]
    _refuse_names(paired, r"[\r\n]", "a pair list cannot hold; export .csv instead")
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(format_pairs(graph.edges))
    if quoted := [name for name in paired if quote_name(name) != name]:
        logger.warning(
            "Names that hold white space or start with a mark like #, such as %r, are quoted (%d in "
            "all). colmap-plugins reads them, but COLMAP cannot: rename those images to use the list there.",
            quoted[0],
            len(quoted),
        )


def check_list_folder(folder: Path) -> None:
    """Refuse a folder whose replacement would lose anything but earlier image lists."""
    if folder.is_file():
        raise InputError(f"{folder} is a file, not a folder for image lists")
    for path in folder.glob("*"):
        if not _LIST_NAME.fullmatch(path.name):
            raise InputError(f"{folder} holds {path.name}, which is not an image list; choose a new folder")


def write_image_lists(groups: list[list[str]], folder: Path, kind: str) -> None:
    """Replace a folder's lists by `kind`-1.txt and so on, one name a line, as COLMAP's mapper reads them."""
    _refuse_names((name for group in groups for name in group), r"[\r\n]", "an image list cannot hold")
    files = [Path(f"{kind}-{number}.txt") for number in range(1, len(groups) + 1)]
    with scratch_folder(folder) as scratch:
        for file, group in zip(files, groups, strict=True):
            (scratch / file).write_text(
                "".join(f"{name}\n" for name in group), encoding="utf-8", newline="\n"
            )
        earlier = [Path(path.name) for path in folder.iterdir() if _LIST_NAME.fullmatch(path.name)]
        swap_files(folder, scratch, files, earlier)


def _refuse_names(names: Iterable[str], pattern: str, reason: str) -> None:
    for name in filter(re.compile(pattern).search, names):
        raise InputError(f"the image name {name!r} has a character that {reason}")
