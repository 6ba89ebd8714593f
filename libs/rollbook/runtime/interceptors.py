"""What happens around every call: the token, the trace context, metrics, and holding up a drain."""

import asyncio
import hmac
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import aclosing, contextmanager
from typing import Any

import grpc
from grpc_health.v1 import health

from rollbook.runtime.context import Context
from rollbook.runtime.credentials import TOKEN
from rollbook.telemetry import metrics
from rollbook.telemetry.tracing import TRACEPARENT, Span
from rollbook.v1.services_pb2 import SampleRequest, SampleResponse

Call = grpc.aio.ServicerContext[Any, Any]


class Gate(grpc.aio.ServerInterceptor):
    def __init__(self, context: Context, name: str, token: str) -> None:
        """`name` is the service's full name in the protos."""
        self._context = context
        self._name = name
        self._token = token.encode()
        self._refused = metrics.CALLS_REFUSED.labels(context.service)

    async def intercept_service(
        self, continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]], details: Any
    ) -> Any:
        service, _, method = details.method.removeprefix("/").partition("/")
        headers = dict(details.invocation_metadata)
        if service != health.SERVICE_NAME and not self._admits(headers.get("authorization", "")):
            # As a stream, so that the request is not even read.
            return grpc.stream_stream_rpc_method_handler(self._refuse)
        handler = await continuation(details)
        if handler is None or service != self._name:
            return handler
        return self._observed(handler, method, headers.get("traceparent", ""))

    def _admits(self, authorization: str) -> bool:
        scheme, _, token = authorization.partition(" ")
        return not self._token or (
            scheme.lower() == "bearer" and hmac.compare_digest(token.encode(errors="replace"), self._token)
        )

    async def _refuse(self, requests: object, call: Call) -> None:
        self._refused.inc()
        await call.abort(
            grpc.StatusCode.UNAUTHENTICATED,
            f"{self._name} got a wrong token or none. Services need the same {TOKEN}, "
            "and other callers send it as the header authorization: Bearer TOKEN",
        )

    def _observed(self, handler: Any, method: str, parent: str) -> Any:
        async def unary(request: Any, call: Call) -> Any:
            with self._answering(method, parent, call):
                response = await handler.unary_unary(request, call)
                if isinstance(response, SampleResponse):
                    self._count_samples(request, response)
                return response

        async def stream(requests: Any, call: Call) -> AsyncIterator[Any]:
            with self._answering(method, parent, call):
                async with aclosing(handler.stream_stream(requests, call)) as responses:
                    async for response in responses:
                        yield response

        # Every call in the protos is of one of these two shapes.
        return handler._replace(
            **{"unary_unary": unary} if handler.unary_unary else {"stream_stream": stream}
        )

    @contextmanager
    def _answering(self, method: str, parent: str, call: Call) -> Iterator[None]:
        context, code = self._context, grpc.StatusCode.UNKNOWN
        span = Span(f"{self._name}/{method}", "SERVER", parent)
        with (
            context.lifecycle.busy(),
            context.tracer.recording(span) as traceparent,
            metrics.CALLS_IN_FLIGHT.labels(context.service).track_inprogress(),
            metrics.CALL_SECONDS.labels(context.service, method).time(),
        ):
            TRACEPARENT.set(traceparent)  # Each call has a task of its own.
            try:
                yield
                code = grpc.StatusCode.OK
            except grpc.aio.AbortError:
                code = call.code()
                raise
            except (asyncio.CancelledError, GeneratorExit):
                code = grpc.StatusCode.CANCELLED
                raise
            finally:
                span.problem = "" if code == grpc.StatusCode.OK else code.name
                metrics.CALLS.labels(context.service, method, code.name).inc()

    def _count_samples(self, request: SampleRequest, response: SampleResponse) -> None:
        run = self._context.run or ""
        metrics.SAMPLED_TOKENS.labels(run).inc(sum(len(each.token_ids) for each in response.completions))
        if response.completions and not request.sampling.reference:
            version = response.completions[0].policy_version
            metrics.POLICY_VERSION.labels(self._context.service, run).set(version)


class CallTasks(grpc.aio.ServerInterceptor):
    """A server's `stop` does not wait for the tasks of its calls, and one that is left prints a traceback."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    async def intercept_service(self, continuation: Any, details: Any) -> Any:
        if task := asyncio.current_task():
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        return await continuation(details)

    async def wait(self, seconds: float) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=seconds)


class _Headers:
    def __init__(self, token: str) -> None:
        self._token = token

    async def _send(self, continuation: Any, details: Any, request: Any) -> Any:
        metadata = grpc.aio.Metadata(*(details.metadata or ()))
        if self._token:
            metadata.add("authorization", f"Bearer {self._token}")
        if traceparent := TRACEPARENT.get():
            metadata.add("traceparent", traceparent)
        return await continuation(details._replace(metadata=metadata), request)


class _UnaryHeaders(_Headers, grpc.aio.UnaryUnaryClientInterceptor):
    async def intercept_unary_unary(self, continuation: Any, client_call_details: Any, request: Any) -> Any:
        return await self._send(continuation, client_call_details, request)


class _StreamHeaders(_Headers, grpc.aio.StreamStreamClientInterceptor):
    async def intercept_stream_stream(
        self, continuation: Any, client_call_details: Any, request_iterator: Any
    ) -> Any:
        return await self._send(continuation, client_call_details, request_iterator)


def sending_headers(token: str) -> list[grpc.aio.ClientInterceptor]:
    """A channel uses each interceptor for one shape of call only."""
    return [_UnaryHeaders(token), _StreamHeaders(token)]
