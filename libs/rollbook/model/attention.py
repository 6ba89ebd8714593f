"""The one attention function that transformers calls. It hands over to the layout of the current pass."""

from typing import Any, Protocol

from torch import Tensor, nn
from transformers import AttentionInterface

ATTENTION_NAME = "rollbook"


class Layout(Protocol):
    """Knows which tokens of a pass attend to which."""

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        """From three tensors of [1, heads, tokens, width] to [1, tokens, heads, width]."""


def _attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    layout: Layout,
    scaling: float | None = None,
    **extras: Any,
) -> tuple[Tensor, None]:
    if attention_mask is not None or extras.get("softcap") or extras.get("s_aux") is not None:
        raise NotImplementedError("its attention has a bias, a cap or sinks")
    layer: Any = module.layer_idx
    scale = query.shape[-1] ** -0.5 if scaling is None else scaling
    # Under autocast the rotary embedding leaves queries and keys in float32.
    return layout.attend(layer, query.to(value.dtype), key.to(value.dtype), value, scale), None


AttentionInterface.register(ATTENTION_NAME, _attention)
