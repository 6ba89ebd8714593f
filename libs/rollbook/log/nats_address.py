"""A bus's URL: one or more servers, their credentials, and TLS."""

import asyncio
import os
import re
import socket
import ssl
from dataclasses import dataclass
from urllib.parse import urlsplit

from rollbook.errors import RollbookError

_DEFAULT_PORT = 4222
_URL = re.compile(r"(?s)(?P<scheme>\w+://)?(?P<credentials>.*@)?(?P<places>[^/]*)/*(?P<run>.*)")


@dataclass(frozen=True)
class Server:
    scheme: str
    credentials: str
    place: str

    def host_and_port(self) -> tuple[str, int]:
        parts = urlsplit(f"//{self.place}")
        return parts.hostname or "", parts.port or _DEFAULT_PORT

    def is_same_as(self, other: "Server") -> bool:
        try:
            return self.scheme == other.scheme and self.host_and_port() == other.host_and_port()
        except ValueError:
            return False

    async def urls(self) -> list[tuple[str, str]]:
        """A URL for each address that its name has now, with the name that a certificate must bear."""
        try:
            host, port = self.host_and_port()
            found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
        except (OSError, ValueError):
            return []
        # Sorted, so that a name server that shuffles them does not upset taking them in turn.
        ips = sorted({f"[{ip}]" if ":" in (ip := str(address[0])) else ip for *_, address in found})
        return [(f"{self.scheme}{self.credentials}{ip}:{port}", host) for ip in ips]


def servers_in(url: str) -> list[Server]:
    """Commas join whole URLs, or hosts that share a scheme and credentials."""
    return [
        Server(parts["scheme"] or "nats://", parts["credentials"] or "", place.strip())
        for parts in map(_parts_of, re.split(r",\s*(?=\w+://)", url))
        for place in parts["places"].split(",")
    ]


def without_credentials(url: str) -> str:
    servers = servers_in(url)
    return servers[0].scheme + ",".join(server.place for server in servers)


def with_credentials(url: str) -> str:
    """A server that has none takes those that $ROLLBOOK_BUS gives it, which keeps them off a command line."""
    known, urls = servers_in(os.environ.get("ROLLBOOK_BUS", "")), []
    for server in servers_in(url):
        lent = next((other.credentials for other in known if server.is_same_as(other)), "")
        urls.append(f"{server.scheme}{server.credentials or lent}{server.place}")
    return ",".join(urls)


def bus_and_run(url: str) -> tuple[str, str]:
    """Splits nats://HOST:PORT/RUN. The run may be absent."""
    *earlier, last = re.split(r"(,\s*)(?=\w+://)", url)
    parts = _parts_of(last)
    return "".join(earlier) + last[: parts.end("places")], parts["run"].strip("/")


def tls_context() -> ssl.SSLContext | None:
    """None if no variable is set. A tls:// URL is then checked against the system's authorities."""
    ca, cert, key = (os.environ.get(f"ROLLBOOK_NATS_{name}") or None for name in ("CA", "CERT", "KEY"))
    if not (ca or cert):
        return None
    try:
        context = ssl.create_default_context(cafile=ca)
        if cert:
            context.load_cert_chain(cert, key)
    except OSError as error:
        raise RollbookError(
            f"cannot load the bus's TLS files: {error.strerror}. "
            "Set ROLLBOOK_NATS_CA, ROLLBOOK_NATS_CERT and ROLLBOOK_NATS_KEY to PEM files, or unset them"
        ) from None
    return context


def _parts_of(url: str) -> re.Match[str]:
    parts = _URL.fullmatch(url)
    assert parts  # every part is optional
    return parts
