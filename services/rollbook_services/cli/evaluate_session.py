"""One `rollbook eval`: check all that was named, then score the rival if there is one, then the model."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from typing import Literal, TypeVar

from google.protobuf.message import Message
from pydantic import Field

from rollbook.errors import RollbookError
from rollbook.evaluation.benchmark import Benchmark, Item
from rollbook.evaluation.checkpoints import Checkpoint, find_checkpoint
from rollbook.evaluation.data import digest_of, read_items
from rollbook.evaluation.driver import Driver, Worker
from rollbook.evaluation.grading import Grader
from rollbook.evaluation.keys import key_variables
from rollbook.evaluation.outcomes import Outcome
from rollbook.evaluation.play import Sitting, rivals_in
from rollbook.evaluation.registry import benchmark_for
from rollbook.evaluation.results import Figures, Result, compared, require_shared_items, result_of
from rollbook.evaluation.settings import BenchmarkSettings
from rollbook.events import EXECUTOR, RUBRIC_JUDGE, SEARCH_TOOL, SOLVER
from rollbook.judging.chat_model import open_chat_model
from rollbook.judging.endpoint import open_endpoint
from rollbook.judging.judge import Judge
from rollbook.judging.settings import ChatModelSettings, JudgeSettings
from rollbook.printable import one_line
from rollbook.sandbox.verifier import Verifier
from rollbook.search.settings import SearchSettings
from rollbook.v1.events_pb2 import Event
from rollbook_services.cli.evaluate_players import Served, Use, with_checkpoint, with_endpoint
from rollbook_services.cli.evaluate_report import counting

T = TypeVar("T")

Named = tuple[str, str]
"""A model as the user named it, and its endpoint if it has one."""
Contestant = Checkpoint | Served

logger = logging.getLogger(__name__)


class Order(BenchmarkSettings):
    """All that `--set` can change."""

    device: Literal["auto", "cpu", "cuda"] = "auto"
    token_budget: int = Field(default=32768, ge=2)
    endpoint: ChatModelSettings = ChatModelSettings()
    """For its timeout, retries and concurrency."""
    search: SearchSettings | None = None
    judge: JudgeSettings = JudgeSettings()


class Session:
    def __init__(self, order: Order, sweep: Sequence[int]) -> None:
        self._order = order
        self._budgets = sorted({order.budget, *sweep})
        self._settings = BenchmarkSettings(**order.model_dump(include={*BenchmarkSettings.model_fields}))
        self._workers: dict[str, Worker] = {}
        self._search: SearchSettings | None = None
        self._items: list[Item] = []
        self._source = ""
        self._key_variables: dict[str, str] = {}

    async def run(self, model: Named, against: Named) -> Result:
        new, old = self._saved(model), self._saved(against)
        if new and (old or not against[0]):
            return _beside(old, new)
        self._items, self._source = read_items(self._settings)
        rivals = rivals_in(self._items)
        if self._settings.needs_rival and not against[0] and len(rivals) < len(self._items):
            raise RollbookError(
                'there is nothing to compare with: give --against, or a "reference" in every row'
            )
        if saved := old or new:
            require_shared_items(saved, self._items)
        self._key_variables = key_variables(
            {
                "model": "" if new else self._endpoint_of(model),
                "against": "" if old or not against[0] else self._endpoint_of(against),
                "judge": self._order.judge.endpoint,
            }
        )
        first = old or (await self._find("against", against) if against[0] else None)
        second = new or await self._find("model", model)
        async with AsyncExitStack() as opened:
            await self._open_services(
                opened, [one.search for one in (second, first) if isinstance(one, Checkpoint)]
            )
            if isinstance(first, Result):
                rivals = self._saved_replies(first) if self._settings.needs_rival else {}
            elif first and self._settings.benchmark == "pairwise":
                rivals = await self._with(first, self._replies)
            elif first:
                alone = self._settings.model_copy(update={"side_by_side": False})
                old = await self._with(first, partial(self._score, first, alone, {}, [alone.budget]))
                rivals = self._saved_replies(old)
            if not isinstance(second, Result):
                second = await self._with(
                    second, partial(self._score, second, self._settings, rivals, self._budgets)
                )
        # A pairwise score is already a comparison with the rival.
        return _beside(None if self._settings.benchmark == "pairwise" else old, second)

    def _saved(self, named: Named) -> Result | None:
        name, endpoint = named
        if endpoint or not name.lower().endswith(".json"):
            return None
        result = Result.load(Path(name).expanduser())
        if result.benchmark != self._settings.benchmark:
            raise RollbookError(f"{name} is a result on {result.benchmark}: name that benchmark")
        return result

    def _endpoint_of(self, named: Named) -> str:
        return named[1] or self._order.endpoint.endpoint

    async def _find(self, role: str, named: Named) -> Contestant:
        if not (endpoint := self._endpoint_of(named)):
            return await find_checkpoint(named[0])
        table = self._order.endpoint.model_dump() | {"model": named[0], "endpoint": endpoint}
        return Served(ChatModelSettings(**table), self._key_variables[role])

    async def _open_services(self, opened: AsyncExitStack, of_runs: Sequence[SearchSettings | None]) -> None:
        needed = self._settings.workers()
        if SEARCH_TOOL in needed:
            self._search = next(filter(None, [self._order.search, *of_runs]), SearchSettings())
            if self._search.backend == "index" and not self._search.index:
                raise RollbookError(
                    "search-qa needs something to search: give --index DIR, from `rollbook index`"
                )
            self._search = self._search.pinned()
        if EXECUTOR in needed:
            grader = Grader(await opened.enter_async_context(Verifier()))

            async def grade(job: Event) -> list[Message]:
                return [await grader.grade(job.grading_requested)]

            self._workers[EXECUTOR] = grade
        if RUBRIC_JUDGE in needed:
            if not self._order.judge.model:
                raise RollbookError(
                    "this needs a judge: give --judge MODEL, and --judge-endpoint if it has one"
                )
            settings, variable = self._order.judge, self._key_variables.get("judge")
            opening = open_endpoint(settings, variable) if variable else open_chat_model(settings)
            judge = Judge(await opened.enter_async_context(opening), settings)

            async def decide(job: Event) -> list[Message]:
                return [await judge.judge(job.judgement_requested)]

            self._workers[RUBRIC_JUDGE] = decide

    async def _with(self, contestant: Contestant, use: Use[T]) -> T:
        if isinstance(contestant, Checkpoint):
            return await with_checkpoint(
                contestant, self._order.device, self._order.token_budget, self._search, use
            )
        return await with_endpoint(contestant, self._search, use)

    async def _replies(self, player: Worker) -> dict[str, str]:
        benchmark = benchmark_for(self._settings)
        with counting("the rival") as count:
            return await Driver({SOLVER: player}, count).drive(
                lambda round: Sitting(round, "rival", benchmark).replies(self._items, reference=False)
            )

    async def _score(
        self,
        contestant: Contestant,
        settings: BenchmarkSettings,
        rivals: Mapping[str, str],
        budgets: Sequence[int],
        player: Worker,
    ) -> Result:
        curve = {}
        for budget in budgets:
            # The rival's replies are those of the main budget.
            changes = {} if budget == settings.budget else {"budget": budget, "side_by_side": False}
            benchmark = benchmark_for(settings.model_copy(update=changes))
            outcomes = await self._sit(benchmark, rivals, player)
            curve[budget] = Figures.of(benchmark, outcomes)
            if not changes:
                result = result_of(
                    benchmark,
                    self._items,
                    outcomes,
                    model=contestant.description,
                    data=self._source,
                    judge=self._order.judge.model if RUBRIC_JUDGE in self._workers else "",
                )
        result.curve = curve if len(curve) > 1 else {}
        if self._search:
            result.settings["search"] = self._search.model_dump(
                include={"backend", "index", "revision", "url"}
            )
        return result

    async def _sit(self, benchmark: Benchmark, rivals: Mapping[str, str], player: Worker) -> list[Outcome]:
        settings, name = benchmark.settings, benchmark.settings.benchmark
        rivals = rivals if settings.needs_rival else {}
        with counting(f"budget {settings.budget}" if len(self._budgets) > 1 else name) as count:
            outcomes = await Driver({SOLVER: player, **self._workers}, count).drive(
                lambda round: Sitting(round, name, benchmark).play(self._items, rivals)
            )
        if failures := [one.failure for outcome in outcomes for one in outcome.attempts if one.grade is None]:
            if not any(outcome.grades for outcome in outcomes):
                raise RollbookError(f"no item could be scored: {failures[0]}")
            logger.warning(
                "%d replies are unscored and left out. The first: %s", len(failures), one_line(failures[0])
            )
        return outcomes

    def _saved_replies(self, result: Result) -> dict[str, str]:
        if not any(item.samples for item in result.items):
            raise RollbookError("the saved result has no replies to compare with: save it with --out")
        replies = {
            item.digest: item.samples[0].reply
            for item in result.items
            if item.samples and item.score is not None
        }
        return {item["id"]: replies[digest] for item in self._items if (digest := digest_of(item)) in replies}


def _beside(old: Result | None, new: Result) -> Result:
    return new.model_copy(update={"comparison": compared(old, new)}) if old else new
