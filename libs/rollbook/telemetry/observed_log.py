"""A service's log, which counts the events that it appends and puts each in a trace."""

import time
from collections import Counter, defaultdict
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Any

from rollbook.events import kind_of
from rollbook.log.interface import Log
from rollbook.telemetry import metrics
from rollbook.telemetry.tracing import TRACEPARENT, Span, Tracer
from rollbook.v1.events_pb2 import Event

# Each ties a whole round together, and a trace follows one task.
_STARTS_NO_TRACE = frozenset({"run_started", "inputs_recorded", "epoch_claimed", "round_opened"})
_JOINS_NO_TRACE = "batch_sealed"


class ObservedLog:
    def __init__(self, log: Log, service: str, tracer: Tracer) -> None:
        self._log = log
        self._service = service
        self._tracer = tracer
        self._traces: dict[int, dict[str, tuple[str, int]]] = defaultdict(dict)
        """For the latest rounds, each event's traceparent and time. What reads events has one run."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._log, name)

    async def append(self, events: Sequence[Event]) -> list[Event]:
        if self._tracer.enabled:
            events = [self._traced(event) for event in events]
        with metrics.APPEND_SECONDS.labels(self._service).time():
            stored = await self._log.append(events)
        self._count(stored)
        return stored

    def read(self, run: str, **selection: Any) -> AsyncGenerator[list[Event], None]:
        pages = self._log.read(run, **selection)
        return self._remembering(pages) if self._tracer.enabled else pages

    async def _remembering(
        self, pages: AsyncGenerator[list[Event], None]
    ) -> AsyncGenerator[list[Event], None]:
        async with aclosing(pages):
            async for page in pages:
                for event in page:
                    self._remember(event, event.time.ToNanoseconds())
                yield page

    def _remember(self, event: Event, time_ns: int) -> None:
        if event.HasField("policy_updated"):
            for round in [round for round in self._traces if round <= event.round]:
                del self._traces[round]
        if event.traceparent:
            self._traces[event.round][event.id] = event.traceparent, time_ns

    def _traced(self, original: Event) -> Event:
        """A job's outcome carries the job's span. Any other event gets one, under its first traced cause."""
        kind = kind_of(original)
        if kind in _STARTS_NO_TRACE:
            return original
        event = Event()
        event.CopyFrom(original)  # The recipe holds the original, and must not see what varies between runs.
        event.traceparent = TRACEPARENT.get()
        if event.traceparent:
            return event
        now, known = time.time_ns(), self._traces[event.round]
        causes = () if kind == _JOINS_NO_TRACE else event.causes
        parent, since = next((known[cause] for cause in causes if cause in known), ("", now))
        span = Span(kind, "PRODUCER", parent, attributes_of(event), min(since, now))
        if kind == "reward_assigned":
            span.attributes["rollbook.reward"] = event.reward_assigned.reward
        with self._tracer.recording(span) as event.traceparent:
            self._remember(event, now)
        return event

    def _count(self, events: Sequence[Event]) -> None:
        for (run, kind), count in Counter((event.run, kind_of(event)) for event in events).items():
            metrics.EVENTS.labels(self._service, run, kind).inc(count)
        for event in events:
            match kind_of(event):
                case "rollout_finished":
                    rollout = event.rollout_finished
                    metrics.ROLLOUTS.labels(event.run, rollout.role, rollout.completion.stop_reason).inc()
                case "tool_called":
                    metrics.TOOL_CALLS.labels(event.run, event.tool_called.problem or "none").inc()
                case "policy_updated":
                    metrics.POLICY_VERSION.labels(self._service, event.run).set(event.policy_updated.version)


def attributes_of(event: Event) -> dict[str, str | int | float]:
    return {"rollbook.run": event.run, "rollbook.round": event.round, "rollbook.event_id": event.id}
