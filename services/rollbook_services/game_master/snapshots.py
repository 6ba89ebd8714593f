"""Snapshots of the conductor, so that recovery need not read a long log from its start.

They are a cache. One that is missing, torn or made for another log is passed over.
"""

import asyncio
import logging
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter

from rollbook.artifacts import ArtifactStore, DamagedArtifactError
from rollbook.conductor import Position
from rollbook.log.interface import Log
from rollbook.plan import Plan
from rollbook.recipes.registry import find_recipe

FOLDER = "snapshots"
KEPT = 2

logger = logging.getLogger(__name__)


class Snapshots:
    def __init__(self, plan: Plan, artifacts: ArtifactStore) -> None:
        self._run = plan.run
        self._artifacts = artifacts
        self._memory: TypeAdapter[Any] = TypeAdapter(find_recipe(plan.config.recipe.name).memory_type)
        self._position = TypeAdapter(Position)

    def save(self, position: Position) -> None:
        try:
            memories = {number: self._dump(memory) for number, memory in position.memories.items()}
        except ValueError:
            logger.warning("no snapshot: the recipe's memory does not survive as JSON of its memory_type")
            return
        data = self._position.dump_json(replace(position, memories=memories))
        self._artifacts.put_bytes(data, f"{FOLDER}/{position.next_round:08}.json")
        for old in self._artifacts.list(FOLDER)[:-KEPT]:
            self._artifacts.remove(old)

    async def latest(self, log: Log) -> Position | None:
        for artifact in reversed(await asyncio.to_thread(self._artifacts.list, FOLDER)):
            try:
                stored = self._position.validate_json(
                    await asyncio.to_thread(self._artifacts.get_bytes, artifact)
                )
                memories = {
                    number: self._memory.validate_json(text) for number, text in stored.memories.items()
                }
            except (DamagedArtifactError, ValueError):
                continue
            async with aclosing(log.read(self._run, after=stored.seq - 1)) as pages:
                first = await anext(pages, None)
            if first and (first[0].seq, first[0].time.ToNanoseconds()) == (stored.seq, stored.time):
                return replace(stored, memories=memories)
        return None

    def _dump(self, memory: Any) -> str:
        data = self._memory.dump_json(memory, warnings="error")
        if self._memory.validate_json(data) != memory:
            raise ValueError("the memory came back changed")
        return data.decode()
