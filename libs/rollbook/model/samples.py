"""What goes into an update and what comes of it. Importing them does not import torch."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rollbook.model.tree import Ids


@dataclass(frozen=True)
class Sample:
    prompt_ids: Sequence[int]
    token_ids: Sequence[int]
    # The sampler's, after the temperature.
    logprobs: Sequence[float]
    temperature: float
    advantage: float
    # Multiplies the loss of each of its tokens.
    weight: float
    objective: str = "clipped"
    # [start, end) of each stretch of `token_ids` that the model did not write.
    masked: Sequence[tuple[int, int]] = ()
    # The tokens that the sampler chose among. Empty for the whole vocabulary.
    allowed: Sequence[int] = ()

    def trained(self) -> Ids:
        """Positions in `token_ids`."""
        kept = np.ones(len(self.token_ids), bool)
        for start, end in self.masked:
            kept[start:end] = False
        return np.flatnonzero(kept)


@dataclass(frozen=True)
class Update:
    """With the same micro-batches and threads, the same CPU repeats the update bit for bit."""

    micro_batches: list[list[int]]
    threads: int
    metrics: dict[str, float]
