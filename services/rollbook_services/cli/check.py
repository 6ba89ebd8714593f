"""`rollbook check`: verdicts on a user's own triplets and answers."""

from pathlib import Path
from typing import Annotated

import typer


def check(
    file: Annotated[
        Path, typer.Argument(help="JSON Lines rows with kind, program, input or inputs, and answer.")
    ],
    profile: Annotated[str, typer.Option(help="The sandbox profile: task or benchmark.")] = "task",
    workers: Annotated[
        int | None, typer.Option(min=1, help="Programs run at once. Default: one a core.")
    ] = None,
) -> None:
    """Validate triplets and verify answers, printing one JSON verdict for each row."""
    import asyncio
    import json

    from rollbook.sandbox.check_file import check_file

    async def print_verdicts() -> None:
        async for verdict in check_file(file, profile, workers):
            print(json.dumps(verdict), flush=True)

    asyncio.run(print_verdicts())
