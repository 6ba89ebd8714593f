"""Documents from a folder of text, Markdown and tables, or from one such file."""

import logging
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

from rollbook.errors import RollbookError
from rollbook.printable import one_line
from rollbook.records import (
    TABLE_SUFFIXES,
    Record,
    field_name,
    json_records,
    load_json,
    read_records,
    read_text,
    reading,
)
from rollbook.search.manifest import MANIFEST

TEXT_SUFFIXES = (".txt", ".text", ".md", ".markdown", ".rst")
TEXT_FIELDS = ("text", "content", "contents", "body", "document")

_MAX_FIELDS_OF_A_DOCUMENT = 50
_FRONT_MATTER = re.compile(r"---[ \t]*\n(?=[\w-]+:)(.*?)\n---[ \t]*(?:\n|\Z)", re.DOTALL)
_FRONT_MATTER_TITLE = re.compile(r"^title:(.+)", re.MULTILINE | re.IGNORECASE)
_HEADING = re.compile(r"#[ \t](.+)|(.+)\n=+[ \t]*(?:\n|\Z)")


@dataclass(frozen=True)
class Document:
    title: str
    text: str
    source: str
    """The file, relative to the corpus, and for a table the row: `notes/a.md`, `pages.csv:12`."""


@dataclass
class Skipped:
    """What a reading left out, by reason."""

    counts: Counter[str] = field(default_factory=Counter)
    first: dict[str, str] = field(default_factory=dict)

    def __call__(self, source: str, reason: str) -> None:
        self.counts[reason] += 1
        self.first.setdefault(reason, source)

    def lines(self) -> list[str]:
        return [f"skipped {n}, {why} (first: {self.first[why]})" for why, n in self.counts.items()]


def read_documents(
    path: Path,
    *,
    text_field: str | None = None,
    title_field: str | None = None,
    on_skip: Callable[[str, str], None] | None = None,
) -> Iterator[Document]:
    """In order of file name, then of row. `on_skip(source, reason)` hears of all that is left out.

    Without `on_skip`, that is logged as a warning at the end. A file that is broken is an error.
    """
    skipped = Skipped()
    skip = on_skip or skipped
    if not path.exists():
        raise RollbookError(f"{path} does not exist. Name a folder of documents, or one file.")
    if path.is_dir():
        files = _walk(path, "", skip)
    elif path.suffix.lower() in TEXT_SUFFIXES + TABLE_SUFFIXES:
        files = iter([(path, _text_of(path.name))])
    else:
        suffixes = ", ".join(TEXT_SUFFIXES + TABLE_SUFFIXES)
        raise RollbookError(f"Cannot read {path}: its name must end in one of {suffixes}.")
    for file, source in files:
        if file.suffix.lower() in TEXT_SUFFIXES:
            documents: Iterable[Document] = [_text_document(file, source)]
        else:
            documents = _table_documents(file, source, text_field, title_field)
        for document in documents:
            if document.text:
                yield document
            else:
                skip(document.source, "no text")
    for line in skipped.lines():
        logging.getLogger(__name__).warning("%s", one_line(f"{path}: {line}"))


def _text_of(name: str) -> str:
    """A file's name need not be UTF-8."""
    return os.fsencode(name).decode(errors="replace")


def _walk(folder: Path, prefix: str, skip: Callable[[str, str], None]) -> Iterator[tuple[Path, str]]:
    with reading(folder):
        entries = sorted(folder.iterdir())
    for entry in entries:
        source = prefix + _text_of(entry.name)
        if entry.name.startswith("."):
            skip(source, "hidden")
        elif entry.is_dir():
            if entry.is_symlink():
                skip(source, "a link to a folder")
            elif (entry / MANIFEST).exists():
                skip(source, "a search index")
            else:
                yield from _walk(entry, f"{source}/", skip)
        elif entry.is_file() and entry.suffix.lower() in TEXT_SUFFIXES + TABLE_SUFFIXES:
            yield entry, source
        else:
            skip(source, "not text, Markdown or a table")


def _text_document(file: Path, source: str) -> Document:
    text = read_text(file).strip()
    title = ""
    if front := _FRONT_MATTER.match(text):
        text = text[front.end() :].strip()
        if named := _FRONT_MATTER_TITLE.search(front[1]):
            title = named[1].strip().strip("\"'")
    if not title and (heading := _HEADING.match(text)):
        title = (heading[1] or heading[2]).strip()
        text = text[heading.end() :].strip() or title
    return Document(title or _text_of(file.stem), text, source)


def _table_documents(
    file: Path, source: str, text_field: str | None, title_field: str | None
) -> Iterator[Document]:
    """A row may lack a text or a title, as in a spreadsheet. A whole file may not lack a named field."""
    text_names = [field_name(text_field)] if text_field else TEXT_FIELDS
    title_name = field_name(title_field or "title")
    seen: dict[str, None] = {}
    for record in _records(file, text_names, title_name):
        seen |= dict.fromkeys(record.fields)
        text = next((text for name in text_names if (text := _prose(record, name))), "")
        yield Document(" ".join(_prose(record, title_name).split()), text, f"{source}:{record.line}")
    found = ", ".join(list(seen)[:12])
    if seen and seen.keys().isdisjoint(text_names):
        raise RollbookError(f'{file} has no field "{text_names[0]}". Name one of {found} as the text field.')
    if seen and title_field and title_name not in seen:
        raise RollbookError(f'{file} has no field "{title_name}". Name one of {found} as the title field.')


def _records(file: Path, text_names: Sequence[str], title_name: str) -> Iterator[Record]:
    if file.suffix.lower() != ".json":
        return read_records(file)
    content = load_json(file)
    if not isinstance(content, dict):
        return json_records(file, content)
    # Only as spelt: a map of titles to texts may well have an article called "Text".
    if any(name in content for name in text_names) and len(content) <= _MAX_FIELDS_OF_A_DOCUMENT:
        return json_records(file, [content])
    return json_records(file, [_entry(*pair, text_names[0], title_name) for pair in content.items()])


def _entry(key: str, value: object, text_name: str, title_name: str) -> dict[str, object]:
    """A key is the title of its text, or of an object that has none."""
    if not isinstance(value, dict):
        return {title_name: key, text_name: value}
    return value if title_name in map(field_name, value) else {**value, title_name: key}


def _prose(record: Record, name: str) -> str:
    value = record.fields.get(name)
    if value is None:
        return ""
    if isinstance(value, int | float | date):
        return str(value)
    if isinstance(value, list):
        return " ".join(filter(None, map(str.strip, record.texts(name))))
    return record.text(name).replace("\r\n", "\n").strip()
