"""Who wrote what and when, without the events' bodies, which may be too much to fetch."""

from dataclasses import dataclass

from rollbook.log.envelope import NO_QUEUE
from rollbook.log.jetstream_cursor import Cursor
from rollbook.log.jetstream_stream import Stream, seq_of, subject


@dataclass(frozen=True)
class Heading:
    id: str
    producer: str
    queue: str
    time: float
    """When the bus stored it."""


async def outline(stream: Stream, run: str, after: int, end: int) -> list[Heading]:
    headings = []
    cursor = Cursor(stream, subject(run, "*", "*", "*"), after, payloads=False)
    try:
        while after < end and (messages := await cursor.page()):
            after = seq_of(messages[-1])
            for message in messages:
                _, _, producer, queue, id = message.subject.split(".")
                time = message.metadata.timestamp.timestamp()
                headings.append(Heading(id, producer, "" if queue == NO_QUEUE else queue, time))
    finally:
        await cursor.close()
    return headings
