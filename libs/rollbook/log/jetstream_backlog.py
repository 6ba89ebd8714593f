"""How much work waits in each queue."""

from dataclasses import dataclass
from typing import Any

from rollbook.log.jetstream_stream import STREAM, Stream


@dataclass(frozen=True)
class Backlog:
    queue: str
    run: str | None
    """None for the queue that every run shares."""
    waiting: int
    """Jobs that were never handed out."""
    working: int
    """Jobs that were handed out and are not acked, those that wait for a retry included."""


async def backlogs(stream: Stream) -> list[Backlog]:
    """One for each queue that a worker or the admin has declared, by name."""
    consumers: dict[str, dict[str, Any]] = {}
    offset, total = 0, 1
    while offset < total:
        page = stream.accepted(*await stream.call(f"CONSUMER.LIST.{STREAM}", {"offset": offset}))
        consumers |= {info["name"]: info for info in page["consumers"] if "durable_name" in info["config"]}
        offset, total = offset + page["limit"], page["total"]
    return [_backlog(consumers[name]) for name in sorted(consumers)]


def _backlog(info: dict[str, Any]) -> Backlog:
    queue, _, run = info["name"].partition("@")
    return Backlog(queue, run or None, info["num_pending"], info["num_ack_pending"])
