"""`rollbook dashboard`."""

import os
import socket
from contextlib import suppress
from typing import Annotated

import typer

from rollbook.errors import RollbookError

_RUNS_HELP = (
    "Run directories, exported logs, nats://HOST:PORT/RUN, or nats://HOST:PORT for all its runs. "
    "By default, the bus at $ROLLBOOK_BUS."
)
_HOST_HELP = "Beyond loopback, readers need $ROLLBOOK_DASHBOARD_TOKEN, or the token that is printed."


def dashboard(
    runs: Annotated[list[str] | None, typer.Argument(metavar="RUN...", help=_RUNS_HELP)] = None,
    host: Annotated[str, typer.Option(help=_HOST_HELP)] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8050,
) -> None:
    """Serve a read-only page about runs, live or finished: curves, rollouts, rewards and timing."""
    import asyncio

    from rollbook.runtime.tasks import Interrupted, forever, until_signal
    from rollbook_services.dashboard.access import TOKEN_VARIABLE, choose_token
    from rollbook_services.dashboard.server import serving

    sources = runs or os.environ.get("ROLLBOOK_BUS", "").split()
    if not sources:
        raise RollbookError("name a run, as in `rollbook dashboard runs/first`, or set ROLLBOOK_BUS")
    given = os.environ.get(TOKEN_VARIABLE, "").strip()
    token = choose_token(host, given)

    async def serve() -> None:
        async with serving(sources, host, port, token) as bound:
            name = socket.gethostname() if host in ("", "0.0.0.0", "::") else host
            address = f"http://{f'[{name}]' if ':' in name else name}:{bound}/"
            if given:  # It stays out of the output, which a cluster keeps.
                address += f" with the token in {TOKEN_VARIABLE}"
            elif token:
                address += f"#token={token}"
            print(f"the dashboard is at {address}", flush=True)
            await forever()

    with suppress(Interrupted):
        asyncio.run(until_signal(serve()))
