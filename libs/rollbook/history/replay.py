"""Working out every decision again from the recorded facts, with no model, sandbox or network."""

from contextlib import aclosing
from dataclasses import dataclass
from importlib.metadata import version

from rollbook.conductor import Conductor
from rollbook.differences import DivergenceError
from rollbook.log.interface import LogReader
from rollbook.plan import read_plan


@dataclass(frozen=True)
class Replayed:
    events: int
    steps: int
    finished: bool
    failure: Exception | None
    """What the recipe raised where the log ends, as it did in the run itself."""


async def replay(log: LogReader, run: str) -> Replayed:
    """Raises DivergenceError at the first recorded decision that the facts do not give."""
    plan = await read_plan(log, run)
    try:
        return await fold(log, Conductor(plan))
    except DivergenceError as error:
        if plan.package_version != version("rollbook"):
            error.args = (
                f"{error}. Rollbook {plan.package_version} wrote this log, and its rules may differ",
            )
        raise


async def fold(log: LogReader, conductor: Conductor) -> Replayed:
    count = 0
    async with aclosing(log.read(conductor.plan.run)) as pages:
        async for page in pages:
            count += len(page)
            for event in page:
                conductor.evolve(event)
    return Replayed(count, conductor.policy_version, conductor.finished, conductor.failure)
