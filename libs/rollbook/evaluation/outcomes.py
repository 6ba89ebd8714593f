"""What became of each item, and the figures over all of them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from rollbook.evaluation.benchmark import Benchmark, is_well_formed
from rollbook.intervals import mean_interval
from rollbook.v1.evaluation_pb2 import AnswerGraded, EvaluationFinished
from rollbook.v1.events_pb2 import Event


@dataclass(frozen=True)
class Attempt:
    """One sample. It has either a grade or a failure."""

    rollout: Event
    grade: AnswerGraded | None
    failure: str = ""


@dataclass(frozen=True)
class Outcome:
    id: str
    attempts: list[Attempt]

    @property
    def grades(self) -> list[AnswerGraded]:
        return [attempt.grade for attempt in self.attempts if attempt.grade is not None]

    @property
    def score(self) -> float | None:
        return _mean_score(self.grades)

    @property
    def score_if_well_formed(self) -> float | None:
        return _mean_score([grade for grade in self.grades if is_well_formed(grade)])


def _mean_score(grades: Sequence[AnswerGraded]) -> float | None:
    return fmean(grade.score for grade in grades) if grades else None


def summary_of(benchmark: Benchmark, outcomes: Sequence[Outcome]) -> EvaluationFinished:
    """The interval is over items, since the samples of one item are not independent."""
    scores = {outcome.id: score for outcome in outcomes if (score := outcome.score) is not None}
    formed = {one.id: score for one in outcomes if (score := one.score_if_well_formed) is not None}
    figures: dict[str, list[float]] = defaultdict(list)
    for attempt in (attempt for outcome in outcomes for attempt in outcome.attempts):
        if attempt.grade is not None:
            cut = attempt.rollout.rollout_finished.completion.stop_reason in ("length", "context")
            own = {"well_formed": is_well_formed(attempt.grade), "truncated": cut, **attempt.grade.metrics}
            for name, value in own.items():
                figures[name].append(value)
    metrics = {name: fmean(values) for name, values in figures.items()}
    if formed:
        metrics["score_if_well_formed"] = fmean(formed.values())
    score = fmean(scores.values()) if scores else 0
    low, high = mean_interval([*scores.values()])
    return EvaluationFinished(
        benchmark=benchmark.settings.benchmark,
        score=score,
        n=len(scores),
        low=low,
        high=high,
        unscored=len(outcomes) - len(scores),
        metrics=metrics | (benchmark.derived_metrics(score, metrics) if scores else {}),
        item_scores=scores,
        malformed=[id for id in scores if id not in formed],
    )
