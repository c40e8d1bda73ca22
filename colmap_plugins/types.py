"""What the stages hand to one another. Everything but a `Collection` can be pickled."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, IntEnum, StrEnum, auto
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from colmap_plugins.options import MatchOptions

Derived = TypeVar("Derived")
Pair = tuple[int, int]  # image ids, the smaller first

MAPPER_MIN_INLIERS = 15  # COLMAP's Mapper.min_num_matches: its mappers ignore weaker pairs


class Config(IntEnum):
    """COLMAP's two-view configurations."""

    UNDEFINED = 0
    DEGENERATE = 1
    CALIBRATED = 2
    UNCALIBRATED = 3
    PLANAR = 4
    PANORAMIC = 5
    PLANAR_OR_PANORAMIC = 6
    WATERMARK = 7
    MULTIPLE = 8
    CALIBRATED_RIG = 9


#: Configurations that are no evidence of a shared scene, whatever their inliers.
UNLINKED_CONFIGS = frozenset({Config.UNDEFINED, Config.DEGENERATE, Config.WATERMARK})
HOMOGRAPHY_CONFIGS = frozenset({Config.PLANAR, Config.PANORAMIC, Config.PLANAR_OR_PANORAMIC})


class DescriptorType(IntEnum):
    """COLMAP's `descriptors.type`. Layouts without that column hold SIFT or `OTHER`."""

    OTHER = -1
    SIFT = 0
    ALIKED_N16ROT = 1
    ALIKED_N32 = 2
    LOMA_B = 3
    LOMA_B128 = 4


@dataclass(frozen=True)
class Camera:
    camera_id: int
    model: int  # COLMAP's model id
    width: int
    height: int
    params: tuple[float, ...]
    has_prior_focal_length: bool


class CoordinateSystem(Enum):
    UNKNOWN = -1
    WGS84 = 0
    CARTESIAN = 1


@dataclass(frozen=True)
class Image:
    image_id: int
    name: str
    camera: Camera
    num_features: int
    #: Latitude, longitude and altitude, or x, y and z. The last may be NaN; the others are finite.
    position: tuple[float, float, float] | None = None
    coordinate_system: CoordinateSystem = CoordinateSystem.UNKNOWN
    #: Images that a rig took at one moment share a frame. Both are None before COLMAP 3.12.
    frame_id: int | None = None
    rig_id: int | None = None
    #: The name as stored. Where that is not UTF-8, `name` has U+FFFD for the other bytes.
    name_bytes: bytes = field(default=b"", repr=False, compare=False)
    #: The direction of down in the camera's frame, by the photo's EXIF orientation. Known in extraction.
    gravity: tuple[float, float, float] | None = field(default=None, repr=False, compare=False)
    folder: Path | None = field(default=None, repr=False, compare=False)  # of the photos, if known

    @property
    def path(self) -> Path | None:
        """The photo's file, or None if it is not known or not there."""
        return path if self.folder and (path := self.folder / self.file_name).is_file() else None

    @property
    def file_name(self) -> str:
        """The name under which the file system knows the photo."""
        return os.fsdecode(self.name_bytes) if "\ufffd" in self.name and self.name_bytes else self.name


@dataclass(eq=False)
class Features:
    """An image's features. The arrays are shared between threads and read-only."""

    image: Image
    keypoints: np.ndarray  # (N, 2), (N, 4) or (N, 6) float32, finite, as COLMAP stores them
    descriptors: np.ndarray | None  # (N, D) uint8 or float32; None if missing or all zero
    descriptor_type: DescriptorType = DescriptorType.SIFT

    def __post_init__(self) -> None:
        self._derived: dict[Hashable, Any] = {}
        self._lock = threading.RLock()
        self.keypoints.flags.writeable = False
        if self.descriptors is not None:
            self.descriptors.flags.writeable = False

    def __len__(self) -> int:
        return len(self.keypoints)

    def __reduce__(self) -> tuple:
        return Features, (self.image, self.keypoints, self.descriptors, self.descriptor_type)

    @cached_property
    def descriptor_kind(self) -> tuple | None:
        """Equal for two images whose descriptors can be compared; None without descriptors."""
        if self.descriptors is None:
            return None
        return int(self.descriptor_type), self.descriptors.dtype.str, self.descriptors.shape[1]

    def can_match(self, other: Features) -> bool:
        return self.descriptors is not None and self.descriptor_kind == other.descriptor_kind

    def derive(self, compute: Callable[[Features], Derived]) -> Derived:
        """Return `compute(self)`, computed once for as long as this image stays in memory."""
        try:
            return self._derived[compute]
        except KeyError:
            pass
        with self._lock:
            if compute not in self._derived:
                self._derived[compute] = compute(self)
            return self._derived[compute]


class Matches(NamedTuple):
    """Correspondences between two images, which may be many-to-many until they are refined."""

    indices: np.ndarray  # (M, 2) uint32: a feature of image 1, a feature of image 2
    scores: np.ndarray  # (M,) float32 in [0, 1], higher is better
    #: (M,) bool: convincing by descriptor alone. The others are kept only if geometry confirms them.
    strict: np.ndarray

    @classmethod
    def from_indices(cls, indices: np.ndarray) -> Matches:
        """Matches that are all strict and equally good."""
        return cls(indices, np.ones(len(indices), np.float32), np.ones(len(indices), np.bool_))

    def select(self, rows: np.ndarray) -> Matches:
        """The matches at these row numbers, or under this mask."""
        rows = np.flatnonzero(rows) if rows.dtype == np.bool_ else rows
        return Matches(self.indices.take(rows, axis=0), self.scores.take(rows), self.strict.take(rows))


NO_INDICES = np.empty((0, 2), np.uint32)
NO_MATCHES = Matches.from_indices(NO_INDICES)


@dataclass(frozen=True, eq=False)
class TwoViewGeometry:
    config: Config = Config.DEGENERATE
    inlier_matches: np.ndarray = field(default_factory=lambda: NO_INDICES)  # (M, 2) uint32
    F: np.ndarray | None = None  # (3, 3) float64, as are E and H; each maps image 1 to image 2
    E: np.ndarray | None = None
    H: np.ndarray | None = None
    qvec: np.ndarray | None = None  # camera 2 from camera 1: w, x, y, z
    tvec: np.ndarray | None = None
    #: A camera without a focal prior, with the focal length that this pair gives it. E then refers to it.
    camera1: Camera | None = None
    camera2: Camera | None = None
    #: If the inliers are fixed in the frame: what is stored if the collection shows them to be an overlay.
    if_overlay: TwoViewGeometry | None = None

    @property
    def num_linking_inliers(self) -> int:
        return 0 if self.config in UNLINKED_CONFIGS else len(self.inlier_matches)


NO_GEOMETRY = TwoViewGeometry()
GEOMETRY_SHAPES = {"F": (3, 3), "E": (3, 3), "H": (3, 3), "qvec": (4,), "tvec": (3,)}
GEOMETRY_CAMERAS = ("camera1", "camera2")


class PairResult(NamedTuple):
    """The two database rows of a pair, with `image_id1 < image_id2`."""

    image_id1: int
    image_id2: int
    matches: np.ndarray | None  # (M, 2) uint32; None keeps the stored matches
    geometry: TwoViewGeometry | None  # None leaves new matches unverified


class Found(NamedTuple):
    """What the deep pass makes of a pair."""

    matches: np.ndarray  # (M, 2) uint32: those that agree with their neighbours
    geometry: TwoViewGeometry


class Status(StrEnum):
    MATCHED = "matched"  # matched or verified in this run
    STORED = "stored"  # answered by rows that were already in the database
    PRUNED = "pruned"  # dropped by a pruner; nothing was written
    SKIPPED = "skipped"  # could not be tried, for lack of features; nothing was written


class Outcome(NamedTuple):
    """What became of a scheduled pair, with `image_id1 < image_id2`."""

    image_id1: int
    image_id2: int
    status: Status
    num_inliers: int = 0  # 0 unless the pair links its images


class StartedBatch(NamedTuple):
    """What MatchMiner is sent in place of outcomes, so that it can plan while the batch runs."""

    num_kept: int  # the pairs that were not pruned
    wait: Callable[[], list[Outcome]]  # finishes it, and every earlier batch


@dataclass(frozen=True)
class CountedSchedule:
    """A schedule that says about how many pairs it holds, so that progress can show the time left."""

    batches: Iterable
    num_pairs: int

    def __iter__(self) -> Iterator:
        return iter(self.batches)


class Demand(Enum):
    """What one built-in stage asks of another, which it knows nothing else about."""

    PROPOSALS = auto()  # matches beyond the strict ones, for a refiner to choose from
    AGREEING_FRAMES = auto()  # matches will be dropped unless their frames agree, so others are wasted
    FAIR_SAMPLES = auto()  # something learns from the first batches, so they must be typical of all


class NearMisses(dict[Pair, float]):
    """Pairs that the pruner has dropped, with how near each came. It passes those that are offered again.

    The pruner and the miner share one through `Collection.derive`.
    """


class Pixels(Protocol):
    def __call__(self, color: bool = False, *, any_depth: bool = False) -> np.ndarray:
        """Decode a photo as it is stored, whichever way up: (H, W) uint8, or (H, W, 3) in RGB.

        With `any_depth`, a PNG, TIFF or PNM of 16 bits gives uint16.
        """


class Collection(Protocol):
    """The database being matched, as hooks on the coordinating thread see it."""

    @property
    def path(self) -> Path: ...

    @property
    def images(self) -> Mapping[int, Image]:
        """Every image by id, in COLMAP's bytewise name order."""

    @property
    def pruners(self) -> tuple[str, ...]:
        """The names of the plugins that may prune a pair."""

    @property
    def is_mining(self) -> bool:
        """Whether the run's pairs are MatchMiner's, and none a user's. Known from the first batch on."""

    @property
    def try_deeply(self) -> Callable[[np.ndarray], np.ndarray] | None:
        """For the built-in schedulers: the (K,) inliers of (K, 2) image ids. None without a deep pass."""

    @property
    def demands(self) -> set[Demand]:
        """Plugins add theirs in `start_run`."""

    @property
    def capacity(self) -> int:
        """About how many images' features fit in the memory limit."""

    def features(self, image_id: int) -> Features:
        """An image's features. A damaged image is reported once, and has none."""

    def on_threads(self, function: Callable[[Any], Derived], items: Iterable) -> Iterator[Derived]:
        """The function's results in order, from the run's threads. It may call only `features`."""

    def stored_outcomes(self) -> Iterator[Outcome]:
        """Every pair that has a stored geometry, linked or not, in pair id order."""

    def links(self) -> np.ndarray:
        """(K, 2) the image ids of every stored pair that links its images, in pair id order."""

    def matched_pairs(self) -> Iterator[tuple[int, int]]:
        """Every pair that has stored matches, in pair id order."""

    def unfinished_pairs(self, options: MatchOptions) -> Iterator[tuple[int, int]]:
        """Stored pairs that still need work: imported matches, or all with `reverify` or `rematch`."""

    def fingerprint(self, image_id: int) -> bytes:
        """The sizes and first bytes of an image's features, which change when it is extracted anew."""

    def order_for_cache(self, pairs: np.ndarray) -> np.ndarray:
        """An order of (K, 2) pairs in which `features` reads each image few times."""

    def derive(self, key: Hashable, compute: Callable[[], Derived]) -> Derived:
        """Return `compute()`, computed once in a run for each key."""
