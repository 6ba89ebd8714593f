"""What a benchmark is: it reads items, poses each as a prompt, and scores a reply."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from rollbook.evaluation.math_checker import MathChecker
from rollbook.evaluation.settings import BenchmarkSettings
from rollbook.events import EXECUTOR
from rollbook.recipes.round import Play, Round
from rollbook.records import Record, read_records
from rollbook.sandbox.pool import Pool
from rollbook.thinking import visible_reply
from rollbook.v1.evaluation_pb2 import AnswerGraded, GradingRequested
from rollbook.v1.events_pb2 import Event
from rollbook.v1.rollout_pb2 import Message, Prompt, Sampling, SearchBudget

Item = dict[str, Any]
"""It must survive as JSON. "id" names it, and "key" holds what the scoring rule needs."""

MALFORMED = "malformed"
# A base model has no habit of ending its turn, and would go on to write the user's.
_NEXT_TURN = "\nUser:"
_ID_FIELDS = ("task_id", "id", "_id", "unique_id", "question_id", "paper_id")
# One row of LiveCodeBench holds all of a problem's tests.
_LONGEST_LINE = 1 << 30


class Unscored(Exception):
    """A service failed, which says nothing about the reply."""


@dataclass(frozen=True)
class Tools:
    pool: Pool
    maths: MathChecker


class Benchmark:
    """All but `items`, `read` and `grade` are replayed, so they depend on arguments and settings alone."""

    rule: ClassVar[str]
    """How a reply is scored, in words."""
    data: ClassVar[str] = ""
    max_tokens: ClassVar[int] = 1024
    temperature: ClassVar[float] = 0.0

    def __init__(self, settings: BenchmarkSettings) -> None:
        self.settings = settings

    def items(self, path: Path) -> Iterator[Item]:
        for record in read_records(path, _LONGEST_LINE):
            name = next(filter(record.has, _ID_FIELDS), None)
            for item in self.read(record):
                yield {"id": str(record.value(name)).strip() if name else "", **item}

    def read(self, record: Record) -> Iterable[Item]:
        """The items of one row."""
        raise NotImplementedError

    def prompt(self, item: Item) -> Prompt:
        return Prompt(messages=[Message(role="user", content=item["question"])])

    def sampling(self) -> Sampling:
        temperature = self.settings.temperature
        return Sampling(
            max_tokens=self.settings.max_tokens or self.max_tokens,
            temperature=self.temperature if temperature is None else temperature,
            stop=[_NEXT_TURN],
        )

    def search_budget(self) -> SearchBudget | None:
        return None

    def reply(self, item: Item, rollout: Event) -> str:
        return visible_reply(rollout.rollout_finished.completion.text.partition(_NEXT_TURN)[0])

    def assess(self, round: Round, item: Item, rollout: Event, rival: str | None) -> Play[AnswerGraded]:
        """Hands out the jobs that score a rollout. Raises Unscored if one of them fails."""
        request = GradingRequested(
            benchmark=self.settings.benchmark, key=json.dumps(item["key"]), reply=self.reply(item, rollout)
        )
        job = round.ask_about(rollout, EXECUTOR, "grading", request)
        yield
        return sound(job.outcome).answer_graded

    def derived_metrics(self, score: float, metrics: Mapping[str, float]) -> dict[str, float]:
        """Figures that are not means over the replies."""
        return {}

    async def grade(self, key: Item, reply: str, tools: Tools) -> AnswerGraded:
        """The executor's part."""
        raise NotImplementedError


def sound(outcome: Event) -> Event:
    if outcome.HasField("job_failed"):
        raise Unscored(outcome.job_failed.detail)
    return outcome


def right_if(right: bool, detail: str = "") -> AnswerGraded:
    return AnswerGraded(score=right, reason="" if right else "wrong", detail=detail)


def is_well_formed(grade: AnswerGraded) -> bool:
    return grade.reason not in (MALFORMED, "syntax")
