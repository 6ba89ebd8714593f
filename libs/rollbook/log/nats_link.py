"""One connection to a NATS server.

The client's own reconnection is off. It would send what it had buffered ahead of what the dead server
had dropped, and so reorder appends. Here a lost connection fails all that was sent on it.
"""

import asyncio
import itertools
import json
import re
import ssl
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.errors import Error as NatsError
from nats.errors import SecureConnWantedError

from rollbook.errors import StorageError
from rollbook.log.envelope import PAGE_BYTES

_CONNECT_SECONDS = 3
_PULL_SECONDS = 2
_FAREWELL_SECONDS = 1
_VIOLATION = re.compile(r'permissions violation for (publish|subscription) to "([^"]*)"')

_Reply = asyncio.Future[Msg | Exception]


class UnavailableError(Exception):
    """The bus did not serve a request, but may serve it later."""

    def __init__(self, problem: str, advice: str = "Check the URL, and that JetStream runs there") -> None:
        super().__init__(problem)
        self.advice = advice


class NoServerError(UnavailableError):
    def __init__(self) -> None:
        super().__init__("no NATS server answers")


class ForbiddenError(StorageError):
    """The user lacks a permission, so trying again cannot help."""


PASSING_FAULTS = (UnavailableError, NatsError, OSError)


def _status_of(message: Msg) -> str:
    """The code of a notice from the server itself, or "" for an ordinary message."""
    return message.headers.get("Status", "") if message.headers else ""


def _why_not_open(error: Exception, encrypted: bool) -> UnavailableError:
    # The client's own words may quote the URL, password and all.
    if "authorization" in str(error).lower():
        return UnavailableError("credentials refused", "Put the right user and password in the URL")
    if isinstance(error, ssl.SSLCertVerificationError):
        return UnavailableError(
            f"its certificate is not trusted ({error.verify_message})",
            "Set ROLLBOOK_NATS_CA to its authority's certificate, and use a host name that it covers",
        )
    # A server that wants another certificate from the client says so after the handshake, or just hangs up.
    if isinstance(error, ssl.SSLError) or (encrypted and not isinstance(error, TimeoutError)):
        return UnavailableError("TLS failed", "Check ROLLBOOK_NATS_CERT and ROLLBOOK_NATS_KEY")
    if isinstance(error, SecureConnWantedError):
        return UnavailableError("it offers no TLS", "Turn TLS on there, or use nats://")
    return NoServerError()


class _Client(Client):
    @property
    def clustered(self) -> bool:
        return "cluster" in self._server_info

    @property
    def encrypted(self) -> bool:
        return self._transport_encrypted

    async def _close(self, status: int, do_cbs: bool = True) -> None:
        try:
            await super()._close(status, do_cbs)
        except OSError:
            # Its last flush met a reset socket, and it stopped short of its clean-up and callbacks.
            self._status = Client.DISCONNECTED
            await super()._close(status, do_cbs)

    async def _process_msg(self, sid: int, subject: bytes, reply: bytes, data: bytes, headers: bytes) -> None:
        # A stored message, which has a reply subject, may hold bytes that would end the client's reading.
        # Its headers do not matter, and parsing them would slow reading by a fifth.
        subject = subject.decode(errors="replace").encode()
        await super()._process_msg(sid, subject, reply, data, b"" if reply else headers)


class Link:
    """One connection, from its opening to its loss."""

    def __init__(self, answer_seconds: float) -> None:
        self._client = _Client()
        self._answer_seconds = answer_seconds
        self._inbox = self._client.new_inbox()
        self._numbers = itertools.count()
        self._awaited: dict[str, tuple[str, _Reply]] = {}
        """By reply subject, each request's subject and its future."""
        self._closing: asyncio.Task[None] | None = None
        self._deaf: ForbiddenError | None = None

    @property
    def alive(self) -> bool:
        return self._closing is None and bool(self._client.is_connected)

    @property
    def max_payload(self) -> int:
        return int(self._client.max_payload)

    @property
    def clustered(self) -> bool:
        return self._client.clustered

    async def open(self, url: str, host: str, tls: ssl.SSLContext | None) -> None:
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                await self._client.connect(
                    url,
                    tls=tls,
                    tls_hostname=host,
                    allow_reconnect=False,
                    max_reconnect_attempts=1,
                    reconnect_time_wait=0,
                    pending_size=0,  # so that publishing never yields; callers bound what they send
                    error_cb=self._on_error,
                    closed_cb=self._on_closed,
                )
            await self._client.subscribe(f"{self._inbox}.*", cb=self._on_reply)
        except BaseException as error:
            await self.close()
            if not isinstance(error, Exception):
                raise
            raise _why_not_open(error, self._client.encrypted) from None

    async def publish(self, subject: str, data: bytes) -> None:
        await self._client.publish(subject, data)

    async def ask(
        self, requests: Iterable[tuple[str, bytes]], headers: dict[str, str] | None = None
    ) -> list[Msg]:
        """Send every request, in order, before waiting for the replies."""
        pending = {}
        try:
            for subject, data in requests:
                inbox, pending_reply = self._expect(subject)
                pending[inbox] = pending_reply
                await self._client.publish(subject, data, reply=inbox, headers=headers)
            return [await self._reply(future) for future in pending.values()]
        finally:
            for inbox in pending:
                del self._awaited[inbox]

    async def call(self, endpoint: str, *requests: dict[str, Any]) -> list[dict[str, Any]]:
        """Requests to the JetStream API. A refusal comes back under "error"."""
        replies = await self.ask(
            (f"$JS.API.{endpoint}", json.dumps(request).encode()) for request in requests
        )
        answers = [json.loads(reply.data) for reply in replies]
        for answer in answers:
            if answer.get("error", {}).get("code") == 503:
                raise UnavailableError(answer["error"]["description"])
        return answers

    async def pull(self, consumer: str, count: int, into: list[Msg]) -> None:
        """Add up to `count` of a consumer's messages to `into`, waiting a while only if it has none.

        If this fails or is cancelled, `into` still gets every message that arrived.
        """
        subject = f"$JS.API.CONSUMER.MSG.NEXT.{consumer}"
        key, ended = self._expect(subject)

        async def on_message(message: Msg) -> None:
            if message.reply:
                into.append(message)
            if (not message.reply or len(into) >= count) and not ended.done():
                ended.set_result(message)

        request = {
            "batch": count,
            "max_bytes": max(PAGE_BYTES, 2 * self.max_payload),
            "no_wait": True,
            "expires": _PULL_SECONDS * 10**9,
        }
        try:
            inbox = await self._client.subscribe(self._client.new_inbox(), cb=on_message)
            try:
                await self._client.publish(subject, json.dumps(request).encode(), reply=inbox.subject)
                await asyncio.wait([ended], timeout=_PULL_SECONDS + self._answer_seconds)
            finally:
                with suppress(*PASSING_FAULTS):
                    async with asyncio.timeout(_FAREWELL_SECONDS):
                        await (inbox.unsubscribe() if ended.done() else inbox.drain())
        finally:
            del self._awaited[key]
        if not into and _status_of(await self._reply(ended, 0)) not in ("404", "408"):
            raise UnavailableError("a consumer was interrupted")

    async def close(self) -> None:
        self._abandon()
        if self._closing:
            await asyncio.shield(self._closing)

    def _expect(self, subject: str) -> tuple[str, _Reply]:
        """A reply subject, and the future of the reply or of the reason why none will come."""
        if self._deaf:
            raise self._deaf
        if not self.alive:
            raise UnavailableError("the connection was lost")
        inbox = f"{self._inbox}.{next(self._numbers)}"
        future: _Reply = asyncio.get_running_loop().create_future()
        self._awaited[inbox] = subject, future
        return inbox, future

    async def _reply(self, future: _Reply, seconds: float | None = None) -> Msg:
        if not future.done():
            await asyncio.wait([future], timeout=self._answer_seconds if seconds is None else seconds)
        if not future.done():
            self._abandon()
            raise UnavailableError("no answer")
        reply = future.result()
        if isinstance(reply, Exception):
            raise reply
        if _status_of(reply) in ("429", "503"):
            raise UnavailableError("JetStream is not serving")
        return reply

    def _abandon(self) -> None:
        self._closing = self._closing or asyncio.create_task(self._close_client())
        for _, future in self._awaited.values():
            if not future.done():
                future.set_result(self._deaf or UnavailableError("the connection was lost"))

    async def _close_client(self) -> None:
        with suppress(Exception):  # a client that never connected fails in several ways
            async with asyncio.timeout(_FAREWELL_SECONDS):
                await self._client.close()

    async def _on_reply(self, reply: Msg) -> None:
        _, future = self._awaited.get(reply.subject, ("", None))
        if future and not future.done():
            future.set_result(reply)

    async def _on_error(self, error: Exception) -> None:
        """A request that the user may not send gets no reply, but only this notice, in lower case."""
        if not (violation := _VIOLATION.search(str(error))):
            return
        if violation[1] == "subscription":
            self._deaf = ForbiddenError("the bus does not let this user hear replies. Allow it _INBOX.>")
            self._abandon()
            return
        for subject, future in self._awaited.values():
            if subject.lower() == violation[2] and not future.done():
                advice = "Give each service its own user, or widen this one's permissions"
                future.set_result(ForbiddenError(f"the bus does not let this user send {subject}. {advice}"))

    async def _on_closed(self) -> None:
        self._abandon()
