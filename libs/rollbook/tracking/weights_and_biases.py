"""A run on Weights & Biases, whose id is the run's name.

Row n there is the log's n-th event with metrics. A resumed run asks how many rows there are, and goes on.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from rollbook.errors import RollbookError
from rollbook.tracking.scalars import scalars_of
from rollbook.v1.events_pb2 import Event

if TYPE_CHECKING:
    import wandb


class Rows:
    def __init__(self, run: "wandb.Run") -> None:
        self._run = run
        self._sent_earlier = run.step
        self._row = 0

    def write(self, events: Sequence[Event]) -> None:
        for event in events:
            if event.HasField("run_started"):
                settings = json.loads(event.run_started.config)
                self._run.config.update(settings, allow_val_change=True)  # type: ignore[no-untyped-call]
            elif scalars := scalars_of(event):
                if self._row >= self._sent_earlier:
                    self._run.log({**scalars.values, "step": scalars.step}, step=self._row, commit=True)
                self._row += 1


@contextmanager
def wandb_rows(project: str, run: str, folder: Path | None) -> Iterator[Rows]:
    """The client keeps its files under `folder`, or else where it does by default."""
    try:
        import wandb
    except ImportError:
        raise RollbookError("Weights & Biases is not installed: pip install 'rollbook[wandb]'") from None
    try:
        # Only what the log holds is sent: no console output, code, or facts about this machine.
        settings = wandb.Settings(
            console="off",
            silent=True,
            disable_code=True,
            disable_git=True,
            x_disable_meta=True,
            x_disable_stats=True,
            x_save_requirements=False,
        )
        remote = wandb.init(project=project, id=run, name=run, resume="allow", dir=folder, settings=settings)
    except wandb.Error as error:
        raise RollbookError(
            f"cannot start Weights & Biases ({error}): correct that, or set WANDB_MODE=offline"
        ) from None
    with remote:
        remote.define_metric("*", step_metric="step")
        yield Rows(remote)
