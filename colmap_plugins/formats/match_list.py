"""COLMAP's lists of matches: two image names, then two feature indices to a line, then a blank line."""

import os
import re
from collections.abc import Mapping

import numpy as np

from colmap_plugins.errors import InputError
from colmap_plugins.formats.lists import BadLine, ImageNames, ListFile
from colmap_plugins.types import Image, Pair

_INDICES = re.compile(r"(-?[0-9]{1,18})(?:\.0*)?[\s,;|]+(-?[0-9]{1,18})(?:\.0*)?(?:[\s,;|]|$)")


def read_match_list(path: str | os.PathLike, images: Mapping[int, Image]) -> dict[Pair, np.ndarray]:
    """(M, 2) distinct matches by image id pair, the smaller id first. A repeated pair keeps its first.

    The matches under an unknown name are skipped, but a bad match is an error: it casts doubt on the rest.
    """
    names, file = ImageNames.of(images), ListFile(path)
    blocks: dict[Pair, np.ndarray] = {}
    pair: Pair | None = None
    rows: list[Pair] = []
    follows_blank = True

    def finish_block() -> None:
        if pair and pair[0] != pair[1]:
            matches = np.array([*dict.fromkeys(rows)], np.uint32).reshape(-1, 2)
            blocks.setdefault((min(pair), max(pair)), matches if pair[0] < pair[1] else matches[:, ::-1])
        rows.clear()

    for number, line in file:
        found = _INDICES.match(line)
        if found and not (follows_blank and found[1] in names.ids and found[2] in names.ids):
            if pair:
                rows.append(row := (int(found[1]), int(found[2])))
                for index, image_id in zip(row, pair, strict=True):
                    if not 0 <= index < images[image_id].num_features:
                        raise _no_such_feature(f"{path}, line {number}", images[image_id], index)
        elif line:
            finish_block()
            try:
                pair = names.parse_pair(line)
            except BadLine as problem:
                if pair and not follows_blank:
                    raise InputError(f"{path}, line {number}: expected two feature indices") from problem
                pair = None
                file.skip(number, problem)
        follows_blank = not line
    finish_block()
    file.report(is_any_usable=bool(blocks))
    return blocks


def _no_such_feature(place: str, image: Image, index: int) -> InputError:
    return InputError(
        f"{place}: {image.name} has no feature {index}; its {image.num_features} features count from 0"
    )
