"""A folder's numbered models, among whatever else the user keeps there."""

import itertools
import json
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from colmap_plugins.errors import InputError
from colmap_plugins.formats import georeference
from colmap_plugins.formats.models import model_files, replace_models, restore_interrupted
from colmap_plugins.formats.record import digest_of, stamp_of
from colmap_plugins.outputs import check_output, replacing, scratch_folder

logger = logging.getLogger(__name__)

_RECORD, _FORMAT_VERSION = ".models.json", 1  # lists the models after the first that we wrote


class SparseFolder:
    """Made when a run starts, so that it knows which models the user agreed to replace."""

    def __init__(self, path: Path, *, overwrite: bool, inputs: list[Path]) -> None:
        self.path = path
        if path.exists() and not path.is_dir():
            raise InputError(f"{path} is a file, and the models need a folder of that name")
        restore_interrupted(path)
        self._found = self._stamps()
        if self._found:
            check_output(path, overwrite=overwrite, inputs=inputs)

    def _stamps(self) -> dict[str, list]:
        """By folder, for each that has a number and a model in either form."""
        stamps = {
            folder.name: [
                stamp_of(file.with_suffix(suffix))
                for suffix in (".bin", ".txt")
                for file in model_files(folder)
            ]
            for folder in self.path.glob("[0-9]*")
            if folder.name.isdigit() and folder.is_dir()
        }
        return {name: each for name, each in stamps.items() if any(each)}

    @property
    def had_models(self) -> bool:
        return bool(self._found)

    def adopt(self, report: Path) -> None:
        """In a workspace without records, take for ours the further models that are older than its report."""
        names = itertools.takewhile(self._found.__contains__, map(str, itertools.count(1)))
        keys = {name: model_files(self.path / name)[0] for name in names}
        older = [
            name
            for name, key in keys.items()
            if key.exists() and key.stat().st_mtime <= report.stat().st_mtime
        ]
        if older and not (self.path / _RECORD).exists():
            self._record(older)

    def replace(self, models: list[Any], beside: Sequence[Mapping[str, bytes]] = ()) -> list[Path]:
        """Write these as 0, 1 and so on, and remove the further models of an earlier run.

        `beside` has, for each model, the files of its georeference.
        """
        names, folder = [str(number) for number in range(len(models))], self.path
        with scratch_folder(self.path) as scratch:
            for name, model in zip(names, models, strict=True):
                (scratch / name).mkdir()
                model.write(scratch / name)
            for name, files in zip(names, beside, strict=False):
                for file, data in files.items():
                    (scratch / name / file).write_bytes(data)
            now = self._stamps()
            if appeared := [name for name in names if name in now and now[name] != self._found.get(name)]:
                spares = (folder.with_name(f"{folder.name}-{number}") for number in itertools.count(2))
                (spare := next(path for path in spares if not path.exists())).mkdir()
                replace_models(spare, scratch)
                raise InputError(
                    f"{folder / appeared[0]} was written during this run, and is left as it is. "
                    f"This run's models are in {spare}"
                )
            further = [name for name in now if name not in names]
            outdated = [name for name in further if self._recorded().get(name) == self._digest(name)]
            old = [file for name in outdated for file in model_files(Path(name))]
            placed = [name for name in (*names, *outdated) if georeference.is_georeferenced(folder / name)]
            replace_models(
                folder, scratch, old + [Path(name, file) for name in placed for file in georeference.FILES]
            )
        for name in sorted({*further} - {*outdated}):
            logger.warning("%s is not from this command, so it stays.", folder / name)
        self._record(names[1:])
        return [folder / name for name in names]

    def _record(self, names: list[str]) -> None:
        """The first model is replaced whoever wrote it, so most folders need no record."""
        if not names:
            (self.path / _RECORD).unlink(missing_ok=True)
            return
        stored = {"format_version": _FORMAT_VERSION, "models": {name: self._digest(name) for name in names}}
        with replacing(self.path / _RECORD) as scratch:
            scratch.write_text(json.dumps(stored), encoding="ascii")

    def _recorded(self) -> dict[str, str]:
        with suppress(OSError, ValueError, TypeError, KeyError):  # without it, no model is removed
            return dict(json.loads((self.path / _RECORD).read_bytes())["models"])
        return {}

    def _digest(self, name: str) -> str:
        key = model_files(self.path / name)[0]
        return digest_of(key) if key.exists() else ""
