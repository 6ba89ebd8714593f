"""Later turns of an episode, and the objectives that train on them."""

from dataclasses import replace

import pytest
import torch
from transformers import AutoModelForCausalLM

from rollbook.model.chat import ChatFormat
from rollbook.model.learner_settings import LearnerSettings
from rollbook.model.settings import ModelSettings
from rollbook.model.trainer import Trainer
from rollbook.v1.rollout_pb2 import Sampling
from tests.support.tiny_models import (
    build_tiny_model,
    build_tokenizer,
    count_tokens,
    drain,
    generate,
    load_engine,
    random_ids,
    random_samples,
)

PROMPT = random_ids(100, 1)
RESULT = random_ids(30, 2)


def chatty(tmp_path, family="qwen3", **sampler):
    """A model with many EOS ids, so that its turns end by themselves."""
    folder = build_tiny_model(tmp_path / family, family, eos_token_id=list(range(0, 256, 20)))
    return load_engine(ModelSettings(name=str(folder)), **sampler)


def next_turns(engine, turns, extra=()):
    prompts = [*extra, *([*PROMPT, *turn.token_ids, *RESULT] for turn in turns)]
    for key, prompt in enumerate(prompts):
        engine.submit(key, prompt, Sampling(max_tokens=40, temperature=1, seed=key, continues=True), [0])
    return [completions[0] for _, completions in sorted(drain(engine).items())]


def assert_same(warm, cold):
    for one, other in zip(warm, cold, strict=True):
        assert one.token_ids == other.token_ids
        assert list(one.logprobs) == pytest.approx(list(other.logprobs), abs=1e-4)


@pytest.mark.parametrize("family", ["llama", "qwen3", "gpt2"])
def test_a_later_turn_computes_only_its_new_tokens_and_matches_a_cold_engine(tmp_path, family):
    policy, engine = chatty(tmp_path, family)
    first = generate(engine, PROMPT, range(8), max_tokens=300, continues=True)
    assert {turn.stop_reason for turn in first} == {"eos"}
    passes = count_tokens(policy)
    warm = next_turns(engine, first, extra=[random_ids(20, 3)])
    assert passes[:2] == [20, 8 * (1 + len(RESULT))]
    engine.forget()
    assert_same(warm, next_turns(engine, first, extra=[random_ids(20, 3)]))


def test_nothing_parked_survives_new_weights(tmp_path):
    policy, engine = chatty(tmp_path)
    first = generate(engine, PROMPT, max_tokens=300, continues=True)
    engine.forget()
    Trainer(policy, LearnerSettings(learning_rate=0.05)).update(random_samples([(PROMPT, [9, 9])]))
    policy.save_weights(tmp_path / "weights")
    cold_policy, cold = chatty(tmp_path)
    cold_policy.load_weights(tmp_path / "weights")
    assert_same(next_turns(engine, first), next_turns(cold, first))


def test_parked_turns_stay_within_the_token_budget(tmp_path):
    _, engine = chatty(tmp_path, token_budget=600)
    for seed in range(4):
        generate(engine, random_ids(100, seed), max_tokens=60, continues=True)
        assert 0 < engine._parking.size <= 600


@pytest.mark.parametrize("objective", ["importance", "likelihood"])
@pytest.mark.parametrize("family", ["llama", "mistral"])
def test_masked_objectives_give_the_gradient_of_plain_transformers(tmp_path, family, objective):
    folder = build_tiny_model(tmp_path, family)
    samples = [
        replace(sample, objective=objective, masked=[(3, 8), (12, 13)])
        for sample in random_samples([(PROMPT, [15, 20, 31])])
    ]
    policy, _ = load_engine(ModelSettings(name=str(folder)))
    settings = LearnerSettings(importance_cap=1.2, micro_batch_tokens=130)
    _, metrics = Trainer(policy, settings).accumulate_gradients(samples)

    plain = AutoModelForCausalLM.from_pretrained(folder).eval()
    for sample in samples:
        ids = torch.tensor([*sample.prompt_ids, *sample.token_ids])
        logits = plain(ids[None]).logits[0, len(PROMPT) - 1 : -1] / sample.temperature
        logprobs = logits.log_softmax(-1).gather(1, ids[len(PROMPT) :, None])[:, 0]
        ratio = (logprobs.detach() - torch.tensor(sample.logprobs)).exp().clamp(max=1.2)
        terms = logprobs * (ratio if objective == "importance" else 1)
        trained = [index for index in range(len(terms)) if index not in (3, 4, 5, 6, 7, 12)]
        (-sample.advantage * sample.weight * terms[trained].sum()).backward()

    assert metrics["trained_tokens"] == 15 + 20 + 31 - 3 * 6
    assert (metrics["clip_fraction"] > 0) == (objective == "importance")
    for name, weight in plain.named_parameters():
        torch.testing.assert_close(policy.weights[name].grad.to_dense(), weight.grad, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize(
    ("text", "thinking"), [("<think>x</think>yz", 14), ("</think>x</think>", 15), ("yz", 0)]
)
def test_thinking_is_counted_to_the_last_closing_tag(text, thinking):
    chat = ChatFormat(build_tokenizer(), 100)  # "in" is one token.
    assert chat.thinking_tokens(chat.tokenize(text), text) == thinking
