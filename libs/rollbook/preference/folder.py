"""A preference model on disk."""

from pathlib import Path

from rollbook.artifacts import file_digest
from rollbook.errors import RollbookError

MANIFEST = "preference.json"
WEIGHTS = "weights.safetensors"


def folder_digest(folder: Path) -> str:
    if not all((folder / name).is_file() for name in (MANIFEST, WEIGHTS)):
        raise RollbookError(f"{folder} holds no preference model. Make one with `rollbook train-rm`")
    return "-".join(file_digest(folder / name) for name in (MANIFEST, WEIGHTS))
