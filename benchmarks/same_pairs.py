"""Match all pairs of each scene beside pycolmap.match_exhaustive, timing whole processes.

Our time is the median of three runs, with the kernels compiled. The table goes to standard output.
"""

from statistics import geometric_mean, median

from measuring import FOR_AVX2, header, ours, processor, row, stock
from scenes import LARGE, SMALL, Scenes, parser
from scoring import score_edges

CUT_DOWN = "cut-down"  # all of temple, with each photo's 250 largest features


def time_ours(scenes, source, *flags, repeats=3, **settings):
    runs = [
        ours(scenes.fresh_copy(source), "--pairs", "exhaustive", "--no-deep-pass", *flags, **settings)
        for _ in range(repeats)
    ]
    return median(run.seconds for run in runs)


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--scenes", nargs="+", default=[*LARGE, *SMALL, CUT_DOWN])
    arguments.add_argument("--images", type=int, default=80, help="the first so many of each scene")
    arguments.add_argument("--threads", type=int, default=2)
    arguments.add_argument("--avx2", action="store_true", help="also time our kernels compiled for AVX2")
    options = arguments.parse_args()
    scenes, threads = Scenes(options), ("--threads", options.threads)
    print(processor())
    header(
        "Scene",
        "Images",
        "Stock, s",
        "Ours, s",
        "Ratio",
        "AVX2 ratio",
        "One thread, s",
        "Inliers",
        "Edges kept",
    )
    ratios = {}
    for name in options.scenes:
        if name == CUT_DOWN:
            photos, source = scenes.photos("temple"), scenes.cut_down("temple")
        else:
            photos = scenes.photos(name)[: options.images]
            source = scenes.combine(f"{name}-{len(photos)}", photos)[0]
        reference = scenes.fresh_copy(source, f"stock-{name}-{len(photos)}")
        peer = stock("match_exhaustive", reference, f"{{'num_threads': {options.threads}}}").seconds
        narrow = time_ours(scenes, source, *threads, env=FOR_AVX2) if options.avx2 else float("nan")
        single, seconds = time_ours(scenes, source, "--threads", 1), time_ours(scenes, source, *threads)
        theirs, found = score_edges(reference), score_edges(scenes.work / "copy-scratch.db")
        strong = [pair for pair, (inliers, _) in theirs.items() if inliers >= 30]
        gain = sum(inliers for inliers, _ in found.values()) / sum(inliers for inliers, _ in theirs.values())
        ratios[name] = peer / seconds, peer / narrow
        row(
            name, len(photos), f"{peer:.1f}", f"{seconds:.2f}", *(f"{ratio:.1f}x" for ratio in ratios[name]),
            f"{single:.2f}", f"{gain:.2f}x", f"{sum(pair in found for pair in strong):,} of {len(strong):,}",
        )  # fmt: skip
    for names in LARGE, LARGE + SMALL:
        if ratios.keys() >= set(names):
            means = (
                geometric_mean(ratios[name][column] for name in names) for column in range(1 + options.avx2)
            )
            print(
                f"\nGeometric mean over {', '.join(names)}:",
                ", and with AVX2 ".join(f"{m:.1f}x" for m in means),
            )


if __name__ == "__main__":
    main()
