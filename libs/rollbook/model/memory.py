"""Keeps long-lived tensors off the C heap, where they fragment it and cost a fault for every small page."""

import ctypes
import weakref

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

# Both in float32 elements. A kernel's rounding may depend on alignment, so it is fixed, as torch's own is.
_ALIGNMENT = 16
# Large enough that malloc maps it by itself, and unmaps it when it is freed.
_BLOCK = 9 << 20

_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)


class Arena:
    """Cuts float32 CPU tensors from large blocks. A block is used again once its last tensor is gone."""

    def __init__(self) -> None:
        self._rest: NDArray[np.float32] = np.empty(0, np.float32)
        self._free: list[NDArray[np.float32]] = []

    def empty_like(self, like: Tensor) -> Tensor:
        """`like` must be dense. Its order of dimensions in memory is kept."""
        size = like.numel()
        if len(self._rest) < size:
            block = self._block(max(size, _BLOCK) + _ALIGNMENT)
            self._rest = block[-(block.ctypes.data // block.itemsize) % _ALIGNMENT :]
        piece, self._rest = self._rest[:size], self._rest[size + -size % _ALIGNMENT :]
        return torch.from_numpy(piece).as_strided(like.shape, like.stride())

    def _block(self, size: int) -> NDArray[np.float32]:
        fits = self._free and len(self._free[-1]) >= size
        # NumPy asks Linux for huge pages, which torch does not.
        memory = self._free.pop() if fits else np.empty(size, np.float32)
        # Every slice keeps this second array alive, and not the first.
        block = np.frombuffer(memory.data, np.float32)
        weakref.finalize(block, self._free.append, memory)
        return block


def release_freed_memory() -> None:
    """glibc keeps what a thread frees for that thread, so the sampler's and learner's peaks would add up."""
    if _malloc_trim:
        _malloc_trim(0)
