"""How far a model lies from its GPS after our fit, and after that of COLMAP's `model_aligner`.

Both fit the same model, which `run` makes. "Spoilt" moves a tenth of the fixes by 100 m, and distances are
always to the fixes as they were.
"""

import subprocess

import numpy as np
import pycolmap

from colmap_plugins.formats.database import Database
from colmap_plugins.georeferencing.alignment import align

from measuring import OURS, header, measure, row
from scenes import parser
from stock_stages import camera_flags

MAX_ERRORS = 3, 10, 30  # metres; `model_aligner` has no default


def compare(model, names, fixes, given):
    """Ours and each of COLMAP's, as median and mean distances."""
    posed = [model.find_image_with_name(name) for name in names]
    centres = np.array([image.projection_center() for image in posed])
    found = align(centres, given, lambda: np.array([each.cam_from_world().matrix()[:, :3] for each in posed]))
    fits = [pycolmap.Sim3d(found.scale, pycolmap.Rotation3d(found.rotation), found.translation)]
    for max_error in MAX_ERRORS:
        ransac = pycolmap.RANSACOptions(max_error=max_error, random_seed=0)
        fits.append(pycolmap.align_reconstruction_to_locations(model, names, given, 3, ransac))
    distances = [np.linalg.norm(fit * centres - fixes, axis=1) for fit in fits]
    return int((~found.is_used).sum()), *(f"{np.median(d):.2f}; {d.mean():.2f}" for d in distances)


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--scenes", nargs="+", default=["scenes/seneca", "scenes/lund"])
    options, rng = arguments.parse_args(), np.random.default_rng(0)
    header("Scene", "Spoilt", "Named", "Ours, m", *(f"COLMAP at {each} m" for each in MAX_ERRORS))
    for scene in options.scenes:
        images, workspace = (
            options.data / scene / "images",
            options.work / f"workspace-{scene.replace('/', '-')}",
        )
        if not (workspace / "sparse/0").exists():
            measure(*OURS, "run", images, workspace, *camera_flags(images.parent), stderr=subprocess.DEVNULL)
        model = pycolmap.Reconstruction(workspace / "sparse/0")
        with Database(workspace / "database.db") as database:
            gps = {
                e.name: e.position
                for e in database.images.values()
                if e.position and model.exists_image(e.image_id)
            }
        fixes = pycolmap.GPSTransform().ellipsoid_to_enu([*gps.values()], *next(iter(gps.values())))
        for count in 0, round(len(fixes) / 10):
            given, angles = fixes.copy(), rng.uniform(0, 2 * np.pi, count)
            given[rng.choice(len(fixes), count, replace=False), :2] += (
                100 * np.c_[np.cos(angles), np.sin(angles)]
            )
            row(scene, count, *compare(model, list(gps), fixes, given))


if __name__ == "__main__":
    main()
