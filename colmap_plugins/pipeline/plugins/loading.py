"""Finding plugins: those given, those installed, and the built-in ones."""

import hashlib
import importlib.metadata
import importlib.util
import inspect
import os
import pkgutil
import sys
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from colmap_plugins.errors import InputError, PluginError
from colmap_plugins.hookspecs import PROJECT
from colmap_plugins.options import ExtractOptions, MapOptions, MatchOptions, Options, did_you_mean

MINER = "mined-pairs"
#: By the options of the stage that they serve.
BUILTINS: dict[type[Options], dict[str, str]] = {
    ExtractOptions: {
        "extractor": "colmap_plugins.extraction.plugin:FastExtractor",
        "colmap-extractor": "colmap_plugins.extraction.stock:ColmapExtractor",
    },
    MatchOptions: {
        MINER: "colmap_plugins.pairing.plugin:MinedPairs",
        "fixed-pairs": "colmap_plugins.pairing.plugin:FixedPairs",
        "pruner": "colmap_plugins.similarity.plugin:Pruner",
        "matcher": "colmap_plugins.matching.plugin:Matcher",
        "refiner": "colmap_plugins.refinement.plugin:Refiner",
        "verifier": "colmap_plugins.verification.plugin:Verifier",
    },
    MapOptions: {
        "lookalikes": "colmap_plugins.lookalikes.plugin:LookalikeFilter",
        "mapper": "colmap_plugins.mapping.plugin:FastMapper",
        "colmap-mapper": "colmap_plugins.mapping.stock:ColmapMapper",
    },
}


class Plugin(NamedTuple):
    name: str
    hooks: object  # a module or an instance
    origin: str  # "given", "installed" or "built-in"

    @property
    def is_builtin(self) -> bool:
        return self.origin == "built-in"


def load_plugins(
    given: Iterable[object] = (), disabled: Iterable[str] = (), stages: Iterable[type[Options]] = BUILTINS
) -> list[Plugin]:
    """Plugins in call order. Each given one is an object, a class, a file's path or a module's name.

    Only the built-in ones of these `stages` are loaded, since their imports outlast a small command.
    """
    given, disabled = as_list(given), set(as_list(disabled))
    installed = sorted(importlib.metadata.entry_points(group=PROJECT), key=lambda point: point.name)
    sources = [
        *((_name_of(source), source, "given") for source in given),
        *((point.name, point.value, "installed") for point in installed),
        *((name, source, "built-in") for stage in stages for name, source in BUILTINS[stage].items()),
    ]
    names = [name for name, *_ in sources] + [name for stage in BUILTINS.values() for name in stage]
    for name in sorted(disabled - set(names)):
        raise InputError(f"there is no plugin {name!r} to switch off{did_you_mean(name, names)}")
    plugins: list[Plugin] = []
    for name, source, origin in sources:
        if name in disabled:
            continue
        hooks = _load(name, source)
        if not any(hooks is plugin.hooks for plugin in plugins):
            is_taken = any(name == plugin.name for plugin in plugins)
            plugins.append(Plugin(f"{name} ({len(plugins) + 1})" if is_taken else name, hooks, origin))
    return plugins


def as_list(values: Any) -> list:
    """Plugins or their names, given alone or as any iterable, in a form that can be read twice."""
    return [values] if isinstance(values, str | os.PathLike) else list(values)


def _is_file(source: object) -> bool:
    return isinstance(source, os.PathLike) or (isinstance(source, str) and source.lower().endswith(".py"))


def _name_of(source: object) -> str:
    if isinstance(source, str | os.PathLike):
        return Path(source).stem if _is_file(source) else str(source)
    return getattr(source, "__name__", type(source).__name__)


def _load(name: str, source: object) -> object:
    try:
        if isinstance(source, str | os.PathLike):
            source = (
                _load_file(Path(source).resolve()) if _is_file(source) else pkgutil.resolve_name(str(source))
            )
        return source() if inspect.isclass(source) else source
    except Exception as error:
        raise PluginError(f"plugin {name!r} failed to load: {type(error).__name__}: {error}") from error


def _load_file(path: Path) -> ModuleType:
    # The name is unique, so that a file called csv.py does not stand in for the real module.
    name = "_colmap_plugin_" + hashlib.sha1(bytes(path)).hexdigest()[:12]
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise ImportError(f"{path} is not a Python file")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
