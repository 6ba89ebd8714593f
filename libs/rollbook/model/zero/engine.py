"""A network inside a DeepSpeed engine, whose forward pass scores one micro-batch."""

import copy
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import deepspeed
import torch
from deepspeed.utils import set_z3_leaf_module
from torch import Tensor, nn

from rollbook.model.head import Scores
from rollbook.model.learner_settings import BUCKET_WEIGHTS, LearnerSettings
from rollbook.model.network import Network
from rollbook.model.recompute import decoder_layers, largest_layer
from rollbook.model.scoring import Scorer, Trajectory

# On a CPU, DeepSpeed would compile a shared-memory all-reduce at every first start. Gloo does the job.
deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False


def start_engine(
    network: Network, shares_prefixes: bool, learner: LearnerSettings, optimizer: torch.optim.Optimizer | None
) -> Any:
    """Moves the network from the CPU to this rank's device. Without an optimiser it can only score."""
    config = _config(learner, network, trains=optimizer is not None)
    device = torch.device(deepspeed.get_accelerator().current_device_name())
    model, scoring = network.model, _Scoring(network, shares_prefixes)
    for weight in model.parameters():
        weight.data = weight.data.to(network.dtype)
    if learner.zero == 3:
        for buffer in model.buffers():
            buffer.data = buffer.data.to(device)
        # A layer is gathered and reduced as a whole, so it does not matter which experts a rank's tokens use.
        for layer in decoder_layers(model):
            set_z3_leaf_module(layer, True)
        # Its gradients are reduced once its input has one, which a frozen embedding would not ask for.
        model.enable_input_require_grads()
        # One weight at a time. `initialize` would first move the whole model to the device.
        deepspeed.zero.Init(
            module=scoring,
            config_dict_or_path=config,
            remote_device="cpu" if learner.offload_parameters else None,
            pin_memory=learner.offload_parameters,
        )
    network.device = device
    engine, *_ = deepspeed.initialize(model=scoring, optimizer=optimizer, config=config)
    return engine


def _config(learner: LearnerSettings, network: Network, *, trains: bool) -> dict[str, Any]:
    layer = largest_layer(network.model)
    zero: dict[str, Any] = {
        "stage": learner.zero if trains or learner.zero == 3 else 0,
        "overlap_comm": False,
        "reduce_bucket_size": BUCKET_WEIGHTS,
        "sub_group_size": BUCKET_WEIGHTS,
        # Only the head, the layer that runs and the next one or two are gathered.
        "stage3_prefetch_bucket_size": layer,
        "stage3_max_live_parameters": 2 * layer + network.output_layer.weight.numel(),
        "stage3_param_persistence_threshold": 0,
        "stage3_max_reuse_distance": 0,
    }
    if learner.offload_optimizer and trains:
        zero["offload_optimizer"] = {"device": "cpu", "pin_memory": False}
    if learner.offload_parameters:
        zero["offload_param"] = {"device": "cpu", "pin_memory": True}
    return {
        "zero_optimization": zero,
        "bf16": {"enabled": network.dtype == torch.bfloat16},
        "data_types": {"grad_accum_dtype": "fp32"} if trains else {},
        # A step has any number of passes, and ends when we say.
        "managed_gradient_accumulation": False,
        "train_micro_batch_size_per_gpu": 1,
        # Our own optimiser clips, and steps on a CPU with nothing to compile.
        "gradient_clipping": 0.0,
        "zero_allow_untested_optimizer": True,
        "zero_force_ds_cpu_optimizer": False,
    }


class _Scoring(nn.Module):
    def __init__(self, network: Network, shares_prefixes: bool) -> None:
        super().__init__()
        self.model = network.model
        # The scorer reads the head's weights without calling it, so ZeRO 3 must gather them for this module.
        self.weight, self.bias = network.output_layer.weight, network.output_layer.bias
        self._network = network
        self._shares_prefixes = shares_prefixes

    def forward(self, *, batch: Sequence[Trajectory], entropy: bool) -> Scores:
        network: Any = copy.copy(self._network)
        weight, bias = _Together.apply(self.weight, self.bias)  # type: ignore[no-untyped-call]
        network.output_layer = SimpleNamespace(weight=weight, bias=bias)
        return Scorer(network, self._shares_prefixes, entropy).score(batch)


class _Together(torch.autograd.Function):
    """ZeRO pairs up the ranks' gradients in the order in which they arrive, and cannot take sparse ones.

    Through this, the head's arrive dense and in one order, whichever way a micro-batch was scored.
    """

    @staticmethod
    def forward(ctx: Any, *weights: Tensor | None) -> tuple[Tensor | None, ...]:
        return tuple(None if weight is None else weight.detach() for weight in weights)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        return tuple(None if grad is None else grad.to_dense() for grad in grads)
