"""One life of a vLLM server: which weights it holds, and the proof that a sample came from them.

A fresh label goes to the server before each reload, and is read back after the reload and after each answer.
A restart wipes the label and no label is set twice. So while it stands, the server is the one that took the
weights, and has had no others since.
"""

import asyncio
import logging
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from rollbook.errors import RollbookError
from rollbook.model.rules import Ending
from rollbook.runtime.tasks import gather_or_cancel
from rollbook.v1.rollout_pb2 import Completion
from rollbook.v1.services_pb2 import SampleRequest
from rollbook.vllm.completions import read_completion, request_bodies
from rollbook.vllm.handover import Weights
from rollbook.vllm.server import RefusedError, Server

MAX_CONNECTIONS = 768
"""Within the usual limit of 1,024 open files."""

logger = logging.getLogger(__name__)


class Session:
    def __init__(self, server: Server, start: Weights) -> None:
        self._server = server
        self._start = start
        self._label = ""
        self._base: Weights | None = None
        self._adapter: Weights | None = None
        self._connections = asyncio.Semaphore(MAX_CONNECTIONS)

    async def check(self) -> None:
        await self._server.require_label(self._label)

    async def load(self, weights: Weights) -> None:
        """Nothing may be in flight. Whatever a new server holds is replaced, even for version 0."""
        base = self._start if weights.adapter else weights
        try:
            if base != self._base:
                self._label = f"rollbook-{uuid.uuid4().hex}"
                await self._server.set_label(self._label)
                async with self._checked():
                    await self._server.load_weights(base.folder)
                self._base = base
                logger.info("vLLM holds version %d", base.version)
            if weights.adapter and weights != self._adapter:
                async with self._checked():
                    await self._server.load_adapter(self._name(weights), weights.folder)
                    if self._adapter:
                        await self._server.unload_adapter(self._name(self._adapter))
                self._adapter = weights
                logger.info("vLLM holds version %d", weights.version)
        except RefusedError as error:
            raise RollbookError(
                f"{error}. It must be able to read {weights.folder}, at that path: see $ROLLBOOK_VLLM_FOLDER"
            ) from None

    async def sample(self, request: SampleRequest, ending: Ending, weights: Weights) -> list[Completion]:
        # No prefix that was cached under other weights has this salt.
        target = {
            "cache_salt": self._name(weights),
            "model": self._name(weights) if weights.adapter else None,
        }
        bodies = request_bodies(request, ending)
        answers = await gather_or_cancel(self._complete(body | target) for body in bodies)
        completions = [read_completion(choice, ending) for choices in answers for choice in choices]
        for completion in completions:
            completion.policy_version = weights.version
        return completions

    async def _complete(self, body: dict[str, object]) -> list[Any]:
        async with self._connections, self._checked():
            return await self._server.complete(body)

    @asynccontextmanager
    async def _checked(self) -> AsyncIterator[None]:
        """A refusal counts only if the server is still the same one."""
        try:
            yield
        except RefusedError:
            await self.check()
            raise
        await self.check()

    def _name(self, weights: Weights) -> str:
        return f"{self._label}-{weights.version}"
