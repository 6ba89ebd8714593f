"""A judge or a preference model that serves every run must not score a run that asked for another."""

import json

from pydantic import ValidationError

from rollbook.events import GAME_MASTER, RUN_STARTED_ID
from rollbook.runtime.context import Context
from rollbook.runtime.worker import ForeignJobError

_CHANGE_NO_SCORE = frozenset({"device", "timeout_seconds", "retries", "concurrency"})


class SameModel:
    def __init__(self, context: Context, table: str) -> None:
        """`table` names the settings that the service was started with, such as "judge"."""
        assert context.plan
        self._log = context.log
        self._table = table
        self._settings = getattr(context.plan.config, table)
        self._differences = {context.plan.run: ""}

    async def require(self, run: str) -> None:
        if run not in self._differences:
            self._differences[run] = await self._difference(run)
        if difference := self._differences[run]:
            raise ForeignJobError(f"run {run} {difference}. Start one with --run {run}")

    async def _difference(self, run: str) -> str:
        assert self._log
        started = (await self._log.get(run, GAME_MASTER, [RUN_STARTED_ID]))[RUN_STARTED_ID]
        # This table alone, since the run's recipe need not be installed here.
        table = json.loads(started.run_started.config).get(self._table, {})
        try:
            wanted = type(self._settings).model_validate(table)
        except ValidationError:
            return f"has [{self._table}] settings that this version does not know"
        for name, ours in self._settings:
            if name not in _CHANGE_NO_SCORE and (theirs := getattr(wanted, name)) != ours:
                return f"asks for {self._table}.{name} = {theirs!r}, but this service has {ours!r}"
        return ""
