"""The log on a bus: one NATS JetStream stream for all runs."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from functools import partial
from typing import Self

from rollbook.errors import BadRequestError, BusUnreachableError
from rollbook.events import LEARNER, RUN_STARTED_ID
from rollbook.log.envelope import (
    PAGE_BYTES,
    PAGE_EVENTS,
    DamagedLogError,
    check_queue,
    check_selection,
    stamped,
)
from rollbook.log.interface import Delivery
from rollbook.log.jetstream_backlog import Backlog, backlogs
from rollbook.log.jetstream_codec import HEADER_ROOM, is_stray, overreach, store_parts, unpack
from rollbook.log.jetstream_cursor import Cursor
from rollbook.log.jetstream_outline import Heading, outline
from rollbook.log.jetstream_queue import Claims
from rollbook.log.jetstream_setup import NotProvisionedError, add_replicas, open_stream
from rollbook.log.jetstream_stream import Stored, Stream, seq_of, subject, subject_of
from rollbook.log.nats_bus import Bus
from rollbook.log.nats_link import PASSING_FAULTS, Link, NoServerError, UnavailableError
from rollbook.v1.events_pb2 import Event

logger = logging.getLogger(__name__)


class JetStreamLog:
    """A `Log` that any number of processes share."""

    def __init__(self, stream: Stream, ack_wait: float) -> None:
        self._stream = stream
        self._ack_wait = ack_wait

    @classmethod
    async def connect(
        cls, url: str, *, ack_wait: float = 10, patience: float = 60, start_wait: float = 0
    ) -> Self:
        """A dead worker's jobs move on after `ack_wait` seconds. An outage may last `patience` seconds.

        The bus may take `start_wait` seconds to come up.
        """
        stream = Stream(Bus(url, patience))
        try:
            await _open(stream, start_wait)
        except BaseException:
            await stream.bus.close()
            raise
        return cls(stream, ack_wait)

    async def provision(self, queues: Sequence[str]) -> None:
        """Bring the stream up to its number of replicas, and declare these shared queues."""
        await self._stream.bus.run(partial(add_replicas, self._stream))
        for queue in queues:
            await self._stream.bus.run(Claims(self._stream, queue, None, self._ack_wait).declare)

    async def backlogs(self) -> list[Backlog]:
        return await backlogs(self._stream)

    async def outline(self, run: str, *, after: int = 0) -> list[Heading]:
        return await outline(self._stream, run, after, await self.last_seq(run))

    async def append(self, events: Sequence[Event]) -> list[Event]:
        copies = stamped(events)
        if problem := next(filter(None, map(overreach, copies)), ""):
            raise BadRequestError(problem)
        limit = await self._stream.bus.run(_payload_limit)
        messages = []
        for event in copies:
            name, data = subject_of(event), event.SerializeToString()
            if len(data) > limit:
                # A loser's parts would stay in the stream for ever.
                winner = (await self._stream.find([name])).get(name)
                data = winner[2] if winner else await store_parts(self._stream, event, data, limit)
            messages.append((name, data))
        for index, result in enumerate(await self._stream.put(messages)):
            if isinstance(result, int):
                copies[index].seq = result
            else:
                copies[index], _ = await unpack(self._stream, *result)
        return copies

    async def get(self, run: str, producer: str, ids: Sequence[str]) -> dict[str, Event]:
        check_selection(run, producer, ids)
        found = await self._stream.find([subject(run, producer, "", id) for id in ids])
        events = [await unpack(self._stream, *message) for message in found.values()]
        return {event.id: event for event, _ in events}

    async def last_seq(self, run: str) -> int:
        check_selection(run)
        return await self._last_seq(subject(run, "*", "*", "*"))

    async def read(
        self, run: str, *, after: int = 0, follow: bool = False, producer: str | None = None
    ) -> AsyncGenerator[list[Event], None]:
        check_selection(run, producer)
        pattern = subject(run, producer or "*", "*", "*")
        end = float("inf") if follow else await self._last_seq(pattern)
        async with aclosing(self._messages(pattern, after, end, few=producer == LEARNER)) as batches:
            async for messages in batches:
                page, size = [], 0
                for name, seq, data in messages:
                    if seq > end:
                        break
                    _, _, writer, _, id = name.split(".", 4)
                    if is_stray(writer, id):
                        logger.warning("entry %d, on %a, is no job's result and is left out", seq, name)
                        continue
                    event, whole_size = await unpack(self._stream, name, seq, data)
                    page.append(event)
                    size += whole_size
                    if size >= PAGE_BYTES or len(page) == PAGE_EVENTS:
                        yield page
                        page, size = [], 0
                if page:
                    yield page

    def consume(
        self, queue: str, *, capacity: int, run: str | None = None, until: asyncio.Event | None = None
    ) -> AsyncGenerator[Delivery, None]:
        check_queue(queue, run)
        return Claims(self._stream, queue, run, self._ack_wait).consume(capacity, until or asyncio.Event())

    async def runs(self) -> list[str]:
        subjects, _ = await self._stream.subjects(subject("*", "*", "*", RUN_STARTED_ID))
        return sorted({name.split(".")[1] for name in subjects})

    async def close(self) -> None:
        await self._stream.bus.close()

    async def _messages(
        self, pattern: str, after: int, end: float, *, few: bool
    ) -> AsyncGenerator[list[Stored], None]:
        if few and not after and end:
            # To find them in order, the server would read every rollout between them from its disk.
            subjects, after = await self._stream.subjects(pattern)
            found = (await self._stream.find(subjects)).values() if after else ()
            yield sorted((message for message in found if message[1] <= after), key=lambda found: found[1])
        cursor = Cursor(self._stream, pattern, after)
        try:
            while after < end:
                messages = await cursor.page()
                if messages:
                    after = seq_of(messages[-1])
                elif end < float("inf") and await self._last_seq(pattern) < end:
                    raise DamagedLogError(f"{self._stream.bus.name} lost events while they were being read")
                if after < end:
                    await cursor.prefetch()
                yield [(message.subject, seq_of(message), message.data) for message in messages]
        finally:
            await cursor.close()

    async def _last_seq(self, pattern: str) -> int:
        last = (await self._stream.find([pattern])).get(pattern)
        return last[1] if last else 0


async def _open(stream: Stream, start_wait: float) -> None:
    bus, started = stream.bus, time.monotonic()
    while True:
        link = None
        try:
            link = await bus.link()
            return await open_stream(stream, link)
        except PASSING_FAULTS as error:
            if time.monotonic() >= started + _worth_waiting(error, link, start_wait, bus.patience):
                problem = error if isinstance(error, UnavailableError) else UnavailableError(str(error))
                raise BusUnreachableError(f"cannot reach {bus.name}: {problem}. {problem.advice}") from None
        await bus.pause(started)


def _worth_waiting(error: Exception, link: Link | None, start_wait: float, patience: float) -> float:
    if not link:  # Waiting does not mend a password or a certificate.
        return start_wait if isinstance(error, NoServerError) else 0
    may_be_electing = link.clustered and not isinstance(error, NotProvisionedError)
    return max(start_wait, patience) if may_be_electing else start_wait


async def _payload_limit(link: Link) -> int:
    return link.max_payload - HEADER_ROOM
