"""A model's sizes, from its config alone."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rollbook.errors import RollbookError
from rollbook.model.hub import first_line


@dataclass(frozen=True)
class Shape:
    weights: int
    layers: int
    layer_weights: int
    """Of the largest layer."""
    linear_weights: int
    """Of the layers' linear maps, which LoRA adapts. Stacked experts are not among them."""
    linear_sides: int
    """The inputs and outputs of those maps, so the adapters' weights at rank 1."""
    head_weights: int
    hidden: int
    products: int
    """What one layer's matrix products and attention put out for a token."""
    key_width: int


def read_shape(folder: Path) -> Shape:
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    from rollbook.model.pretrained import load_pretrained
    from rollbook.model.recompute import decoder_layers, largest_layer

    config = load_pretrained(AutoConfig, folder)
    try:
        with torch.device("meta"):  # Sizes with no memory behind them.
            model = AutoModelForCausalLM.from_config(config, trust_remote_code=False)
    except Exception as error:  # A strange config surfaces as almost any type.
        raise RollbookError(
            f"cannot lay out the model in {folder}: {first_line(error)}. Set model.name to a causal decoder"
        ) from error
    text, layers = config.get_text_config(), decoder_layers(model) or [model.base_model]
    head = model.get_output_embeddings().weight
    hidden = head.shape[1]
    heads = getattr(text, "num_attention_heads", None) or 1
    head_width = getattr(text, "head_dim", None) or hidden // heads
    linears = [linear for layer in layers for linear in _linears(layer)]
    # Stacked as [experts, outputs, inputs]. Each token goes through a few of them.
    stacks = [weight for layer in layers for weight in layer.parameters() if weight.dim() == 3]
    routed = sum(stack.shape[1] for stack in stacks) * getattr(text, "num_experts_per_tok", 1)
    return Shape(
        weights=model.num_parameters(),
        layers=len(layers),
        layer_weights=largest_layer(model),
        linear_weights=sum(inputs * outputs for inputs, outputs in linears),
        linear_sides=sum(map(sum, linears)),
        head_weights=head.numel(),
        hidden=hidden,
        products=(sum(outputs for _, outputs in linears) + routed) // len(layers) + heads * head_width,
        key_width=(getattr(text, "num_key_value_heads", None) or heads) * head_width,
    )


def _linears(layer: Any) -> list[tuple[int, int]]:
    """Each one's inputs and outputs. GPT-2 has a class of its own for them, with other names."""
    return [
        (getattr(module, inputs), getattr(module, outputs))
        for module in layer.modules()
        for inputs, outputs in (("in_features", "out_features"), ("nx", "nf"))
        if hasattr(module, inputs)
    ]
