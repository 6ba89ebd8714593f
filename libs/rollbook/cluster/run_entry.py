"""A run as the chart takes it: one entry of `runs` in a release's values."""

import functools
import tomllib
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from rollbook.config import (
    RunConfig,
    Table,
    _merged,
    _read_table,
    _with_overrides,
    parse_config,
    preset_names,
)
from rollbook.errors import RollbookError
from rollbook.recipes.registry import find_recipe

DATA_FOLDER = "/data"
"""Where pods see the user's own claim."""
# Helm keeps the files twice in one Secret, which holds 1 MiB.
MAX_FILE_BYTES = 512 * 1024


def new_entry(source: str, overrides: Sequence[str], shared: Table) -> Table:
    """`shared` is the release's `settings`, which go over the preset and under the user's own."""
    preset, settings = _own_settings(source, overrides)
    config = parse_config(
        functools.reduce(_merged, [shared, settings], _read_table(preset) if preset else {})
    )
    recipe = find_recipe(config.recipe.name)
    files = _Files()
    for name, value in settings.get("recipe", {}).items():
        if name in recipe.input_settings and not name.endswith("_field"):  # a column, whatever files exist
            settings["recipe"][name] = files.renamed(value)
    inputs = config.recipe.model_dump(include=set(recipe.input_settings))
    if not any(map(_is_on_claim, _strings(inputs))):
        recipe.read_inputs(config.recipe)  # A mistake shows here, and not in a pod's log.
    entry = {"settings": settings, "services": list(config.services())}
    return entry | ({"preset": preset} if preset else {}) | ({"files": files.texts} if files.texts else {})


def resumed_entry(config: RunConfig) -> Table:
    """Its inputs are in the log already."""
    return {
        "settings": config.model_dump(mode="json", exclude_none=True),
        "services": list(config.services()),
    }


def _own_settings(source: str, overrides: Sequence[str]) -> tuple[str | None, Table]:
    _read_table(source)  # which explains what is wrong with a file
    table = (
        {"extends": source}
        if source in preset_names()
        else tomllib.loads(Path(source).read_text("utf-8-sig"))
    )
    return table.pop("extends", None), _with_overrides(table, overrides)


def _strings(value: Any) -> list[str]:
    if isinstance(value, dict | list | tuple):
        return [
            text for part in (value.values() if isinstance(value, dict) else value) for text in _strings(part)
        ]
    return [value] if isinstance(value, str) else []


class _Files:
    """The files on this machine that travel with the run."""

    def __init__(self) -> None:
        self.texts: dict[str, str] = {}
        self._room = MAX_FILE_BYTES

    def renamed(self, value: Any) -> Any:
        """The value, with each such file under the name that it will have in the pod."""
        if isinstance(value, dict):
            return {key: self.renamed(part) for key, part in value.items()}
        if isinstance(value, list):
            return [self.renamed(part) for part in value]
        if not (value and isinstance(value, str)) or _is_on_claim(value):
            return value
        if not (path := Path(value).expanduser()).exists():
            return value
        name = f"input-{len(self.texts) + 1}{path.suffix}"
        self.texts[name] = self._read(path)
        return name

    def _read(self, path: Path) -> str:
        self._room -= path.stat().st_size
        if path.is_dir():
            problem = "is a folder"
        elif self._room < 0:
            problem = f"takes the run's files over {MAX_FILE_BYTES // 1024} KiB"
        else:
            try:
                return path.read_bytes().decode()
            except UnicodeDecodeError:
                problem = "is not UTF-8 text"
        raise RollbookError(
            f"{path} {problem}, so it cannot be sent: copy it to the release's data claim, "
            f"and name it under {DATA_FOLDER}"
        )


def _is_on_claim(text: str) -> bool:
    return PurePosixPath(text).is_relative_to(DATA_FOLDER)
