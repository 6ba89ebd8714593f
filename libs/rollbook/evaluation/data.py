"""Reading a benchmark's items, from a file or from the hub."""

import json
import re
from collections import Counter
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import xxhash

from rollbook.errors import RollbookError
from rollbook.evaluation.benchmark import Item
from rollbook.evaluation.registry import benchmark_for
from rollbook.evaluation.settings import BenchmarkSettings, EvaluationSettings
from rollbook.records import PACKED_SUFFIX, TABLE_SUFFIXES

INPUT_PREFIX = "evaluation/"
"""Sets a benchmark's items apart from the recipe's own inputs."""

_HUB_NAME = re.compile(r"\w[\w.-]*/(?P<repository>\w[\w.-]*)(?:[/@].*)?")


def read_items(settings: BenchmarkSettings) -> tuple[list[Item], str]:
    """The items, and where they came from. A row without an id of its own is known by its position."""
    benchmark = benchmark_for(settings)
    if not (source := settings.data or benchmark.data):
        raise RollbookError(
            f"{settings.benchmark} has no data of its own: give a file or a hub data set as its data"
        )
    files: Iterable[Path] = [Path(source).expanduser()]
    if not settings.data or _is_on_the_hub(source):
        from rollbook.evaluation.hub import HubData

        hub = HubData(source)
        files, source = map(hub.fetch, hub.files), f"{source.partition('@')[0]}@{hub.revision}"
    items = list(islice((item for file in files for item in benchmark.items(file)), settings.limit))
    if not items:
        raise RollbookError(
            f"{source} holds no items{' in that period' if settings.since or settings.until else ''}"
        )
    taken: Counter[str] = Counter()
    for position, item in enumerate(items):
        name = item["id"] = item["id"].encode(errors="replace").decode() or str(position)
        while taken[item["id"]]:
            taken[name] += 1
            item["id"] = f"{name}#{taken[name]}"
        taken[item["id"]] += 1
    return items, source


def evaluation_inputs(settings: EvaluationSettings, known: Iterable[str] = ()) -> dict[str, list[Item]]:
    """What a run records at its start, less the inputs that it already has."""
    wanted = {INPUT_PREFIX + name: benchmark for name, benchmark in settings.benchmarks.items()}
    for name in known:
        wanted.pop(name, None)
    return {name: read_items(benchmark)[0] for name, benchmark in wanted.items()}


def with_whole_paths(settings: EvaluationSettings) -> EvaluationSettings:
    def pinned(one: BenchmarkSettings) -> BenchmarkSettings:
        is_file = one.data and not _is_on_the_hub(one.data)
        return (
            one.model_copy(update={"data": str(Path(one.data).expanduser().absolute())}) if is_file else one
        )

    return settings.model_copy(
        update={"benchmarks": {name: pinned(one) for name, one in settings.benchmarks.items()}}
    )


def digest_of(item: Item) -> str:
    """Of what it holds, whatever it is called."""
    return xxhash.xxh3_64_hexdigest(json.dumps(item | {"id": ""}, sort_keys=True).encode())


def _is_on_the_hub(source: str) -> bool:
    found = _HUB_NAME.fullmatch(source)
    if not found or Path(source.partition("/")[0]).exists():
        return False
    return not found["repository"].lower().endswith((*TABLE_SUFFIXES, PACKED_SUFFIX))
