"""How a run is going, folded from its events."""

import time
from collections import Counter, deque
from collections.abc import Callable, Mapping

from rollbook.events import EVALUATE, EXAMPLE, kind_of
from rollbook.history.describe import summary
from rollbook.intervals import paired_difference
from rollbook.recipes.round import token_count
from rollbook.v1.evaluation_pb2 import EvaluationFinished
from rollbook.v1.events_pb2 import Event

_ACTIVITIES = {
    "rollouts_requested": "sampling",
    "task_proposed": "validating",
    "answer_submitted": "verifying",
    "judgement_requested": "judging",
    "comparison_requested": "judging",
    "batch_sealed": "training",
}
# In fine-tuning every reward is 1, and the loss says more.
_GIVEN_EXAMPLES = f"reward/{EXAMPLE}"

Figures = dict[str, str]
"""A finished step, by column heading."""


class Progress:
    def __init__(self, steps: int, version: int, clock: Callable[[], float] = time.monotonic) -> None:
        self.steps = steps
        self.version = version
        self.activity = "starting"
        self.preparing = not version
        self.prepared: Counter[str] = Counter()
        """The events of round 0, by kind."""
        self._tokens: Counter[int] = Counter()
        self._metrics: dict[int, dict[str, float]] = {}
        self._asked: Counter[int] = Counter()
        self._drawn: Counter[int] = Counter()
        self._clock = clock
        self._step_began = clock()
        self._step_seconds: deque[float] = deque(maxlen=10)
        self._evaluating: Counter[str] = Counter()
        """The rollouts of the evaluation under way, "asked" and "drawn"."""
        self._evaluation_began: float | None = None
        self._evaluation_seconds = 0.0
        self._first_evaluations: dict[str, EvaluationFinished] = {}

    def see(self, event: Event, *, live: bool) -> Figures | None:
        """Events from before this process started are not `live`, and do not count towards its speed."""
        kind = kind_of(event)
        self.activity = _ACTIVITIES.get(kind, self.activity)
        if not event.round:
            self.prepared[kind] += 1
        elif self.preparing:
            self.preparing, self._step_began = False, self._clock()
        if EVALUATE in (event.rollouts_requested.role, event.rollout_finished.role):
            self._see_evaluation_rollouts(event)
        elif kind == "rollouts_requested":
            self._asked[event.round] += event.rollouts_requested.samples
        elif event.rollout_finished.role == EXAMPLE and self._asked[event.round]:
            pass  # Beside samples, a given reply would pass for speed.
        elif kind == "rollout_finished":
            self._drawn[event.round] += 1
            self._tokens[event.round] += token_count(event) if live else 0
        elif kind == "batch_sealed":
            self._metrics[event.round] = dict(event.batch_sealed.metrics)
            if self._evaluation_began is not None:
                self._evaluation_seconds += self._clock() - self._evaluation_began
            self._evaluation_began, self._evaluating = None, Counter()
        elif kind == "policy_updated" and event.round > self.version:
            self.version = event.round
            self.activity = "saving the model" if self.version == self.steps else self.activity
            return self._report(event.policy_updated.metrics)
        return None

    def evaluation(self, event: Event) -> list[str]:
        """An evaluation_finished in words, and its change since the first one seen under that name."""
        now = event.evaluation_finished
        lines = [summary(event) + (f", {now.metrics['well_formed']:.0%} well formed" if now.n else "")]
        if forbidden := now.metrics.get("forbidden"):
            lines[0] += f", {forbidden:.1%} refused by the sandbox"
        first = self._first_evaluations.setdefault(now.name, now) if now.n else now
        if first.step != now.step and (ids := [id for id in now.item_scores if id in first.item_scores]):
            change = paired_difference(*([one.item_scores[id] for id in ids] for one in (first, now)))
            lines.append(f"  since step {first.step}: {change}")
        return lines

    def status(self) -> str:
        if self._evaluating:
            return f"evaluating step {self.version}: {self._evaluating['drawn']}/{self._evaluating['asked']}"
        if self.preparing:
            return f"seeding: {self.preparation()}" if self.preparation() else self.activity
        step = min(self.version + 1, self.steps)
        count = f" {self._drawn[step]}/{self._asked[step]}" if self.activity == "sampling" else ""
        left = f", {self.time_left()} left" if self._step_seconds else ""
        return f"step {step}/{self.steps}: {self.activity}{count}{left}"

    def time_left(self) -> str:
        if not self._step_seconds:
            return "?"
        typical = sum(self._step_seconds) / len(self._step_seconds)
        seconds = typical * (self.steps - self.version) - (self._clock() - self._step_began)
        minutes, seconds = divmod(max(0, round(seconds)), 60)
        return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"

    def preparation(self) -> str:
        counts = {
            "rollouts": self.prepared["rollout_finished"],
            "valid tasks": self.prepared["task_validated"],
            "rejected": self.prepared["task_rejected"],
            "failed": self.prepared["job_failed"],
        }
        return ", ".join(f"{count} {name}" for name, count in counts.items() if count)

    def _see_evaluation_rollouts(self, event: Event) -> None:
        if self._evaluation_began is None:
            self._evaluation_began = self._clock()
        self._evaluating.update(
            asked=event.rollouts_requested.samples, drawn=event.HasField("rollout_finished")
        )

    def _report(self, update: Mapping[str, float]) -> Figures:
        now = self._clock()
        seconds, self._step_began = now - self._step_began, now
        self._step_seconds.append(seconds)
        # Evaluation counts towards the time that is left, but not towards this step's speed.
        seconds, self._evaluation_seconds = max(0.0, seconds - self._evaluation_seconds), 0.0
        metrics = self._metrics.pop(self.version, {})
        del self._asked[self.version], self._drawn[self.version]
        figures = {"step": f"{self.version}/{self.steps}"} | {
            name.replace("/", " "): f"{metrics[name]:+.2f}"
            for name in sorted(metrics)
            if name.startswith("reward/") and name != _GIVEN_EXAMPLES
        }
        if trained := [
            name.partition("/")[2] for name in sorted(metrics) if name.startswith("trains/") and metrics[name]
        ]:
            figures["phase"] = trained[0] if len(trained) == 1 else "joint"
        if [name for name in metrics if name.startswith("reward/")] == [_GIVEN_EXAMPLES]:
            figures["loss"] = f"{update.get('loss', 0):.3f}"
        for name in sorted(metrics, reverse=True):
            if name.endswith("_rate"):
                figures[name.replace("_", " ")] = f"{metrics[name]:.0%}"
        if failed := metrics.get("failed_outcomes"):
            figures["failed"] = f"{failed:.0f}"
        if update.get("skipped"):
            figures["update"] = "skipped"
        figures["tokens/s"] = f"{self._tokens.pop(self.version, 0) / seconds if seconds else 0:.0f}"
        figures["seconds"] = f"{seconds:.1f}"
        return figures | {"left": self.time_left()}
