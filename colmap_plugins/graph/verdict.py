"""The analyses in plain words: will this make one model, why not, and what to do."""

import math
from collections.abc import Iterator
from dataclasses import replace

from networkx.utils import UnionFind

from colmap_plugins.graph.analysis import Analysis
from colmap_plugins.graph.gaps import find_gaps
from colmap_plugins.types import HOMOGRAPHY_CONFIGS
from colmap_plugins.verdicts import Finding, Item, Verdict, count

MIN_MODEL_SIZE = 10  # COLMAP's Mapper.min_model_size
_MIN_PART_SIZE = 3  # fewer photos than this are strays, not a part of the scene
_FIRM_JOIN_INLIERS = 300  # ten times what COLMAP needs to register one photo
_FEW_FEATURES = 200  # a tenth of them match in a good pair, which barely reaches 15 inliers


def judge(analysis: Analysis) -> Verdict:
    total, attempts = len(analysis.graph), analysis.attempts
    if not any(num_features for _, num_features in analysis.graph.nodes(data="num_features")):
        action = Finding("Extract features", "Then match.", command="colmap-plugins run IMAGES WORKSPACE")
        headline = "These photos have no features yet." if total else "This database holds no photos."
        return Verdict("bad", headline, "There is nothing to match.", [action])
    if total == 1:
        return Verdict("bad", "One photo cannot make a model.", "Add photos that overlap it.")
    if not attempts.num_pairs and not attempts.num_unverified:
        action = Finding("Match the photos", "Then look again.", command="colmap-plugins match DATABASE")
        text = f"The database holds {count(total, 'photo')}, and no pair of them has been compared."
        return Verdict("bad", "These photos have not been matched yet.", text, [action])
    if not attempts.num_pairs:
        text = "A model can be built only from verified matches."
        return Verdict("bad", "These matches have not been verified yet.", text, [_verify(analysis)])
    thin_joins = _thin_joins(analysis)
    actions, findings = list(_actions(analysis, thin_joins)), list(_findings(analysis))
    return replace(_outlook(analysis, thin_joins), actions=actions, findings=findings)


def _outlook(analysis: Analysis, thin_joins: dict[int, Item]) -> Verdict:
    total, sizes = len(analysis.graph), [len(component) for component in analysis.linked_components]
    if not sizes:
        text = f"No two photos are linked, after trying {count(analysis.attempts.num_pairs, 'pair')}."
        return Verdict("bad", "These photos will not make a model.", text)
    text = "Every photo is linked to the others."
    if len(sizes) > 1:
        text = f"The photos fall into {len(sizes):,} components with no link between them."
        text += f" The largest has {sizes[0]:,} of the {total:,} photos."
    elif analysis.isolated:
        text = f"{sizes[0]:,} photos are linked together."
    if analysis.isolated:
        verb = "is" if len(analysis.isolated) == 1 else "are"
        text += f" {count(len(analysis.isolated), 'photo')} {verb} linked to nothing."
    if _rig_joins_components(analysis):
        text += " A rig took some of them at the same moment, which can join them without a link."
        return Verdict("warning", "These photos can make one model only through their rig.", text)
    if len(sizes) > 1 and sizes[1] >= min(MIN_MODEL_SIZE, total / 10):
        return Verdict("bad", "These photos will not make one model.", text)
    if 2 * sizes[0] <= total:
        return Verdict("bad", f"A model can hold at most {sizes[0]:,} of these {total:,} photos.", text)
    if 1 in thin_joins:
        text += " Two parts of the scene are only thinly joined."
        return Verdict("warning", "These photos can make one model, but it may split.", text)
    if analysis.weak:
        text += f" The mapper may drop {count(len(analysis.weak), 'weakly held photo')}."
    if sizes[0] < total:
        return Verdict("warning", f"Expect one model, with up to {sizes[0]:,} of the {total:,} photos.", text)
    if analysis.weak:
        return Verdict("warning", f"Expect one model, perhaps without some of the {total:,} photos.", text)
    return Verdict("good", f"Expect one model from these {total:,} photos.", text)


def _rig_joins_components(analysis: Analysis) -> bool:
    """Whether there are several components, all joined by frames, which the mapper registers whole."""
    joined = UnionFind(range(1, len(analysis.components) + 1))
    first_seen: dict[int, int] = {}
    for name, frame_id in analysis.graph.nodes(data="frame_id"):
        if frame_id is not None:
            number = analysis.component_of[name]
            joined.union(number, first_seen.setdefault(frame_id, number))
    return len(analysis.components) > 1 and len(list(joined.to_sets())) == 1


def _thin_joins(analysis: Analysis) -> dict[int, Item]:
    """By component number, where two real parts are joined by few inliers, one link or one photo."""
    joins = {}
    for number, cut in enumerate(analysis.cuts, 1):
        if len(cut.images) >= _MIN_PART_SIZE and cut.inliers < _FIRM_JOIN_INLIERS:
            links = f"{count(len(cut.links), 'link')} with {cut.inliers:,} inliers"
            joins[number] = Item(cut.links[0], f"{len(cut.images):,} photos hang on {links}")
    hinges = [([bridge.image1, bridge.image2], bridge.cut_off) for bridge in analysis.bridges]
    hinges += [([point.image], point.cut_off) for point in analysis.articulation_points]
    for images, cut_off in hinges:
        if cut_off >= _MIN_PART_SIZE:
            note = f"{cut_off:,} photos hang on this {'photo' if len(images) == 1 else 'link'} alone"
            joins.setdefault(analysis.component_of[images[0]], Item(images, note))
    return {
        number: joins[number]
        for number in sorted(joins)
        if number == 1 or len(analysis.linked_components[number - 1]) >= MIN_MODEL_SIZE
    }


def _verify(analysis: Analysis) -> Finding:
    text = f"Verification is still to be done for {count(analysis.attempts.num_unverified, 'matched pair')}."
    return Finding("Verify the matches", text, command="colmap-plugins match DATABASE --pairs matched")


def _actions(analysis: Analysis, thin_joins: dict[int, Item]) -> Iterator[Finding]:
    attempts = analysis.attempts
    if attempts.num_unverified:
        yield _verify(analysis)
    if len(analysis.components) > 1:
        yield from close_gaps(analysis)
    if thin_joins:
        text = "Check that the photos really show the same place. If so, take more there, in small steps."
        if attempts.num_pairs < math.comb(len(analysis.graph), 2):
            text += " Raising the budget of pairs may also find more links."
        yield Finding("Strengthen the thin joins", text, list(thin_joins.values()))
    # A sliver of true overlap along the border also passes for a watermark, now and then.
    if attempts.watermark_joins_components or attempts.num_watermarks > len(analysis.graph.edges) / 100:
        text = (
            f"In {count(attempts.num_watermarks, 'pair')} only the border matches, as with a logo or a time "
            "stamp. They are not links here, but COLMAP's mapper uses them. If there is an overlay, pass:"
        )
        yield Finding("Ignore watermarks", text, command="colmap mapper --Mapper.ignore_watermarks 1 ...")


def close_gaps(analysis: Analysis) -> Iterator[Finding]:
    total, attempts = len(analysis.graph), analysis.attempts
    possible = math.comb(total, 2) - sum(math.comb(len(part), 2) for part in analysis.components)
    tried = attempts.outward.total() // 2
    text = "Every pair that could close a gap was tried, so a larger budget will not help."
    if tried < possible:
        budget = max(2 * math.ceil(attempts.num_pairs / total), 20)
        choice = f"--budget {budget}" if budget < total / 4 else "--pairs exhaustive"
        yield Finding(
            "Raise the budget",
            f"{tried:,} of the {count(possible, 'pair')} that could close a gap were compared. "
            "Matching again keeps what is there and tries more.",
            command=f"colmap-plugins match DATABASE {choice} --pruner none",
        )
        text = "Do this if more matching finds nothing."
    gaps = find_gaps(analysis)
    items = [Item((gap.image, gap.partner), gap.evidence) for gap in gaps]
    where = "between the two of each pair below" if gaps else "that overlap both sides of each gap"
    yield Finding("Take more photos", f"{text} If it is all one place, take photos {where}.", items)
    if len(analysis.linked_components) > 1:
        text = "If they are different places, write a list of each component's photos for COLMAP's mapper."
        yield Finding(
            "Or map the components apart", text, command="colmap-plugins graph DATABASE --lists FOLDER"
        )


def _findings(analysis: Analysis) -> Iterator[Finding]:
    graph = analysis.graph
    if len(analysis.linked_components) > 1:
        text = "Each can become a model of its own."
        if len(analysis.linked_components[-1]) < min(MIN_MODEL_SIZE, len(graph) / 2):
            text += f" COLMAP drops further models of fewer than {MIN_MODEL_SIZE} photos by default."
        items = [
            Item(
                [max(component, key=graph.degree)],
                f"one of the {len(component):,} photos of component {number}",
            )
            for number, component in enumerate(analysis.linked_components, 1)
        ]
        yield Finding("Separate components", text, items)
    if analysis.isolated:
        items = [Item([name], why_isolated(analysis, name)) for name in analysis.isolated]
        yield Finding("Photos left out", "These are linked to no other photo.", items)
    if points := [point for point in analysis.articulation_points if point.cut_off > 1]:
        items = [Item([name], f"{cut_off:,} photos depend on it") for name, cut_off in points]
        yield Finding(
            "Photos that hold a component together", "Without one of these, its component splits.", items
        )
    elif analysis.linked_components and len(analysis.linked_components[0]) > _MIN_PART_SIZE:
        yield Finding("No photo is critical", "Losing any one photo would not cut a component in two.")
    if bridges := [bridge for bridge in analysis.bridges if bridge.cut_off > 1]:
        items = [
            Item((name1, name2), f"{cut_off:,} photos depend on its {inliers:,} inliers")
            for name1, name2, inliers, cut_off in bridges
        ]
        yield Finding(
            "Links that hold a component together", "Each is the only way between two parts.", items
        )
    if analysis.weak:
        items = [
            Item([name], f"{count(graph.degree(name), 'link')}, {graph.degree(name, 'inliers'):,} inliers")
            for name in analysis.weak
        ]
        text = "The mapper may drop these. To keep one, add photos that overlap it and its neighbours."
        yield Finding("Weakly held photos", text, items)
    if analysis.loop_closures:
        text = "Here the camera came back to an earlier place, which limits drift if the link is true."
        yield Finding("Loop closures", text, _with_inliers(analysis, analysis.loop_closures))
    if analysis.near_duplicates:
        text = "These pairs show almost the same view, so one of the two adds little."
        yield Finding("Near-duplicates", text, _with_inliers(analysis, analysis.near_duplicates))
    if graph.edges and all(config in HOMOGRAPHY_CONFIGS for *_, config in graph.edges(data="config")):
        text = "The scene is flat or far away, or the camera turned without moving. Turning gives no model."
        yield Finding("No link shows depth", text)


def why_isolated(analysis: Analysis, name: str) -> str:
    num_features, tried = analysis.graph.nodes[name]["num_features"], analysis.attempts.by_image[name]
    if num_features < _FEW_FEATURES:
        return f"only {count(num_features, 'feature')}; is it blurred, dark or blank?"
    return (
        f"matched none of the {tried:,} it was compared with"
        if tried
        else "never compared with another photo"
    )


def _with_inliers(analysis: Analysis, pairs: list[tuple[str, str]]) -> list[Item]:
    return [Item(pair, f"{analysis.graph.edges[pair]['inliers']:,} inliers") for pair in pairs]
