"""The record of finished items, beside the output. The output is rebuilt from it."""

import json
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, BinaryIO

import xxhash

from rollbook.errors import RollbookError
from rollbook.files import exclusively, replace_text
from rollbook.synth.outcome import Outcome, Report

DUPLICATE = {"duplicate": "an earlier item gave the same result"}


class Journal:
    """One JSON object a line: the options, then outcomes and the digests of the outputs written."""

    def __init__(self, out: Path, file: BinaryIO, options: Mapping[str, Any]) -> None:
        self.outcomes: dict[int, Outcome] = {}
        self._out = out
        self._file = file
        self._written: set[str] = set()
        recorded = self._load()
        if recorded is None:
            self._append({"options": options})
        elif changed := [
            name for name, now in json.loads(json.dumps(options)).items() if recorded.get(name) != now
        ]:
            raise RollbookError(
                f"{out} was begun with other options ({', '.join(changed)}): "
                "restore them, or choose another --out"
            )
        self._require_unedited()

    def record(self, outcome: Outcome) -> None:
        self._append(asdict(outcome))
        self.outcomes[outcome.item] = outcome

    def publish(self, failed: Mapping[int, str]) -> Report:
        """Writes the kept rows in the items' order. Rows with one id are duplicates."""
        rows: dict[str, dict[str, Any]] = {}
        dropped: Counter[str] = Counter()
        discarded: Counter[str] = Counter()
        for _, outcome in sorted(self.outcomes.items()):
            discarded.update(outcome.discarded)
            if outcome.row is None or outcome.row["id"] in rows:
                dropped[outcome.reason or "duplicate"] += 1
            else:
                rows[outcome.row["id"]] = outcome.row
        text = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows.values())
        self._require_unedited()
        if (digest := xxhash.xxh3_128_hexdigest(text.encode())) not in self._written:
            self._append({"wrote": digest})
            self._written.add(digest)
        replace_text(self._out, text, self._out.with_name(f".{self._out.name}.draft"))
        return Report(len(self.outcomes), len(rows), dict(dropped), dict(discarded), dict(failed))

    def _require_unedited(self) -> None:
        if self._out.exists() and xxhash.xxh3_128_hexdigest(self._out.read_bytes()) not in self._written:
            raise RollbookError(f"{self._out} was edited, and would be overwritten: move it away first")

    def _load(self) -> dict[str, Any] | None:
        options, whole = None, 0
        self._file.seek(0)
        for number, line in enumerate(self._file, 1):
            if not line.endswith(b"\n"):  # A kill cut it short.
                break
            whole += len(line)
            try:
                entry = json.loads(line)
                if options is None:
                    options = dict(entry["options"])
                elif "wrote" in entry:
                    self._written.add(entry["wrote"])
                else:
                    self.outcomes[entry["item"]] = Outcome(**entry)
            except (ValueError, KeyError, TypeError):
                raise RollbookError(
                    f"{self._file.name}, line {number} is damaged: delete that line, or choose another --out"
                ) from None
        # Options bind only once something has been made with them, so a mistyped model can be put right.
        self._file.truncate(whole if self.outcomes else 0)
        return options if self.outcomes else None

    def _append(self, entry: Mapping[str, Any]) -> None:
        self._file.write(json.dumps(entry).encode() + b"\n")
        self._file.flush()
        os.fsync(self._file.fileno())


@contextmanager
def open_journal(out: Path, options: Mapping[str, Any]) -> Iterator[Journal]:
    if out.is_dir():
        raise RollbookError(f"{out} is a folder: give --out the name of a .jsonl file")
    path = out.with_name(f"{out.name}.progress")
    if out.exists() and not path.exists():
        raise RollbookError(f"{out} exists, with no {path.name} to resume from: choose another --out")
    out.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b") as file, exclusively(path, f"another `rollbook synth` is writing {out}"):
        yield Journal(out, file, options)
