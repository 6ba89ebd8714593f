"""The log on a bus: one NATS JetStream stream for all runs."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Self

from nats.errors import Error as NatsError

from rollbook.errors import StorageError
from rollbook.events import RUN_STARTED_ID
from rollbook.log.envelope import PAGE_BYTES, check_queue, check_selection, stamped
from rollbook.log.interface import Delivery
from rollbook.log.jetstream_codec import HEADER_ROOM, store_parts, unpack, unpack_whole
from rollbook.log.jetstream_cursor import Cursor
from rollbook.log.jetstream_queue import Claims
from rollbook.log.jetstream_stream import Stored, Stream, subject, subject_of
from rollbook.log.nats_link import Bus, Link, UnavailableError
from rollbook.v1.events_pb2 import Event


class JetStreamLog:
    """A `Log` that any number of processes share."""

    def __init__(self, stream: Stream, ack_wait: float) -> None:
        self._stream = stream
        self._ack_wait = ack_wait

    @classmethod
    async def connect(cls, url: str, *, ack_wait: float = 10, patience: float = 60) -> Self:
        """A dead worker's jobs move on after `ack_wait` seconds. An outage may last `patience` seconds."""
        bus = Bus(url, patience)
        stream = Stream(bus)
        try:
            await stream.ensure(await bus.link())
        except BaseException as error:
            await bus.close()
            if isinstance(error, UnavailableError | NatsError):
                raise StorageError(
                    f"cannot reach {bus.name}: {error}. Check the URL, and that JetStream runs there"
                ) from None
            raise
        return cls(stream, ack_wait)

    async def append(self, events: Sequence[Event]) -> list[Event]:
        copies = stamped(events)
        limit = await self._stream.bus.run(_payload_limit)
        messages = []
        for event in copies:
            name, data = subject_of(event), event.SerializeToString()
            if len(data) > limit:
                # A loser's parts would stay in the stream for ever.
                winner = (await self._stream.find([name])).get(name)
                data = winner.data if winner else await store_parts(self._stream, event, data, limit)
            messages.append((name, data))
        for index, result in enumerate(await self._stream.put(messages)):
            if isinstance(result, Stored):
                copies[index] = await unpack_whole(self._stream, result)
            else:
                copies[index].seq = result
        return copies

    async def get(self, run: str, producer: str, ids: Sequence[str]) -> dict[str, Event]:
        check_selection(run, producer, ids)
        found = await self._stream.find([subject(run, producer, "", id) for id in ids])
        events = [await unpack_whole(self._stream, message) for message in found.values()]
        return {event.id: event for event in events}

    async def last_seq(self, run: str) -> int:
        check_selection(run)
        return await self._last_seq(subject(run, "*", "*", "*"))

    async def read(
        self, run: str, *, after: int = 0, follow: bool = False, producer: str | None = None
    ) -> AsyncGenerator[list[Event], None]:
        check_selection(run, producer)
        pattern = subject(run, producer or "*", "*", "*")
        end = float("inf") if follow else await self._last_seq(pattern)
        cursor = Cursor(self._stream, pattern, after)
        try:
            while after < end:
                messages = await cursor.page()
                after = messages[-1].seq if messages else after
                if after < end:
                    cursor.prefetch()
                else:
                    messages = [message for message in messages if message.seq <= end]
                async with aclosing(self._pages(messages)) as pages:
                    async for page in pages:
                        yield page
        finally:
            await cursor.close()

    def consume(self, queue: str, *, capacity: int) -> AsyncGenerator[Delivery, None]:
        check_queue(queue)
        return Claims(self._stream, queue, self._ack_wait).consume(capacity)

    async def runs(self) -> list[str]:
        subjects = await self._stream.subjects(subject("*", "*", "*", RUN_STARTED_ID))
        return sorted({name.split(".")[1] for name in subjects})

    async def close(self) -> None:
        await self._stream.bus.close()

    async def _last_seq(self, pattern: str) -> int:
        last = (await self._stream.find([pattern])).get(pattern)
        return last.seq if last else 0

    async def _pages(self, messages: list[Stored]) -> AsyncGenerator[list[Event], None]:
        """One page, unless events that went by reference swell it."""
        page, fetched = [], 0
        for message in messages:
            event = unpack(self._stream, *message)
            if event is None:
                event = await unpack_whole(self._stream, message)
                fetched += event.ByteSize()
            page.append(event)
            if fetched >= PAGE_BYTES:
                yield page
                page, fetched = [], 0
        if page:
            yield page


async def _payload_limit(link: Link) -> int:
    return link.max_payload - HEADER_ROOM
