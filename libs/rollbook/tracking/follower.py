"""Following a log, and handing its events to the trackers."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, aclosing, asynccontextmanager
from pathlib import Path
from typing import Any, Protocol, TypeVar

from rollbook.errors import RollbookError
from rollbook.events import RUN_FINISHED_ID
from rollbook.log.interface import LogReader
from rollbook.printable import one_line
from rollbook.runtime.tasks import cancel_all
from rollbook.tracking.settings import TrackingSettings
from rollbook.tracking.weights_and_biases import wandb_rows
from rollbook.v1.events_pb2 import Event

TENSORBOARD_FOLDER = "tensorboard"

T = TypeVar("T")

logger = logging.getLogger(__name__)


class Tracker(Protocol):
    def write(self, events: Sequence[Event]) -> None:
        """Gets every event of the run, from the first, in log order."""


Opener = Callable[[], AbstractContextManager[Tracker]]


def to_tensorboard(folder: Path, run: str) -> Opener:
    from rollbook.tracking.tensorboard import event_file

    return lambda: event_file(folder, run)


def to_wandb(project: str, run: str, folder: Path | None) -> Opener:
    return lambda: wandb_rows(project, run, folder)


async def track(
    log: LogReader, run: str, open: Opener, *, follow: bool, opened: Callable[[], None] = lambda: None
) -> None:
    """Ends with the run, or, unless it follows, with the log."""
    thread, cleanup = ThreadPoolExecutor(1), ExitStack()

    # One thread, so that a cancelled write ends before the tracker is closed.
    def in_thread(function: Callable[..., T], *args: Any) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(thread, function, *args)

    try:
        tracker = await in_thread(lambda: cleanup.enter_context(open()))
        opened()
        async with aclosing(log.read(run, follow=follow)) as pages:
            async for page in pages:
                await in_thread(tracker.write, page)
                if any(event.id == RUN_FINISHED_ID for event in page):
                    break
    finally:
        await in_thread(cleanup.close)
        thread.shutdown()


@asynccontextmanager
async def tracked(log: LogReader, run: str, settings: TrackingSettings, folder: Path) -> AsyncIterator[None]:
    """Around a block that trains the run in `folder` to its end.

    Weights & Biases has to start, or the user would learn too late that it had not. No later failure of a
    tracker stops the training.
    """
    tasks = []
    try:
        if settings.wandb_project:
            opened = asyncio.get_running_loop().create_future()
            wandb = to_wandb(settings.wandb_project, run, folder)
            tasks.append(asyncio.create_task(_beside_training(log, run, wandb, opened)))
            await opened
        if settings.tensorboard:
            tensorboard = to_tensorboard(folder / TENSORBOARD_FOLDER, run)
            tasks.append(asyncio.create_task(_beside_training(log, run, tensorboard)))
        yield
        await asyncio.gather(*tasks)
    finally:
        await cancel_all(tasks)


async def _beside_training(
    log: LogReader, run: str, open: Opener, opened: asyncio.Future[None] | None = None
) -> None:
    try:
        await track(log, run, open, follow=True, opened=lambda: opened.set_result(None) if opened else None)
    except Exception as error:
        if opened and not opened.done():
            opened.set_exception(error)
        else:
            known = isinstance(error, RollbookError | OSError)
            message = "metrics are no longer tracked (%s): `rollbook track` catches up later"
            logger.warning(message, one_line(str(error)), exc_info=not known)
