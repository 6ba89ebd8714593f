"""Where a service may listen, and how gRPC is told where to call."""

import ipaddress
import re
import socket

from rollbook.errors import RollbookError
from rollbook.runtime.credentials import MAKE_A_TOKEN, TOKEN, read_token

_HOST_AND_PORT = re.compile(r"(\[[^\s\]]+\]|[^\s:/]+):([0-9]{1,5})")


def require_listenable(address: str, options: str = "--port or --host") -> None:
    """gRPC does not say why it could not bind."""
    host, _, port = address.rpartition(":")
    host = host.strip("[]")
    try:
        exposed = not all(ipaddress.ip_address(ip).is_loopback for ip in _ips_of(host))
        if not read_token() and exposed:
            raise RollbookError(
                f"{host} is not loopback, so calls need a token. "
                f"Give every service the same {TOKEN}: {MAKE_A_TOKEN}"
            )
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host, int(port)), family=family).close()
    except (OSError, UnicodeError) as error:
        raise RollbookError(
            f"cannot listen on {address}: {_cause(error)}. Choose another {options}"
        ) from None


def replicas_in(address: str) -> list[tuple[str, int]]:
    replicas = []
    for entry in address.split(","):
        if not (parts := _HOST_AND_PORT.fullmatch(entry.strip())) or not 0 < int(parts[2]) < 2**16:
            raise RollbookError(f"{address!r} is not HOST:PORT, or a list of them with commas between")
        replicas.append((parts[1].strip("[]"), int(parts[2])))
    return replicas


def target_of(address: str) -> str:
    """gRPC looks a single name up again and again. It takes a list only as IP addresses of one family."""
    if address.startswith(("dns:/", "unix:", "ipv4:", "ipv6:")):
        return address
    replicas = replicas_in(address)
    if len(replicas) == 1:
        return f"dns:///{address.strip()}"
    found = []
    for host, port in replicas:
        try:
            found += [f"[{ip if ':' in ip else f'::ffff:{ip}'}]:{port}" for ip in _ips_of(host)]
        except (OSError, UnicodeError) as error:
            raise RollbookError(f"cannot look up {host}: {_cause(error)}. Check {address}") from None
    return f"ipv6:{','.join(found)}"


def _ips_of(host: str) -> list[str]:
    return sorted({str(found[4][0]) for found in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)})


def _cause(error: Exception) -> str:
    return (getattr(error, "strerror", "") or str(error)).partition(" (while")[0].lower()
