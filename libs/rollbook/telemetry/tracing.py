"""Spans, and the trace context that crosses the log and gRPC. It imports OpenTelemetry only when it is on."""

import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Literal

from rollbook.errors import RollbookError

TRACEPARENT: ContextVar[str] = ContextVar("traceparent", default="")
"""The W3C context of the job or call that this task works on."""


@dataclass
class Span:
    name: str
    kind: Literal["CONSUMER", "PRODUCER", "SERVER"]
    parent: str
    """A traceparent. Without a sound one, the span starts a trace."""
    attributes: dict[str, str | int | float] = field(default_factory=dict)
    start_ns: int | None = None
    problem: str = ""


class Tracer:
    """This one records nothing."""

    enabled = False

    @contextmanager
    def recording(self, span: Span) -> Iterator[str]:
        """Gives the span's traceparent. Its attributes and its problem may be set until the block ends."""
        yield ""


def tracing_is_on() -> bool:
    exporter = os.environ.get("OTEL_TRACES_EXPORTER", "").strip().lower()
    if exporter == "none" or os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return False
    endpoints = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
    if exporter not in ("", "otlp"):
        raise RollbookError("traces are exported only by OTLP: set OTEL_TRACES_EXPORTER to otlp or none")
    return bool(exporter) or any(map(os.environ.get, endpoints))


@asynccontextmanager
async def open_tracer(service: str) -> AsyncIterator[Tracer]:
    if not tracing_is_on():
        yield Tracer()
        return
    from rollbook.telemetry.otlp import OtlpTracer

    tracer = OtlpTracer(service)
    try:
        yield tracer
    finally:
        await tracer.close()
