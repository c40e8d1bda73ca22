"""Telling links between look-alike structures from true ones.

A false link joins two places that the true links keep apart, so it closes a loop that no track runs
around. A true loop closure does too, but it matches about as well as the other links of its loop.
"""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from colmap_plugins.errors import InputError
from colmap_plugins.lookalikes.backbone import MAX_DETOUR, Backbone, Neighborhoods, is_beyond
from colmap_plugins.lookalikes.coverage import Coverage
from colmap_plugins.lookalikes.geometry import Planes, Rotations, fits_tracks
from colmap_plugins.lookalikes.links import Links
from colmap_plugins.lookalikes.tracks import Testimony, Tracks


class Evidence(StrEnum):
    MISSING = "missing"  # features that should match do not
    TRIANGLES = "triangles"  # it contradicts the tracks that run through other images
    POSITIONS = "positions"  # the cameras are too far apart
    ROTATIONS = "rotations"  # the cameras face different ways
    REPEATED = "repeated"  # it matches the same two structures as a stronger false link
    UNCONFIRMED = "unconfirmed"  # the scene has look-alikes, and no model bears this link out
    MODEL = "model"  # the best model puts what its two images show in different places
    FOLD = "fold"  # with it, the model puts two places on top of each other
    TEXTURE = "texture"  # it matches only a repeated texture, and not where the model puts it


class Lookalike(NamedTuple):
    evidence: Evidence
    reason: str
    culprit: int | None = None  # for `Evidence.REPEATED`, the row of the stronger false link

    def __str__(self) -> str:
        return self.reason


# Shares of a link's inliers that tracks confirm, or that speak against it. Tracks reach only some inliers,
# and a few of them are wrong, so the bars are low but well above none.
MIN_CONFIRMED, _MIN_EVIDENCE = 0.3, 0.2
_MAX_PLANES = 64  # chained along a path; the errors of more add up to any answer
_MAX_DISAGREEMENT = 1.0  # spreads of a link's inliers; any nearer, and two copies would overlap
# A loop closure against the worst link of its loop, which shows what this capture loses innocently.
_MAX_EXTRA_MISSING, _MAX_EXTRA_CONFLICT = 0.07, 0.12
# Of that link's matched share; a second visit may differ in light, but not so much.
_MIN_RELATIVE_MATCHED = 0.5
_MIN_RELATIVE_STRENGTH = 0.25  # of that link's strength, below which a link is too faint to judge others by
_FAMILY_SIZE = 96  # links examined for one verdict, which bounds its cost in a dense capture
_PEER_STRENGTH = 0.7  # of a loop closure's, for a link of its family to share its viewpoint
_MIN_TURN = 90.0  # degrees; twins on two sides of a building differ by at least this much
_MIN_RELATIVE_TURN = 0.6  # of all the turning in the loop, so that drift is no evidence


def find_lookalikes(
    keypoints: Sequence[np.ndarray],
    pairs: np.ndarray,
    inliers: Sequence[np.ndarray],
    *,
    positions: np.ndarray | None = None,
    calibrations: Sequence[np.ndarray | None] | None = None,
) -> dict[int, Lookalike]:
    """The false rows of (L, 2) image `pairs`, strongest first. Images that were connected stay connected.

    `keypoints` holds each image's (N, 2 or more) pixels, in capture order if that is known, and `inliers`
    each pair's (M, 2) feature indices. `positions` are (images, 3) metres, NaN where unknown.
    `calibrations` are each image's (3, 3) matrix K, or None where the focal length is a guess.
    """
    links = Links(keypoints, pairs, inliers)
    positions = np.full((links.num_images, 3), np.nan) if positions is None else np.asarray(positions, float)
    calibrations = [None] * links.num_images if calibrations is None else calibrations
    if positions.shape != (links.num_images, 3):
        raise InputError("positions must hold x, y and z for each image")
    if len(calibrations) != links.num_images or any(
        np.shape(K) != (3, 3) for K in calibrations if K is not None
    ):
        raise InputError("calibrations must hold a 3 x 3 matrix or None for each image")
    return _Detector(links, positions, Rotations(links, calibrations)).run()


class _Detector:
    def __init__(self, links: Links, positions: np.ndarray, rotations: Rotations) -> None:
        self.links, self.pairs, self.rotations = links, links.pairs.tolist(), rotations
        self.planes = Planes(links)
        self.coverage = Coverage(links, self.planes)
        self.strengths = self.coverage.strengths
        self.order = np.argsort(-self.strengths, kind="stable")
        self.distances = np.linalg.norm(positions[links.pairs[:, 0]] - positions[links.pairs[:, 1]], axis=1)
        self.backbone = Backbone(links, self.coverage, self.distances)
        self.tracks, self.neighborhoods = Tracks(links), Neighborhoods(links.num_images)
        self.reaches = np.full(links.num_images, np.nan)  # each image's longest accepted link
        self.pending: list[dict[int, int]] = [{} for _ in range(links.num_images)]  # other image: link

    def run(self) -> dict[int, Lookalike]:
        """Accept the backbone, then judge each other link, strongest first, by those accepted before it."""
        others = self.order[~np.isin(self.order, self.backbone.links)].tolist()
        for link in others:
            image1, image2 = self.pairs[link]
            self.pending[image1][image2] = self.pending[image2][image1] = link
        for link in self.backbone.links:
            self._accept(link, is_redundant=False)
        found = {}
        for link in others:
            image1, image2 = self.pairs[link]
            del self.pending[image1][image2], self.pending[image2][image1]
            testimony = self.tracks.examine(link)
            if lookalike := self._judge(link, testimony):
                found[link] = lookalike
                if self._is_precedent(link):
                    self.tracks.keep_apart(link, link if lookalike.culprit is None else lookalike.culprit)
            else:
                self._accept(link, is_redundant=testimony.confirmed >= MIN_CONFIRMED)
        return found

    def _accept(self, link: int, *, is_redundant: bool) -> None:
        self.tracks.join(link)
        self.neighborhoods.add(link, self.pairs[link], self.strengths[link], is_redundant=is_redundant)
        for image in self.pairs[link]:
            self.reaches[image] = np.fmax(self.reaches[image], self.distances[link])

    def _is_precedent(self, link: int) -> bool:
        """A faint link may be a true one that is mostly hidden, so it takes no others with it."""
        weakest = self.strengths[self.backbone.detour(link)].min()
        return self.strengths[link] >= _MIN_RELATIVE_STRENGTH * weakest

    def _judge(self, link: int, testimony: Testimony) -> Lookalike | None:
        confirmed, contradicted, repeated, culprit = testimony
        if repeated >= max(_MIN_EVIDENCE, confirmed / 2):
            reason = f"{repeated:.0%} of its inliers join the same two structures as a stronger false pair"
            return Lookalike(Evidence.REPEATED, reason, culprit)
        if confirmed >= MIN_CONFIRMED:
            return None
        detour = self.backbone.detour(link)
        paths = (path for path in (self.neighborhoods.path(*self.pairs[link]), detour) if path)
        if any(self.planes.disagreement(link, p) < _MAX_DISAGREEMENT for p in paths if len(p) <= _MAX_PLANES):
            return None  # the tracks broke, as they do when the light changes, but it is the same place
        if contradicted >= max(_MIN_EVIDENCE, confirmed):
            reason = f"{contradicted:.0%} of its inliers join points that one image shows at two places"
            return Lookalike(Evidence.TRIANGLES, reason)
        if lookalike := self._by_positions(link) or self._by_matched(link, detour):
            return lookalike
        family = self._family(link)
        return self._by_missing(family, detour) or self._by_tracks(family) or self._by_rotations(link, detour)

    def _family(self, link: int) -> list[int]:
        """A link, then a sample of the undecided links that would merge the same tracks."""
        proposals = self.tracks.proposals(link)

        def is_kin(other: int) -> bool:
            if np.isin(self.tracks.proposals(other), proposals).mean() < _MIN_EVIDENCE:
                return False
            return self.tracks.examine(other).confirmed < MIN_CONFIRMED

        # The other views of one structure are linked to the image of its twin.
        views1, views2 = (
            [image, *(view for view, other in self.pending[opposite].items() if is_kin(other))]
            for image, opposite in (self.pairs[link], self.pairs[link][::-1])
        )
        between = sorted({self.pending[view].get(other, -1) for view in views1 for other in views2} - {-1})
        between.sort(key=lambda other: -self.strengths[other])
        # The strongest, and ever fewer of the rest.
        ranks = np.unique(np.geomspace(1, len(between) + 1, _FAMILY_SIZE).astype(int))[:-1] - 1
        return [link, *filter(is_kin, (between[rank] for rank in ranks))]

    def _by_positions(self, link: int) -> Lookalike | None:
        distance, reach = self.distances[link], self.reaches[self.pairs[link]].max()
        if is_beyond(distance, reach):
            reason = f"its cameras are {distance:,.0f} m apart, and their stronger pairs at most"
            return Lookalike(Evidence.POSITIONS, f"{reason} {reach:,.0f} m")
        return None

    def _by_matched(self, link: int, detour: list[int]) -> Lookalike | None:
        matched = self.coverage.overlap(link).matched
        least = min(self.coverage.overlap(step).matched for step in detour)
        if matched < _MIN_RELATIVE_MATCHED * least:
            reason = f"it matches {matched:.0%} of what both images should show, and the rest of its loop"
            return Lookalike(Evidence.MISSING, f"{reason} at least {least:.0%}")
        return None

    def _by_missing(self, family: list[int], detour: list[int]) -> Lookalike | None:
        overlap = self.coverage.overlap
        peers = np.compress(self.strengths[family] >= _PEER_STRENGTH * self.strengths[family[0]], family)
        missing = np.mean([overlap(peer).missing for peer in peers])
        most = max(overlap(step).missing for step in detour)
        if missing > most + _MAX_EXTRA_MISSING:
            reason = f"{missing:.0%} of the area that both images should show has no matches"
            return Lookalike(Evidence.MISSING, f"{reason}, and in the rest of its loop at most {most:.0%}")
        # Two views that the duplicate fills match perfectly. Wider views of the same structures do not.
        worst = max(map(overlap, family), key=lambda member: member.conflict)
        if worst.conflict > max(overlap(step).conflict for step in detour) + _MAX_EXTRA_CONFLICT:
            reason = f"in other views of the two structures, {worst.missing:.0%} of the area has no matches"
            return Lookalike(Evidence.MISSING, reason)
        return None

    def _by_tracks(self, family: list[int]) -> Lookalike | None:
        fits = [fits_tracks(self.links, member, self.tracks.shared(member)) for member in family]
        if fits.count(False) >= 2 * (1 + fits.count(True)):
            reason = f"in {fits.count(False)} pairs of these two structures, no one geometry explains both"
            return Lookalike(Evidence.TRIANGLES, f"{reason} the inliers and the tracks through other images")
        return None

    def _by_rotations(self, link: int, detour: list[int]) -> Lookalike | None:
        turn = (
            self.rotations.around(self.pairs[link][0], [*detour, link]) if len(detour) < MAX_DETOUR else None
        )
        if turn and turn.net > max(_MIN_TURN, _MIN_RELATIVE_TURN * turn.total):
            reason = f"its rotation is {turn.net:.0f} degrees from that along the rest of its loop"
            return Lookalike(Evidence.ROTATIONS, reason)
        return None
