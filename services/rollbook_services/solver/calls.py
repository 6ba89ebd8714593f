"""Reading search calls out of a turn, in whatever format the model's chat template has."""

import json
import re
from functools import lru_cache

from rollbook.search.settings import MAX_QUERY_CHARACTERS
from rollbook.thinking import THINKING_ENDS
from rollbook.v1.services_pb2 import CallFormat

_JSON_STRING = r'(?:[^"\\]|\\.)*'


def read_calls(turn: str, format: CallFormat) -> tuple[str, list[str | None]]:
    """The text before the first call, and the query of each call, or None where a call is broken."""
    # Some templates open a call with the tool's name and no mark. An empty pattern would match anywhere.
    marker, call = _patterns(format.marker, format.opening, format.closing, format.json)
    # A call that the model only thinks about is not made.
    thinking, end, spoken = turn.rpartition(THINKING_ENDS)
    starts = [found.start() for found in marker.finditer(spoken)]
    pieces = [spoken[start:stop] for start, stop in zip(starts, [*starts[1:], len(spoken)], strict=False)]
    said = thinking + end + spoken[: starts[0]] if starts else turn
    return said, [_query(call.match(piece), format.json) for piece in pieces]


def _query(call: re.Match[str] | None, is_json: bool) -> str | None:
    if not call:
        return None
    try:
        query: str = (json.loads(f'"{call[1]}"', strict=False) if is_json else call[1]).strip()
        query.encode()  # JSON can spell half of a surrogate pair.
    except ValueError:
        return None
    return query if 0 < len(query) <= MAX_QUERY_CHARACTERS else None


@lru_cache(maxsize=16)
def _patterns(
    marker: str, opening: str, closing: str, is_json: bool
) -> tuple[re.Pattern[str], re.Pattern[str]]:
    # The length bound keeps matching linear, and leaves room for a query that is all escapes.
    argument = _JSON_STRING if is_json else f".{{0,{4 * MAX_QUERY_CHARACTERS}}}?"
    before = _loosely(opening.strip())
    return re.compile(_loosely(marker)), re.compile(
        f"{before}({argument}){_loosely(closing.strip())}", re.DOTALL
    )


def _loosely(text: str) -> str:
    """A pattern for the text with any spacing between its words and marks."""
    return r"\s*".join(map(re.escape, re.findall(r"\w+|\S", text)))
