"""Stock COLMAP's stages on a folder of photos, each a timed process.

Together they take hours, so each result and its time are kept in --work. Empty that folder to time them anew.
"""

import shutil
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from measuring import python
from scenes import INTERNET_PHOTOS


class Stage(NamedTuple):
    output: Path
    seconds: float  # from the photos to this output
    is_stopped: bool  # before it had finished, so that there is no output


def has_one_camera(folder):
    """Unless its photos are from the internet, or come in several sizes."""
    sizes = {Image.open(path).size for path in (folder / "images").iterdir()}
    return folder.name not in INTERNET_PHOTOS and len(sizes) == 1


def camera_flags(folder):
    return ["--single-camera"] * has_one_camera(folder)


class Stock:
    """A scene is a folder within DATA that holds `images`, such as scenes/castle."""

    def __init__(self, arguments):
        self._data, self._work = arguments.data, arguments.work / "stock-stages"
        self._patience = getattr(arguments, "patience", None)

    def extracted(self, scene, *, anew=False):
        if anew:
            (self._work / scene / "features.db.seconds").unlink(missing_ok=True)
        mode = "SINGLE" if has_one_camera(self._data / scene) else "AUTO"
        call = f"extract_features({{output!r}}, {{images!r}}, camera_mode=pycolmap.CameraMode.{mode})"
        return self._stage(scene, "features.db", call)

    def matched(self, scene, pairing):
        return self._stage(scene, f"{pairing}.db", f"match_{pairing}({{output!r}})", self.extracted(scene))

    def mapped(self, scene, pairing, mapper):
        matched = self.matched(scene, pairing)
        call = f"{mapper}_mapping({{source!r}}, {{images!r}}, {{output!r}})"
        return self._stage(scene, f"{pairing}-{mapper}", call, matched)

    def _stage(self, scene, name, call, earlier=None):
        output, timing = self._work / scene / name, self._work / scene / f"{name}.seconds"
        if earlier and earlier.is_stopped:
            return earlier._replace(output=output)
        if not timing.exists():
            output.parent.mkdir(parents=True, exist_ok=True)
            for leftover in output.parent.glob(f"{name}*"):
                shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink()
            if not output.suffix:
                output.mkdir()
            elif earlier:
                shutil.copy(earlier.output, output)
            paths = {"output": output, "images": self._data / scene / "images"}
            paths |= {"source": earlier.output} if earlier else {}
            statement = call.format(**{key: str(path) for key, path in paths.items()})
            alarm = f"import signal; signal.alarm({self._patience or 0})"
            try:
                timing.write_text(str(python(f"{alarm}; pycolmap.{statement}").seconds))
            except TimeoutError:
                timing.write_text(f"{self._patience} stopped")
        seconds, *remarks = timing.read_text().split()
        return Stage(output, float(seconds) + (earlier.seconds if earlier else 0), bool(remarks))
