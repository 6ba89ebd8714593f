"""An evaluation as jobs. A run puts them in its log, and `rollbook eval` does them in one process."""

from collections.abc import Mapping, Sequence

import xxhash

from rollbook.evaluation.benchmark import Benchmark, Item, Unscored, sound
from rollbook.evaluation.data import INPUT_PREFIX
from rollbook.evaluation.outcomes import Attempt, Outcome, summary_of
from rollbook.evaluation.registry import benchmark_for
from rollbook.evaluation.settings import BenchmarkSettings, EvaluationSettings
from rollbook.events import EVALUATE, SOLVER, evaluation_id
from rollbook.recipes.round import Job, Play, Round, together
from rollbook.v1.events_pb2 import Event
from rollbook.v1.rollout_pb2 import Message, Prompt, RolloutsRequested


def posed(benchmark: Benchmark, item: Item) -> Prompt:
    prompt, system = benchmark.prompt(item), benchmark.settings.system
    if system and prompt.messages[0].role == "system":
        prompt.messages[0].content = f"{system}\n\n{prompt.messages[0].content}"
    elif system:
        prompt.messages.insert(0, Message(role="system", content=system))
    return prompt


class Sitting:
    """One policy version sits one benchmark, in the round that samples from that version."""

    def __init__(self, round: Round, name: str, benchmark: Benchmark) -> None:
        self._round = round
        self._name = name
        self._benchmark = benchmark

    def play(self, items: Sequence[Item], rivals: Mapping[str, str]) -> Play[list[Outcome]]:
        """`rivals` are another model's replies, by item id."""
        jobs = [self._ask(str(at), item, self._benchmark.settings.samples) for at, item in enumerate(items)]
        yield
        attempts = yield from together(
            together([self._attempt(item, rollout, rivals.get(item["id"])) for rollout in job.outcomes])
            for item, job in zip(items, jobs, strict=True)
        )
        return [Outcome(item["id"], own) for item, own in zip(items, attempts, strict=True)]

    def replies(self, items: Sequence[Item], *, reference: bool) -> Play[dict[str, str]]:
        """One for each item that could be sampled. With `reference`, they are the starting model's."""
        jobs = [self._ask(f"rival/{at}", item, 1, reference) for at, item in enumerate(items)]
        yield
        return {
            item["id"]: self._benchmark.reply(item, rollout)
            for item, job in zip(items, jobs, strict=True)
            for rollout in job.rollouts
            if not rollout.rollout_finished.episode.failed_calls
        }

    def _ask(self, place: str, item: Item, samples: int, reference: bool = False) -> Job:
        benchmark = self._benchmark
        request = RolloutsRequested(
            role=EVALUATE,
            task_type=self._name,
            prompt=posed(benchmark, item),
            sampling=benchmark.sampling(),
            samples=samples,
            search=benchmark.search_budget(),
        )
        # The same draws at every step and for every model, so that paired differences are not luck's.
        request.sampling.seed = xxhash.xxh3_64_intdigest(f"{benchmark.settings.seed}/{place}".encode())
        request.sampling.oldest_version = self._round.number - 1
        request.sampling.reference = reference
        return self._round.ask(SOLVER, f"evaluation/{self._name}/{place}", request)

    def _attempt(self, item: Item, rollout: Event, rival: str | None) -> Play[Attempt]:
        try:
            sound(rollout)
            if rival is None and self._benchmark.settings.needs_rival:
                raise Unscored("the rival gave no reply")
            return Attempt(rollout, (yield from self._benchmark.assess(self._round, item, rollout, rival)))
        except Unscored as failure:
            return Attempt(rollout, None, str(failure))


def rivals_in(items: Sequence[Item]) -> dict[str, str]:
    return {item["id"]: item["rival"] for item in items if "rival" in item}


def evaluate_in_run(
    round: Round, settings: EvaluationSettings, inputs: Mapping[str, list[Item]]
) -> Play[None]:
    yield from together(
        _record(round, name, one, inputs[INPUT_PREFIX + name]) for name, one in settings.benchmarks.items()
    )


def _record(round: Round, name: str, settings: BenchmarkSettings, items: list[Item]) -> Play[None]:
    benchmark = benchmark_for(settings)
    sitting, rivals = Sitting(round, name, benchmark), rivals_in(items)
    if settings.needs_rival and (alone := [item for item in items if item["id"] not in rivals]):
        rivals |= yield from sitting.replies(alone, reference=True)
    outcomes = yield from sitting.play(items, rivals)
    summary = summary_of(benchmark, outcomes)
    summary.name, summary.step = name, round.number - 1
    causes = [attempt.rollout.id for outcome in outcomes for attempt in outcome.attempts]
    round.record(evaluation_id(summary.step, name), summary, causes)
