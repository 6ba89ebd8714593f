"""The serve command: one service in this process."""

import logging
from typing import Annotated

import typer

from rollbook.errors import RollbookError
from rollbook_services.cli.options import Overrides
from rollbook_services.cli.services import DEFAULT_PORTS, service_main


def serve(
    service: Annotated[str, typer.Argument(help=", ".join(DEFAULT_PORTS))],
    host: Annotated[
        str, typer.Option(help="Calls are not authenticated, so choose with care.")
    ] = "127.0.0.1",
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="0 takes any free port. [default: 50051 to 50059]")
    ] = None,
    bus: Annotated[
        str | None,
        typer.Option(envvar="ROLLBOOK_BUS", metavar="URL", help="Without one, it only answers calls."),
    ] = None,
    run: Annotated[
        str | None, typer.Option(help="The run to work for. Stateless services default to all.")
    ] = None,
    artifacts: Annotated[
        str | None, typer.Option(metavar="DIR|URL", help="Where the run keeps weights.")
    ] = None,
    sampler: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="{run} in it stands for the run's name.")
    ] = f"127.0.0.1:{DEFAULT_PORTS['sampler']}",
    search_tool: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="For the solver. It takes {run} too.")
    ] = f"127.0.0.1:{DEFAULT_PORTS['search-tool']}",
    config: Annotated[
        str | None,
        typer.Option(
            metavar="PRESET|FILE.toml",
            help="The game-master starts a new run with it. Others use it in place of --run.",
        ),
    ] = None,
    overrides: Overrides = None,
) -> None:
    """Run one service, with gRPC reflection and health."""
    import asyncio
    from contextlib import AsyncExitStack, suppress

    from rollbook.runtime.context import Context
    from rollbook.runtime.rpc import require_free
    from rollbook.runtime.tasks import Interrupted, until_signal
    from rollbook_services.cli.attach import attach

    if service not in DEFAULT_PORTS:
        raise RollbookError(f"unknown service {service!r}: choose from {', '.join(DEFAULT_PORTS)}")
    listen = f"{f'[{host}]' if ':' in host else host}:{DEFAULT_PORTS[service] if port is None else port}"
    require_free(listen)  # Now, and not after the model has loaded.
    for package in ("rollbook", "rollbook_services"):
        logging.getLogger(package).setLevel(logging.INFO)

    async def attach_and_serve() -> None:
        async with AsyncExitStack() as cleanup:
            log, plan, store = await attach(cleanup, service, bus, run, artifacts, config, overrides or [])
            context = Context(listen, log, plan, store, sampler, search_tool, run=run, on_listening=announce)
            await service_main(service)(context)

    def announce(address: str) -> None:
        print(f"{service} is listening on {address}", flush=True)

    with suppress(Interrupted):
        asyncio.run(until_signal(attach_and_serve()))
