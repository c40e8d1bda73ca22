"""A view graph for NetworkX. Every attribute is a plain value, so that its writers take them all."""

import math
import os
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import networkx as nx

from colmap_plugins.kernels.positions import Positions
from colmap_plugins.types import MAPPER_MIN_INLIERS, Config, Features
from colmap_plugins.view_graph import ViewGraph

_POSE = ("qw", "qx", "qy", "qz", "tx", "ty", "tz")  # as in COLMAP's images.txt
_CACHED_IMAGES = 256  # pairs come in the order of their ids, so most meet keypoints that were just read


class Edge(dict):
    """Holds `config` as the number that file formats can, and gives it as a `Config` when asked by name."""

    def __getitem__(self, key: str) -> Any:
        value = super().__getitem__(key)
        return Config(value) if key == "config" and isinstance(value, int) else value


class ImageGraph(nx.Graph):
    edge_attr_dict_factory = Edge


def image_graph(
    database: str | os.PathLike,
    *,
    min_inliers: int = MAPPER_MIN_INLIERS,
    configs: Iterable[Config | int | str] | None = None,
    include_failed: bool = False,
    poses: bool = False,
    model: Any = None,
) -> nx.Graph:
    """The match graph of a COLMAP database, which is only read. Nodes are image names.

    A pair is an edge if it has `min_inliers` and one of `configs`: by default any but undefined,
    degenerate and watermark. `include_failed` adds every other stored pair, with `linked` False.

    With `poses`, edges gain their relative pose. With a `model`, which is a folder or a
    `pycolmap.Reconstruction`, nodes gain `registered` and their pose. docs/graph.md lists the attributes.
    """
    filters: dict[str, Any] = {"min_inliers": min_inliers, "configs": None if configs is None else [*configs]}
    with ViewGraph.open(database, include_failed=include_failed, **filters) as views:
        graph = to_networkx(views, poses=poses, **filters)
    if model is not None:
        _add_model(graph, views, model)
    return graph


def to_networkx(
    views: ViewGraph, min_inliers: int = MAPPER_MIN_INLIERS, configs: Any = None, *, poses: bool = False
) -> nx.Graph:
    graph, names = ImageGraph(), {}
    positions = Positions.of(views.images.values())
    for (image_id, image), is_known in zip(views.images.items(), positions.is_known, strict=True):
        # Names that are not UTF-8 can decode to the same text.
        names[image_id] = f"{image.name} (image {image_id})" if image.name in graph else image.name
        node: dict[str, Any] = {"image_id": image_id, "camera_id": image.camera.camera_id}
        node |= {"num_features": image.num_features, "frame_id": image.frame_id}
        # Gephi would take x, y and z for a place in its drawing.
        is_gps = positions.are_gps and is_known
        axes = ("latitude", "longitude", "altitude") if is_gps else ("prior_x", "prior_y", "prior_z")
        node |= {axis: v for axis, v in zip(axes, image.position or (), strict=False) if math.isfinite(v)}
        graph.add_node(names[image_id], **{key: value for key, value in node.items() if value is not None})
    columns = (
        views.pairs,
        views.num_inliers,
        views.num_matches,
        views.configs,
        views.are_links(min_inliers, configs),
    )
    extras = _relative_poses(views) if poses else [{}] * len(views)
    for (id1, id2), inliers, matches, config, linked, extra in zip(
        *(c.tolist() for c in columns), extras, strict=True
    ):
        graph.add_edge(
            names[id1], names[id2], inliers=inliers, matches=matches, config=config, linked=linked, **extra
        )
    return graph


def _relative_poses(views: ViewGraph) -> Iterator[dict[str, float]]:
    """Of the image with the larger id from the other: as stored, or else decomposed from the geometry."""
    from colmap_plugins.verification.stock import add_relative_pose

    features = lru_cache(_CACHED_IMAGES)(lambda i: Features(views.images[i], views.keypoints(i), None))
    for (id1, id2), geometry in zip(views.pairs.tolist(), views.geometries(), strict=True):
        has_pose = geometry.qvec is not None and geometry.tvec is not None
        if not has_pose and geometry.num_linking_inliers and len(features(id1)) and len(features(id2)):
            geometry = add_relative_pose(features(id1), features(id2), geometry)
        if geometry.qvec is None or geometry.tvec is None:
            yield {}
        else:
            yield dict(zip(_POSE, [*geometry.qvec.tolist(), *geometry.tvec.tolist()], strict=True))


def _add_model(graph: nx.Graph, views: ViewGraph, model: Any) -> None:
    from colmap_plugins.formats.models import name_of, read_model

    model = read_model(Path(model)) if isinstance(model, str | os.PathLike) else model
    posed = {name_of(image): image for image in model.images.values() if image.has_pose}
    for _, node in graph.nodes(data=True):
        image = posed.get(views.images[node["image_id"]].file_name)
        node["registered"] = image is not None
        if image is not None:
            pose = image.cam_from_world()
            x, y, z, w = pose.rotation.quat.tolist()
            node.update(zip(_POSE, [w, x, y, z, *pose.translation.tolist()], strict=True))
            node.update(
                zip(("center_x", "center_y", "center_z"), image.projection_center().tolist(), strict=True)
            )
