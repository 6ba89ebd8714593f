"""Two real DeepSpeed ranks, side by side with the single process."""

import subprocess
import sys
from dataclasses import replace
from functools import cache
from unittest import mock

import psutil
import pytest
import torch
from safetensors.torch import load_file

from rollbook.errors import RollbookError
from rollbook.model.learner_settings import LearnerSettings
from rollbook.model.policy import Policy
from rollbook.model.settings import ModelSettings
from rollbook.model.trainer import Trainer
from rollbook_services.learner.ranks import Ranks
from tests.support.runs import environment, one_torch_thread
from tests.support.tiny_models import SHARING_FAMILIES, build_tiny_model, random_ids, random_samples

LEARNER = {"learning_rate": 1e-3, "weight_decay": 0.1, "grad_clip": 0.5, "micro_batch_tokens": 260}
OPENING = random_ids(150, seed=0)
OFFLOAD = {2: {"offload_optimizer": True}, 3: {"offload_optimizer": True, "offload_parameters": True}}
# So many that an idle rank's pass leaves most of them out.
EXPERTS = {"num_experts": 16, "num_experts_per_tok": 2, "moe_intermediate_size": 8}


def uneven(seed=0):
    """Three micro-batches, so one rank runs out. One of them is a vote, which scores few rows of the head."""
    groups = [(OPENING + random_ids(50, 1), [30, 8, 25, 17]), (random_ids(240, 2), [1])]
    *free, vote = random_samples(groups, seed)
    return [*free, replace(vote, allowed=[vote.token_ids[0], 257])]


def lone(seed=0):
    """The second rank has nothing to do."""
    return random_samples([(random_ids(9, 3), [5])], seed)


@pytest.fixture(
    scope="module",
    params=[
        "cpu",
        pytest.param("cuda", marks=pytest.mark.skipif(torch.cuda.device_count() < 2, reason="no two GPUs")),
    ],
)
def pair(request, tmp_path_factory):
    """pair(zero, ...) gives the ranks and a single process, both new. The ranks' processes are shared."""

    @cache
    def folder(family, stored, **shape):
        built = build_tiny_model(tmp_path_factory.mktemp(family), family, **shape)
        if stored:
            Policy.load(ModelSettings(name=str(built))).network.model.to(stored).save_pretrained(built)
        return str(built)

    def start(zero, family="llama", learner={}, shape={}, stored=None, **model):  # noqa: B006
        model = {"name": folder(family, stored, **shape), "device": request.param, "dtype": "float32"} | model
        ranks.settings = LearnerSettings(zero=zero, ranks=2, **LEARNER | learner)
        ranks.load(ModelSettings(**model), seed=7)
        alone = {name: value for name, value in learner.items() if name not in OFFLOAD[3]}
        return ranks, Trainer(Policy.load(ModelSettings(**model), 7), LearnerSettings(**LEARNER | alone))

    device = ModelSettings(name="any", device=request.param)
    with (
        mock.patch.dict(SHARING_FAMILIES, {"qwen3-moe": ("qwen3_moe", SHARING_FAMILIES["qwen3"][1])}),
        one_torch_thread(),
        Ranks(device, LearnerSettings(zero=2, ranks=2)) as ranks,
    ):
        yield start


def save(trainer, folder):
    folder.mkdir(exist_ok=True)
    trainer.save_weights(folder / "weights")
    trainer.save_optimizer(folder / "optimizer")
    return (folder / "weights").read_bytes(), (folder / "optimizer").read_bytes()


def load(trainer, folder):
    trainer.load_weights(folder / "weights")
    trainer.load_optimizer(folder / "optimizer")


def states(ranks, single, tmp_path, file):
    save(ranks, tmp_path / "ranks"), save(single, tmp_path / "single")
    return (load_file(tmp_path / side / file) for side in ("ranks", "single"))


def assert_same_updates(ranks, single, batches, tmp_path):
    for batch in batches:
        ours, expected = ranks.update(batch), single.update(batch)
        assert ours.micro_batches == expected.micro_batches
        assert ours.metrics == pytest.approx(expected.metrics, rel=2e-3, abs=1e-5)
    # The moments are linear in the gradients, where Adam's step would hide a wrong scale.
    torch.testing.assert_close(*states(ranks, single, tmp_path, "optimizer"), atol=1e-6, rtol=1e-3)
    # A gradient that is zero but for rounding moves its weight at random, by up to the learning rate.
    ours, expected = states(ranks, single, tmp_path, "weights")
    assert ours.keys() == expected.keys()
    assert torch.cat([(ours[name] - expected[name]).flatten() for name in ours]).abs().quantile(0.99) < 2e-6


@pytest.mark.parametrize("zero", [2, 3])
@pytest.mark.parametrize(
    "case",
    [
        {},
        {"family": "phi", "learner": {"kl": 0.1, "entropy": 0.01, "activation_checkpointing": True}},
        {"family": "qwen3", "lora_rank": 3, "learner": {"kl": 0.1}},
        {"family": "mistral"},
        {"family": "qwen3-moe", "shape": EXPERTS},
    ],
    ids=["tied", "kl-and-a-head-with-a-bias", "lora", "plain-path", "experts"],
)
def test_two_ranks_match_one_process_on_uneven_batches(pair, zero, case, tmp_path):
    ranks, single = pair(zero, **case)
    assert_same_updates(ranks, single, [uneven(0), lone(1), uneven(2)], tmp_path)
    assert len(single.update(uneven()).micro_batches) in (3, 5)


@pytest.mark.parametrize("zero", [2, 3])
def test_offload_changes_nothing(pair, zero, tmp_path):
    # No size of this model's head is even, so its last piece is short.
    ranks, single = pair(zero, "phi", OFFLOAD[zero] | {"kl": 0.1}, {"vocab_size": 263})
    assert_same_updates(ranks, single, [uneven(0), lone(1)], tmp_path)
    load(ranks, tmp_path / "single")
    assert save(ranks, tmp_path / "ranks") == save(single, tmp_path / "single")


@pytest.mark.parametrize("zero", [2, 3])
@pytest.mark.parametrize("offload", [False, True])
def test_a_batch_with_no_signal_or_no_finite_gradient_moves_nothing(pair, zero, offload, tmp_path):
    ranks, single = pair(zero, learner=OFFLOAD[zero] if offload else {})
    assert save(ranks, tmp_path) == save(single, tmp_path)
    assert_same_updates(ranks, single, [uneven()], tmp_path)
    before, [sample] = save(ranks, tmp_path), lone()
    silent = [replace(sample, advantage=0.0) for sample in uneven()]
    clipped = [replace(sample, advantage=1.0, logprobs=[-50.0] * 5)]
    for batch in ([], silent, clipped):
        assert ranks.update(batch).metrics | {"sampler_kl": 0} == pytest.approx(
            single.update(batch).metrics | {"sampler_kl": 0, "grad_norm": 0, "skipped": 0}
        )
    for fault in (
        {"advantage": float("inf")},
        {"advantage": -1e38, "weight": 0.3, "objective": "likelihood"},
    ):
        assert ranks.update([replace(sample, **fault)]).metrics["skipped"] == 1
    assert save(ranks, tmp_path) == before
    assert_same_updates(ranks, single, [uneven(1)], tmp_path)


@pytest.mark.parametrize(
    ("zero", "offload", "model"),
    [
        (2, False, {}),
        (2, True, {"lora_rank": 4}),
        (3, True, {"stored": torch.bfloat16}),
        (3, False, {"lora_rank": 4}),
    ],
)
def test_bfloat16_trains_float32_weights_and_resumes_bit_for_bit(pair, zero, offload, model, tmp_path):
    case = {"learner": {"kl": 0.1} | (OFFLOAD[zero] if offload else {}), "dtype": "bfloat16", **model}
    ranks, single = pair(zero, "qwen2", **case)
    assert save(ranks, tmp_path) == save(single, tmp_path)
    ranks.update(uneven()), single.update(uneven())
    ours, expected = (
        torch.cat([state[name].flatten() for name in state if name.endswith(".mean")])
        for state in states(ranks, single, tmp_path, "optimizer")
    )
    assert (ours - expected).norm() < 0.1 * expected.norm()

    update = ranks.update(uneven(1))
    after = save(ranks, tmp_path / "after")
    ranks, _ = pair(zero, "qwen2", **case)
    load(ranks, tmp_path / "ranks")
    ranks.repeat(uneven(1), update.micro_batches, update.threads)
    if single._policy.network.device.type == "cpu":
        assert save(ranks, tmp_path / "after") == after


def test_a_checkpoint_moves_between_one_process_and_either_stage(pair, tmp_path):
    _, single = pair(2)
    single.update(uneven())
    save(single, tmp_path / "ranks")
    for zero in (2, 3):
        ranks, _ = pair(zero)
        load(ranks, tmp_path / "ranks")
        assert_same_updates(ranks, single, [uneven(zero)], tmp_path)
    _, fresh = pair(2)
    load(fresh, tmp_path / "ranks")
    assert fresh.update(lone()).metrics == pytest.approx(single.update(lone()).metrics, rel=1e-3)


@pytest.mark.parametrize("rank", [0, 4])
def test_the_exported_model_is_the_single_processs(pair, rank, tmp_path):
    ranks, single = pair(3, lora_rank=rank)
    ranks.update(uneven())
    save(ranks, tmp_path), load(single, tmp_path)
    for trainer, name in ((ranks, "ours"), (single, "expected")):
        trainer.export(tmp_path / name)
    ours, expected = (
        {file.name: file.read_bytes() for file in (tmp_path / name).iterdir()}
        for name in ("ours", "expected")
    )
    assert ours == expected and "model.safetensors" in ours


COUNT_GATHERED_LAYERS = """
import sys, torch
torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
from rollbook.model.recompute import decoder_layers
from rollbook.model.zero.trainer import LearnerSettings, ModelSettings, ShardedTrainer
from tests.support.tiny_models import random_ids, random_samples
model = ModelSettings(name=sys.argv[1], device="cpu", lora_rank=2)
trainer = ShardedTrainer(model, 0, LearnerSettings(zero=3, kl=0.1, micro_batch_tokens=30))
layers, counts = decoder_layers(trainer._policy.network.model), []
norms = [layer.input_layernorm.weight for layer in layers]
for layer in layers:
    layer.mlp.register_forward_pre_hook(lambda *_: counts.append(sum(norm.numel() > 0 for norm in norms)))
trainer.update(random_samples([(random_ids(20, group), [9]) for group in range(4)]))
print(max(counts))
"""


def test_zero_3_holds_few_layers_whole_at_a_time(tmp_path):
    """Left to its defaults, DeepSpeed fetches ahead until it has them all."""
    command = [sys.executable, "-c", COUNT_GATHERED_LAYERS, build_tiny_model(tmp_path, num_hidden_layers=8)]
    env = environment(DS_ACCELERATOR="cpu", LOCAL_RANK="0", GLOO_SOCKET_IFNAME="lo")
    assert 1 <= int(subprocess.check_output(command, env=env).split()[-1]) <= 3


def test_the_ranks_listen_on_loopback_alone(pair):
    ranks, _ = pair(2)
    sockets = [
        own for rank in ranks._processes.values() for own in psutil.Process(rank.pid).net_connections()
    ]
    assert sockets and {own.laddr.ip for own in sockets} <= {"127.0.0.1", "::1"}


def test_another_models_checkpoint_is_refused_in_one_line(pair, tmp_path):
    """This ends the ranks, so it comes last."""
    save(pair(2, lora_rank=2)[1], tmp_path)
    ranks, _ = pair(2)
    with pytest.raises(RollbookError, match="another model or LoRA rank") as refusal:
        load(ranks, tmp_path)
    assert refusal.value.exit_code == 1
    assert not any(psutil.pid_exists(rank.pid) for rank in ranks._processes.values())
