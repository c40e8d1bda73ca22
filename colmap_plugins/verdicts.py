"""A judgement in plain words, as the summary, `--json`, the report and the hooks all give it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Level = Literal["good", "warning", "bad"]
_MAX_PRINTED_ITEMS = 5  # of a finding, so that a verdict fits on one screen


@dataclass(frozen=True)
class Item:
    images: Sequence[str]  # one image, or a pair
    note: str = ""

    def __str__(self) -> str:
        names = " and ".join(name if name.isprintable() else repr(name) for name in self.images)
        return f"{names}: {self.note}" if self.note else names


@dataclass(frozen=True)
class Finding:
    title: str
    text: str
    items: Sequence[Item] = ()
    command: str = ""

    def __str__(self) -> str:
        details = [*filter(None, [self.command]), *self.items[:_MAX_PRINTED_ITEMS]]
        if len(self.items) > _MAX_PRINTED_ITEMS:
            details.append(f"and {len(self.items) - _MAX_PRINTED_ITEMS:,} more")
        return "\n  ".join([f"{self.title}. {self.text}", *map(str, details)])


@dataclass(frozen=True)
class Verdict:
    level: Level
    headline: str
    text: str
    actions: Sequence[Finding] = ()
    findings: Sequence[Finding] = ()
    has_usable_model: bool | None = None  # None where only the links were judged

    def __str__(self) -> str:
        return "\n\n".join([f"{self.headline}\n{self.text}", *map(str, (*self.actions, *self.findings))])


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
