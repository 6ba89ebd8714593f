"""Fields of a benchmark's rows, under the names and in the forms that their publishers use."""

import math
import re

from rollbook.conversations import listed
from rollbook.records import Record

# pandas writes a list with single quotes, which must be refused and not taken for one text.
_LIST_OF_TEXTS = re.compile(r"""\s*\[\s*["'].*["']\s*\]\s*\Z""", re.DOTALL)


def first_of(record: Record, *names: str) -> str:
    """The first of these names that the row has."""
    if name := next(filter(record.has, names), None):
        return name
    others = f" (or {', '.join(names[1:])})" if names[1:] else ""
    raise record.error(
        f'"{names[0]}"{others} is missing. Add it, or check that the data is this benchmark\'s.'
    )


def source_of(record: Record, *names: str) -> str:
    """Text whose spaces matter."""
    return record.text(first_of(record, *names)).replace("\r\n", "\n")


def text_of(record: Record, *names: str) -> str:
    name = first_of(record, *names)
    return as_text(record, name, record.value(name))


def texts_of(record: Record, *names: str, skip_blanks: bool = False) -> list[str]:
    """A list, which a CSV cell holds as JSON, or one text."""
    name = first_of(record, *names)
    value = record.value(name)
    if isinstance(value, str) and _LIST_OF_TEXTS.match(value):
        value = listed(record, name)
    if skip_blanks and isinstance(value, list):
        value = [one for one in value if str(one).strip()]
    if value == []:
        raise record.error(f'"{name}" is empty. Fill it in, or remove the row.')
    return [as_text(record, name, one) for one in (value if isinstance(value, list) else [value])]


def as_text(record: Record, name: str, value: object) -> str:
    """A table may have stored the answer 27 as 27.0, and an empty cell as NaN."""
    if isinstance(value, float):
        value = "" if math.isnan(value) else int(value) if value.is_integer() and abs(value) < 1e15 else value
    if not isinstance(value, str | int | float):
        raise record.error(f'"{name}" must be text or a number.')
    if not (text := str(value).replace("\r\n", "\n").strip()):
        raise record.error(f'"{name}" is empty. Fill it in, or remove the row.')
    return text.encode(errors="replace").decode()
