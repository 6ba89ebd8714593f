"""The stream: its settings, its subjects, and write-once messages in it."""

import asyncio
import base64
import json
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from nats.aio.msg import Msg

from rollbook.errors import StorageError
from rollbook.log.envelope import NO_QUEUE, PAGE_BYTES
from rollbook.log.nats_bus import Bus
from rollbook.log.nats_link import Link, UnavailableError
from rollbook.log.wakeup import Wakeup
from rollbook.v1.events_pb2 import Event

STREAM = "ROLLBOOK"
STREAM_VERSION = 1

# What makes the stream write-once. The rest, such as the number of replicas, is the operator's.
REQUIRED_SETTINGS = {
    "subjects": ["rb.>", "rb-part.>"],
    "storage": "file",
    "retention": "limits",
    "max_age": 0,
    "max_msgs_per_subject": 1,
    "discard": "new",
    "discard_new_per_subject": True,
    "deny_delete": True,
    "deny_purge": True,
}
STREAM_CONFIG = {"name": STREAM, "description": f"Rollbook log, format {STREAM_VERSION}", **REQUIRED_SETTINGS}

_FIRST_OF_ITS_SUBJECT = {"Nats-Expected-Last-Subject-Sequence": "0"}
_NO_MESSAGE = 10037
# A cluster without a leader, and two ways to say that a subject is taken by a winner that does not show yet.
_PASSING_REFUSALS = (10008, 10071, 10164)
_REQUESTS_IN_FLIGHT = 500
# More would only wait in this process, where claims' heartbeats queue behind it and its time runs out.
_BYTES_IN_FLIGHT = 2 * PAGE_BYTES
_LOOKUPS_IN_FLIGHT = 32  # each reply may be as large as the payload limit


# A message's subject, position and data.
Stored = tuple[str, int, bytes]


def subject(run: str, producer: str, queue: str, id: str) -> str:
    return f"rb.{run}.{producer}.{queue or NO_QUEUE}.{id}"


def subject_of(event: Event) -> str:
    return subject(event.run, event.producer, event.queue, event.id)


def seq_of(message: Msg) -> int:
    """The position in a delivery's reply subject, of either form. `message.metadata` is much slower."""
    tokens = message.reply.split(".", 8)
    return int(tokens[7] if "." in tokens[8] else tokens[5])


class _Outbox:
    """Lets concurrent appends send in turn, while the server has not too much to answer."""

    def __init__(self) -> None:
        self._unanswered = 0
        self._turn = asyncio.Lock()
        self._answered = Wakeup()

    @asynccontextmanager
    async def sending(self, size: int) -> AsyncIterator[None]:
        async with self._turn:
            while self._unanswered >= _BYTES_IN_FLIGHT:
                await self._answered.mark().wait()
        self._unanswered += size
        try:
            yield
        finally:
            self._unanswered -= size
            self._answered.notify()


class Stream:
    def __init__(self, bus: Bus) -> None:
        self.bus = bus
        self._seen = 0
        self._outbox = _Outbox()

    def saw(self, seq: int) -> None:
        """No later lookup may come from a server that has yet to store this position."""
        self._seen = max(self._seen, seq)

    async def require_current(self, link: Link) -> None:
        """Only the stream's leader answers lookups, but one that was just elected or deposed may lag."""
        if link.clustered:
            seen = self._seen
            info = self.accepted(*await link.call(f"STREAM.INFO.{STREAM}", {}))
            if info["state"]["last_seq"] < seen:
                raise UnavailableError("its leader lacks events that were already read")

    def accepted(self, answer: dict[str, Any]) -> dict[str, Any]:
        if "error" in answer:
            raise StorageError(
                f"{self.bus.name} refused a request: {answer['error'].get('description')!a}. "
                "Check its storage and limits, then resume the run"
            )
        return answer

    async def put(self, messages: Sequence[tuple[str, bytes]]) -> list[int | Stored]:
        """For each message, its new position, or the message that its subject already had."""
        results: list[int | Stored] = []
        for window in _windows(messages):
            results += await self.bus.run(partial(self._put, window))
        return results

    async def find(self, subjects: Sequence[str]) -> dict[str, Stored]:
        """The last message on each subject that has one. A subject may hold wildcards."""
        return await self.bus.run(partial(self._find, subjects))

    async def subjects(self, pattern: str) -> tuple[list[str], int]:
        """The subjects that match, and the position through which the list is whole, or 0 if it was cut."""
        await self.bus.run(self.require_current)
        info = self.accepted(*await self.call(f"STREAM.INFO.{STREAM}", {"subjects_filter": pattern}))
        names = list(info["state"].get("subjects", ()))
        self.saw(info["state"]["last_seq"])
        return names, info["state"]["last_seq"] if len(names) == info.get("total", 0) else 0

    async def call(self, endpoint: str, *requests: dict[str, Any]) -> list[dict[str, Any]]:
        return await self.bus.run(lambda link: link.call(endpoint, *requests))

    async def _put(self, window: list[tuple[str, bytes]], link: Link) -> list[int | Stored]:
        async with self._outbox.sending(sum(len(data) for _, data in window)):
            replies = await link.ask(window, _FIRST_OF_ITS_SUBJECT)
        answers = [(name, json.loads(reply.data)) for (name, _), reply in zip(window, replies, strict=True)]
        winners = await self._find([name for name, answer in answers if "error" in answer], link)
        results: list[int | Stored] = []
        for name, answer in answers:
            if "error" in answer and name in winners:
                results.append(winners[name])
            elif answer.get("error", {}).get("err_code") in _PASSING_REFUSALS:
                raise UnavailableError(answer["error"]["description"])
            else:
                results.append(self.accepted(answer)["seq"])
                self.saw(answer["seq"])
        return results

    async def _find(self, subjects: Sequence[str], link: Link) -> dict[str, Stored]:
        found = {}
        for start in range(0, len(subjects), _LOOKUPS_IN_FLIGHT):
            window = subjects[start : start + _LOOKUPS_IN_FLIGHT]
            await self.require_current(link)
            answers = await link.call(
                f"STREAM.MSG.GET.{STREAM}", *({"last_by_subj": name} for name in window)
            )
            for name, answer in zip(window, answers, strict=True):
                if answer.get("error", {}).get("err_code") != _NO_MESSAGE:
                    message = self.accepted(answer)["message"]
                    data = base64.b64decode(message.get("data", ""))
                    found[name] = (message["subject"], message["seq"], data)
                    self.saw(message["seq"])
        return found


def _windows(messages: Sequence[tuple[str, bytes]]) -> Iterator[list[tuple[str, bytes]]]:
    window, size = [], 0
    for message in messages:
        window.append(message)
        size += len(message[1])
        if len(window) == _REQUESTS_IN_FLIGHT or size >= PAGE_BYTES:
            yield window
            window, size = [], 0
    if window:
        yield window
