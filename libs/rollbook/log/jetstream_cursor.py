"""Reading the stream in order, through a throwaway consumer that is made again after any break."""

import asyncio
import uuid

from nats.aio.msg import Msg

from rollbook.log.envelope import PAGE_EVENTS
from rollbook.log.jetstream_stream import STREAM, Stream, seq_of
from rollbook.log.nats_link import Link, UnavailableError
from rollbook.runtime.tasks import cancel_all

_IDLE_SECONDS = 60
_PLACEMENT_SECONDS = 0.5
# Turns of the event loop before a request is on the wire: one for its task, one for the client's flusher.
_TURNS_TO_SEND = 2


class Cursor:
    def __init__(self, stream: Stream, pattern: str, after: int, *, payloads: bool = True) -> None:
        self._stream = stream
        self._pattern = pattern
        self._after = after
        self._payloads = payloads
        self._consumer = ""
        self._sound_on: Link | None = None
        self._delivered = 0
        self._next: asyncio.Task[list[Msg]] | None = None

    async def page(self) -> list[Msg]:
        """The next messages, or none if none came for a while."""
        page = await asyncio.shield(self._started())
        self._next = None
        return page

    async def prefetch(self) -> None:
        """Let the server prepare the next page while the caller works on this one."""
        self._started()
        for _ in range(_TURNS_TO_SEND):
            await asyncio.sleep(0)

    async def close(self) -> None:
        if self._next:
            await cancel_all([self._next])
        await self._drop_consumer()

    def _started(self) -> asyncio.Task[list[Msg]]:
        self._next = self._next or asyncio.create_task(self._stream.bus.run(self._pull))
        return self._next

    async def _pull(self, link: Link) -> list[Msg]:
        sound, self._sound_on = self._sound_on is link, None
        if not sound:
            await self._create_consumer(link)
        messages: list[Msg] = []
        await link.pull(f"{STREAM}.{self._consumer}", PAGE_EVENTS, messages)
        if messages:
            self._delivered += len(messages)
            if messages[-1].metadata.sequence.consumer != self._delivered:
                raise UnavailableError("a message went astray")
            if seq_of(messages[0]) <= self._after:  # A replica that lagged began at its own end.
                messages = [message for message in messages if seq_of(message) > self._after]
            self._after = max([self._after, *map(seq_of, messages[-1:])])
        else:
            await self._stream.require_current(link)  # A node that is cut off has nothing new either.
        # Between accounts, the server takes an empty message for the last reply, and drops what follows it.
        cut_short = self._payloads and messages and not messages[-1].data
        self._sound_on = None if cut_short else link
        return messages

    async def _create_consumer(self, link: Link) -> None:
        await self._drop_consumer()
        self._delivered = 0
        # A cluster may place it on a node that has just died, and then never answers.
        tries: dict[asyncio.Task[None], str] = {}
        try:
            while not any(task.done() for task in tries):
                self._consumer = f"read-{uuid.uuid4().hex}"
                tries[asyncio.create_task(self._ask_for(link, self._consumer))] = self._consumer
                seconds = _PLACEMENT_SECONDS * 1.5 ** (len(tries) - 1) if link.clustered else None
                await asyncio.wait(tries, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            first = next(task for task in tries if task.done())
            self._consumer = tries[first]
            first.result()
        finally:
            await cancel_all(tries)

    async def _ask_for(self, link: Link, name: str) -> None:
        config = {
            "name": name,
            "filter_subject": self._pattern,
            "deliver_policy": "by_start_sequence",
            "opt_start_seq": self._after + 1,
            "ack_policy": "none",
            "headers_only": not self._payloads,
            "mem_storage": True,
            "num_replicas": 1,
            "inactive_threshold": _IDLE_SECONDS * 10**9,
        }
        request = {"stream_name": STREAM, "config": config}
        self._stream.accepted(*await link.call(f"CONSUMER.CREATE.{STREAM}.{name}", request))

    async def _drop_consumer(self) -> None:
        if self._consumer:
            await self._stream.bus.tell([(f"$JS.API.CONSUMER.DELETE.{STREAM}.{self._consumer}", b"")])
