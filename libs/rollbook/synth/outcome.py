"""What becomes of one item, and the report on them all."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import xxhash

from rollbook.printable import one_line


class Dropped(Exception):
    """A filter's decision. A model or a search that fails is never this."""

    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(reason)
        self.reason = reason
        self.detail = detail


@dataclass(frozen=True)
class Outcome:
    item: int
    row: dict[str, Any] | None = None
    reason: str = ""
    """Why there is no row."""
    detail: str = ""
    discarded: dict[str, int] = field(default_factory=dict)
    """Statements or rubrics that were filtered out along the way, by reason."""


@dataclass(frozen=True)
class Report:
    tried: int
    kept: int
    dropped: dict[str, int]
    discarded: dict[str, int]
    failed: dict[int, str]
    """Items that a model or a search failed on. The next run tries them again."""

    def lines(self, meanings: Mapping[str, str]) -> list[str]:
        """`meanings` lists the reasons in the order of the steps."""
        lines = [f"kept {self.kept} of {self.tried}"]
        for heading, counts in (("items dropped", self.dropped), ("parts discarded", self.discarded)):
            if counts:
                lines.append(f"{heading}:")
                lines += [f"{counts[key]:>7}  {key}: {why}" for key, why in meanings.items() if key in counts]
        if self.failed:
            lines.append("failed, and left for the next run:")
            lines += [one_line(f"{n:>7}  {why}") for why, n in Counter(self.failed.values()).most_common(5)]
        return lines


def derived_seed(*position: object) -> int:
    """From an item's place alone, so that neither a restart nor the order of work changes a draw."""
    return xxhash.xxh3_64_intdigest(repr(position).encode()) >> 33
