"""Serving the page and its API."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

import xxhash
from aiohttp import web

from rollbook.errors import RollbookError
from rollbook_services.dashboard.access import PROBE_PATH, add_headers, guard
from rollbook_services.dashboard.api import Api
from rollbook_services.dashboard.catalogue import open_catalogue

STATIC = Path(__file__).parent / "static"
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


@asynccontextmanager
async def serving(sources: Sequence[str], host: str, port: int, token: str) -> AsyncIterator[int]:
    """Gives the port that it listens on. The logs are read meanwhile."""
    async with open_catalogue(sources) as catalogue:
        app = web.Application(middlewares=[guard(token)])
        app.on_response_prepare.append(add_headers)
        files = [_file_route(file) for file in STATIC.rglob("*") if file.suffix in _TYPES]
        app.add_routes([*Api(catalogue).routes(), *files, web.get(PROBE_PATH, _probe)])
        # A search that its page gave up on leaves the queue.
        runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=1)
        await runner.setup()
        try:
            try:
                await web.TCPSite(runner, host, port).start()
            except (OSError, UnicodeError) as error:
                raise RollbookError(
                    f"cannot listen on {host}, port {port} ({error}): choose another --host or --port"
                ) from None
            yield runner.addresses[0][1]
        finally:
            await runner.cleanup()


async def _probe(request: web.Request) -> web.Response:
    return web.Response(text="ok")


def _file_route(file: Path) -> web.RouteDef:
    """From memory, so that the page loads at once while the threads are busy with a long log."""
    body = file.read_bytes()
    headers = {"ETag": f'"{xxhash.xxh3_64_hexdigest(body)}"', "Cache-Control": "no-cache"}

    async def send(request: web.Request) -> web.Response:
        if request.headers.get("If-None-Match") == headers["ETag"]:
            return web.Response(status=304, headers=headers)
        return web.Response(body=body, content_type=_TYPES[file.suffix], charset="utf-8", headers=headers)

    return web.get(f"/{file.relative_to(STATIC).as_posix()}".removesuffix("index.html"), send)
