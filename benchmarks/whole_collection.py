"""A default `match` of all scenes in one database, beside stock COLMAP's matchers, and adding photos to it.

Stock exhaustive matching is estimated from a random sample of the pairs.
"""

import itertools
import time

import numpy as np

import colmap_plugins as cp
from colmap_plugins.graph import normalized_mutual_information

from measuring import header, ours, python, row, stock
from scenes import Scenes, parser

BLOCKS = 4
BLOCK_SIZE = 51
PART, ADDED, WORDS = 400, 10, 4096


def against_exhaustive(scenes, photos):
    source, names = scenes.combine("mixed", photos)
    chosen = np.random.default_rng(0).permutation(list(names))[: BLOCKS * BLOCK_SIZE].reshape(BLOCKS, -1)
    lines = [f"{a} {b}\n" for block in chosen for a, b in itertools.combinations(block, 2)]
    (listed := scenes.work / "sample.txt").write_text("".join(lines))
    sample = stock(
        "match_image_pairs",
        scenes.fresh_copy(source),
        f"pairing_options={{'match_list_path': {str(listed)!r}}}",
    )
    estimate = sample.seconds / len(lines) * len(names) * (len(names) - 1) / 2
    run = ours(database := scenes.fresh_copy(source))
    nmi = normalized_mutual_information(
        cp.image_graph(database), cp.image_graph(scenes.exhaustive("mixed", photos))
    )
    note = f"NMI {nmi:.3f}, {run.summary['num_matched']:,} pairs, {run.peak_gib:.1f} GiB"
    times = f"{estimate:,.0f}", f"{run.seconds:.1f}", f"{estimate / run.seconds:.0f}x"
    row(f"stock exhaustive, from {len(lines):,} pairs", *times, note)


def adding(scenes, photos):
    order = np.random.default_rng(0).permutation(len(photos))
    old, new = ([photos[k] for k in sorted(part)] for part in (order[ADDED:], order[:ADDED]))
    database = scenes.fresh_copy(scenes.combine("before-adding", old)[0])
    first = ours(database)
    idle = ours(database)
    scenes.append(database, new, [f"{scene}/images/{image.name}" for scene, image in new])
    again = ours(database)
    tiny = ours(scenes.fresh_copy(scenes.combine("three", photos[:3])[0]), "--pairs", "mined")
    note = f"start-up {tiny.seconds:.2f} s, nothing to do {idle.seconds:.2f} s"
    share = (again.seconds - tiny.seconds) / (first.seconds - tiny.seconds)
    row(
        f"the first run, on adding {ADDED} photos",
        f"{first.seconds:.1f}",
        f"{again.seconds:.2f}",
        f"{share:.1%}",
        note,
    )


def against_vocabulary_tree(scenes, photos):
    part = [photos[k] for k in sorted(np.random.default_rng(0).permutation(len(photos))[:PART])]
    source = scenes.combine("part", part)[0]
    tree = scenes.vocabulary_tree(source, WORDS)
    reference = scenes.fresh_copy(source, "tree")
    # An alarm ends stock early, if asked to. What it has committed by then stays.
    alarm = f"import os, threading; t = threading.Timer({scenes.patience}, os._exit, [0]); t.daemon = True"
    call = (
        f"pycolmap.match_vocabtree({str(reference)!r}, pairing_options=dict(vocab_tree_path={str(tree)!r}))"
    )
    peer = python(f"{alarm}; t.start(); {call}")
    name = "match_vocabtree" + ", stopped unfinished" * (peer.seconds >= scenes.patience)
    tried = cp.image_graph(reference, include_failed=True)
    truth = cp.image_graph(scenes.exhaustive("part", part))
    for label, flags in (
        ("defaults", ()),
        ("its pairs", ("--pairs", listed := scenes.work / "tree-pairs.txt")),
    ):
        listed.write_text("".join(f"{a} {b}\n" for a, b in tried.edges))
        run = ours(database := scenes.fresh_copy(source), *flags)
        nmi = [normalized_mutual_information(cp.image_graph(path), truth) for path in (database, reference)]
        note = f"{run.summary['num_matched']:,} against {len(tried.edges):,} pairs; "
        note += f"NMI {nmi[0]:.3f} against {nmi[1]:.3f}"
        row(
            f"{name}; we run {label}",
            f"{peer.seconds:.0f}",
            f"{run.seconds:.1f}",
            f"{peer.seconds / run.seconds:.0f}x",
            note,
        )


def scheduling_share(scenes, photos):
    """Retrieval, its training and the miner, by the time between batches."""
    spent = []

    class Stopwatch:
        @cp.hookimpl(wrapper=True)
        def prune_pairs(self):
            spent.append(time.perf_counter() - self.since)
            return (yield)

        @cp.hookimpl
        def batch_finished(self):
            self.since = time.perf_counter()

    stopwatch, database = Stopwatch(), scenes.fresh_copy(scenes.combine("mixed", photos)[0])
    stopwatch.batch_finished()
    seconds = cp.match(database, plugins=[stopwatch], progress=False).seconds
    row(
        "the whole run, for scheduling",
        f"{seconds:.1f}",
        f"{sum(spent):.1f}",
        f"{sum(spent) / seconds:.0%}",
        "",
    )


def main():
    parts = {
        part.__name__: part
        for part in (against_exhaustive, adding, scheduling_share, against_vocabulary_tree)
    }
    arguments = parser(__doc__)
    arguments.add_argument("--only", nargs="+", choices=parts, default=parts)
    arguments.add_argument(
        "--patience", type=float, default=86_400, help="seconds to wait for match_vocabtree"
    )
    options = arguments.parse_args()
    scenes = Scenes(options)
    scenes.patience = options.patience
    header("Against", "Its seconds", "Ours", "Ratio", "Notes")
    for name in options.only:
        parts[name](scenes, scenes.photos())


if __name__ == "__main__":
    main()
