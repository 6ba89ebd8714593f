import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch.profiler import ProfilerActivity, profile

from rollbook.errors import BadRequestError, RollbookError
from rollbook.model import dense_block
from rollbook.model.learner_settings import LearnerSettings
from rollbook.model.policy import Policy
from rollbook.model.trainer import Trainer
from tests.support.tiny_models import count_tokens, generate, load_engine, random_ids, random_samples

LEARNER = LearnerSettings(learning_rate=1e-3, weight_decay=0.1, micro_batch_tokens=260)
OPENING = random_ids(150, seed=0)


def batch(seed=0):
    return random_samples([(OPENING + random_ids(50, group), [30, 8, 25, 17]) for group in (1, 2)], seed)


def state(policy, trainer, folder):
    policy.save_weights(folder / "weights")
    trainer.save_optimizer(folder / "optimizer")
    return (folder / "weights").read_bytes(), (folder / "optimizer").read_bytes()


def start(settings, learner=LEARNER):
    policy = Policy.load(settings)
    return policy, Trainer(policy, learner)


@pytest.mark.parametrize("grad_clip", [0.01, 100])
def test_updates_are_torchs_adamw_after_clipping(tiny, grad_clip, device):
    learner = LEARNER.model_copy(update={"grad_clip": grad_clip})
    (policy, trainer), (twin, twin_trainer) = (start(tiny(device=device), learner) for _ in range(2))
    optimizer = torch.optim.AdamW(twin.weights.values(), lr=1e-3, weight_decay=0.1)
    for seed in range(3):
        twin_trainer.accumulate_gradients(batch(seed))
        norm = torch.nn.utils.clip_grad_norm_(twin.weights.values(), grad_clip)
        optimizer.step()
        assert trainer.update(batch(seed)).metrics["grad_norm"] == pytest.approx(norm.item(), rel=1e-3)
    torch.testing.assert_close(policy.weights, twin.weights, atol=2e-5, rtol=0)


@pytest.mark.parametrize("rank", [0, 4])
def test_resuming_from_files_is_bit_exact(tiny, rank, tmp_path):
    policy, trainer = start(tiny(lora_rank=rank))
    trainer.update(batch(0))
    state(policy, trainer, tmp_path)
    resumed, resumed_trainer = start(tiny(lora_rank=rank))
    resumed.load_weights(tmp_path / "weights")
    resumed_trainer.load_optimizer(tmp_path / "optimizer")

    update = trainer.update(batch(1))

    assert resumed_trainer.update(batch(1), update.micro_batches) == update
    assert state(resumed, resumed_trainer, tmp_path) == state(policy, trainer, tmp_path)


RETRAIN = """
import sys, torch
from rollbook.model.settings import ModelSettings
from tests.unit.model.test_trainer import batch, start
torch.set_num_threads(2)
policy, trainer = start(ModelSettings.model_validate_json(sys.argv[1]))
trainer.update(batch(0)), trainer.update(batch(1))
policy.save_weights(sys.argv[2])
"""


def test_another_process_that_never_sampled_gets_the_same_bits(tiny, tmp_path):
    torch.set_num_threads(2)
    policy, engine = load_engine(tiny())
    trainer = Trainer(policy, LEARNER)
    for seed in range(2):
        generate(engine, OPENING, max_tokens=3)
        assert trainer.update(batch(seed)).threads == 2
    command = [sys.executable, "-c", RETRAIN, tiny().model_dump_json(), tmp_path / "retrained"]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[3])
    assert (tmp_path / "retrained").read_bytes() == state(policy, trainer, tmp_path)[0]


def test_samples_without_signal_do_no_work(tiny, tmp_path):
    policy, trainer = start(tiny())
    trainer.update(batch())
    before, passes = state(policy, trainer, tmp_path), count_tokens(policy)
    silent = [replace(sample, advantage=0.0) for sample in batch()]

    for samples in (silent, [], [replace(batch()[0], token_ids=[], logprobs=[])]):
        update = trainer.update(samples)
        assert (update.micro_batches, update.metrics["trained_tokens"]) == ([], 0)
    assert passes == []
    assert state(policy, trainer, tmp_path) == before

    assert trainer.update([*silent, batch()[0]]).micro_batches == [[len(silent)]]
    trainer.settings = LEARNER.model_copy(update={"entropy": 0.01})
    metrics = trainer.update(silent).metrics
    assert metrics["trained_tokens"] == 160
    assert metrics["entropy"] > 0
    assert "kl" not in metrics


@pytest.mark.parametrize("fault", [{"advantage": float("inf")}, {"logprobs": [float("nan")] * 30}])
def test_a_gradient_that_is_not_finite_changes_nothing(tiny, fault, tmp_path):
    policy, trainer = start(tiny())
    before = state(policy, trainer, tmp_path)
    assert trainer.update([replace(batch()[0], **fault), *batch()]).metrics["skipped"] == 1
    assert state(policy, trainer, tmp_path) == before
    assert trainer.update(batch()).metrics["skipped"] == 0


@pytest.mark.parametrize("rank", [0, 4])
def test_kl_is_to_the_starting_policy(tiny, rank):
    _, trainer = start(tiny(lora_rank=rank), LearnerSettings(learning_rate=1e-2))
    trainer.update(batch())
    trainer.settings = LearnerSettings(learning_rate=1e-3, kl=1)
    silent = [replace(sample, advantage=0.0) for sample in batch()]
    metrics = trainer.update(silent).metrics
    assert metrics["kl"] > 1e-4
    assert metrics["grad_norm"] > 1e-4


@pytest.mark.parametrize("budget", [260, 4096])
def test_a_shared_prefix_is_computed_once_even_across_micro_batches(tiny, budget):
    policy, trainer = start(tiny(), LearnerSettings(micro_batch_tokens=budget))
    passes = count_tokens(policy)
    groups = [(OPENING + random_ids(130, group), [30, 8, 25, 17]) for group in (1, 2)]
    plan = trainer.update(random_samples(groups)).micro_batches
    # The last token of a sample is no input. Across micro-batches, each has its prompt's last token.
    assert sum(passes) == 150 + 2 * 130 + 2 * (80 - 4) + max(0, len(plan) - 2)
    assert max(passes) <= budget


def peak_bytes(trainer, samples):
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        trainer.update(samples)
    events = [event for event in profiler.profiler.kineto_results.events() if event.name() == "[memory]"]
    changes = torch.tensor([event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())])
    return changes.cumsum(0).max().item()


def test_memory_is_linear_in_length_and_flat_in_batch_size(tiny, monkeypatch):
    # Tiles have a fixed size, which would outweigh so small a model's activations.
    monkeypatch.setattr(dense_block, "_TILE_ELEMENTS", 1)
    # With checkpointing every activation comes from torch's allocator, which the profiler sees.
    _, trainer = start(tiny(), LearnerSettings(micro_batch_tokens=4096, activation_checkpointing=True))

    def peak(length, groups=1):
        prompts = [random_ids(length // 2, group) for group in range(groups)]
        return peak_bytes(trainer, random_samples([(prompt, [length // 4] * 2) for prompt in prompts]))

    short, long = peak(1000), peak(4000)
    assert 2 * short < long < 4.2 * short
    assert peak(4000, groups=3) < 1.1 * long


@pytest.mark.parametrize(
    ("change", "plan"),
    [
        ({"prompt_ids": []}, None),
        ({"logprobs": [0.0]}, None),
        ({"temperature": -1.0}, None),
        ({"prompt_ids": [10**6]}, None),
        ({"prompt_ids": [1] * 5000}, None),
        ({}, [[0], [0]]),
        ({}, [[1]]),
        ({}, [[0], []]),
    ],
)
def test_bad_samples_and_plans_are_refused(tiny, change, plan):
    with pytest.raises(BadRequestError):
        start(tiny())[1].update([replace(batch()[0], **change)], plan)


def test_another_models_optimiser_state_is_refused(tiny, tmp_path):
    start(tiny(lora_rank=2))[1].save_optimizer(tmp_path / "optimizer")
    with pytest.raises(RollbookError, match="another model"):
        start(tiny(lora_rank=4))[1].load_optimizer(tmp_path / "optimizer")
