"""The file that marks a directory as one of our indexes, and says how it was written."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from rollbook.errors import RollbookError

MANIFEST = "rollbook-index.json"
FORMAT = 1
"""Covers the schema and the way text becomes terms. A change to either needs a new number, and
the code that searches the old one stays."""


@dataclass(frozen=True)
class Manifest:
    documents: int
    passages: int
    digest: str
    """Of the passages, in order. Indexes with one digest give the same results."""
    folder: str
    """Where tantivy's files are, inside the index."""

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT, **asdict(self)}, indent=2) + "\n"


def read_manifest(index: Path) -> Manifest:
    fix = "build one with `rollbook index CORPUS --out DIR`"
    try:
        fields = json.loads((index / MANIFEST).read_bytes())
        if fields["format"] > FORMAT:
            raise RollbookError(f"{index} was written by a newer Rollbook: upgrade, or {fix}")
        return Manifest(fields["documents"], fields["passages"], fields["digest"], str(fields["folder"]))
    except (FileNotFoundError, NotADirectoryError):
        raise RollbookError(f"{index} is not a search index: {fix}") from None
    except OSError as error:
        raise RollbookError(f"cannot read the index {index}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError):
        raise RollbookError(f"the index {index} is damaged: remove it, and {fix}") from None
