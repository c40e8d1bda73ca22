"""A database's verified pairs as flat arrays: what filters reduce, mappers build on and analyses read."""

from __future__ import annotations

import dataclasses
import itertools
import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from colmap_plugins.errors import DamagedPairError, InputError, UnusableImageError
from colmap_plugins.formats.database import Database, blobs
from colmap_plugins.types import (
    GEOMETRY_SHAPES,
    MAPPER_MIN_INLIERS,
    NO_GEOMETRY,
    NO_INDICES,
    UNLINKED_CONFIGS,
    Config,
    Image,
    Pair,
    PairResult,
    TwoViewGeometry,
)

logger = logging.getLogger(__name__)
_COLUMNS = "pairs", "num_matches", "num_inliers", "configs"
_BATCH_INLIERS = 2**21  # 16 MB, and enough that a query's own cost is small


class Inliers(NamedTuple):
    matches: np.ndarray  # (I, 2) uint32: a feature of the pair's first image, and one of its second
    starts: np.ndarray  # (P + 1,) the first row of each pair. A damaged pair has none.

    def of(self, pair: int) -> np.ndarray:
        return self.matches[self.starts[pair] : self.starts[pair + 1]]


@dataclass(frozen=True, eq=False)
class ViewGraph:
    """P pairs in the order of their image ids. It never changes, and selecting gives a new one.

    Inliers, geometries and keypoints are read when asked for, so the database must still be open.
    """

    images: Mapping[int, Image]  # by id, in name order; with those that have no pair
    pairs: np.ndarray  # (P, 2) int64 image ids, the smaller first
    num_matches: np.ndarray  # (P,)
    num_inliers: np.ndarray  # (P,)
    configs: np.ndarray  # (P,) values of `Config`
    database: Database = field(repr=False)
    #: Why each pair that is gone, or that has lost inliers, did. A reason is text, or prints as text.
    reasons: Mapping[Pair, Any] = field(default_factory=dict, repr=False)
    #: What one built-in plugin leaves for the next, by its type. All selections of a graph share it.
    shared: dict[type, Any] = field(default_factory=dict, repr=False)
    _dropped: Mapping[Pair, np.ndarray] = field(default_factory=dict, repr=False)  # rows of stored inliers
    _found: Mapping[Pair, TwoViewGeometry] = field(default_factory=dict, repr=False)  # in place of the stored
    _warned: set[str] = field(default_factory=set, repr=False)

    def __post_init__(self) -> None:
        for array in self.pairs, self.num_matches, self.num_inliers, self.configs:
            if isinstance(array, np.ndarray):
                array.flags.writeable = False

    def __len__(self) -> int:
        return len(self.pairs)

    @classmethod
    @contextmanager
    def open(cls, database: str | os.PathLike, **filters: Any) -> Iterator[ViewGraph]:
        """The graph of a database, which is only read. Keywords are those of `read`."""
        with Database(database) as opened:
            yield cls.read(opened, **filters)

    @classmethod
    def read(
        cls,
        database: Database,
        *,
        min_inliers: int = MAPPER_MIN_INLIERS,
        configs: Iterable[Config | int | str] | None = None,
        include_failed: bool = False,
    ) -> ViewGraph:
        """The pairs that `are_links`, or with `include_failed` all that were tried."""
        stored: Iterable[tuple] = database.stored_pairs(min_rows=0 if include_failed else max(min_inliers, 1))
        if include_failed:
            unverified = (p for p in database.stored_pairs("matches", min_rows=1) if p.num_inliers is None)
            stored = itertools.chain(stored, unverified)
        rows = np.fromiter((value or 0 for pair in stored for value in pair), np.int64).reshape(-1, 5)
        rows = rows[np.argsort(blobs.pair_id(*rows[:, :2].T))]
        known = np.where(np.isin(rows[:, 4], list(Config)), rows[:, 4], Config.UNDEFINED)
        graph = cls(MappingProxyType(database.images), rows[:, :2], rows[:, 2], rows[:, 3], known, database)
        return graph._take(graph.are_links(min_inliers, configs) | include_failed)

    def are_links(self, min_inliers: int, configs: Iterable[Config | int | str] | None = None) -> np.ndarray:
        """(P,) which have so many inliers, and one of `configs`: by default any that shows a shared scene."""
        if min_inliers < 0:
            raise InputError(f"min_inliers must be at least 0, not {min_inliers}")
        accepted = set(Config) - UNLINKED_CONFIGS if configs is None else set(map(_parse_config, configs))
        return (self.num_inliers >= max(min_inliers, 1)) & np.isin(self.configs, list(accepted))

    def are_in(self, other: ViewGraph) -> np.ndarray:
        """(P,) which of these pairs another graph has."""
        return np.isin(blobs.pair_id(*self.pairs.T), blobs.pair_id(*np.reshape(other.pairs, (-1, 2)).T))

    def names(self, pair: Sequence[int]) -> tuple[str, str]:
        return self.images[pair[0]].name, self.images[pair[1]].name

    def set_aside(self) -> dict[Pair, Any]:
        """The `reasons` of the pairs that are gone."""
        remaining = set(map(tuple, self.pairs.tolist())) if self.reasons else set()
        return {pair: reason for pair, reason in self.reasons.items() if pair not in remaining}

    def keypoints(self, image_id: int) -> np.ndarray:
        """(N, 2), (N, 4) or (N, 6) float32; none if they are damaged."""
        try:
            return self.database.read_features(image_id, with_descriptors=False).keypoints
        except UnusableImageError as error:
            self._warn(error)
            return np.empty((0, 2), np.float32)

    def inliers(self) -> Inliers:
        """Those of all pairs at once. `batches` bounds the memory."""
        parts = []
        for batch in self.batches():
            for pair, found in zip(
                batch.pairs.tolist(), self.database.read_inliers(batch.pairs), strict=True
            ):
                if own := self._found.get((pair[0], pair[1])):
                    found = own.inlier_matches
                if isinstance(found, DamagedPairError):
                    self._warn(found)
                parts.append(NO_INDICES if isinstance(found, DamagedPairError) else self._kept(pair, found))
        return Inliers(np.concatenate([NO_INDICES, *parts]), np.cumsum([0, *map(len, parts)]))

    def sample_inliers(self, size: int) -> Inliers:
        """Up to so many of each pair's, evenly spaced."""
        parts, counts = [NO_INDICES], [np.zeros(1, np.int64)]
        for matches, starts in (batch.inliers() for batch in self.batches()):
            counts.append(taken := np.minimum(lengths := np.diff(starts), size))
            pairs = np.repeat(np.arange(len(taken)), taken)
            places = np.arange(len(pairs)) - (np.cumsum(taken) - taken)[pairs]
            parts.append(matches[starts[pairs] + places * lengths[pairs] // taken[pairs]])
        return Inliers(np.concatenate(parts), np.cumsum(np.concatenate(counts)))

    def batches(self, max_inliers: int = _BATCH_INLIERS) -> Iterator[ViewGraph]:
        """Consecutive parts of the graph, each with about so many inliers."""
        numbers = (np.cumsum(self.num_inliers) - self.num_inliers) // max_inliers
        bounds = [*np.flatnonzero(np.diff(numbers, prepend=-1)), len(self)]
        return (self._take(slice(*ends)) for ends in itertools.pairwise(bounds))

    def strongest_first(self) -> ViewGraph:
        """The same pairs, in the order of their inlier counts."""
        return self._take(np.argsort(-self.num_inliers, kind="stable"))

    def geometries(self) -> Iterator[TwoViewGeometry]:
        """Each pair's, with the inliers that it still has. That of a damaged pair is empty."""
        for pair in self.pairs.tolist():
            geometry = NO_GEOMETRY
            with suppress(DamagedPairError):
                geometry = (
                    self._found.get((pair[0], pair[1])) or self.database.read_geometry(*pair) or NO_GEOMETRY
                )
            yield dataclasses.replace(geometry, inlier_matches=self._kept(pair, geometry.inlier_matches))

    def matrices(self, name: str) -> np.ndarray:
        """`F`, `E` or `H` as (P, 3, 3), `qvec` as (P, 4) or `tvec` as (P, 3); NaN where none is stored."""
        values = np.full((len(self), *GEOMETRY_SHAPES[name]), np.nan)
        for row, geometry in enumerate(self.geometries()):
            values[row] = np.nan if (value := getattr(geometry, name)) is None else value
        return values

    def select(self, keep: Any, reason: Any = "") -> ViewGraph:
        """The pairs under a (P,) mask. Give one reason, or a list with one for each pair that goes."""
        keep = _as_mask(keep, len(self))
        gone = list(map(tuple, self.pairs[~keep].tolist()))
        reasons = (
            dict(zip(gone, reason, strict=True)) if isinstance(reason, list) else dict.fromkeys(gone, reason)
        )
        return dataclasses.replace(self._take(keep), reasons={**self.reasons, **reasons})

    def select_inliers(self, keep: Any, reason: Any = "") -> ViewGraph:
        """The same pairs, with the inliers under a mask of the rows of `inliers().matches`."""
        counts = np.concatenate([[0], *(np.diff(batch.inliers().starts) for batch in self.batches())])
        starts, dropped = np.cumsum(counts), {}
        keep = _as_mask(keep, starts[-1])
        for row in np.unique(np.searchsorted(starts, np.flatnonzero(~keep), "right") - 1).tolist():
            pair = self._pair(row)
            stored_rows = self._kept(pair, np.arange(self._num_stored(row)))
            dropped[pair] = stored_rows[~keep[starts[row] : starts[row + 1]]]
        return self._drop(dropped, dict.fromkeys(dropped, reason))

    def reduced_to(self, other: ViewGraph) -> ViewGraph:
        """This graph without the pairs and inliers that another lacks, for that one's reasons."""
        keep = self.are_in(other)
        reasons = [other.reasons.get(self._pair(row), "") for row in np.flatnonzero(~keep)]
        thinned = {pair: other.reasons.get(pair, "") for pair in other._dropped}
        return self.select(keep, reasons)._drop(other._dropped, thinned)

    def with_geometries(self, found: Mapping[Pair, TwoViewGeometry]) -> ViewGraph:
        """With these in place of the stored ones, also for new pairs. The database stays as it is."""
        new = np.array(
            [
                (*pair, len(each.inlier_matches), len(each.inlier_matches), each.config)
                for pair, each in found.items()
            ],
            np.int64,
        ).reshape(-1, 5)
        rows = np.r_[new, np.c_[self.pairs, self.num_matches, self.num_inliers, self.configs]]
        rows = rows[np.unique(blobs.pair_id(*rows[:, :2].T), return_index=True)[1]]
        return dataclasses.replace(
            self,
            **dict(zip(_COLUMNS, (rows[:, :2], *rows[:, 2:].T), strict=True)),
            _found={**self._found, **found},
            _dropped={pair: own for pair, own in self._dropped.items() if pair not in found},
        )

    def are_changed(self) -> np.ndarray:
        """(P,) which have other inliers than the stored ones."""
        changed = self._found.keys() | self._dropped.keys()
        return np.array([pair in changed for pair in map(tuple, self.pairs.tolist())], np.bool_)

    def select_images(self, image_ids: Iterable[int]) -> ViewGraph:
        chosen = set(image_ids)
        images = MappingProxyType({i: image for i, image in self.images.items() if i in chosen})
        return dataclasses.replace(self._take(np.isin(self.pairs, list(images)).all(axis=1)), images=images)

    def write_database(self, path: Path) -> None:
        """Write a new database with what a mapper reads of this graph, in pycolmap's layout."""
        from colmap_plugins.formats.database.layouts import update_layout
        from colmap_plugins.formats.database.photos import Changes, PhotoTables

        self.database.connection.copy_to(path, blobs.pair_list(self.pairs))
        update_layout(path, path)
        with Database(path, write=True) as copy:
            for batch in self.batches():  # COLMAP would read a damaged pair as it is
                changed = batch._take(
                    batch.are_changed() | (np.diff(batch.inliers().starts) != batch.num_inliers)
                )
                rows = zip(changed.pairs.tolist(), changed.geometries(), strict=True)
                copy.write_pairs([PairResult(a, b, None, geometry) for (a, b), geometry in rows])
            tables = PhotoTables(copy)
            tables.update(Changes([*copy.images.keys() - self.images.keys()], [], [], [], {}))
            tables.remove_unused({image.camera.camera_id for image in copy.images.values()})
            tables.add_missing_frames()

    def _take(self, rows: Any) -> ViewGraph:
        return dataclasses.replace(self, **{name: getattr(self, name)[rows] for name in _COLUMNS})

    def _pair(self, row: Any) -> Pair:
        return int(self.pairs[row, 0]), int(self.pairs[row, 1])

    def _num_stored(self, row: int) -> int:
        return int(self.num_inliers[row]) + len(self._dropped.get(self._pair(row), ()))

    def _kept(self, pair: Sequence[int], stored: np.ndarray) -> np.ndarray:
        dropped = self._dropped.get((pair[0], pair[1]))
        return stored if dropped is None or not len(stored) else np.delete(stored, dropped, axis=0)

    def _drop(self, more: Mapping[Pair, np.ndarray], reasons: Mapping[Pair, Any]) -> ViewGraph:
        dropped, counts = dict(self._dropped), self.num_inliers.copy()
        for row in range(len(self) if more else 0):
            if (pair := self._pair(row)) in more:
                dropped[pair] = np.union1d(more[pair], dropped.get(pair, more[pair]))
                counts[row] = self._num_stored(row) - len(dropped[pair])
        return dataclasses.replace(
            self, num_inliers=counts, _dropped=dropped, reasons={**self.reasons, **reasons}
        )

    def _warn(self, error: Exception) -> None:
        if str(error) not in self._warned:
            self._warned.add(str(error))
            logger.warning("%s. It is skipped.", error)


def _as_mask(keep: Any, length: int) -> np.ndarray:
    keep = np.asarray(keep, np.bool_ if not np.size(keep) else None)
    if keep.shape != (length,) or keep.dtype != np.bool_:
        raise ValueError(f"a selection must be {length} booleans, not {keep.dtype} of shape {keep.shape}")
    return keep


def _parse_config(config: Config | int | str) -> Config:
    try:
        return Config[config.upper()] if isinstance(config, str) else Config(config)
    except (KeyError, ValueError):
        known = ", ".join(member.name.lower() for member in Config)
        raise InputError(f"unknown configuration {config!r}; choose from {known}") from None
