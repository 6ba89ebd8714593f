"""What a recipe is: a pure `decide` that plays a round, and a pure `evolve` that remembers it."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Generic, TypeVar

from rollbook.errors import RollbookError
from rollbook.events import EXECUTOR, PROPOSER, SOLVER
from rollbook.recipes.round import Batch, Play, Round
from rollbook.settings import Settings
from rollbook.v1.events_pb2 import Event

Row = dict[str, Any]
"""One item of a recipe's input. It must survive as JSON."""


def imported(path: str, what: str) -> Any:
    """The user's own object, named as `package.module:name`."""
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise RollbookError(
            f"cannot import the {what} {path}: {error}. Install it or set PYTHONPATH"
        ) from None


class RecipeSettings(Settings):
    """The `[recipe]` table. Each recipe adds its own fields."""

    name: str


S = TypeVar("S", bound=RecipeSettings)
M = TypeVar("M")


class Recipe(ABC, Generic[S, M]):
    """Live running, recovery, replay and rescoring all call these same methods.

    So they may depend only on the settings, the inputs, the memory, the outcomes of jobs and
    `round.random`: never on files, the clock or anything kept on `self`.
    """

    settings_type: ClassVar[type[RecipeSettings]] = RecipeSettings
    memory_type: ClassVar[Any] = None
    """The type of what is remembered between rounds. Snapshots store it as JSON, through pydantic."""
    input_settings: ClassVar[tuple[str, ...]] = ()
    """The settings that `read_inputs` uses. A fork keeps its inputs, so it may not change them."""

    def __init__(self, settings: S, inputs: Mapping[str, list[Row]]) -> None:
        self.settings = settings
        self.inputs = inputs

    @classmethod
    def workers(cls, settings: S) -> tuple[str, ...]:
        """The services that its jobs need, besides the game-master, the sampler and the learner."""
        return PROPOSER, SOLVER, EXECUTOR

    @classmethod
    def read_inputs(cls, settings: S) -> dict[str, list[Row]]:
        """Read the user's files, once, before the run starts. The rows go into the log."""
        return {}

    def first_memory(self) -> M | None:
        return None

    def prepare(self, round: Round) -> Play[M | None]:
        """Override this instead if the first memory needs jobs. It plays round 0, which trains nothing."""
        yield from ()
        return self.first_memory()

    @abstractmethod
    def decide(self, round: Round, memory: M) -> Play[Batch]:
        """Play one round: hand out jobs, `yield` to wait for them all, and return the batch to train on."""

    def evolve(self, memory: M, events: Iterable[Event]) -> M:
        """The memory after a round's events. Leave `memory` unchanged: an open round may be reading it."""
        return memory
