"""A folder's numbered models, among whatever else the user keeps there."""

import itertools
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from colmap_plugins.errors import InputError
from colmap_plugins.formats import georeference
from colmap_plugins.formats.models import model_files, replace_models, restore_interrupted
from colmap_plugins.formats.own_files import OwnFiles
from colmap_plugins.formats.record import stamp_of
from colmap_plugins.outputs import check_output, scratch_folder

logger = logging.getLogger(__name__)

_RECORD = ".models.json"  # lists the models after the first that we wrote


def files_of(model: Path) -> list[Path]:
    """Those that it may have, in either form."""
    return [file.with_suffix(suffix) for suffix in (".bin", ".txt") for file in model_files(model)]


def stored_models(folder: Path) -> list[Path]:
    """The subfolders that have a number and a part of a model, in order."""
    numbered = sorted((int(path.name), path) for path in folder.glob("[0-9]*") if path.name.isdecimal())
    return [path for _, path in numbered if any(file.exists() for file in files_of(path))]


class SparseFolder:
    """Made when a run starts, so that it knows which models the user agreed to replace."""

    def __init__(self, path: Path, *, overwrite: bool, inputs: list[Path]) -> None:
        self.path, self._further = path, OwnFiles(path, _RECORD)
        if path.exists() and not path.is_dir():
            raise InputError(f"{path} is a file, and the models need a folder of that name")
        restore_interrupted(path)
        self._found = self._stamps()
        if self._found:
            check_output(path, overwrite=overwrite, inputs=inputs)

    def _stamps(self) -> dict[str, list]:
        return {model.name: [*map(stamp_of, files_of(model))] for model in stored_models(self.path)}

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
            ours = self._further.unchanged()
            outdated = [name for name in further if _key(name) in ours]
            old = [file for name in outdated for file in model_files(Path(name))]
            placed = [name for name in (*names, *outdated) if georeference.read_origin(folder / name)]
            replace_models(
                folder, scratch, old + [Path(name, file) for name in placed for file in georeference.FILES]
            )
        for name in sorted({*further} - {*outdated}):
            logger.warning("%s is not from this command, so it stays.", folder / name)
        self._record(names[1:])
        return [folder / name for name in names]

    def _record(self, names: list[str]) -> None:
        """The first model is replaced whoever wrote it, so most folders need no record."""
        if names:
            self._further.claim(map(_key, names), {})
        else:
            (self.path / _RECORD).unlink(missing_ok=True)


def _key(name: str) -> str:
    """The file that stands for a model."""
    return model_files(Path(name))[0].as_posix()
