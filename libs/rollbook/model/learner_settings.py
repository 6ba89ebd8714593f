"""Settings of the learner. Importing them does not import torch."""

from typing import Literal, Self

from pydantic import Field, model_validator

from rollbook.settings import Settings

# How many weights ZeRO reduces or steps at a time.
BUCKET_WEIGHTS = 1 << 25


class LearnerSettings(Settings):
    learning_rate: float = Field(default=1e-6, ge=0, description="AdamW's constant learning rate.")
    weight_decay: float = Field(default=0.0, ge=0, description="AdamW's weight decay.")
    grad_clip: float = Field(default=1.0, gt=0, description="The largest gradient norm that is applied.")
    clip: float = Field(default=0.2, gt=0, description="PPO's clip range around a ratio of 1.")
    importance_cap: float = Field(default=2.0, ge=1, description="The largest importance weight of a token.")
    kl: float = Field(default=0.0, ge=0, description="Weight of the KL term to the starting policy.")
    entropy: float = Field(default=0.0, ge=0, description="Weight of the entropy bonus.")
    micro_batch_tokens: int = Field(
        default=1024,
        ge=1,
        description="The most tokens in one forward and backward pass; a longer sample goes alone.",
    )
    activation_checkpointing: bool = Field(
        default=False, description="Recompute each layer in the backward pass: slower, in far less memory."
    )
    zero: Literal[0, 2, 3] = Field(
        default=0,
        description="DeepSpeed's ZeRO stage. 2 splits the optimiser and gradients among the ranks, "
        "3 the weights too, and 0 trains in one process without DeepSpeed.",
    )
    ranks: int = Field(default=1, ge=1, le=4096, description="Processes on all nodes together, one to a GPU.")
    nodes: int = Field(default=1, ge=1, description="Machines, each with an equal share of the ranks.")
    offload_optimizer: bool = Field(default=False, description="Keep and step the optimiser in host memory.")
    offload_parameters: bool = Field(
        default=False, description="Keep the weights in host memory until a layer needs them."
    )

    @model_validator(mode="after")
    def _fits_the_stage(self) -> Self:
        if self.offload_parameters and not (self.zero == 3 and self.offload_optimizer):
            raise ValueError("offload_parameters needs learner.zero=3 and learner.offload_optimizer=true")
        if not self.zero and (self.ranks > 1 or self.offload_optimizer):
            raise ValueError("more than one rank, or offload, needs learner.zero=2 or 3")
        if self.ranks % self.nodes:
            raise ValueError("ranks counts those of all nodes, so it must be a multiple of learner.nodes")
        return self

    @property
    def local_ranks(self) -> int:
        return self.ranks // self.nodes

    @property
    def layout(self) -> dict[str, object]:
        """How the work is split. Two layouts round an update differently."""
        return self.model_dump(include={"zero", "ranks", "offload_optimizer", "offload_parameters"})

    @property
    def recomputes(self) -> bool:
        """Under ZeRO 3, a layer's saved activations would keep its gathered weights alive."""
        return self.activation_checkpointing or self.zero == 3
