"""Presets, files and overrides."""

import json
import re
from pathlib import Path

import pytest

from rollbook.config import load_config, parse_config, preset_names
from rollbook.errors import RollbookError
from rollbook.recipes.azr.settings import AzrSettings

OWN = 'extends = "azr-cpu"\nsteps = 7\n\n[recipe]\nbatch = 3\n'


def load_text(folder, text, *overrides):
    (folder / "own.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_config(str(folder / "own.toml"), overrides)


@pytest.mark.parametrize("name", preset_names())
def test_every_preset_loads_and_survives_the_log(name):
    config = load_config(name)
    recorded = config.model_dump_json()
    assert parse_config(json.loads(recorded)).model_dump_json() == recorded
    if isinstance(recipe := config.recipe, AzrSettings):
        group = recipe.prompt_tokens + (recipe.difficulty_samples + 1) * recipe.response_tokens
        assert group <= config.sampler.token_budget


def test_the_paper_preset_has_the_published_settings():
    config = load_config("azr-paper")
    recipe, learner = config.recipe, config.learner
    assert (recipe.batch, recipe.references, recipe.difficulty_samples, recipe.induction_inputs) == (
        64,
        6,
        8,
        10,
    )
    assert (recipe.prompt_tokens, recipe.response_tokens, recipe.buffer_size) == (6144, 8096, 16384)
    assert (recipe.temperature, recipe.top_p, recipe.style, recipe.seed_factor) == (1, 1, "think", 4)
    assert (recipe.train_on_difficulty_samples, recipe.proposals_per_prompt) == (False, 1)
    assert (learner.learning_rate, learner.grad_clip, learner.clip) == (1e-6, 1, 0.2)
    assert (learner.entropy, learner.kl, config.steps) == (0.001, 0, 500)
    assert config.model.name == "Qwen/Qwen2.5-Coder-7B"


def test_the_manual_lists_every_setting_of_absolute_zero():
    manual = (Path(__file__).parents[2] / "docs" / "absolute-zero.md").read_text()
    assert [name for name in AzrSettings.model_fields if f"| `{name}` |" not in manual] == ["name"]


def test_a_file_changes_its_preset_and_overrides_change_the_file(tmp_path):
    config = load_text(tmp_path, OWN, "steps=8", "steps=9", "model.name=my/model", "learner.kl=1e-3")
    assert (config.steps, config.recipe.batch, config.recipe.style) == (9, 3, "direct")
    assert (config.model.name, config.learner.kl) == ("my/model", 1e-3)
    assert config.learner.learning_rate == load_config("azr-cpu").learner.learning_rate


def test_a_file_saved_on_windows_reads_like_a_clean_one(tmp_path):
    windows = load_text(tmp_path, "\ufeff" + OWN.replace("\n", "\r\n"))
    assert windows.model_dump() == load_text(tmp_path, OWN).model_dump()


@pytest.mark.parametrize(
    "text", ['["abduction", "deduction"]', "[deduction,abduction]", "deduction,abduction"]
)
def test_task_types_may_lose_their_quotes_to_a_shell(text):
    assert load_config("azr-cpu", [f"recipe.task_types={text}"]).recipe.task_types == (
        "deduction",
        "abduction",
    )


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("recipe.bacth=2", "unknown setting recipe.bacth: did you mean recipe.batch?"),
        ("learning_rate=1", "did you mean learner.learning_rate?"),
        ("lerner.kl=1", "did you mean learner.kl?"),
        ("recipe.batch=0", "bad setting recipe.batch"),
        ("recipe.batch=many", "(got 'many')"),
        ("recipe.difficulty_samples=1", "bad setting recipe.difficulty_samples"),
        ("recipe.temperature=0.00001", "bad setting recipe.temperature"),
        ("recipe.trivial_reward=nan", "bad setting recipe.trivial_reward"),
        ("recipe.top_p=0.9", "only 1 is supported"),
        ("recipe.task_types=[]", "bad setting recipe.task_types"),
        ("recipe.task_types=deduce", "'deduction', 'abduction' or 'induction'"),
        ("recipe.name=azz", "unknown recipe 'azz'"),
        ("recipe.name=no_such_module:Recipe", "cannot import the recipe"),
        ("recipe=1", "no recipe is named"),
        ("steps", "--set takes key=value"),
    ],
)
def test_a_bad_override_gets_one_line(override, message):
    with pytest.raises(RollbookError, match=re.escape(message)) as error:
        load_config("azr-cpu", [override])
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no recipe is named"),
        ("steps = ", "as UTF-8 TOML"),
        (OWN.encode("utf-16"), "as UTF-8 TOML"),
        ('extends = "azr"', "which is no preset"),
        ('steps = 1\n[recipe]\nname = "azr"', "the setting model is required"),
        (OWN + "seed = 1", "unknown setting recipe.seed"),
    ],
)
def test_a_bad_file_gets_one_line(tmp_path, text, message):
    with pytest.raises(RollbookError, match=message):
        load_text(tmp_path, text)


def test_an_unknown_preset_lists_the_known_ones():
    with pytest.raises(RollbookError, match=r"azr-cup is neither a file nor a preset .*azr-cpu"):
        load_config("azr-cup")
