"""A run's `[world]` table. With it, the run first makes whatever the search recipe lacks."""

from pydantic import Field

from rollbook.settings import Settings


class WorldSettings(Settings):
    people: int = Field(default=200, ge=8, le=5_000)
    """In each of the three regions: one for SFT, one for RL and one held out."""
    sft_steps: int = Field(default=16, ge=0)
    """Zero skips SFT."""
    sft_batch: int = Field(default=8, ge=1)
    sft_learning_rate: float = Field(default=1e-4, gt=0)
    preference_pairs: int = Field(default=64, ge=16)
    preference_layers: int = Field(default=0, ge=0)
    """How many of the model's layers the preference model keeps. Zero keeps all."""
