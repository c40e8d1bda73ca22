"""Extract each scene beside pycolmap.extract_features, timing whole processes on all processors.

Our time is the median of three runs, with the kernels compiled. OpenCV's SIFT only finds the features, with
the same quota and size limit, and stores nothing.
"""

import subprocess
import sys
from statistics import geometric_mean, median

from measuring import FOR_AVX2, OURS, header, measure, processor, row
from scenes import LARGE, SMALL, parser
from stock_stages import Stock, camera_flags

SCENES = [f"scenes/{name}" for name in SMALL + LARGE] + ["full-size/fountain", "full-size/seneca"]
OPENCV = """
import concurrent.futures, os, pathlib, sys, cv2
def extract(path):
    grey = cv2.imread(path, cv2.IMREAD_GRAYSCALE)
    scale = min(1, 3200 / max(grey.shape))
    sift = cv2.SIFT_create(8192, contrastThreshold=0.02)
    sift.detectAndCompute(cv2.resize(grey, None, fx=scale, fy=scale), None)
cv2.setNumThreads(1)
list(concurrent.futures.ThreadPoolExecutor(os.cpu_count()).map(extract, pathlib.Path(sys.argv[1]).iterdir()))
"""


def extract(arguments, scene, *flags, **settings):
    """Returns the new database, and the measurement."""
    database, images = arguments.work / "extracted.db", arguments.data / scene / "images"
    for leftover in arguments.work.glob("extracted.db*"):
        leftover.unlink()
    words = "extract", images, database, *camera_flags(images.parent), *flags
    return database, measure(*OURS, *words, stderr=subprocess.DEVNULL, **settings)


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--scenes", nargs="+", default=SCENES, help="folders within DATA")
    arguments.add_argument("--avx2", action="store_true", help="also time our kernels compiled for AVX2")
    arguments.add_argument("--opencv", action="store_true", help="also time OpenCV's SIFT")
    options = arguments.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    environments, ratios = {"Ratio": None} | ({"AVX2 ratio": FOR_AVX2} if options.avx2 else {}), {}
    for environment in environments.values():
        extract(options, options.scenes[0], env=environment)  # which may compile
    print(processor())
    header("Scene", "Stock, s", "Ours, s", "GiB", *environments, *["OpenCV's ratio"] * options.opencv)
    for scene in options.scenes:
        peer = Stock(options).extracted(scene, anew=True).seconds
        runs = [[extract(options, scene, env=each)[1] for _ in range(3)] for each in environments.values()]
        seconds = [median(run.seconds for run in each) for each in runs]
        if options.opencv:
            seconds.append(measure(sys.executable, "-c", OPENCV, options.data / scene / "images").seconds)
        found = [peer / each for each in seconds]
        ratios.setdefault(scene.partition("/")[0], []).append(found)
        row(
            scene,
            f"{peer:.1f}",
            f"{seconds[0]:.2f}",
            f"{runs[0][0].peak_gib:.1f}",
            *(f"{r:.1f}x" for r in found),
        )
    for folder, rows in ratios.items():
        print(
            f"\nGeometric means over {folder}:",
            *(f"{geometric_mean(c):.1f}x" for c in zip(*rows, strict=True)),
        )


if __name__ == "__main__":
    main()
