"""Named tensors in a safetensors file, whose bytes depend on the tensors alone."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from rollbook.errors import RollbookError
from rollbook.model.hub import first_line


@contextmanager
def writes_raise_os_error() -> Iterator[None]:
    """safetensors has an error type of its own for a full disk."""
    try:
        yield
    except SafetensorError as error:
        raise OSError(first_line(error)) from error


def write_tensors(tensors: Mapping[str, Tensor], path: Path) -> None:
    with writes_raise_os_error():
        save_file({name: tensor.detach().contiguous() for name, tensor in tensors.items()}, path)


@contextmanager
def reading_tensors(shapes: Mapping[str, Sequence[int]], path: Path) -> Iterator[Callable[[str], Tensor]]:
    """A way to read each tensor by its name, if the file holds exactly these."""
    try:
        with safe_open(path, "pt") as file:
            names = file.keys()
            stored = {name: file.get_slice(name).get_shape() for name in names}
            if stored != {name: list(shape) for name, shape in shapes.items()}:
                raise RollbookError(
                    f"{path} was saved from another model or LoRA rank. Use the model settings of its run"
                )
            yield file.get_tensor
    except SafetensorError as error:
        raise RollbookError(f"{path} is damaged: {first_line(error)}. Use an earlier checkpoint") from error


@torch.no_grad()
def read_tensors_into(tensors: Mapping[str, Tensor], path: Path) -> None:
    """Overwrite `tensors` in place, or leave them all alone if the file holds something else."""
    with reading_tensors({name: tensor.shape for name, tensor in tensors.items()}, path) as read:
        for name, tensor in tensors.items():
            tensor.copy_(read(name))
