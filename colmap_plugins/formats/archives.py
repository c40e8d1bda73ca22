"""Reading NumPy archives that may be damaged."""

import os
import zipfile
from typing import Any

import numpy as np

from colmap_plugins.errors import InputError


def read_arrays(path: str | os.PathLike, max_bytes: int) -> dict[str, Any]:
    """All arrays of an .npz file, without pickle. Raises OSError, or a ValueError that says what is wrong."""
    with open(path, "rb") as file:  # noqa: PTH123
        try:
            with zipfile.ZipFile(file) as archive:
                if sum(entry.file_size for entry in archive.infolist()) > max_bytes:
                    raise InputError(f"it unpacks to more than the limit of {max_bytes:,} bytes")
                if damaged := archive.testzip():  # NumPy reads too little of an entry to reach its checksum
                    raise InputError(f"its {damaged} is damaged")
            file.seek(0)
            with np.load(file, allow_pickle=False) as arrays:
                return {name: np.asarray(array) for name, array in arrays.items()}
        except Exception as error:  # between them, zipfile and NumPy raise a dozen kinds
            raise InputError(str(error) or repr(error)) from error
