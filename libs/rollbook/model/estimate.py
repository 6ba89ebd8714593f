"""The memory that the learner and the sampler need, in bytes. docs/deepspeed.md has the formula in words."""

from collections import Counter
from dataclasses import dataclass, field

from rollbook.model.learner_settings import BUCKET_WEIGHTS, LearnerSettings
from rollbook.model.settings import ModelSettings, SamplerSettings
from rollbook.model.shape import Shape

GIB = 1 << 30
# Python and torch on a CPU. On a GPU, CUDA's context, its libraries and the tiles of the head.
_RUNTIME = {"cpu": 5 * GIB // 8, "cuda": 2 * GIB}
# A layer that runs holds this many numbers for each that its products put out.
_IN_FORWARD, _SAVED, _IN_BACKWARD = 1.5, 2.5, 4
# The sampler's pool of pages grows by a quarter at a time.
_POOL_SLACK = 1.25


@dataclass(frozen=True)
class Need:
    """In one place, by what it is for."""

    held: Counter[str] = field(default_factory=Counter)
    """Certain, whatever the batch."""
    passing: Counter[str] = field(default_factory=Counter)
    """At the peak, with a full micro-batch or token budget."""

    @property
    def least(self) -> int:
        return self.held.total()

    @property
    def peak(self) -> int:
        return self.least + self.passing.total()

    def __add__(self, other: "Need") -> "Need":
        return Need(self.held + other.held, self.passing + other.passing)


def in_bfloat16(model: ModelSettings, device: str) -> bool:
    return model.dtype == "bfloat16" or (model.dtype == "auto" and device == "cuda")


@dataclass(frozen=True)
class Estimate:
    shape: Shape
    model: ModelSettings
    device: str

    def rank(self, learner: LearnerSettings) -> Need:
        """On the device of one of the learner's processes."""
        shape, need = self.shape, self._state(learner)[0]
        need.passing["activations"] = self._activations(learner)
        need.passing["runtime"] = _RUNTIME[self.device]
        if learner.zero:
            # The gradients of a layer and the head before they are reduced, and those on their way.
            unreduced = 0 if self.model.lora_rank else shape.layer_weights + 2 * shape.head_weights
            gathered = 3 * shape.layer_weights + 2 * shape.head_weights if learner.zero == 3 else 0
            buckets = 3 * min(BUCKET_WEIGHTS, self._trained)
            need.passing["buffers"] = self._width * (unreduced + gathered) + 4 * buckets
        elif self._width == 2 and not (self.model.lora_rank or learner.recomputes):
            # Each pass keeps its bfloat16 copy of the weights, and a shared prefix has a pass of its own.
            need.passing["buffers"] = 2 * 2 * shape.linear_weights
        return need

    def host(self, learner: LearnerSettings) -> Need:
        """In the main memory of the learner's first node, beside what its ranks' devices hold."""
        need = sum([self._state(learner)[1]] * learner.local_ranks, Need())
        if self.device == "cuda":
            need.passing["runtime"] = learner.local_ranks * _RUNTIME["cuda"]
        if learner.zero or self.device == "cuda":
            loading = learner.local_ranks * (self._width if learner.zero else 4) * self.shape.weights
            if not self._copies_the_model(learner):  # Then it is over before anything is offloaded.
                loading -= need.least
            checkpoint, export = 8 * self._trained, 6 * self.shape.weights
            need.passing["files"] = max(loading, checkpoint, export)
        return need

    def sampler(self, settings: SamplerSettings) -> Need:
        """On its device. A vLLM server is not counted: it takes the share of a GPU that it is told to."""
        if settings.engine == "vllm":
            return Need()
        shape, tokens = self.shape, settings.token_budget
        passing = {
            "buffers": self._width * (shape.linear_weights + shape.head_weights),
            "keys and values": int(_POOL_SLACK * tokens * 2 * shape.layers * shape.key_width * self._width),
            # The prompts that are admitted together may fill the budget, and go through as one pass.
            "activations": int(_IN_FORWARD * tokens * shape.products * self._width),
            "runtime": _RUNTIME[self.device],
        }
        return Need(Counter(weights=self._unsplit_weights), Counter(passing))

    @property
    def _width(self) -> int:
        return 2 if in_bfloat16(self.model, self.device) else 4

    @property
    def _adapters(self) -> int:
        return self.model.lora_rank * self.shape.linear_sides

    @property
    def _trained(self) -> int:
        return self._adapters or self.shape.weights

    @property
    def _unsplit_weights(self) -> int:
        """Without ZeRO they are float32, but for those that LoRA freezes."""
        narrowed = self.shape.linear_weights if self.model.lora_rank else 0
        return 4 * (self.shape.weights + self._adapters - narrowed) + self._width * narrowed

    def _copies_the_model(self, learner: LearnerSettings) -> bool:
        return learner.kl > 0 and not self.model.lora_rank

    def _state(self, learner: LearnerSettings) -> tuple[Need, Need]:
        """What one rank holds on its device, and what it offloads."""
        device, host = Need(), Need()
        copies = self._copies_the_model(learner)
        if not learner.zero:
            device.held.update(weights=self._unsplit_weights, reference=copies * self._unsplit_weights)
            device.held.update(gradients=4 * self._trained, optimiser=8 * self._trained)
            return device, host
        piece = self._trained // learner.ranks
        weights = self._width * (self.shape.weights + self._adapters)
        weights //= learner.ranks if learner.zero == 3 else 1
        (host if learner.offload_parameters else device).held.update(
            weights=weights, reference=copies * weights
        )
        # With the optimiser go the float32 weights that it steps.
        (host if learner.offload_optimizer else device).held.update(gradients=4 * piece, optimiser=12 * piece)
        # Gradients are added up in one buffer and stepped from another, unless DeepSpeed can use the same.
        if learner.offload_optimizer:
            (host if learner.zero == 3 else device).passing["gradients"] = 4 * piece
        elif learner.zero == 2 and self._width == 4:
            device.passing["gradients"] = 4 * piece
        return device, host

    def _activations(self, learner: LearnerSettings) -> int:
        shape, width = self.shape, self._width
        # An adapter's own output is as wide as that of the map beside it.
        products = shape.products * (2 if self.model.lora_rank else 1)
        if learner.recomputes:
            # A shared prefix keeps its keys and values, and their gradients.
            kept = (width if learner.zero else 4) * shape.hidden + 4 * width * shape.key_width * (
                not learner.zero
            )
        elif self.device == "cpu" and width == 4:
            kept = 4 * (shape.hidden + products)
        else:
            kept = int(_SAVED * width * products)
        return learner.micro_batch_tokens * (shape.layers * kept + _IN_BACKWARD * width * products)
