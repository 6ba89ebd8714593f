"""Who may read, and what a browser may do with the page."""

import hmac
import ipaddress
import re
import secrets
from collections.abc import Awaitable, Callable

from aiohttp import web
from aiohttp.typedefs import Middleware

from rollbook.errors import RollbookError

TOKEN_VARIABLE = "ROLLBOOK_DASHBOARD_TOKEN"
PROBE_PATH = "/healthz"

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def choose_token(host: str, given: str) -> str:
    """Empty only on loopback."""
    if given and not re.fullmatch(r"[!-~]{16,}", given):
        raise RollbookError(f"{TOKEN_VARIABLE} needs 16 or more printable ASCII characters, and no space")
    return given or ("" if is_loopback(host) else secrets.token_urlsafe(24))


def guard(token: str) -> Middleware:
    """With no token, another site could point a name of its own at loopback, so the Host must be local.

    The page's own files hold nothing of a run, and need no token.
    """

    @web.middleware
    async def check(
        request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
    ) -> web.StreamResponse:
        host = re.sub(r":[0-9]*$", "", request.headers.get("Host", ""))
        if not (token or is_loopback(host) or request.path == PROBE_PATH):
            raise web.HTTPForbidden(
                text=f"Open this page as localhost, or start it with {TOKEN_VARIABLE} set."
            )
        offered = request.headers.get("Authorization", "").encode(errors="replace")
        if (
            token
            and request.path.startswith("/api/")
            and not hmac.compare_digest(offered, f"Bearer {token}".encode())
        ):
            raise web.HTTPUnauthorized(text="This needs the token.", headers={"WWW-Authenticate": "Bearer"})
        return await handler(request)

    return check


async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
