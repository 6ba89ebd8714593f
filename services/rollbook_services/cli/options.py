"""Arguments that several commands share."""

from typing import Annotated

import typer

Run = Annotated[
    str, typer.Argument(metavar="RUN", help="A run directory, an exported log, or nats://HOST:PORT/RUN.")
]
Preset = Annotated[str, typer.Argument(metavar="PRESET|FILE.toml", help="Such as azr-cpu.")]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting. May be repeated.")
]
Steps = Annotated[int | None, typer.Option(help="Short for --set steps=N.")]
Bus = Annotated[
    str,
    typer.Option(
        metavar="local|nats|nats://HOST:PORT",
        help="local: one process on SQLite. nats: a process for each service, on a server of its own.",
    ),
]


def with_steps(overrides: list[str] | None, steps: int | None) -> list[str]:
    return [*(overrides or []), *([] if steps is None else [f"steps={steps}"])]
