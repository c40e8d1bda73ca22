"""pycolmap's matching functions, with its signatures. Options are its objects, or dicts.

Further keyword arguments are those of `match`, and override the others. Where pycolmap returns None,
these return the `Summary`.
"""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from colmap_plugins.cli.colmap.matchers import MATCHERS, run_matcher
from colmap_plugins.cli.colmap.spellings import Setting
from colmap_plugins.cli.colmap.table import MATCHER_TYPE, TABLE
from colmap_plugins.errors import InputError
from colmap_plugins.options import did_you_mean
from colmap_plugins.summaries import Summary

PathArgument = os.PathLike | str | bytes

# The prefixes in TABLE under which the fields of each kind of options are found.
_MATCHING = ("FeatureMatching.",)
_VERIFICATION = ("TwoViewGeometryOptions.", "TwoViewGeometry.")
_VERIFIER = ("GeometricVerifierOptions.", "")
_NESTED = {
    "sift": ("SiftMatching.",),
    "aliked": ("AlikedMatching.",),
    "loma": ("LomaMatching.",),
    "ransac": ("RANSACOptions.", "TwoViewGeometry."),
}
_NAMES = (*TABLE, MATCHER_TYPE, "match_list_path")


def _matching_function(name: str, command: str, description: str) -> Any:
    pairing = (f"{MATCHERS[command].section}.", *[""] * (command == "matches_importer"))

    def function(
        database_path: PathArgument,
        matching_options: Any = None,
        pairing_options: Any = None,
        verification_options: Any = None,
        device: Any = None,
        cancellation_token: Any = None,
        **own: Any,
    ) -> Summary:
        settings = {
            **dict(_flatten("matching_options", matching_options, _MATCHING)),
            **dict(_flatten("pairing_options", pairing_options, pairing)),
            **dict(_flatten("verification_options", verification_options, _VERIFICATION)),
        }
        if device is not None and _text(device).lower() != "auto":
            settings["FeatureMatching.use_gpu"] = Setting("device", str(_text(device).lower() != "cpu"))
        return _run(command, database_path, settings, cancellation_token, own)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = description
    return function


match_exhaustive = _matching_function("match_exhaustive", "exhaustive_matcher", "Match every pair.")
match_sequential = _matching_function("match_sequential", "sequential_matcher", "Match neighbours by name.")
match_spatial = _matching_function("match_spatial", "spatial_matcher", "Match neighbours by position.")
match_vocabtree = _matching_function(
    "match_vocabtree", "vocab_tree_matcher", "Match similar images. No vocabulary tree is read."
)
match_image_pairs = _matching_function(
    "match_image_pairs", "matches_importer", "Match the pairs in `pairing_options.match_list_path`."
)


def verify_matches(
    database_path: PathArgument,
    pairs_path: PathArgument,
    options: Any = None,
    cancellation_token: Any = None,
    **own: Any,
) -> Summary:
    """Verify the stored matches of the listed pairs, and match those that have none."""
    settings = dict(_flatten("options", options, _VERIFICATION))
    settings["match_list_path"] = Setting("pairs_path", os.fsdecode(pairs_path))
    return _run("matches_importer", database_path, settings, cancellation_token, own)


def geometric_verification(
    database_path: PathArgument,
    verifier_options: Any = None,
    pairing_options: Any = None,
    two_view_geometry_options: Any = None,
    cancellation_token: Any = None,
    **own: Any,
) -> Summary:
    """Verify all the stored matches that have no inliers yet."""
    settings = {
        **dict(_flatten("verifier_options", verifier_options, _VERIFIER)),
        **dict(_flatten("pairing_options", pairing_options, _VERIFIER)),
        **dict(_flatten("two_view_geometry_options", two_view_geometry_options, _VERIFICATION)),
    }
    return _run("geometric_verifier", database_path, settings, cancellation_token, own)


def _run(
    command: str, database_path: PathArgument, settings: dict[str, Setting], token: Any, own: dict[str, Any]
) -> Summary:
    path = os.fsdecode(database_path)
    if not Path(path).exists():
        raise InputError(f"{path} does not exist")  # a ValueError, as pycolmap's is
    if token is not None:
        own = {"is_cancelled": lambda: token.is_cancelled} | own
    return run_matcher(command, settings | {"database_path": Setting("database_path", path)}, own)


def _flatten(argument: str, options: Any, prefixes: tuple[str, ...]) -> Iterator[tuple[str, Setting]]:
    """Each field of nested options, under the name of its flag."""
    if options is None:
        return
    if not (isinstance(options, Mapping) or hasattr(options, "todict")):
        raise InputError(f"{argument} must be pycolmap's options or a dict, not {options!r}")
    fields = {
        field: name
        for prefix in reversed(prefixes)
        for name in _NAMES
        if name.startswith(prefix) and "." not in (field := name.removeprefix(prefix))
    }
    for field, value in (options if isinstance(options, Mapping) else options.todict()).items():
        spelling = f"{argument}.{field}"
        if field in fields:
            yield fields[field], Setting(spelling, _text(value))
        elif field in _NESTED:
            yield from _flatten(spelling, value, _NESTED[field])
        elif field in ("brute_force", "lightglue"):
            yield from _flatten(spelling, value, (f"{prefixes[0]}{field}_",))
        else:
            raise InputError(f"{argument} has no field {field!r}{did_you_mean(str(field), [*fields])}")


def _text(value: Any) -> str:
    """A field's value as a flag would give it."""
    if isinstance(value, os.PathLike | bytes):
        return "" if value == Path() else os.fsdecode(value)  # pycolmap reads an unset path as "."
    return str(getattr(value, "name", value))
