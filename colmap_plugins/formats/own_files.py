"""The files that a command wrote into a folder, among whatever else the user keeps there."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from colmap_plugins.errors import InputError
from colmap_plugins.formats.record import digest_of, stamp_of
from colmap_plugins.outputs import replacing, scratch_folder, swap_files

_FORMAT_VERSION = 1


class OwnFiles:
    """Only the files that the folder's record lists, and that are unchanged, are ever replaced or removed."""

    def __init__(self, path: Path, record_name: str) -> None:
        self.path, self._record = path.resolve(), record_name
        self._digest = cache(lambda file, *_stamp: digest_of(file))

    def source(self) -> dict:
        """What the files were made from, as the record was told."""
        return self._recorded("source")

    def listed(self) -> dict[str, str]:
        """The digests that the record has, by path."""
        return self._recorded("files")

    def unchanged(self) -> set[str]:
        return {
            name
            for name, digest in self.listed().items()
            if (file := self.path / name).resolve().is_relative_to(self.path)
            and file.is_file()
            and self._digest(file, *stamp_of(file)) == digest
        }

    def claim(self, names: Iterable[str], source: dict) -> None:
        """Record files that are already in place, and no others."""
        with replacing(self.path / self._record) as scratch:
            scratch.write_bytes(_encode({name: digest_of(self.path / name) for name in names}, source))

    def remove(self) -> None:
        swap_files(self.path, self.path, [], [*map(Path, [*self.unchanged(), self._record])])
        with suppress(OSError):  # it holds other files
            self.path.rmdir()

    @contextmanager
    def replacing(
        self, names: Sequence[str], source: dict, *, is_adding: bool = False
    ) -> Iterator[Callable[[str, bytes], None]]:
        """Yield a function that takes files, on any thread. They all arrive if the block succeeds.

        `names` are those that are known to come, so that a file in their way is refused at once.
        """
        self._check(names)
        digests: dict[str, str] = {}
        with scratch_folder(self.path) as scratch:

            def write(name: str, data: bytes) -> None:
                (scratch / name).parent.mkdir(parents=True, exist_ok=True)
                (scratch / name).write_bytes(data)
                digests[name] = hashlib.sha256(data).hexdigest()

            yield write
            written = sorted(digests, reverse=True)
            ours = self._check(written)  # again, as minutes may have passed
            kept, outdated = (self.listed(), set()) if is_adding else ({}, ours)
            (scratch / self._record).write_bytes(_encode(kept | digests, source))
            # The record leaves last and comes first, so it covers whatever a kill leaves behind.
            swap_files(self.path, scratch, [*map(Path, [*written, self._record])], [*map(Path, outdated)])

    def _check(self, names: Iterable[str]) -> set[str]:
        """The files that are ours, after refusing any other that is in the way."""
        ours = self.unchanged()
        for name in names:
            if name not in ours and os.path.lexists(self.path / name):
                raise InputError(
                    f"{self.path / name} is not as this command wrote it, so it stays; "
                    "move it, or choose another folder"
                )
        return ours

    def _recorded(self, key: str) -> dict:
        with suppress(OSError, ValueError, TypeError, KeyError):  # without it, no file is replaced
            return dict(json.loads((self.path / self._record).read_bytes())[key])
        return {}


def _encode(digests: dict[str, str], source: dict) -> bytes:
    stored = {"format_version": _FORMAT_VERSION, "source": source, "files": dict(sorted(digests.items()))}
    return json.dumps(stored).encode()
