"""A database's pairs as a NetworkX graph."""

import os
from collections.abc import Iterable, Iterator
from itertools import chain

import networkx as nx

from colmap_plugins.database import Database, StoredPair
from colmap_plugins.errors import InputError
from colmap_plugins.types import MAPPER_MIN_INLIERS, UNLINKED_CONFIGS, Config

_CONFIGS: dict[int | None, Config] = {config.value: config for config in Config}


def image_graph(
    database: str | os.PathLike,
    *,
    min_inliers: int = MAPPER_MIN_INLIERS,
    configs: Iterable[Config | int | str] | None = None,
    include_failed: bool = False,
) -> nx.Graph:
    """The match graph of a COLMAP database, which is only read. Nodes are image names.

    A pair is an edge if it has `min_inliers` and one of `configs`: by default any but undefined,
    degenerate and watermark. `include_failed` adds every other stored pair, with `linked` False.

    Nodes have `image_id`, `camera_id`, `frame_id`, `num_features`, `position` and `coordinate_system`.
    Edges have `inliers`, `matches`, `config` and `linked`.
    """
    with Database(database) as opened:
        return read_graph(opened, min_inliers=min_inliers, configs=configs, include_failed=include_failed)


def read_graph(
    database: Database,
    *,
    min_inliers: int = MAPPER_MIN_INLIERS,
    configs: Iterable[Config | int | str] | None = None,
    include_failed: bool = False,
) -> nx.Graph:
    """`image_graph` of an open database."""
    if min_inliers < 0:
        raise InputError(f"min_inliers must be at least 0, not {min_inliers}")
    min_inliers = max(min_inliers, 1)
    accepted = set(Config) - UNLINKED_CONFIGS if configs is None else set(map(_parse_config, configs))
    graph = nx.Graph()
    names = {}
    for image_id, image in database.images.items():
        # Names that are not UTF-8 can decode to the same text.
        names[image_id] = f"{image.name} (image {image_id})" if image.name in graph else image.name
        graph.add_node(
            names[image_id],
            image_id=image_id,
            camera_id=image.camera.camera_id,
            frame_id=image.frame_id,
            num_features=image.num_features,
            position=image.position,
            coordinate_system=image.coordinate_system,
        )
    if include_failed:
        pairs: Iterable[StoredPair] = chain(database.stored_pairs(), unverified_pairs(database))
    else:
        pairs = database.stored_pairs(min_rows=min_inliers)
    for image_id1, image_id2, num_matches, num_inliers, stored_config in pairs:
        inliers, config = num_inliers or 0, _CONFIGS.get(stored_config, Config.UNDEFINED)
        linked = inliers >= min_inliers and config in accepted
        if linked or include_failed:
            ends = names[image_id1], names[image_id2]
            graph.add_edge(*ends, inliers=inliers, matches=num_matches or 0, config=config, linked=linked)
    return graph


def unverified_pairs(database: Database) -> Iterator[StoredPair]:
    """The pairs that have matches but no verified geometry."""
    return (pair for pair in database.stored_pairs("matches", min_rows=1) if not pair.is_verified)


def _parse_config(config: Config | int | str) -> Config:
    try:
        return Config[config.upper()] if isinstance(config, str) else Config(config)
    except (KeyError, ValueError):
        known = ", ".join(member.name.lower() for member in Config)
        raise InputError(f"unknown configuration {config!r}; choose from {known}") from None
