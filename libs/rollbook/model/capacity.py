"""Whether a run fits this machine's memory. Only what is certain to be needed can refuse it."""

import json
import logging
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from rollbook.errors import RollbookError
from rollbook.model.estimate import GIB, Estimate, Need
from rollbook.model.hub import config_folder
from rollbook.model.learner_settings import LearnerSettings
from rollbook.model.settings import ModelSettings, SamplerSettings
from rollbook.model.shape import read_shape

# A model no wider than this is not worth the seconds that it takes to import torch and size it up.
_TOY_WIDTH = 256
# A container's own limit, under versions 2 and 1 of cgroups.
_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))
_MAIN_MEMORY = "main memory"

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Machine:
    memory: int
    gpus: int = 0
    gpu_memory: int = 0

    @classmethod
    def here(cls, model: ModelSettings) -> Self:
        """With the GPUs that these settings would use. Swap counts as memory."""
        import torch

        from rollbook.model.policy import choose_device

        info = dict(re.findall(r"(\w+): +(\d+) kB", Path("/proc/meminfo").read_text()))
        limits = [
            int(text) for file in _LIMITS if file.exists() and (text := file.read_text().strip()).isdigit()
        ]
        memory = min([int(info["MemTotal"]) << 10, *limits]) + (int(info["SwapTotal"]) << 10)
        if choose_device(model).type == "cpu":
            return cls(memory)
        return cls(memory, torch.cuda.device_count(), torch.cuda.get_device_properties(0).total_memory)


@dataclass(frozen=True)
class Load:
    """What a run puts on one machine."""

    estimate: Estimate
    learner: LearnerSettings
    sampler: SamplerSettings | None
    """None if it is elsewhere."""
    one_process: bool = False

    def places(self, machine: Machine) -> Iterator[tuple[str, Need, int]]:
        """The name of each, its need and its size."""
        rank, host = self.estimate.rank(self.learner), self.estimate.host(self.learner)
        sampler = self.estimate.sampler(self.sampler) if self.sampler else Need()
        if self.one_process and not self.learner.zero:  # They share the weights, and take turns.
            rank, sampler = Need(rank.held, max(rank.passing, sampler.passing, key=Counter.total)), Need()
        if not machine.gpus:
            yield _MAIN_MEMORY, sum([rank] * self.learner.local_ranks, host + sampler), machine.memory
            return
        if self.learner.zero and spare_gpus(machine.gpus, self.learner.local_ranks):
            yield "the sampler's GPU", sampler, machine.gpu_memory
            sampler = Need()
        yield "a GPU", rank + sampler, machine.gpu_memory
        yield _MAIN_MEMORY, host, machine.memory

    def require_fit(self, machine: Machine) -> None:
        places = list(self.places(machine))
        for place, need, size in places:
            if need.least > size:
                raise RollbookError(
                    f"this run needs at least {_gib(need.least)} of {place}, which has {_gib(size)}. "
                    f"{self._advice(machine)}"
                )
        for place, need, size in places:
            if need.peak > size:
                logger.warning(
                    "this run may need %s of %s, which has %s. %s",
                    *(_gib(need.peak), place, _gib(size), self._advice(machine)),
                )

    def _advice(self, machine: Machine) -> str:
        for words, load in self._lighter(machine):
            if all(need.peak <= size for _, need, size in load.places(machine)):
                return f"It would fit with {words}"
        sampler = ", sampler.engine=vllm" if machine.gpus and self.sampler else ""
        return (
            f"Choose a smaller model.name{sampler} or more learner.nodes: `rollbook memory` shows the parts"
        )

    def _lighter(self, machine: Machine) -> Iterator[tuple[str, "Load"]]:
        """Other settings, starting with those that change the least. LoRA changes what is learnt."""
        leaner: dict[str, object] = {"activation_checkpointing": True}
        changes: list[dict[str, object]] = [{}, leaner]
        # All the GPUs, or all but the sampler's.
        counts = [count for count in (machine.gpus, machine.gpus - 1) if count > 0]
        for split in (
            {"zero": 2},
            {"zero": 3},
            {"zero": 2, "offload_optimizer": True},
            {"zero": 3, "offload_optimizer": True, "offload_parameters": True},
        ):
            changes += [leaner | split | {"ranks": count * self.learner.nodes} for count in counts]
        models = [self.estimate.model]
        models += [] if models[0].lora_rank else [models[0].model_copy(update={"lora_rank": 16})]
        for model in models:
            for change in changes:
                learner = self.learner.model_copy(update=change)
                if learner.offload_parameters and learner.zero != 3:
                    continue
                for sampler in _smaller_budgets(self.sampler):
                    load = Load(replace(self.estimate, model=model), learner, sampler, self.one_process)
                    yield " ".join(load._differences(self)), load

    def _differences(self, old: "Load") -> Iterator[str]:
        tables = {
            "model": (self.estimate.model, old.estimate.model),
            "learner": (self.learner, old.learner),
            "sampler": (self.sampler, old.sampler),
        }
        for table, (ours, theirs) in tables.items():
            for name, value in ours or ():
                if value != getattr(theirs, name):
                    yield f"--set {table}.{name}={json.dumps(value)}"


def spare_gpus(gpus: int, local_ranks: int) -> int:
    if gpus < local_ranks:
        raise RollbookError(
            f"the learner's {local_ranks} ranks on this machine need a GPU each, and it has {gpus}. "
            "Lower learner.ranks, or raise learner.nodes"
        )
    return gpus - local_ranks


def require_room(
    model: ModelSettings,
    learner: LearnerSettings,
    sampler: SamplerSettings | None = None,
    *,
    one_process: bool = False,
) -> None:
    """Refuse a run that cannot fit here, and warn of one that may not."""
    folder, shape = config_folder(model), None
    # Loading the model says what is wrong with one that cannot be sized up.
    with suppress(RollbookError, OSError, ValueError, TypeError, AttributeError):
        config = json.loads((folder / "config.json").read_bytes())
        # Quantised weights take less than the estimate holds to be certain.
        if config.get("hidden_size", _TOY_WIDTH + 1) > _TOY_WIDTH and "quantization_config" not in config:
            shape = read_shape(folder)
    if shape:
        machine = Machine.here(model)
        estimate = Estimate(shape, model, "cuda" if machine.gpus else "cpu")
        Load(estimate, learner, sampler, one_process).require_fit(machine)


def _smaller_budgets(sampler: SamplerSettings | None) -> Iterator[SamplerSettings | None]:
    """Down to the default, below which long samples may not fit."""
    yield sampler
    while sampler and sampler.token_budget >= 2 * SamplerSettings().token_budget:
        yield (sampler := sampler.model_copy(update={"token_budget": sampler.token_budget // 2}))


def _gib(size: int) -> str:
    return f"{size / GIB:.1f} GiB"
