"""The peak memory of choosing and saving frames, as a 4K clip gets longer. It needs ffmpeg."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np

from measuring import header, measure, row
from rendered import paint

SAVE = """
import pathlib, sys
from colmap_plugins.options import ExtractOptions
from colmap_plugins.pipeline.frames import Frames
from colmap_plugins.pipeline.pipeline import Pipeline
clip, folder = map(pathlib.Path, sys.argv[1:])
with Pipeline(ExtractOptions, progress=False) as pipeline:
    Frames(pipeline, {"clip.mp4": clip}, folder, None).save({})
"""
#: Ten seconds of a pan there and back.
PAN = "loop=-1:1,crop=3840:2160:'700*(1-cos(2*PI*t/10))':0"


def ffmpeg(*words):
    subprocess.run(["ffmpeg", "-y", "-loglevel", "error", *map(str, words)], check=True)


def main():
    header("Minutes", "Frames saved", "Peak GiB")
    with tempfile.TemporaryDirectory() as name:
        wall, short, clip, frames = (
            Path(name, each) for each in ("wall.png", "short.mp4", "clip.mp4", "frames")
        )
        cv2.imwrite(wall, cv2.resize(paint(np.random.default_rng(0), 19, 8), (5300, 2160)))
        ffmpeg("-r", 24, "-i", wall, "-vf", f"format=yuv420p,{PAN}", "-t", 10, "-preset", "ultrafast", short)
        for minutes in 1, 10:
            ffmpeg("-stream_loop", 6 * minutes - 1, "-i", short, "-c", "copy", clip)
            shutil.rmtree(frames, ignore_errors=True)
            peak = measure(sys.executable, "-c", SAVE, clip, frames).peak_gib
            row(minutes, len(list(frames.glob("*/*.jpg"))), f"{peak:.2f}")


if __name__ == "__main__":
    main()
