"""Settings of the learner. Importing them does not import torch."""

from pydantic import Field

from rollbook.settings import Settings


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
