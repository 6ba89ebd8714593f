"""What a service is started with."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from rollbook.runtime.lifecycle import Lifecycle
from rollbook.telemetry.tracing import Tracer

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
    """Stateless services need none."""
    artifacts: ArtifactStore | None = None
    sampler: str = ""
    """The sampler's HOST:PORT or a list of them, in which {run} stands for a run's name."""
    search_tool: str = ""
    """Likewise."""
    policy: LivePolicy | None = None
    """The one copy of the model that sampler and learner share in an embedded run."""
    run: str | None = None
    """The one run that a stateless service works for. Without it, it takes the jobs of every run."""
    on_listening: Callable[[str], None] = lambda address: None
    service: str = ""
    """Its name, in metrics."""
    lifecycle: Lifecycle = field(default_factory=Lifecycle)
    tracer: Tracer = field(default_factory=Tracer)

    def of_one_run(self) -> tuple[Log, Plan, ArtifactStore]:
        assert self.log and self.plan and self.artifacts
        return self.log, self.plan, self.artifacts
