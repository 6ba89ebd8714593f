"""Showing progress: a line for each step, and on a terminal a live bar below them."""

import sys
from collections.abc import Callable, Iterator
from contextlib import aclosing, contextmanager

from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from rollbook.events import LEARNER, RUN_FINISHED_ID
from rollbook.history.seek import seq_before_round
from rollbook.log.interface import Log
from rollbook.plan import Plan
from rollbook.printable import one_line
from rollbook_services.cli.progress import Progress


async def show_progress(log: Log, plan: Plan, on_progress: Callable[[], None] = lambda: None) -> None:
    """Returns when the run finishes."""
    earlier = await log.last_seq(plan.run)
    version = 0
    async for page in log.read(plan.run, producer=LEARNER):
        version = max(version, *(event.policy_updated.version for event in page))
    progress = Progress(plan.config.steps, version)
    after = min(earlier, await seq_before_round(log, plan.run, version + 1 if version else 0))
    with _printer(progress) as say:
        async with aclosing(log.read(plan.run, after=after, follow=True)) as pages:
            async for page in pages:
                for event in page:
                    if event.id == RUN_FINISHED_ID:
                        return
                    if not event.HasField("epoch_claimed"):
                        on_progress()
                    was_preparing = progress.preparing
                    report = progress.see(event, live=event.seq > earlier)
                    if was_preparing and not progress.preparing and progress.preparation():
                        say(f"seeded: {progress.preparation()}")
                    if report:
                        figures = "  ".join(f"{name} {value}" for name, value in report.figures.items())
                        say(
                            one_line(
                                f"step {report.step}/{progress.steps}  {figures}  left {progress.time_left()}"
                            )
                        )


@contextmanager
def _printer(progress: Progress) -> Iterator[Callable[[str], None]]:
    if not sys.stdout.isatty():
        yield lambda line: print(line, flush=True)
        return
    spinner = Spinner("dots")

    def status() -> RenderableType:
        if progress.preparing:
            words = f"seeding: {progress.preparation() or progress.activity}"
        else:
            step = min(progress.version + 1, progress.steps)
            words = f"step {step}/{progress.steps}: {progress.activity}, {progress.time_left()} left"
        row = Table.grid(padding=(0, 1))
        row.add_row(spinner, ProgressBar(progress.steps, progress.version, width=24), Text(words))
        return row

    with Live(console=Console(), get_renderable=status, refresh_per_second=4, transient=True) as live:
        yield lambda line: live.console.print(Text(line), soft_wrap=True)
