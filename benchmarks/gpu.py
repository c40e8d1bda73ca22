"""Time each stage beside COLMAP on a GPU, and our matching on ever more of that machine's cores.

It needs pycolmap-cuda12 in place of pycolmap. Ours is the median of three runs, and uses no GPU unless a
row says so. Both sides match stock's features.
"""

import os
from statistics import median

import pycolmap
from same_pairs import time_ours

from extraction import extract
from measuring import header, processor, row
from photos_to_model import run
from scenes import Scenes, parser
from stock_stages import Stock

ON_PROCESSOR = "--extractor", "fast"


def thrice(time_once):
    return median(time_once() for _ in range(3))


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--scenes", nargs="+", default=["castle", "temple", "bonsai"])
    arguments.add_argument("--patience", type=int, help="seconds after which a stage of stock is stopped")
    options = arguments.parse_args()
    if not (pycolmap.has_cuda and pycolmap.get_num_cuda_devices()):
        arguments.error("this pycolmap finds no GPU")
    scenes, stock, workspace = Scenes(options), Stock(options), options.work / "workspace"
    run(scenes.root / options.scenes[0], workspace, *ON_PROCESSOR)  # which may compile
    stock.extracted(f"scenes/{options.scenes[0]}")  # which may wake the GPU
    print(processor())

    def compare(name):
        scene, folder = f"scenes/{name}", scenes.root / name
        extracted, matched = stock.extracted(scene, anew=True), stock.matched(scene, "exhaustive")
        yield "Extraction", extracted, thrice(lambda: extract(options, scene, *ON_PROCESSOR)[1].seconds)
        matching = matched._replace(seconds=matched.seconds - extracted.seconds)
        yield "All pairs", matching, time_ours(scenes, extracted.output)
        mapped = stock.mapped(scene, "exhaustive", "incremental")
        yield "Photos to a model", mapped, thrice(lambda: run(folder, workspace, *ON_PROCESSOR))
        yield "The same, extracting on the GPU", mapped, thrice(lambda: run(folder, workspace))

    header("Scene", "Job", "Stock with the GPU, s", "Ours, s", "Ratio")
    for name in options.scenes:
        for job, peer, seconds in compare(name):
            over, ratio = "over " * peer.is_stopped, peer.seconds / seconds
            row(name, job, f"{over}{peer.seconds:.1f}", f"{seconds:.2f}", f"{over}{ratio:.1f}x")

    counts = [2**k for k in range(1, os.cpu_count().bit_length())]
    header("All pairs, s", *(f"{count} threads" for count in counts))
    for name in options.scenes:
        source = stock.extracted(f"scenes/{name}").output
        row(name, *(f"{time_ours(scenes, source, '--threads', count, repeats=1):.2f}" for count in counts))


if __name__ == "__main__":
    main()
