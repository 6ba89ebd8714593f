"""Reading a release's log from outside the cluster, through the API server's port forwarding."""

import asyncio
import base64
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from typing import cast
from urllib.parse import quote

from kubernetes.client import ApiException, CoreV1Api
from kubernetes.stream import portforward

from rollbook.cluster.api import Cluster
from rollbook.cluster.release import Release
from rollbook.errors import RollbookError
from rollbook.log.jetstream import JetStreamLog
from rollbook.processes import LOOPBACK

NATS = "nats"
_NATS_PORT = 4222
_PATIENCE_SECONDS = 10


@asynccontextmanager
async def open_bus(release: Release, url: str | None = None) -> AsyncIterator[JetStreamLog]:
    """As the chart's read-only user, unless a URL is given."""
    async with AsyncExitStack() as cleanup:
        if not url and "busUser" in release.info:
            credentials = f"{release.info['busUser']}:{quote(_secret(release), safe='')}"
            port = await cleanup.enter_async_context(_tunnel(release.cluster, _ready_server(release)))
            url = f"nats://{credentials}@{LOOPBACK}:{port}"
        # For a bus that is not the chart's own, the secret is its whole URL.
        log = await JetStreamLog.connect(url or _secret(release), patience=_PATIENCE_SECONDS)
        cleanup.push_async_callback(log.close)
        yield log


def _secret(release: Release) -> str:
    name, key = release.info["busSecret"], release.info["busKey"]
    data = (
        release.cluster.call(CoreV1Api(release.cluster.client).read_namespaced_secret, name=name).data or {}
    )
    if key not in data:
        raise RollbookError(f"the secret {name} has no key {key}, which should open the bus: add it")
    return base64.b64decode(data[key]).decode().strip()


def _ready_server(release: Release) -> str:
    pods = [pod for workload in release.workloads() for pod in workload.pods if pod.service == NATS]
    if ready := [pod.name for pod in pods if pod.ready]:
        return ready[0]
    why = f"{pods[0].name}: {pods[0].state}" if pods else "there is none"
    raise RollbookError(f"no NATS pod is ready ({why}). Try again once one is")


def _forward(cluster: Cluster, pod: str) -> socket.socket:
    connect = CoreV1Api(cluster.client).connect_get_namespaced_pod_portforward
    try:
        forward = portforward(connect, pod, cluster.namespace, ports=str(_NATS_PORT))
    except ApiException as error:
        cause = str(error.reason).partition(" -+-+- ")[0]  # the rest is the reply's headers
        raise RollbookError(
            f"cannot forward a port to {pod} ({cause}). Ask for the right to pods/portforward, or give --bus"
        ) from None
    with closing(forward):  # the duplicate keeps it open
        return cast(socket.socket, forward.socket(_NATS_PORT).dup())


@asynccontextmanager
async def _tunnel(cluster: Cluster, pod: str) -> AsyncIterator[int]:
    """A loopback port that leads to the pod, for one connection."""
    far_reader, far_writer = await asyncio.open_connection(sock=_forward(cluster, pod))

    async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        server.close()
        with suppress(asyncio.CancelledError):  # which Python 3.11 would log as the server's error
            await asyncio.gather(_copy(reader, far_writer), _copy(far_reader, writer))

    server = await asyncio.start_server(relay, LOOPBACK, 0)
    with closing(server), closing(far_writer):
        yield server.sockets[0].getsockname()[1]


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        with suppress(ConnectionError):
            while data := await reader.read(1 << 16):
                writer.write(data)
                await writer.drain()
    finally:
        writer.close()
