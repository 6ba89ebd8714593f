"""The one reader of users' JSON Lines files."""

import gzip
import json
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rollbook.errors import RollbookError

MAX_LINE_BYTES = 16 << 20


@dataclass(frozen=True)
class Row:
    """One JSON object, and where it came from."""

    path: Path
    line: int
    fields: dict[str, Any]

    def has(self, name: str) -> bool:
        """A null counts as absent, since a table saved as JSON writes its empty cells so."""
        return self.fields.get(name) is not None

    def text(self, name: str) -> str:
        return self._checked(self._required(name), f'"{name}"')

    def texts(self, name: str) -> list[str]:
        values = self._required(name)
        if not isinstance(values, list):
            raise self.error(f'"{name}" must be a list of strings.')
        return [self._checked(value, f'each item of "{name}"') for value in values]

    def error(self, problem: str) -> RollbookError:
        return _error(self.path, self.line, problem)

    def _required(self, name: str) -> Any:
        if not self.has(name):
            raise self.error(f'"{name}" is missing. Add it.')
        return self.fields[name]

    def _checked(self, value: object, what: str) -> str:
        if not isinstance(value, str):
            raise self.error(f"{what} must be a string. Put it in double quotes.")
        try:
            value.encode()
        except UnicodeEncodeError:
            raise self.error(f"{what} holds half of a surrogate pair. Remove it.") from None
        return value


def read_json_lines(path: Path, longest: int | None = None) -> Iterator[Row]:
    """Streams the file's objects, skipping blank lines. A broken line raises when it is reached."""
    for number, line in numbered_lines(path, longest):
        if row := parse_row(path, number, line):
            yield row


def numbered_lines(path: Path, longest: int | None = None) -> Iterator[tuple[int, bytes]]:
    longest = longest or MAX_LINE_BYTES
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            for number, line in enumerate(iter(lambda: file.readline(longest + 1), b""), 1):
                if len(line) > longest:
                    limit = f"{longest >> 20} MiB"
                    raise _error(path, number, f"it is longer than {limit}. Write one object on each line.")
                yield number, line
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise RollbookError(f"{path} is not a whole gzip file. Fetch it again.") from None
    except OSError as error:
        raise RollbookError(f"Cannot read {path}: {error.strerror}.") from None


def parse_row(path: Path, number: int, line: bytes) -> Row | None:
    """None for a blank line."""
    try:
        text = line.decode("utf-8-sig").strip()
        if not text:
            return None
        fields = json.loads(text)
    except UnicodeDecodeError:
        raise _error(path, number, "it is not UTF-8. Save the file as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        cause = (
            f"{error.msg}, column {error.colno}" if isinstance(error, json.JSONDecodeError) else "too large"
        )
        raise _error(path, number, f"it is not JSON ({cause}). Write one object on each line.") from None
    if not isinstance(fields, dict):
        raise _error(path, number, "it is not a JSON object. Write one object on each line.")
    return Row(path, number, fields)


def _error(path: Path, line: int, problem: str) -> RollbookError:
    return RollbookError(f"{path}, line {line}: {problem}")
