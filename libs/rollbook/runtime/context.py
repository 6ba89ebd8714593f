"""What a service is started with."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from rollbook.errors import RollbookError

if TYPE_CHECKING:
    from rollbook.artifacts import ArtifactStore
    from rollbook.log.interface import Log
    from rollbook.plan import Plan
    from rollbook.runtime.live_policy import LivePolicy


@dataclass(frozen=True)
class Context:
    listen: str
    """HOST:PORT for the service's own gRPC server."""
    log: Log | None = None
    """Without one, a service only answers calls."""
    plan: Plan | None = None
    """The run that it belongs to. Stateless services may go without, and then work for every run."""
    artifacts: ArtifactStore | None = None
    sampler: str = ""
    """The sampler's HOST:PORT, in which {run} stands for a run's name."""
    policy: LivePolicy | None = None
    """The one copy of the model that sampler and learner share in an embedded run."""
    on_listening: Callable[[str], None] = lambda address: None

    @property
    def run(self) -> str | None:
        return self.plan.run if self.plan else None

    def of_one_run(self, service: str) -> tuple[Log, Plan, ArtifactStore]:
        if not (self.log and self.plan and self.artifacts):
            raise RollbookError(f"the {service} belongs to one run: give it --bus, --run and --artifacts")
        return self.log, self.plan, self.artifacts
