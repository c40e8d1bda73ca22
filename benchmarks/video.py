"""What choosing a clip's frames costs beside decoding it, and how many of them `run` registers.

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

from measuring import OURS, header, measure, processor, row
from scenes import parser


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


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--scene", default="bonsai")
    options = arguments.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    if not (made := options.work / f"{options.scene}.mp4").exists():
        encode_photos(options.data / "scenes" / options.scene / "images", made)
    print(processor())
    header("Clip", "Frames", "Chosen", "Registered", "Decoding, s", "Choosing and saving, s", "Whole run, s")
    for path in *sorted(options.data.glob("videos/*")), made:
        clip, start = Clip(path, available_processors()), time.perf_counter()
        num_frames, decoding = sum(1 for _ in clip.frames()), time.perf_counter() - start
        shutil.rmtree(workspace := options.work / "workspace", ignore_errors=True)
        run = measure(*OURS, "run", path, workspace, "--json", stderr=subprocess.DEVNULL)
        counts = run.summary["mapping"]["num_images"], run.summary["models"][0]["num_images"]
        seconds = decoding, run.summary["seconds"]["frames"], run.seconds
        row(path.stem, num_frames, *counts, *(f"{each:.1f}" for each in seconds))


if __name__ == "__main__":
    main()
