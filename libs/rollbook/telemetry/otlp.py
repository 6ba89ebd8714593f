"""Exporting spans by OTLP. The SDK reads the standard OTEL_* variables."""

import asyncio
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from opentelemetry.context import Context
from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.trace import SpanKind, StatusCode, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from rollbook.errors import RollbookError
from rollbook.telemetry.tracing import Span, Tracer

QUEUED_SPANS = 32768
"""The game-master decides a whole step's rewards at once, which would overflow the SDK's 2,048."""
FLUSH_SECONDS = 2.0

_W3C = TraceContextTextMapPropagator()


class OtlpTracer(Tracer):
    enabled = True

    def __init__(self, service: str) -> None:
        named = Resource.create({SERVICE_NAME: f"rollbook-{service}"})
        self._provider = TracerProvider(
            resource=named.merge(OTELResourceDetector().detect()), shutdown_on_exit=False
        )
        queued = None if "OTEL_BSP_MAX_QUEUE_SIZE" in os.environ else QUEUED_SPANS
        self._provider.add_span_processor(BatchSpanProcessor(_exporter(), max_queue_size=queued))
        self._tracer = self._provider.get_tracer("rollbook")

    @contextmanager
    def recording(self, span: Span) -> Iterator[str]:
        parent = _W3C.extract({"traceparent": span.parent}, Context())
        started = self._tracer.start_span(span.name, parent, SpanKind[span.kind], start_time=span.start_ns)
        carrier: dict[str, str] = {}
        _W3C.inject(carrier, set_span_in_context(started))
        try:
            yield carrier["traceparent"]
        finally:
            started.set_attributes(span.attributes)
            if span.problem:
                started.set_status(StatusCode.ERROR, span.problem)
            started.end()

    async def close(self) -> None:
        """Sends what is queued. A collector that is down does not hold the service up for long."""
        flushing = threading.Thread(target=self._provider.shutdown, daemon=True)
        flushing.start()
        await asyncio.to_thread(flushing.join, FLUSH_SECONDS)


def _exporter() -> SpanExporter:
    protocol = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or os.environ.get(
        "OTEL_EXPORTER_OTLP_PROTOCOL"
    )
    if protocol == "http/protobuf":
        from opentelemetry.exporter.otlp.proto.http import trace_exporter as over_http

        return over_http.OTLPSpanExporter()
    if protocol and protocol != "grpc":
        raise RollbookError(f"OTEL_EXPORTER_OTLP_PROTOCOL is {protocol!r}: choose grpc or http/protobuf")
    from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as over_grpc

    return over_grpc.OTLPSpanExporter()
