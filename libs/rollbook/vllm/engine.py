"""Feeds every caller's requests to one vLLM server, and keeps the newest weights on it.

Consumes: sample requests, and weights as they are published. A request waits until the policy is as new as it
asks for, and until the server holds the weights that it needs. Weights change only when nothing is in flight.
When the server is lost, every request fails, so that its caller can turn to another replica.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForCausalLM, GenerationConfig

from rollbook.errors import BadRequestError, RollbookError
from rollbook.model.chat import ChatFormat
from rollbook.model.hub import model_folder
from rollbook.model.pretrained import load_pretrained
from rollbook.model.rules import Ending, Rules, eos_ids_in
from rollbook.model.settings import ModelSettings
from rollbook.runtime.tasks import cancel_all
from rollbook.runtime.torch_thread import compute
from rollbook.v1.rollout_pb2 import Completion
from rollbook.v1.services_pb2 import SampleRequest
from rollbook.vllm.completions import COLDEST, HOTTEST
from rollbook.vllm.flags import Capacity, check_flags
from rollbook.vllm.handover import Handover, Weights
from rollbook.vllm.server import Server, ServerLostError
from rollbook.vllm.session import Session

POLL_SECONDS = 1.0
QUIET_SECONDS = 1.0
"""After this long without news the server is checked, so that health follows it."""
PATIENCE_SECONDS = 600.0
"""For a server that is starting, or starting again."""

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Call:
    request: SampleRequest
    ending: Ending
    result: asyncio.Future[list[Completion]]


class VllmEngine:
    def __init__(self, server: Server, handover: Handover, model: ModelSettings, chat: ChatFormat) -> None:
        """It blocks while the starting model is handed over."""
        self._server = server
        self._handover = handover
        self._model = model
        folder = model_folder(model)
        self._rules = _read_rules(folder, chat)
        self._start = handover.add_start(folder)
        self._tied: dict[str, str] = {}
        self._newest: Weights | None = None
        self._in_use: Weights | None = None
        """What every request in flight is sampled from."""
        self._stored: list[Weights] = []
        self._capacity: Capacity | None = None
        """Set while calls are taken."""
        self._waiting: list[_Call] = []
        self._running: dict[asyncio.Task[list[Completion]], _Call] = {}
        self._changed = asyncio.Event()

    async def publish(self, version: int, file: Path | None) -> None:
        """Version 0 has no file. No call is taken before the first version is given."""
        if file:
            self._stored.append(await asyncio.to_thread(self._handover.add, version, file))
        self._newest = self._stored[-1] if file else self._start
        self._changed.set()
        for old in [weights for weights in self._stored if weights not in (self._newest, self._in_use)]:
            self._stored.remove(old)
            await asyncio.to_thread(self._handover.remove, old)

    async def sample(self, request: SampleRequest) -> list[Completion]:
        if not (capacity := self._capacity):
            raise ServerLostError(f"the vLLM server at {self._server.url} does not hold the policy yet")
        rules = replace(self._rules, context=min(self._rules.context, capacity.context))
        rules.check(request.prompt_ids, request.sampling)
        if len(request.sampling.stop) > capacity.stop_strings:
            raise BadRequestError(
                f"vLLM takes {capacity.stop_strings} stop strings. Use fewer, or raise VLLM_MAX_STOP_STRINGS"
            )
        ending = Ending(rules, len(request.prompt_ids), request.sampling)
        call = _Call(request, ending, asyncio.get_running_loop().create_future())
        call.result.add_done_callback(lambda _: self._changed.set())
        self._waiting.append(call)
        self._changed.set()
        return await call.result

    async def run(self, set_ready: Callable[[bool], Awaitable[None]]) -> None:
        while True:
            capacity = await self._wait_for_server()
            try:
                if capacity.on_cpu:
                    # There vLLM packs a copy of a tied head, and renews it only if the files name the head.
                    self._tied = await compute(_tied_names, self._start.folder)
                    await asyncio.to_thread(self._handover.spell_out_tied, self._start, self._tied)
                session = Session(self._server, self._start)
                await self._load_newest(session)
                self._capacity = capacity
                await set_ready(True)
                await self._serve(session)
            except ServerLostError as error:
                logger.warning("%s", error)
            finally:
                await self._fail_every_call()
            await set_ready(False)
            await asyncio.sleep(POLL_SECONDS)

    async def _wait_for_server(self) -> Capacity:
        deadline, warned = time.monotonic() + PATIENCE_SECONDS, False
        while True:
            try:
                return await check_flags(self._server, self._model)
            except ServerLostError as error:
                if time.monotonic() > deadline:
                    raise RollbookError(f"{error}. Start it, or set $ROLLBOOK_VLLM_URL") from None
                if not warned:
                    logger.warning("%s; waiting for it", error)
                    warned = True
                await asyncio.sleep(POLL_SECONDS)

    async def _load_newest(self, session: Session) -> None:
        while not self._newest:
            await self._changed.wait()
            self._changed.clear()
        await self._load(session, self._newest)

    async def _load(self, session: Session, weights: Weights) -> None:
        self._in_use = weights
        if self._tied:
            await asyncio.to_thread(self._handover.spell_out_tied, weights, self._tied)
        await session.load(weights)

    async def _serve(self, session: Session) -> None:
        while True:
            self._changed.clear()
            self._collect()
            self._admit(session)
            if not self._running and (weights := self._next_to_load()):
                await self._load(session, weights)
                continue
            try:
                async with asyncio.timeout(QUIET_SECONDS):
                    await self._changed.wait()
            except TimeoutError:
                await session.check()

    def _needs(self, call: _Call) -> Weights | None:
        """None while the policy is too old for it."""
        assert self._newest
        sampling = call.request.sampling
        if sampling.reference:
            return self._start
        return self._newest if sampling.oldest_version <= self._newest.version else None

    def _admit(self, session: Session) -> None:
        calls, self._waiting = [call for call in self._waiting if not call.result.done()], []
        for call in calls:
            if (weights := self._needs(call)) and weights == self._in_use:
                task = asyncio.create_task(session.sample(call.request, call.ending, weights))
                task.add_done_callback(lambda _: self._changed.set())
                self._running[task] = call
            else:
                self._waiting.append(call)

    def _next_to_load(self) -> Weights | None:
        """The starting model and the policy take turns, each for as long as it has work.

        With LoRA too: on a CPU, vLLM applies an adapter to every request in its batch.
        """
        return next(filter(None, map(self._needs, self._waiting)), None)

    def _collect(self) -> None:
        for task, call in list(self._running.items()):
            if not task.done():
                if call.result.cancelled() and not task.cancelling():
                    task.cancel()
                continue
            error = None if task.cancelled() else task.exception()
            if isinstance(error, ServerLostError):
                raise error
            del self._running[task]
            if call.result.cancelled():
                continue
            if error:
                call.result.set_exception(error)
            else:
                call.result.set_result(task.result())

    async def _fail_every_call(self) -> None:
        self._capacity = None
        running, self._running = self._running, {}
        for call in (*self._waiting, *running.values()):
            with suppress(asyncio.InvalidStateError):
                call.result.set_exception(ServerLostError(f"the vLLM server at {self._server.url} was lost"))
        self._waiting = []
        await cancel_all(running)


def _read_rules(folder: Path, chat: ChatFormat) -> Rules:
    config = load_pretrained(AutoConfig, folder)
    has_generation = (folder / "generation_config.json").is_file()
    generation = load_pretrained(GenerationConfig, folder) if has_generation else config
    vocabulary = config.get_text_config().vocab_size
    return Rules(chat, chat.context, vocabulary, eos_ids_in(generation, config), COLDEST, HOTTEST)


def _tied_names(folder: Path) -> dict[str, str]:
    with torch.device("meta"):
        outline = AutoModelForCausalLM.from_config(load_pretrained(AutoConfig, folder))
    return dict(outline.all_tied_weights_keys)
