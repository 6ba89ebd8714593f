"""One worker's share of a work queue, which is a durable pull consumer."""

import asyncio
import json
import logging
from collections.abc import AsyncGenerator
from dataclasses import dataclass

from nats.aio.msg import Msg

from rollbook.errors import BusUnreachableError
from rollbook.log.envelope import DamagedLogError
from rollbook.log.jetstream_codec import unpack
from rollbook.log.jetstream_stream import STREAM, Stream, seq_of, subject
from rollbook.log.nats_link import ForbiddenError, Link
from rollbook.log.wakeup import Wakeup
from rollbook.v1.events_pb2 import Event

logger = logging.getLogger(__name__)

RUN_CONSUMER_IDLE_SECONDS = 24 * 3600
"""The server drops one run's consumer after this long unused. A new one hands out the run's jobs again."""
_BEATS_PER_ACK_WAIT = 4


class Claims:
    def __init__(self, stream: Stream, queue: str, run: str | None, ack_wait: float) -> None:
        self._stream = stream
        self._consumer = f"{queue}@{run}" if run else queue
        self._jobs = subject(run or "*", "*", queue, "*")
        self._idle_seconds = RUN_CONSUMER_IDLE_SECONDS if run else 0
        self._ack_wait = ack_wait
        self._held: dict[int, Msg] = {}
        self._arriving: list[Msg] = []
        self._released = Wakeup()
        self._declared_on: Link | None = None

    async def consume(self, capacity: int, until: asyncio.Event) -> AsyncGenerator["JetStreamDelivery", None]:
        beating = None
        try:
            while not until.is_set():
                if len(self._held) >= capacity:
                    await self._released.mark().wait()
                    continue
                await self._stream.bus.run(lambda link: self._pull(link, capacity - len(self._held)))
                beating = beating or asyncio.create_task(self._keep_alive())  # at the declared pace
                for message in self._hold_arrivals():
                    if until.is_set():
                        await self.settle(message, b"-NAK")
                        continue
                    try:
                        event, _ = await unpack(self._stream, message.subject, seq_of(message), message.data)
                    except DamagedLogError as error:
                        # Workers serve other runs too. Whoever reads this job's run gets the error.
                        logger.error("%s. The job is set aside", error)
                        await self.settle(message, b"+TERM")
                    else:
                        yield JetStreamDelivery(event, message.metadata.num_delivered, message, self)
            while self._held:
                await self._released.mark().wait()
        finally:
            if beating:
                beating.cancel()
            self._hold_arrivals()
            held, self._held = self._held, {}
            await self._stream.bus.tell((message.reply, b"-NAK") for message in held.values())

    def holds(self, message: Msg) -> bool:
        return self._held.get(seq_of(message)) is message

    async def settle(self, message: Msg, verdict: bytes) -> None:
        if self.holds(message):
            del self._held[seq_of(message)]
            self._released.notify()
        await self._stream.bus.run(lambda link: _deliver_verdict(link, message.reply, verdict))

    def _hold_arrivals(self) -> list[Msg]:
        """The new jobs. A server that restarts may hand out again one that is still being worked on."""
        arrivals, self._arriving = self._arriving, []
        return [message for message in arrivals if self._held.setdefault(seq_of(message), message) is message]

    async def _pull(self, link: Link, room: int) -> None:
        declared, self._declared_on = self._declared_on is link, None
        if not declared:
            await self.declare(link)
        await link.pull(f"{STREAM}.{self._consumer}", room, self._arriving)
        self._declared_on = link

    async def declare(self, link: Link) -> None:
        """Create the consumer, or bring its settings up to date. A user that may not takes it as it is."""
        config = {
            "durable_name": self._consumer,
            "filter_subject": self._jobs,
            "deliver_policy": "all",
            "ack_policy": "explicit",
            "ack_wait": round(self._ack_wait * 1e9),
            "max_ack_pending": -1,  # the server's limit is shared among workers, and each has its own
            "max_waiting": 10_000,
            "inactive_threshold": round(self._idle_seconds * 1e9),
        }
        (info,) = await link.call(f"CONSUMER.INFO.{STREAM}.{self._consumer}", {})
        found = info.get("config", {})
        if all(found.get(key, 0) == value for key, value in config.items()):
            return
        try:
            answers = await link.call(
                f"CONSUMER.CREATE.{STREAM}.{self._consumer}", {"stream_name": STREAM, "config": config}
            )
            self._stream.accepted(*answers)
        except ForbiddenError:
            if not found:
                raise BusUnreachableError(
                    f"{self._stream.bus.name} has no queue {self._consumer}, which this user may not create. "
                    "Run `python -m rollbook.log.provision` as the bus's admin"
                ) from None
            self._ack_wait = found["ack_wait"] / 1e9

    async def _keep_alive(self) -> None:
        while True:
            await asyncio.sleep(self._ack_wait / _BEATS_PER_ACK_WAIT)
            if self._held:
                await self._stream.bus.redial()
                await self._stream.bus.tell([(message.reply, b"+WPI") for message in self._held.values()])


async def _deliver_verdict(link: Link, claim: str, verdict: bytes) -> None:
    if verdict.startswith(b"-NAK"):
        await link.ask([(claim, verdict)])
        return
    # A server that forgot the claim in a crash never answers its ack. It answers any progress report,
    # which comes after the ack and so changes nothing.
    await link.publish(claim, verdict)
    await link.ask([(claim, b"+WPI")])


@dataclass
class JetStreamDelivery:
    event: Event
    attempt: int
    _message: Msg
    _claims: Claims

    async def ack(self) -> None:
        await self._claims.settle(self._message, b"+ACK")

    async def retry(self, delay: float) -> None:
        if self._claims.holds(self._message):
            options = json.dumps({"delay": round(delay * 1e9)}) if delay > 0 else ""
            await self._claims.settle(self._message, f"-NAK {options}".strip().encode())
