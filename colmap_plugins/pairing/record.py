"""The file beside a database that says which images were mined, so that added photos cost only their own.

It is safe to delete, and is ignored unless the options, those images' features and their pairs are unchanged.
"""

import hashlib
import logging
from pathlib import Path

import numpy as np

from colmap_plugins.errors import InputError
from colmap_plugins.formats.archives import read_arrays
from colmap_plugins.kernels.retrieval.index import KnownSignatures, RetrievalIndex
from colmap_plugins.kernels.retrieval.vocabulary import NUM_WORDS, Vocabulary
from colmap_plugins.outputs import replacing
from colmap_plugins.types import Collection

logger = logging.getLogger(__name__)
_FORMAT_VERSION = 1
_MAX_BYTES = 2**27  # besides the signatures; a vocabulary takes a few MiB


def record_path(collection: Collection) -> Path:
    return collection.path.with_name(f"{collection.path.name}.mining.npz")


def save_record(collection: Collection, settings: str, index: RetrievalIndex, stored: np.ndarray) -> None:
    """`stored` is every stored pair, as (K, 3) image ids and inliers."""
    if index.vocabulary is None or index.descriptor_kind is None:
        return
    image_ids = np.array(list(collection.images))
    try:
        with replacing(record_path(collection)) as scratch:
            np.savez(
                scratch,
                image_ids=image_ids,
                codes=index.signatures.codes,
                digest=_digest(collection, settings, image_ids, stored),
                descriptor_type=index.descriptor_kind[0],
                descriptor_dtype=index.descriptor_kind[1],
                **index.vocabulary._asdict(),
            )
    except (OSError, InputError) as error:
        logger.warning(
            "Adding photos will be slower, as %s was not written: %s", record_path(collection), error
        )


def load_record(collection: Collection, settings: str, stored: np.ndarray) -> KnownSignatures | None:
    try:
        arrays = read_arrays(record_path(collection), _MAX_BYTES + 16 * NUM_WORDS * len(collection.images))
        image_ids, codes = arrays["image_ids"], arrays["codes"]
        if arrays["digest"] != _digest(collection, settings, image_ids, stored):
            return None
        vocabulary = Vocabulary(*(arrays[name] for name in Vocabulary._fields))
        kind = int(arrays["descriptor_type"]), str(arrays["descriptor_dtype"]), len(vocabulary.mean)
        if not vocabulary.is_whole or codes.shape != (len(image_ids), NUM_WORDS) or codes.dtype != np.uint64:
            return None
        return KnownSignatures(kind, vocabulary, dict(zip(image_ids.tolist(), codes, strict=True)))
    except (OSError, ArithmeticError, LookupError, TypeError, ValueError):
        return None  # missing, damaged, or about images that are gone


def _digest(collection: Collection, settings: str, image_ids: np.ndarray, stored: np.ndarray) -> str:
    digest = hashlib.sha256(f"{_FORMAT_VERSION} {settings}".encode())
    for image_id in image_ids.tolist():
        image = collection.images[image_id]
        digest.update(f"{image.name} {image.camera.model}".encode() + collection.fingerprint(image_id))
    digest.update(stored[np.isin(stored[:, :2], image_ids).all(axis=1)].tobytes())
    return digest.hexdigest()
