"""Make a bus ready for services that may not create anything: the stream, and the executors' queue.

It waits for the bus at $ROLLBOOK_BUS to come up, and may be run again at any time.
"""

import argparse
import asyncio
import os
import sys

from rollbook.errors import RollbookError
from rollbook.events import EXECUTOR
from rollbook.log.jetstream import JetStreamLog

_START_SECONDS = 300


async def provision(url: str, *, only_wait: bool = False) -> None:
    log = await JetStreamLog.connect(url, start_wait=_START_SECONDS)
    try:
        if not only_wait:
            await log.provision([EXECUTOR])
    finally:
        await log.close()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m rollbook.log.provision", description=__doc__)
    parser.add_argument("--wait", action="store_true", help="as any user, only wait until the stream exists")
    only_wait = parser.parse_args().wait
    if not (url := os.environ.get("ROLLBOOK_BUS")):
        sys.exit("set ROLLBOOK_BUS to the bus's URL")
    try:
        asyncio.run(provision(url, only_wait=only_wait))
    except RollbookError as problem:
        sys.exit(str(problem))
    print("the bus is ready")


if __name__ == "__main__":
    main()
