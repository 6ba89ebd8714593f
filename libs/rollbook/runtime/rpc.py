"""gRPC servers with reflection and health, and how errors cross the wire."""

import logging
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from rollbook.errors import BadRequestError, PromptTooLongError, RollbookError
from rollbook.runtime.context import Context

MESSAGE_BYTES = 64 * 1024 * 1024

_MESSAGE_LIMITS = [
    ("grpc.max_receive_message_length", MESSAGE_BYTES),
    ("grpc.max_send_message_length", MESSAGE_BYTES),
]
_STATUS_OF_ERROR = {
    PromptTooLongError: grpc.StatusCode.OUT_OF_RANGE,
    BadRequestError: grpc.StatusCode.INVALID_ARGUMENT,
}

Call = grpc.aio.ServicerContext[Any, Any]

logger = logging.getLogger(__name__)


@asynccontextmanager
async def serving(
    context: Context, service: str, add_to_server: Callable[[Any, Any], None], servicer: object
) -> AsyncIterator[None]:
    """`service` is its name in the protos, such as "SamplerService"."""
    # By default gRPC shares a busy port with its owner, and each would get half of the calls.
    server = grpc.aio.server(options=[("grpc.so_reuseport", 0), *_MESSAGE_LIMITS])
    add_to_server(servicer, server)
    name = f"rollbook.v1.{service}"
    status = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(status, server)
    reflection.enable_server_reflection([name, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
    await status.set(name, health_pb2.HealthCheckResponse.SERVING)
    require_free(context.listen)
    port = server.add_insecure_port(context.listen)
    await server.start()
    try:
        context.on_listening(f"{context.listen.rpartition(':')[0]}:{port}")
        yield
    finally:
        await server.stop(grace=None)


def require_free(address: str) -> None:
    """gRPC does not say why it could not bind."""
    host, _, port = address.rpartition(":")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host.strip("[]"), int(port)), family=family).close()
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (while")[0].lower()
        raise RollbookError(f"cannot listen on {address}: {cause}. Choose another --port or --host") from None


def open_channel(address: str) -> grpc.aio.Channel:
    # The default back-off grows to two minutes, long after a restarted service is back.
    backoff = [("grpc.initial_reconnect_backoff_ms", 100), ("grpc.max_reconnect_backoff_ms", 500)]
    direct = ("grpc.enable_http_proxy", 0)
    return grpc.aio.insecure_channel(address, options=[*backoff, direct, *_MESSAGE_LIMITS])


@asynccontextmanager
async def errors_as_status(call: Call) -> AsyncIterator[None]:
    try:
        yield
    except grpc.aio.AioRpcError as error:
        await call.abort(error.code(), error.details() or "")
    except BadRequestError as error:
        code = next(code for kind, code in _STATUS_OF_ERROR.items() if isinstance(error, kind))
        await call.abort(code, str(error))
    except Exception as error:
        logger.exception("a call failed")
        await call.abort(grpc.StatusCode.INTERNAL, f"{type(error).__name__}: {error}")


@asynccontextmanager
async def status_as_errors() -> AsyncIterator[None]:
    """On the calling side, tell a bad request from a fault that is worth another try."""
    try:
        yield
    except grpc.aio.AioRpcError as error:
        for kind, code in _STATUS_OF_ERROR.items():
            if error.code() == code:
                raise kind(error.details()) from None
        raise
