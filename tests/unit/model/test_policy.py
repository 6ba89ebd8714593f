import resource
import shutil
from contextlib import contextmanager

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer, BertConfig, BertLMHeadModel

from rollbook.errors import RollbookError
from rollbook.model.learner_settings import LearnerSettings
from rollbook.model.policy import Policy
from rollbook.model.settings import ModelSettings
from rollbook.model.trainer import Trainer
from tests.support.tiny_models import (
    CHAT_TEMPLATE,
    CONTEXT,
    PLAIN_FAMILIES,
    SHARING_FAMILIES,
    build_tiny_model,
    generate,
    load_engine,
    random_ids,
    random_samples,
)

PROMPT = random_ids(20, seed=0)


@pytest.mark.parametrize("family", [*SHARING_FAMILIES, *PLAIN_FAMILIES])
def test_each_family_takes_its_path_and_loads_quietly(tiny, family, capfd):
    settings = tiny(family)
    capfd.readouterr()
    policy = Policy.load(settings)
    assert policy.shares_prefixes == (family in SHARING_FAMILIES)
    assert bool(policy.plain_reason) == (family in PLAIN_FAMILIES)
    assert capfd.readouterr() == ("", "")


def test_a_window_as_long_as_the_context_is_no_obstacle(tmp_path):
    build_tiny_model(tmp_path, "mistral", sliding_window=CONTEXT)
    assert Policy.load(ModelSettings(name=str(tmp_path))).shares_prefixes


def test_the_seed_fixes_lora_and_leaves_the_global_generator_alone(tiny):
    settings = tiny(lora_rank=2)
    before = torch.get_rng_state()
    first, again, other = (next(iter(Policy.load(settings, seed).weights.values())) for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("rank", [0, 4])
def test_a_frozen_copy_takes_the_learners_weights(tiny, rank, tmp_path):
    policy, frozen = Policy.load(tiny(lora_rank=rank)), Policy.load(tiny(lora_rank=rank), 9, trainable=False)
    Trainer(policy, LearnerSettings()).update(random_samples([(PROMPT, [5])]))
    policy.save_weights(tmp_path / "first")
    frozen.load_weights(tmp_path / "first")
    frozen.save_weights(tmp_path / "second")
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()
    assert not any(weight.requires_grad for weight in frozen.network.model.parameters())


@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
@pytest.mark.parametrize(("family", "rank"), [("llama", 0), ("llama", 4), ("qwen2", 4), ("gpt2", 4)])
def test_an_export_is_the_policy_as_a_plain_folder(tiny, family, rank, device, tmp_path):
    policy, engine = load_engine(tiny(family, lora_rank=rank, device=device))
    untrained = generate(engine, PROMPT)
    Trainer(policy, LearnerSettings(learning_rate=1e-2)).update(random_samples([(PROMPT, [9, 9])]))
    trained = generate(engine, PROMPT)

    policy.export(tmp_path)

    assert generate(engine, PROMPT) == trained != untrained
    assert all(file.is_file() and not file.is_symlink() for file in tmp_path.iterdir())
    assert AutoTokenizer.from_pretrained(tmp_path).chat_template == CHAT_TEMPLATE
    ids = torch.tensor([*PROMPT, *trained[0].token_ids])
    logprobs = AutoModelForCausalLM.from_pretrained(tmp_path)(ids[None, :-1]).logits[0].log_softmax(-1)
    chosen = logprobs.gather(1, ids[1:, None])[len(PROMPT) - 1 :, 0]
    assert chosen.tolist() == pytest.approx(list(trained[0].logprobs), abs=1e-4)


def test_generation_settings_that_transformers_would_not_save_are_exported(tiny, tmp_path):
    source = shutil.copytree(tiny().name, tmp_path / "source")
    (source / "generation_config.json").write_text(text := '{"do_sample": false, "temperature": 0.6}')
    Policy.load(ModelSettings(name=str(source))).export(tmp_path / "out")
    assert (tmp_path / "out/generation_config.json").read_text() == text


@contextmanager
def full_disk():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_full_disk_is_an_os_error(tiny, tmp_path):
    policy = Policy.load(tiny())
    for save in (policy.save_weights, policy.export, Trainer(policy, LearnerSettings()).save_optimizer):
        with pytest.raises(OSError, match="too large"), full_disk():
            save(tmp_path / save.__name__)


def test_torn_or_foreign_weights_are_refused(tiny, tmp_path):
    policy, file = Policy.load(tiny()), tmp_path / "weights"
    Policy.load(tiny("qwen3")).save_weights(file)
    with pytest.raises(RollbookError, match="another model"):
        policy.load_weights(file)
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(RollbookError, match="damaged"):
        policy.load_weights(file)


def drop_a_weight(folder):
    weights = load_file(folder / "model.safetensors")
    del weights["model.norm.weight"]
    save_file(weights, folder / "model.safetensors")


def save_an_encoder(folder):
    shape = {"hidden_size": 8, "num_attention_heads": 2, "num_hidden_layers": 1, "intermediate_size": 8}
    BertLMHeadModel(BertConfig(vocab_size=50, **shape)).save_pretrained(folder)


@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: (folder / "config.json").write_text("{"),
        lambda folder: (folder / "config.json").write_text('{"model_type": "unheard-of"}'),
        lambda folder: (folder / "model.safetensors").write_bytes(b"torn"),
        drop_a_weight,
        save_an_encoder,
    ],
)
def test_an_unusable_model_gets_one_line(tiny, damage, tmp_path):
    damage(folder := shutil.copytree(tiny().name, tmp_path / "model"))
    with pytest.raises(RollbookError, match=r"\A[^\n]*model\.name[^\n]*\Z"):
        Policy.load(ModelSettings(name=str(folder)))


@pytest.mark.skipif(torch.cuda.is_available(), reason="has a GPU")
def test_asking_for_a_missing_gpu_gets_one_line(tiny):
    with pytest.raises(RollbookError, match="no GPU"):
        Policy.load(tiny(device="cuda"))
