"""Cutting a long document into passages that fit a prompt."""

import math
from collections.abc import Iterator

MAX_PASSAGE_CHARACTERS = 1200
MAX_TITLE_CHARACTERS = 300

# The best place to cut comes first: a paragraph's end, a sentence's, a line's, a word's.
_BREAKS = (
    ("\n\n",),
    (". ", ".\n", "? ", "! ", "\u3002", "\uff1f", "\uff01", "\u0964"),
    ("\n",),
    (" ", "\t", "\uff0c", "\u3001"),
)


def passages(text: str, limit: int = MAX_PASSAGE_CHARACTERS) -> Iterator[str]:
    """Every character but the white space at a cut is in exactly one passage."""
    start = 0
    while start < len(text):
        left = len(text) - start
        # Passages of about equal length, so that the last is no scrap.
        even = left // math.ceil(left / limit)
        end = len(text) if left <= limit else _cut(text, start + even // 2, start + min(limit, even * 5 // 4))
        if passage := text[start:end].strip():
            yield passage
        start = end


def _cut(text: str, earliest: int, latest: int) -> int:
    for marks in _BREAKS:
        ends = [at + len(mark) for mark in marks if (at := text.rfind(mark, earliest, latest)) >= 0]
        if ends:
            return max(ends)
    return latest
