"""The services by name. Each is imported only when it is started, since two of them load torch."""

import importlib
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rollbook.plan import Plan
    from rollbook.runtime.context import Context

DEFAULT_PORTS = {
    "game-master": 50051,
    "proposer": 50052,
    "solver": 50053,
    "executor-sandbox": 50054,
    "sampler": 50055,
    "learner": 50056,
    "search-tool": 50057,
    "rubric-judge": 50058,
    "preference-rm": 50059,
}


def service_main(name: str) -> "Callable[[Context], Coroutine[Any, Any, None]]":
    module = importlib.import_module(f"rollbook_services.{name.replace('-', '_')}.service")
    return module.serve  # type: ignore[no-any-return]


def free_addresses(plan: "Plan") -> dict[str, str]:
    """An address for each service that the run needs."""
    from rollbook.processes import LOOPBACK, free_ports

    names = plan.config.services()
    ports = free_ports(len(names))
    return {name: f"{LOOPBACK}:{port}" for name, port in zip(names, ports, strict=True)}
