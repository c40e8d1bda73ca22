"""From a clip to a folder to train on: `run` and `export`, beside ffmpeg and COLMAP's sequential pipeline.

Besides the clips in DATA/videos, one is made of a scene's photos, with pauses, blur and a rotation tag.
"""

import shutil
import struct
import subprocess
import time

import av
import cv2
import numpy as np

from colmap_plugins.formats.video import Clip
from colmap_plugins.machine import available_processors

from measuring import OURS, header, measure, processor, python, row
from scenes import parser

STOCK = """import os; os.chdir({work!r})
pycolmap.extract_features("database.db", "images", camera_mode=pycolmap.CameraMode.SINGLE)
pycolmap.match_sequential("database.db")
models = pycolmap.incremental_mapping("database.db", "images", ".")
sizes = {{number: model.num_reg_images() for number, model in models.items()}}
if sizes:
    pycolmap.undistort_images("dense", str(max(sizes, key=sizes.get)), "images")
print(max(sizes.values(), default=0))"""


def encode_photos(folder, path):
    """Each photo comes blurred and then sharp, and every twentieth is held for two seconds."""
    photos = sorted(folder.iterdir())
    width, height = (side // 2 * 2 for side in cv2.imread(photos[0]).shape[:2])  # on their side
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 25, {"preset": "veryfast"}, width=width, height=height)
        for number, photo in enumerate(photos):
            sharp = np.rot90(cv2.imread(photo))[:height, :width].copy()
            for picture in cv2.blur(sharp, (1, 7)), *[sharp] * (1 if number % 20 else 50):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "bgr24")))
        container.mux(stream.encode())
    data = bytearray(path.read_bytes())
    struct.pack_into(">5i", data, data.rindex(b"tkhd") + 44, 0, 2**16, 0, -(2**16), 0)  # a clockwise turn
    path.write_bytes(data)


def stock(path, work, num_frames, count):
    """Seconds to undistorted images from so many evenly spaced frames, and how many are registered."""
    shutil.rmtree(work, ignore_errors=True)
    (images := work / "images").mkdir(parents=True)
    every = f"select='gt(floor(n*{count}/{num_frames}),floor((n-1)*{count}/{num_frames}))'"
    flags = "-loglevel", "error", "-i", path, "-vf", every, "-fps_mode", "vfr", "-q:v", 2
    decoding = measure("ffmpeg", *flags, images / "%05d.jpg")
    pipeline = python(STOCK.format(work=str(work)), stderr=subprocess.DEVNULL)
    return decoding.seconds + pipeline.seconds, int(pipeline.output)


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--scene", default="bonsai")
    arguments.add_argument("--no-stock", action="store_true", help="leave out ffmpeg and COLMAP")
    arguments.add_argument("--only", help="the one clip whose name has this")
    options = arguments.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    if not (made := options.work / f"{options.scene}.mp4").exists():
        encode_photos(options.data / "scenes" / options.scene / "images", made)
    print(processor())
    ours = "Chosen", "Registered", "Decoding, s", "Choosing and saving, s", "Run and export, s"
    header("Clip", "Frames", *ours, "COLMAP registers", "COLMAP, s")
    for path in *sorted(options.data.glob("videos/*")), made:
        if options.only and options.only not in path.name:
            continue
        clip, start = Clip(path, available_processors()), time.perf_counter()
        num_frames, decoding = sum(1 for _ in clip.frames()), time.perf_counter() - start
        shutil.rmtree(work := options.work / "video", ignore_errors=True)
        run = measure(*OURS, "run", path, work / "workspace", "--json", stderr=subprocess.DEVNULL)
        export = measure(*OURS, "export", work / "workspace", work / "export", stderr=subprocess.DEVNULL)
        counts = run.summary["mapping"]["num_images"], run.summary["models"][0]["num_images"]
        seconds = decoding, run.summary["seconds"]["frames"], run.seconds + export.seconds
        theirs, registered = (
            (0, 0) if options.no_stock else stock(path, work / "stock", num_frames, counts[0])
        )
        row(path.stem, num_frames, *counts, *(f"{each:.2f}" for each in seconds), registered, f"{theirs:.1f}")


if __name__ == "__main__":
    main()
