"""The built-in matcher."""

import numpy as np

from colmap_plugins.hookspecs import hookimpl
from colmap_plugins.kernels.chunks import Chunk, ChunkMatches
from colmap_plugins.kernels.frame_trust import FrameConventions
from colmap_plugins.kernels.hashing.hasher import TRAINING_SAMPLE
from colmap_plugins.kernels.pinning import Pinned
from colmap_plugins.kernels.sampling import sample_descriptors
from colmap_plugins.matching import Hasher, HashIndex, MatchRules, match_cascade, match_exact
from colmap_plugins.matching.cascade import match_chunk, pin_index
from colmap_plugins.matching.early_stop import MIN_FEATURES
from colmap_plugins.matching.guided import geometry_gate
from colmap_plugins.options import DeepOptions, MatchOptions
from colmap_plugins.types import (
    MAPPER_MIN_INLIERS,
    Collection,
    Demand,
    DescriptorType,
    Features,
    Matches,
    TwoViewGeometry,
)

PROPOSAL_RATIO = 0.75  # to the fourth neighbour; a little under COLMAP's 0.8, as that one is further off
# COLMAP's brute-force matcher for its learned features has no ratio test, and a least cosine of 0.85.
_LEARNED_RULES = MatchRules(max_ratio=1.0, max_distance=(2 - 2 * 0.85) ** 0.5)


class Matcher:
    def __init__(self) -> None:
        self._hashers: dict[tuple | None, Hasher] = {}  # by kind of descriptor
        self._conventions: FrameConventions | None = None  # if pairs may stop early
        self._proposes = False

    @hookimpl(trylast=True)  # once the other stages have made their demands
    def start_run(self, collection: Collection, options: MatchOptions) -> None:
        samples = sample_descriptors(collection, *TRAINING_SAMPLE)
        self._hashers = {kind: Hasher.train(sample, options.seed) for kind, sample in samples.items()}
        self._proposes = Demand.PROPOSALS in collection.demands
        can_stop = any(image.num_features >= MIN_FEATURES for image in collection.images.values())
        # The early stop asks what RRWM would, of as many matches as COLMAP's default.
        can_stop &= (
            Demand.AGREEING_FRAMES in collection.demands and options.min_num_inliers >= MAPPER_MIN_INLIERS
        )
        can_stop &= options.early_stop and options.matcher == "cascade" and not options.dry_run
        self._conventions = FrameConventions.of(collection) if can_stop else None

    @hookimpl
    def match_features(
        self, features1: Features, features2: Features, options: MatchOptions
    ) -> Matches | None:
        if not features1.can_match(features2):
            return None
        return self.match_features_in(Chunk.of_pair(features1, features2), options).of(0)

    def match_features_in(self, chunk: Chunk, options: MatchOptions) -> ChunkMatches:
        """For images that all have one kind of descriptor."""
        first = chunk.features[0]
        rules = (_proposing_rules if self._proposes else _colmap_rules)(first.descriptor_type, options)
        if is_deep := isinstance(options, DeepOptions):
            rules = rules._replace(proposal_ratio=1.0)  # two candidates for a feature, however ambiguous
        if options.matcher == "exact":
            descriptors = [np.asarray(features.descriptors) for features in chunk.features]
            return ChunkMatches.join(
                match_exact(descriptors[a], descriptors[b], rules) for a, b in chunk.pairs
            )
        may_stop = rules.proposal_ratio and options.early_stop and not is_deep
        images = chunk.derive(self._pin_with_frames if may_stop else self._pin)
        return match_chunk(images, chunk.pairs, rules, first.derive(self._index).unit)

    @hookimpl
    def match_guided(
        self, features1: Features, features2: Features, geometry: TwoViewGeometry, options: MatchOptions
    ) -> Matches:
        """The verified inliers, and what the geometry lets their remaining features match."""
        inliers = geometry.inlier_matches
        if features1.can_match(features2) and (
            gate := geometry_gate(features1, features2, geometry, options.max_error)
        ):
            rules = _colmap_rules(features1.descriptor_type, options)
            found = match_cascade(
                features1.derive(self._index), features2.derive(self._index), rules, gate
            ).indices
            is_taken = np.isin(found[:, 0], inliers[:, 0]) | np.isin(found[:, 1], inliers[:, 1])
            inliers = np.concatenate([inliers, found[~is_taken]])
        return Matches.from_indices(inliers)

    def _index(self, features: Features) -> HashIndex:
        assert features.descriptors is not None
        if features.descriptor_kind not in self._hashers:  # a kind that the sample missed
            self._hashers[features.descriptor_kind] = Hasher.train(features.descriptors[:0])
        return self._hashers[features.descriptor_kind].index(features.descriptors)

    def _pin(self, features: Features) -> Pinned:
        return pin_index(features.derive(self._index), None)

    def _pin_with_frames(self, features: Features) -> Pinned:
        """So that its pairs may stop early, if its frames are trusted."""
        known = self._conventions
        frames = features.derive(known.frames) if known and known.trusts(features) else None
        return pin_index(features.derive(self._index), frames)


def _defaults(descriptor_type: DescriptorType) -> MatchRules:
    return _LEARNED_RULES if descriptor_type > DescriptorType.SIFT else MatchRules()


def _colmap_rules(descriptor_type: DescriptorType, options: MatchOptions) -> MatchRules:
    defaults = _defaults(descriptor_type)
    return MatchRules(
        options.max_ratio or defaults.max_ratio,
        options.max_distance or defaults.max_distance,
        options.cross_check,
    )


def _proposing_rules(descriptor_type: DescriptorType, options: MatchOptions) -> MatchRules:
    """With proposals for the refiner, unless a `max_ratio` up to the default bounds the matches."""
    rules, default_ratio = _colmap_rules(descriptor_type, options), _defaults(descriptor_type).max_ratio
    if options.max_ratio is not None and options.max_ratio <= default_ratio:
        return rules
    # What only a looser ratio admits is mostly wrong. If strict, it would crowd out a weak pair's seeds.
    return rules._replace(max_ratio=default_ratio, proposal_ratio=PROPOSAL_RATIO, loose_ratio=rules.max_ratio)
