"""What a matching run did."""

from dataclasses import dataclass, field

_NAMES_SHOWN = 5


@dataclass
class Summary:
    database: str
    num_images: int = 0
    num_matched: int = 0  # pairs matched or verified in this run
    num_verified: int = 0  # of those, pairs that link their images
    num_inliers: int = 0  # in those pairs
    num_stored: int = 0  # scheduled pairs that were already finished
    num_pruned: int = 0
    num_skipped: int = 0  # pairs that lack the features to be matched
    seconds: float = 0.0
    cancelled: bool = False
    plugins: list[str] = field(default_factory=list)  # users' plugins, in call order
    #: Names of the images in each linked group of the whole database, the largest group first.
    components: list[list[str]] = field(default_factory=list)
    isolated_images: list[str] = field(default_factory=list)
    unusable_images: dict[str, str] = field(default_factory=dict)  # name: reason
    planned_pairs: list[tuple[str, str]] = field(default_factory=list)  # only in a dry run

    def __str__(self) -> str:
        lines = [
            f"{'Stopped after matching' if self.cancelled else 'Matched'} {self.num_matched:,} pairs of "
            f"{self.num_images:,} images in {self.seconds:.1f} s: "
            f"{self.num_verified:,} verified, with {self.num_inliers:,} inliers."
        ]
        if self.num_stored:
            lines.append(
                f"Skipped {self.num_stored:,} finished pairs; "
                "--reverify checks them again and --rematch replaces them."
            )
        if self.num_pruned:
            lines.append(f"Pruned {self.num_pruned:,} pairs; a later run can still try them.")
        if self.num_skipped:
            lines.append(f"Could not try {self.num_skipped:,} pairs, for lack of usable features.")
        for number, names in enumerate(self.components[:_NAMES_SHOWN], 1):
            lines.append(f"Component {number}: {len(names):,} images ({_some(names)}).")
        if len(self.components) > _NAMES_SHOWN:
            lines.append(f"{len(self.components) - _NAMES_SHOWN:,} smaller components; --json lists them.")
        if self.isolated_images:
            lines.append(f"Left out: {len(self.isolated_images):,} images ({_some(self.isolated_images)}).")
        if self.unusable_images:
            lines.append(
                f"Unusable: {len(self.unusable_images):,} images ({_some([*self.unusable_images])})."
            )
        return "\n".join(lines)


def _some(names: list[str]) -> str:
    return ", ".join(names[:_NAMES_SHOWN]) + (", ..." if len(names) > _NAMES_SHOWN else "")
