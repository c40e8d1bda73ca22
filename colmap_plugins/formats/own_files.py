"""The files that a command wrote into a folder, among whatever else the user keeps there."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from colmap_plugins.errors import InputError
from colmap_plugins.formats.record import digest_of
from colmap_plugins.outputs import scratch_folder, swap_files

_FORMAT_VERSION = 1


class OwnFiles:
    """Only the files that the folder's record lists, and that are unchanged, are ever replaced or removed."""

    def __init__(self, path: Path, record_name: str) -> None:
        self.path, self._record = path.resolve(), record_name

    def source(self) -> dict:
        """What the files were made from, as `replacing` was told."""
        return self._recorded("source")

    def remove(self) -> None:
        swap_files(self.path, self.path, [], [*map(Path, [*self._check([]), self._record])])
        with suppress(OSError):  # it holds other files
            self.path.rmdir()

    @contextmanager
    def replacing(self, names: Sequence[str], source: dict) -> Iterator[Callable[[str, bytes], None]]:
        """Yield a function that takes these files, on any thread. They all arrive if the block succeeds."""
        self._check(names)
        digests: dict[str, str] = {}
        with scratch_folder(self.path) as scratch:

            def write(name: str, data: bytes) -> None:
                (scratch / name).parent.mkdir(parents=True, exist_ok=True)
                (scratch / name).write_bytes(data)
                digests[name] = hashlib.sha256(data).hexdigest()

            yield write
            written = sorted(digests, reverse=True)
            stored = {
                "format_version": _FORMAT_VERSION,
                "source": source,
                "files": {name: digests[name] for name in written},
            }
            (scratch / self._record).write_text(json.dumps(stored), encoding="ascii")
            ours = self._check(names)  # again, as minutes may have passed
            # The record leaves last and comes first, so it covers whatever a kill leaves behind.
            swap_files(self.path, scratch, [*map(Path, [*written, self._record])], [*map(Path, ours)])

    def _check(self, names: Iterable[str]) -> set[str]:
        """The files that are ours, after refusing any other that is in the way."""
        ours = {
            name
            for name, digest in self._recorded("files").items()
            if (file := self.path / name).resolve().is_relative_to(self.path)
            and file.is_file()
            and digest_of(file) == digest
        }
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
