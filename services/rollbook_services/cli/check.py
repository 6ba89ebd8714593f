"""`rollbook check`: verdicts on a user's own triplets and answers."""

from pathlib import Path
from typing import Annotated

import typer

from rollbook.errors import RollbookError
from rollbook.printable import one_line

# A file in another format is broken on every line.
MAX_NAMED_ROWS = 20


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
        rows = broken = 0
        async for result in check_file(file, profile, workers):
            rows += 1
            if isinstance(result, RollbookError):
                broken += 1
                if broken <= MAX_NAMED_ROWS:
                    typer.echo(f"rollbook: {one_line(str(result))}", err=True)
            else:
                print(json.dumps(result), flush=True)
        if broken:
            raise RollbookError(f"{broken} of {rows} rows got no verdict.")

    asyncio.run(print_verdicts())
