"""A run as the chart takes it: one entry of `runs` in a release's values."""

from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from rollbook.config import RunConfig, Table, layered_config, own_settings
from rollbook.errors import RollbookError
from rollbook.evaluation.data import read_items, with_whole_paths
from rollbook.recipes.registry import find_recipe

DATA_FOLDER = "/data"
"""Where pods see the user's own claim."""
# Helm keeps the files twice in one Secret, which holds 1 MiB.
MAX_FILE_BYTES = 512 * 1024


def new_entry(source: str, overrides: Sequence[str], shared: Table) -> Table:
    """`shared` is the release's `settings`, which go over the preset and under the user's own."""
    preset, settings = own_settings(source, overrides)
    config = layered_config(preset, shared, settings)
    files = _Files()
    for name in find_recipe(config.recipe.name).input_settings:
        if name in settings.get("recipe", {}) and not name.endswith("_field"):  # that names a column
            settings["recipe"][name] = files.renamed(settings["recipe"][name])
    for benchmark in settings.get("evaluation", {}).get("benchmarks", {}).values():
        if "data" in benchmark:
            benchmark["data"] = files.renamed(benchmark["data"])
    _check_inputs(config)
    if config.sampler.engine == "vllm":  # The chart adds the server, and cannot read a preset.
        settings.setdefault("sampler", {})["engine"] = "vllm"
    entry = {"settings": settings, "services": list(config.services())}
    return entry | ({"preset": preset} if preset else {}) | ({"files": files.texts} if files.texts else {})


def resumed_entry(config: RunConfig) -> Table:
    """Its inputs are in the log already."""
    return {
        "settings": config.model_dump(mode="json", exclude_none=True),
        "services": list(config.services()),
    }


def _check_inputs(config: RunConfig) -> None:
    """Those on this machine, so that a mistake shows here and not in a pod's log."""
    recipe = find_recipe(config.recipe.name)
    if not any(map(_is_on_claim, _strings(config.recipe.model_dump(include=set(recipe.input_settings))))):
        recipe.read_inputs(config.recipe)
    for benchmark in with_whole_paths(config.evaluation).benchmarks.values():
        if Path(benchmark.data).is_absolute() and not _is_on_claim(benchmark.data):
            read_items(benchmark)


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
