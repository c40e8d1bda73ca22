"""COLMAP's extraction options, and which of them our own SIFT honours."""

import math
from dataclasses import dataclass, fields
from typing import Any, Self

import pycolmap

from colmap_plugins.errors import InputError
from colmap_plugins.machine import has_gpu
from colmap_plugins.options import ExtractOptions

_MAX_OCTAVE_RESOLUTION = 32  # ten times COLMAP's default; each level takes a photo's worth of memory
# A photo is starved below a quarter of its quota, or if it is small, one feature in 16 x 16 pixels.
_STARVED_SHARE, _PIXELS_PER_FEATURE = 0.25, 256


@dataclass(frozen=True)
class SiftSettings:
    """The fields of `pycolmap.SiftExtractionOptions` that are implemented, with its defaults."""

    max_num_features: int = 8192
    first_octave: int = -1
    num_octaves: int = 4
    octave_resolution: int = 3
    peak_threshold: float = 0.02 / 3
    edge_threshold: float = 10.0
    max_num_orientations: int = 2
    upright: bool = False
    normalization: str = "L1_ROOT"

    @classmethod
    def of(cls, sift: Any) -> Self:
        values = {field.name: getattr(sift, field.name) for field in fields(cls)}
        return cls(**values | {"normalization": sift.normalization.name})

    def enough_features(self, num_pixels: int) -> int:
        """How many a photo is given by lowering the peak threshold. One that the user chose stays."""
        if not math.isclose(self.peak_threshold, SiftSettings.peak_threshold, rel_tol=0.01):
            return 0
        return int(min(_STARVED_SHARE * self.max_num_features, num_pixels / _PIXELS_PER_FEATURE))


def colmap_settings(options: ExtractOptions) -> Any:
    """A `pycolmap.FeatureExtractionOptions`."""
    settings = pycolmap.FeatureExtractionOptions(num_threads=options.num_threads, use_gpu=True)
    try:
        settings.mergedict(dict(options.extractor_options or {}))
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(f"extractor_options: {error}") from error
    settings.sift.max_num_features, settings.max_image_size = options.max_num_features, options.max_image_size
    settings.use_gpu = settings.use_gpu and has_gpu()
    if not settings.check():
        raise InputError("COLMAP refuses the extraction options, for the reason above")
    return settings


def unimplemented(settings: Any) -> str | None:
    """What these `pycolmap.FeatureExtractionOptions` ask for that only COLMAP's extractor can do."""
    sift = settings.sift
    asked = {
        f"{settings.type.name} features": settings.type != pycolmap.FeatureExtractorType.SIFT,
        "affine shapes": sift.estimate_affine_shape,
        "domain-size pooling": sift.domain_size_pooling,
        "a first octave below -1": sift.first_octave < -1,
        f"over {_MAX_OCTAVE_RESOLUTION} levels to an octave": sift.octave_resolution > _MAX_OCTAVE_RESOLUTION,
    }
    return " and ".join(name for name, is_asked in asked.items() if is_asked) or None


def reason_for_colmap(options: ExtractOptions) -> str | None:
    """Why `extractor="auto"` means COLMAP's. Raises `InputError` for options that cannot be honoured."""
    settings = colmap_settings(options)
    if (reason := unimplemented(settings)) and options.extractor == "fast":
        raise InputError(f"the fast extractor does not implement {reason}; COLMAP's does")
    return (reason or ("the GPU" if settings.use_gpu else None)) if options.extractor == "auto" else None
