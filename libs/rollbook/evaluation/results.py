"""What `rollbook eval` prints and saves, and the paired comparison of two such results."""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

from google.protobuf.json_format import MessageToDict
from pydantic import BaseModel, Field, ValidationError

from rollbook.errors import RollbookError
from rollbook.evaluation.benchmark import Benchmark, Item
from rollbook.evaluation.data import digest_of
from rollbook.evaluation.outcomes import Attempt, Outcome, summary_of
from rollbook.evaluation.play import posed
from rollbook.intervals import Difference, mean_interval, paired_difference
from rollbook.records import load_json

_NOTHING_SHARED = "the two results share no scored item: evaluate both on the same data"


class Score(BaseModel):
    score: float
    n: int
    interval: tuple[float, float]


class Figures(Score):
    unscored: int
    metrics: dict[str, float]

    @classmethod
    def of(cls, benchmark: Benchmark, outcomes: Sequence[Outcome]) -> Self:
        summary = summary_of(benchmark, outcomes)
        return cls(
            score=summary.score,
            n=summary.n,
            interval=(summary.low, summary.high),
            unscored=summary.unscored,
            metrics=dict(sorted(summary.metrics.items())),
        )


class Sample(BaseModel):
    reply: str
    reason: str
    """As in answer_graded, or "unscored"."""
    detail: str


class ItemResult(BaseModel):
    id: str
    digest: str
    score: float | None = Field(ge=0, le=1)
    score_if_well_formed: float | None = Field(ge=0, le=1)
    samples: list[Sample] = []


class Comparison(BaseModel):
    against: dict[str, Any]
    before: float
    after: float
    """The two scores on the items that both have."""
    difference: Difference
    p_value: float
    if_well_formed: Difference
    """On the items that both answered in good form, where format explains nothing."""
    other_settings: list[str]


class Result(Figures):
    benchmark: str
    model: dict[str, Any]
    if_well_formed: Score
    comparison: Comparison | None = None
    curve: dict[int, Figures] = {}
    """By search budget."""
    rule: str
    judge: str = ""
    data: str
    settings: dict[str, Any]
    prompt: dict[str, Any]
    """The first item's."""
    version: str
    items: list[ItemResult]

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            return cls.model_validate(load_json(path))
        except ValidationError:
            raise RollbookError(
                f"{path} is no result of `rollbook eval`: save one with --out or --json"
            ) from None


def result_of(
    benchmark: Benchmark, items: Sequence[Item], outcomes: Sequence[Outcome], **origin: Any
) -> Result:
    """`origin` gives the model, the data and the judge."""
    settings, sampling = benchmark.settings, benchmark.sampling()
    formed = [score for outcome in outcomes if (score := outcome.score_if_well_formed) is not None]
    figures = Figures.of(benchmark, outcomes)
    used = settings.model_dump(mode="json", exclude={"benchmark", "data", *settings.unused()})
    return Result(
        **figures.model_dump(),
        **origin,
        benchmark=settings.benchmark,
        if_well_formed=Score(
            score=figures.metrics.get("score_if_well_formed", 0),
            n=len(formed),
            interval=mean_interval(formed),
        ),
        rule=benchmark.rule,
        settings=used
        | {"max_tokens": sampling.max_tokens, "temperature": sampling.temperature, "stop": [*sampling.stop]},
        prompt=MessageToDict(posed(benchmark, items[0]), preserving_proto_field_name=True),
        version=version("rollbook"),
        items=[
            ItemResult(
                id=outcome.id,
                digest=digest_of(item),
                score=outcome.score,
                score_if_well_formed=outcome.score_if_well_formed,
                samples=[_sample(benchmark, item, attempt) for attempt in outcome.attempts],
            )
            for item, outcome in zip(items, outcomes, strict=True)
        ],
    )


def _sample(benchmark: Benchmark, item: Item, attempt: Attempt) -> Sample:
    rollout, grade = attempt.rollout, attempt.grade
    reply = benchmark.reply(item, rollout) or rollout.rollout_finished.completion.text
    if grade is None:
        return Sample(reply=reply, reason="unscored", detail=attempt.failure)
    return Sample(reply=reply, reason=grade.reason, detail=grade.detail)


def require_shared_items(saved: Result, items: Sequence[Item]) -> None:
    """Before any sampling, which the failed comparison would throw away."""
    if {item.digest for item in saved.items if item.score is not None}.isdisjoint(map(digest_of, items)):
        raise RollbookError(_NOTHING_SHARED)


def compared(before: Result, after: Result) -> Comparison:
    """Items are paired by what they hold, so the two may have read them in another order or number."""
    earlier: dict[str, list[ItemResult]] = {}
    for item in reversed(before.items):
        earlier.setdefault(item.digest, []).append(item)
    pairs = [(earlier[item.digest].pop(), item) for item in after.items if earlier.get(item.digest)]

    def columns(name: str) -> tuple[list[float], list[float]]:
        rows = [row for old, new in pairs if None not in (row := (getattr(old, name), getattr(new, name)))]
        return [row[0] for row in rows], [row[1] for row in rows]

    old, new = columns("score")
    if not old:
        raise RollbookError(_NOTHING_SHARED)
    difference = paired_difference(old, new)
    differing = [
        name
        for name in after.settings
        if name != "limit" and before.settings.get(name) != after.settings[name]
    ]
    return Comparison(
        against=before.model,
        before=sum(old) / len(old),
        after=sum(new) / len(new),
        difference=difference,
        p_value=difference.p_value,
        if_well_formed=paired_difference(*columns("score_if_well_formed")),
        other_settings=differing + ["judge"] * (before.judge != after.judge),
    )
