"""The one reader of users' tables: JSON, JSON Lines, CSV, TSV and Parquet."""

import csv
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from rollbook.errors import RollbookError
from rollbook.rows import MAX_LINE_BYTES, Row, read_json_lines

MAX_WHOLE_FILE_BYTES = 1 << 30
PACKED_SUFFIX = ".jsonl.gz"


@dataclass(frozen=True)
class Record(Row):
    """A row of any table. Its field names are in lower case, and may be asked for in any case."""

    unit: str = "line"
    """What `line` counts."""

    def has(self, name: str) -> bool:
        return super().has(field_name(name))

    def value(self, name: str) -> Any:
        return self._required(name)

    def error(self, problem: str) -> RollbookError:
        return RollbookError(f"{self.path}, {self.unit} {self.line}: {problem}")

    def _required(self, name: str) -> Any:
        return super()._required(field_name(name))


def field_name(name: str) -> str:
    return name.strip().lower()


def read_records(path: Path, longest_json_line: int | None = None) -> Iterator[Record]:
    """Streams every format but JSON. The suffix names the format. An empty CSV cell is absent."""
    reader = _READERS.get(path.suffix.lower())
    if reader is _json_lines or path.name.lower().endswith(PACKED_SUFFIX):
        reader = partial(_json_lines, longest=longest_json_line)
    if reader is None:
        raise RollbookError(f"Cannot read {path}: its name must end in one of {', '.join(TABLE_SUFFIXES)}.")
    with reading(path):
        yield from reader(path)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RollbookError(f"Cannot read {path}: {error.strerror or error}.") from None
    except UnicodeDecodeError:
        raise RollbookError(f"{path} is not UTF-8. Save the file as UTF-8.") from None


def read_text(path: Path) -> str:
    with reading(path):
        if path.stat().st_size > MAX_WHOLE_FILE_BYTES:
            raise RollbookError(
                f"{path} is over {MAX_WHOLE_FILE_BYTES >> 30} GiB. Split it, or use JSON Lines."
            )
        text = path.read_text(encoding="utf-8-sig")
    _require_text(path, text)
    return text


def _require_text(path: Path, text: str) -> None:
    if "\0" in text:  # UTF-16 with no byte order mark is valid UTF-8.
        raise RollbookError(f"{path} holds NUL characters, so it is not UTF-8 text. Save it as UTF-8.")


def load_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        fix = "If it has one object on each line, name it .jsonl" if error.msg == "Extra data" else "Fix it"
        raise RollbookError(f"{path}, line {error.lineno}: it is not JSON ({error.msg}). {fix}.") from None
    except (ValueError, RecursionError):
        raise RollbookError(f"{path} holds a value that is too long or too deeply nested.") from None


def json_records(path: Path, items: object) -> Iterator[Record]:
    if not isinstance(items, list):
        raise RollbookError(f"{path} must hold a list of objects. Put them between [ and ].")
    for number, item in enumerate(items, 1):
        if not isinstance(item, dict):
            raise Record(path, number, {}, "item").error("it is not a JSON object.")
        yield _record(path, number, "item", item.items())


def _record(path: Path, number: int, unit: str, pairs: Iterable[tuple[str, Any]]) -> Record:
    named = [(field_name(name), value) for name, value in pairs if value is not None]
    record = Record(path, number, dict(named), unit)
    if len(record.fields) < len(named):
        [(name, _)] = Counter(name for name, _ in named).most_common(1)
        raise record.error(f'two fields are named "{name}". Rename one.')
    return record


def _json_lines(path: Path, longest: int | None = None) -> Iterator[Record]:
    return (_record(path, row.line, "line", row.fields.items()) for row in read_json_lines(path, longest))


def _delimited(path: Path, delimiter: str) -> Iterator[Record]:
    csv.field_size_limit(MAX_LINE_BYTES)
    header: list[str] = []
    line = 1
    with path.open(encoding="utf-8-sig", newline="") as file:
        # Spreadsheets in many countries save CSV with semicolons.
        heading = next((line for line in file if line.strip(" \r\n")), "")
        if delimiter not in heading and len(marks := [mark for mark in ";\t," if mark in heading]) == 1:
            delimiter = marks[0]
        file.seek(0)
        # Without strict, a quote that is never closed swallows the rows after it.
        rows = csv.reader(file, delimiter=delimiter, strict=True)
        try:
            for cells in rows:
                filled = [(column, cell) for column, cell in enumerate(cells) if cell.strip()]
                if filled and not header:
                    header = cells
                    _require_text(path, "".join(header))
                    if len(header) == 1 and (marks := [mark for mark in ";\t," if mark in header[0]]):
                        raise csv.Error(f"its cells are separated by {marks[0]!r}")
                elif filled:
                    if filled[-1][0] >= len(header):
                        raise csv.Error("it has more cells than the header")
                    named = ((header[at].strip() or f"column {at + 1}", cell) for at, cell in filled)
                    yield _record(path, line, "line", named)
                line = rows.line_num + 1
        except csv.Error as error:
            separator = {"\t": "tabs", ";": "semicolons", ",": "commas"}[delimiter]
            raise Record(path, line, {}).error(
                f"{error}. Start with the header, separate cells with {separator}, "
                f"and quote cells that hold {separator} or quotes."
            ) from None


def _parquet(path: Path) -> Iterator[Record]:
    import pyarrow
    import pyarrow.parquet

    with path.open("rb") as file:
        try:
            batches = pyarrow.parquet.ParquetFile(file).iter_batches(batch_size=256)
            for number, row in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
                yield _record(path, number, "row", row.items())
        except pyarrow.ArrowException as error:
            raise RollbookError(f"Cannot read {path} as Parquet: {error}") from None


_READERS: dict[str, Callable[[Path], Iterator[Record]]] = {
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".json": lambda path: json_records(path, load_json(path)),
    ".csv": lambda path: _delimited(path, ","),
    ".tsv": lambda path: _delimited(path, "\t"),
    ".parquet": _parquet,
}
TABLE_SUFFIXES = tuple(_READERS)
