"""The files of an export, among whatever else the user keeps in its folder."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from colmap_plugins.errors import InputError
from colmap_plugins.formats.record import digest_of
from colmap_plugins.outputs import check_output, scratch_folder, swap_files

_RECORD, _FORMAT_VERSION = ".export.json", 1  # lists the files that we wrote


class ExportFolder:
    """Only files that an export wrote, and that are unchanged, are ever replaced or removed."""

    def __init__(self, path: Path, *, overwrite: bool, inputs: Sequence[Path]) -> None:
        self.path = path = path.resolve()
        check_output(path, overwrite=True, inputs=inputs)
        for each in inputs:
            if path.is_relative_to(each.resolve()):
                raise InputError(f"{path} is inside the input {each}; choose another output")
        if path.exists() and not path.is_dir():
            raise InputError(f"{path} is a file, and the export needs a folder")
        if not overwrite and any(path.glob("[!.]*")):
            raise InputError(
                f"{path} is not empty; pass --overwrite to replace an earlier export. Other files stay"
            )

    @contextmanager
    def replacing(self, names: Sequence[str]) -> Iterator[Callable[[str, bytes], None]]:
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
            stored = {"format_version": _FORMAT_VERSION, "files": {name: digests[name] for name in written}}
            (scratch / _RECORD).write_text(json.dumps(stored), encoding="ascii")
            ours = self._check(names)  # again, as minutes may have passed
            # The record leaves last and comes first, so it covers whatever a kill leaves behind.
            swap_files(self.path, scratch, [*map(Path, [*written, _RECORD])], [*map(Path, ours)])

    def _check(self, names: Iterable[str]) -> set[str]:
        """The files that are ours, after refusing any other that is in the way."""
        ours = {
            name
            for name, digest in self._recorded().items()
            if (file := self.path / name).resolve().is_relative_to(self.path)
            and file.is_file()
            and digest_of(file) == digest
        }
        for name in names:
            if name not in ours and os.path.lexists(self.path / name):
                raise InputError(
                    f"{self.path / name} is not as an export wrote it, so it stays; "
                    "move it, or choose another folder"
                )
        return ours

    def _recorded(self) -> dict[str, str]:
        with suppress(OSError, ValueError, TypeError, KeyError):  # without it, no file is replaced
            return dict(json.loads((self.path / _RECORD).read_bytes())["files"])
        return {}
