"""What the last `run` in a workspace wrote, and whether the next may add to it without being told to."""

import dataclasses
import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path

from colmap_plugins.errors import InputError
from colmap_plugins.formats.lists import read_lines
from colmap_plugins.formats.model_arrays import read_arrays
from colmap_plugins.formats.models import restore_interrupted
from colmap_plugins.formats.names import printable
from colmap_plugins.formats.own_files import OwnFiles
from colmap_plugins.formats.sparse import files_of, stored_models
from colmap_plugins.mapping.earlier import MAX_NEW_SHARE, EarlierModel
from colmap_plugins.options import ExtractOptions, MapOptions, MatchOptions
from colmap_plugins.pipeline.pipeline import Pipeline
from colmap_plugins.summaries import ModelVerdict, RunSummary, some_of

_WITHOUT_EFFECT = "images", "threads", "lock_timeout", "memory", "gcp"  # the last has its digest recorded
_FOR_ONE_RUN = "rematch", "reverify"  # so the next run need not repeat them
_FIGURES = "num_images", "num_points", "mean_error", "median_angle", "is_usable"


class LastRun:
    """Making it refuses outputs that were edited, and other options. `overwrite` ignores the last run."""

    def __init__(
        self, workspace: Path, outputs: list[Path], pipeline: Pipeline, frames: int | None, *, overwrite: bool
    ) -> None:
        self._workspace, self._outputs, self._files = workspace, outputs, OwnFiles(workspace, ".run.json")
        gcp = pipeline.options(MapOptions).gcp
        self._now: dict = {"options": _options(pipeline, frames), "inputs": {}}
        self._now["gcp"] = gcp and hashlib.sha256("".join(read_lines(Path(gcp))).encode()).hexdigest()
        self._then = {} if overwrite else self._files.source()
        restore_interrupted(workspace / "sparse")
        present = self._present(stored_models(workspace / "sparse"))
        if not self._then.keys() >= {*self._now, "num_adjusted", "models", "verdict"} or not present:
            self._then = {}
        elif edited := sorted(set(present) - self._files.unchanged()):
            raise _refusal(f"{workspace / edited[0]} is not as `run` left it")
        elif other := [name for name, _ in self._now["options"].items() ^ self._then["options"].items()]:
            raise _refusal(f"the models in {workspace} were made with another value of {min(other)}")
        elif self._then["gcp"] and not gcp:
            raise _refusal(f"the models in {workspace} were fitted to control points, and --gcp is missing")

    def __bool__(self) -> bool:
        return bool(self._then)

    def compare(self, kind: str, digests: Mapping[str, str]) -> None:
        """Refuse photos or clips that have done more than grow in number."""
        self._now["inputs"][kind] = dict(digests)
        earlier = self._then["inputs"].get(kind, {}) if self else {}
        if other := [printable(name) for name, digest in earlier.items() if digests.get(name) != digest]:
            raise _refusal(
                f"the models in {self._workspace} have {kind} that changed or are gone: {some_of(other)}"
            )

    @property
    def is_up_to_date(self) -> bool:
        files = [*self._outputs, *(self._workspace / name for name in self._files.listed())]
        is_whole = all(file.exists() for file in files)
        return bool(self) and is_whole and all(self._then[key] == value for key, value in self._now.items())

    @property
    def may_keep_poses(self) -> bool:
        """Whether few photos have come since all were adjusted together."""
        return bool(self) and self._then["num_adjusted"] >= (1 - MAX_NEW_SHARE) * self._num_photos

    def models(self) -> list[EarlierModel]:
        paths = stored_models(self._workspace / "sparse") if self else []
        return [EarlierModel(path, {each.name: each for each in read_arrays(path).images}) for path in paths]

    def figures(self) -> list[ModelVerdict]:
        stored = enumerate(self._then.get("models", []))
        return [
            ModelVerdict(str(self._workspace / "sparse" / str(number)), **each) for number, each in stored
        ]

    @property
    def verdict(self) -> str:
        return self._then["verdict"]

    def replace_with(self, result: RunSummary) -> None:
        source = self._now | {
            "options": {key: value for key, value in self._now["options"].items() if key not in _FOR_ONE_RUN},
            "num_adjusted": self._then["num_adjusted"] if self.may_keep_poses else self._num_photos,
            "models": [{key: getattr(model, key) for key in _FIGURES} for model in result.models],
            "verdict": result.verdict,
        }
        self._files.claim(self._present(Path(model.path) for model in result.models), source)

    @property
    def _num_photos(self) -> int:
        return len(self._now["inputs"]["photos"])

    def _present(self, models: Iterable[Path]) -> list[str]:
        files = [*self._outputs, *(file for model in models for file in files_of(model))]
        return [file.relative_to(self._workspace).as_posix() for file in files if file.exists()]


def _options(pipeline: Pipeline, frames: int | None) -> dict[str, str]:
    """Those that are not the defaults, so that a later release may add some."""
    values = {"frames": frames, "plugins": pipeline.users_plugins}
    given = {name: str(value) for name, value in values.items() if value}
    for kind in ExtractOptions, MatchOptions, MapOptions:
        for option in dataclasses.fields(kind):
            value = getattr(pipeline.options(kind), option.name)
            if option.name not in _WITHOUT_EFFECT and str(value) != str(option.default):
                given[option.name] = str(value)
    return given


def _refusal(cause: str) -> InputError:
    return InputError(f"{cause}; pass --overwrite to replace the models and the report")
