"""Where a run is, for Prometheus. It follows what the game-master reads, so it holds after a restart."""

from collections.abc import Mapping

from rollbook.conductor import Conductor
from rollbook.events import GAME_MASTER
from rollbook.plan import Plan
from rollbook.telemetry import metrics
from rollbook.v1.events_pb2 import Event

_REWARD = "reward/"


class Gauges:
    def __init__(self, plan: Plan) -> None:
        self._run = plan.run
        self._services = plan.config.services()
        metrics.STEPS.labels(plan.run).set(plan.config.steps)
        metrics.STALL_SECONDS.labels(plan.run).set(plan.config.stall_minutes * 60)
        self._step = metrics.STEP.labels(plan.run)

    def see(self, event: Event) -> None:
        if event.HasField("batch_sealed"):
            self._step.set(event.batch_sealed.step)
            self._see_batch(event.batch_sealed.metrics)
        elif event.HasField("policy_updated"):
            for name, value in event.policy_updated.metrics.items():
                metrics.UPDATE_METRIC.labels(self._run, name).set(value)
        elif event.HasField("evaluation_finished"):
            evaluation = event.evaluation_finished
            metrics.EVALUATION_SCORE.labels(self._run, evaluation.name).set(evaluation.score)

    def start_at(self, step: int) -> None:
        self._step.set(step)

    def refresh(self, conductor: Conductor, idle_seconds: float) -> None:
        owed = conductor.waiting_for()
        for service in self._services:
            metrics.WAITING_FOR.labels(self._run, service).set(owed[service])
        metrics.POLICY_VERSION.labels(GAME_MASTER, self._run).set(conductor.policy_version)
        metrics.FINISHED.labels(self._run).set(conductor.finished)
        metrics.SECONDS_SINCE_PROGRESS.labels(self._run).set(idle_seconds)

    def _see_batch(self, figures: Mapping[str, float]) -> None:
        for name, value in figures.items():
            gauge = metrics.REWARD if name.startswith(_REWARD) else metrics.BATCH_METRIC
            gauge.labels(self._run, name.removeprefix(_REWARD)).set(value)
