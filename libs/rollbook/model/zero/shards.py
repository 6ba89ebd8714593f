"""Whole tensors out of, and into, the float32 pieces that the ranks hold.

Files hold whole tensors under the model's own names, so they do not depend on the stage or the ranks.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from deepspeed import utils
from torch import Tensor, distributed
from torch.nn import functional

from rollbook.model.tensor_file import reading_tensors, write_tensors


def is_first_rank() -> bool:
    return distributed.get_rank() == 0


def whole(weight: Any, moment: str = "") -> Tensor:
    """The weight, or one of the optimiser's moments of it."""
    tensor: Tensor = (
        utils.safe_get_full_optimizer_state(weight, moment)
        if moment
        else utils.safe_get_full_fp32_param(weight)
    )
    return tensor


@torch.no_grad()
def put(value: Tensor, weight: Any, moment: str = "") -> None:
    """Every rank gives the whole value, and keeps its piece."""
    if hasattr(weight, "ds_tensor"):
        # DeepSpeed's setter of whole values fails on a size that the ranks do not divide.
        working, size = weight.ds_tensor, weight.ds_tensor.numel()
        value = value.flatten()[distributed.get_rank() * size :][:size]
        value = functional.pad(value, (0, size - len(value)))
        set_weight, set_moment = utils.safe_set_local_fp32_param, utils.safe_set_local_optimizer_state
    else:
        working = weight
        set_weight, set_moment = utils.safe_set_full_fp32_param, utils.safe_set_full_optimizer_state
    if moment:
        set_moment(weight, value, moment)
    else:
        set_weight(weight, value)
        working.copy_(value)


def write_on_first_rank(tensors: Iterator[tuple[str, Tensor]], path: Path) -> None:
    kept = {name: tensor.cpu() for name, tensor in tensors if is_first_rank()}
    if is_first_rank():
        write_tensors(kept, path)


def read_on_first_rank(
    shapes: Mapping[str, Sequence[int]], path: Path, device: torch.device
) -> Iterator[tuple[str, Tensor]]:
    """Every rank gets each tensor in turn."""
    with ExitStack() as cleanup:
        read = cleanup.enter_context(reading_tensors(shapes, path)) if is_first_rank() else None
        for name, shape in shapes.items():
            tensor = torch.empty(shape, device=device)
            distributed.broadcast(tensor.copy_(read(name)) if read else tensor, 0)
            yield name, tensor
