import json
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

from rollbook.config import load_config, preset_names
from rollbook.errors import RollbookError
from rollbook.model.capacity import Load, Machine
from rollbook.model.estimate import GIB, Estimate
from rollbook.model.learner_settings import LearnerSettings
from rollbook.model.policy import Policy
from rollbook.model.shape import read_shape
from tests.support.runs import environment, rollbook_here
from tests.support.tiny_models import PLAIN_FAMILIES, SHARING_FAMILIES, build_tiny_model


def qwen(kind, hidden, layers, heads, key_heads, mlp, vocabulary, tied, **more):
    return {
        "model_type": kind,
        "hidden_size": hidden,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": key_heads,
        "intermediate_size": mlp,
        "vocab_size": vocabulary,
        "tie_word_embeddings": tied,
        **more,
    }


SMALL = qwen("qwen2", 1536, 28, 12, 2, 8960, 151936, True)
EXPERTS = {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768}
# Each model's config, and the billions of weights that its makers state.
MODELS = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": (qwen("llama", 576, 30, 9, 3, 1536, 49152, True), 0.135),
    "Qwen/Qwen2.5-1.5B-Instruct": (SMALL, 1.54),
    "Qwen/Qwen2.5-Coder-1.5B-Instruct": (SMALL, 1.54),
    "Qwen/Qwen2.5-Coder-7B": (qwen("qwen2", 3584, 28, 28, 4, 18944, 152064, False), 7.61),
    "Qwen/Qwen3-4B": (qwen("qwen3", 2560, 36, 32, 8, 9728, 151936, True, head_dim=128), 4.02),
    "Qwen/Qwen3-30B-A3B-Instruct-2507": (
        qwen("qwen3_moe", 2048, 48, 32, 4, 6144, 151936, False, head_dim=128, **EXPERTS),
        30.5,
    ),
}
# A tenth of an 80 GB card is left for the allocator's waste.
CARD = 72 * GIB
# A sample that is longer than a micro-batch goes alone. These are about the longest that the presets allow.
LONGEST = {"azr-paper": 14240, "search-paper": 65536, "spy-paper": 28672}


def write_model(folder, config):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    return folder


@pytest.fixture(scope="module")
def shape_of(tmp_path_factory):
    return cache(lambda name: read_shape(write_model(tmp_path_factory.mktemp("model"), MODELS[name][0])))


def load_of(shape_of, preset, *overrides, device="cuda", **options):
    config = load_config(preset, overrides)
    estimate = Estimate(shape_of(config.model.name), config.model, device)
    return Load(estimate, config.learner, config.sampler, **options)


@pytest.mark.parametrize("name", MODELS)
def test_real_models_have_their_stated_sizes(shape_of, name):
    assert shape_of(name).weights == pytest.approx(MODELS[name][1] * 1e9, rel=0.005)


@pytest.mark.parametrize("family", [*SHARING_FAMILIES, *PLAIN_FAMILIES])
def test_the_certain_part_is_what_a_policy_holds(tiny, family):
    for model in [
        tiny(family),
        *([tiny(family, lora_rank=2, dtype="bfloat16")] * (family in ("gpt2", "phi"))),
    ]:
        policy, estimate = Policy.load(model), Estimate(read_shape(Path(model.name)), model, "cpu")
        held = sum(weight.nbytes for weight in policy.network.model.parameters())
        trained = sum(weight.nbytes for weight in policy.weights.values())
        assert estimate.rank(LearnerSettings()).least == pytest.approx(held + 3 * trained, rel=0.02)


@pytest.mark.parametrize("preset", [name for name in preset_names() if name.endswith("-gpu")])
@pytest.mark.parametrize("one_process", [True, False])
def test_the_gpu_presets_fit_one_card(shape_of, preset, one_process):
    load = load_of(shape_of, preset, one_process=one_process)
    assert all(need.peak < size for _, need, size in load.places(Machine(32 * GIB, 1, CARD)))


@pytest.mark.parametrize("preset", [name for name in preset_names() if name.endswith("-paper")])
def test_the_paper_presets_fit_80_gb_cards_even_with_their_longest_sample(shape_of, preset):
    tokens = max(LONGEST[preset], load_config(preset).learner.micro_batch_tokens)
    load = load_of(shape_of, preset, f"learner.micro_batch_tokens={tokens}")
    machine = Machine(10**12, load.learner.ranks + 1, CARD)
    assert {place: need.peak for place, need, size in load.places(machine) if need.peak > size} == {}


def test_each_stage_and_offload_takes_less_of_a_card(shape_of):
    steps = [
        "learner.ranks=8",
        "learner.zero=3",
        "learner.offload_optimizer=true",
        "learner.offload_parameters=true",
    ]
    loads = [load_of(shape_of, "spy-paper", *steps[:count]) for count in range(len(steps) + 1)]
    weights = loads[0].estimate.shape.weights
    held = [
        tuple(
            round(need(load.learner).least / weights, 2) for need in (load.estimate.rank, load.estimate.host)
        )
        for load in loads
    ]
    assert held == [(12, 0), (6, 0), (2.5, 0), (0.5, 16), (0, 20)]


ONE_PROCESS = ["learner.zero=0", "learner.ranks=1"]


@pytest.mark.parametrize(
    ("machine", "overrides", "named"),
    [
        (Machine(500 * GIB, 8, 80 * GIB), ONE_PROCESS, "learner.zero=2"),
        (Machine(500 * GIB, 2, 80 * GIB), ONE_PROCESS, "learner.offload_optimizer=true"),
        (Machine(64 * GIB, 1, 80 * GIB), ONE_PROCESS, "model.lora_rank=16"),
    ],
)
def test_a_refusal_names_settings_that_do_fit(shape_of, machine, overrides, named, caplog):
    with pytest.raises(RollbookError, match=r"\A[^\n]*at least 1\d\d\.\d GiB of a GPU[^\n]*\Z") as refusal:
        load_of(shape_of, "azr-paper", *overrides).require_fit(machine)
    advice = [words.strip() for words in str(refusal.value).split("--set ")[1:]]
    assert named in advice
    load_of(shape_of, "azr-paper", *overrides, *advice).require_fit(machine)
    assert not caplog.records


def test_too_few_gpus_are_refused(shape_of):
    with pytest.raises(RollbookError, match="4 ranks on this machine need a GPU each, and it has 2"):
        load_of(shape_of, "azr-paper").require_fit(Machine(500 * GIB, 2, 80 * GIB))


def test_a_run_that_only_may_not_fit_is_warned_of(shape_of, caplog):
    """A budget that no batch fills costs nothing."""
    load_of(shape_of, "azr-gpu", "sampler.token_budget=1073741824").require_fit(
        Machine(64 * GIB, 1, 80 * GIB)
    )
    [warning] = caplog.messages
    assert "may need" in warning and "--set sampler.token_budget=" in warning


@pytest.mark.parametrize("preset", [name for name in preset_names() if not name.endswith("-paper")])
@pytest.mark.parametrize("one_process", [True, False])
def test_a_small_model_is_not_refused_in_6_gb_whatever_the_presets_budgets(shape_of, preset, one_process):
    small = "model.name=HuggingFaceTB/SmolLM2-135M-Instruct"
    load_of(shape_of, preset, small, device="cpu", one_process=one_process).require_fit(Machine(6 * 10**9))


def test_a_run_that_cannot_fit_leaves_no_directory_and_can_be_printed(tmp_path):
    huge = write_model(tmp_path / "huge", qwen("llama", 65536, 16, 64, 8, 262144, 1000, True))
    (huge / "model.safetensors").touch()
    settings = ["azr-cpu", f"--set=model.name={huge}", "--set=model.device=cpu"]
    with pytest.raises(RollbookError, match=r"at least 14\d\d\d\.\d GiB of main memory.*smaller model\.name"):
        rollbook_here("run", *settings, "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()
    sizes = json.loads(rollbook_here("memory", *settings, "--json"))["learner rank"]
    assert sizes["at least"] == 4 * sizes["weights"] == 16 * read_shape(huge).weights
    assert f"{sizes['at the peak'] / GIB:.1f}" in rollbook_here("memory", *settings).splitlines()[-1]


MEASURE = """
import re, sys
from rollbook.model.learner_settings import LearnerSettings
from rollbook.model.policy import Policy
from rollbook.model.settings import ModelSettings
from rollbook.model.trainer import Trainer
from tests.support.tiny_models import random_ids, random_samples
trainer = Trainer(Policy.load(ModelSettings(name=sys.argv[1], device="cpu")), LearnerSettings())
trainer.update(random_samples([(random_ids(256, 0), [192] * 4)]))
print(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1])
"""


def test_an_updates_measured_peak_is_near_the_estimate(tiny, tmp_path):
    sizes = {"hidden_size": 512, "num_hidden_layers": 6, "intermediate_size": 2048, "head_dim": 128}
    model = tiny().model_copy(update={"name": str(build_tiny_model(tmp_path, "qwen2", **sizes))})
    need = Estimate(read_shape(tmp_path), model, "cpu").rank(LearnerSettings())
    measured = (
        int(subprocess.check_output([sys.executable, "-c", MEASURE, tmp_path], env=environment())) << 10
    )
    assert need.least < measured == pytest.approx(need.peak, rel=0.3)
