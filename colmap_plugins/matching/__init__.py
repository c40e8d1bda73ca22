"""Descriptor matching on arrays: cascade hashing, and the brute force that it approximates."""

from colmap_plugins.kernels.hashing.hasher import Hasher, HashIndex
from colmap_plugins.matching.cascade import match_cascade
from colmap_plugins.matching.exact import match_exact
from colmap_plugins.matching.rules import MatchRules

__all__ = ["HashIndex", "Hasher", "MatchRules", "match_cascade", "match_exact"]
