"""Whether a service is ready, and how it drains."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from grpc_health.v1 import health
from grpc_health.v1.health_pb2 import HealthCheckResponse

LIVENESS = "liveness"
"""The health check that passes for as long as the process answers. The others say whether it is ready."""

logger = logging.getLogger(__name__)


class Lifecycle:
    def __init__(self) -> None:
        self.health = health.aio.HealthServicer()
        self.draining = asyncio.Event()
        self.ready = False
        self._checks = [health.OVERALL_HEALTH]
        self._in_flight = 0
        self._idle = asyncio.Event()

    async def add_check(self, name: str) -> None:
        self._checks.append(name)
        await self.set_ready(self.ready)

    async def set_ready(self, ready: bool) -> None:
        """Clients send no new call to a service that is not ready. One that drains never is again."""
        self.ready = ready and not self.draining.is_set()
        await self.health.set(LIVENESS, HealthCheckResponse.SERVING)
        for name in self._checks:
            status = HealthCheckResponse.SERVING if self.ready else HealthCheckResponse.NOT_SERVING
            await self.health.set(name, status)

    @contextmanager
    def busy(self) -> Iterator[None]:
        """Work that a drain waits for."""
        self._in_flight += 1
        self._idle.clear()
        try:
            yield
        finally:
            self._in_flight -= 1
            if not self._in_flight:
                self._idle.set()

    async def drain(self, seconds: float) -> None:
        """Returns when no work is in flight, or when the time is up."""
        self.draining.set()
        await self.set_ready(False)
        if self._in_flight and seconds:
            logger.info("draining: waiting up to %g s for %d in flight", seconds, self._in_flight)
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self._in_flight:
                    await self._idle.wait()
