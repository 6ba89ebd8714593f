"""The worked example of docs/writing-a-recipe.md, as a user's own package."""

import json
import runpy

import pytest

from tests.support import runs
from tests.support.tiny_models import build_tiny_model

EXAMPLES = runs.ROOT / "examples"
GSM8K = runs.ROOT.parent / "shared" / "data" / "gsm8k" / "test.jsonl"


@pytest.fixture(scope="module")
def same_number():
    return runpy.run_path(str(EXAMPLES / "grpo_maths.py"))["same_number"]


def test_the_page_shows_the_example_as_it_is():
    page = (runs.ROOT / "docs" / "writing-a-recipe.md").read_text()
    code, settings = ((EXAMPLES / name).read_text() for name in ("grpo_maths.py", "grpo_maths.toml"))
    assert f"```python\n{code}```" in page and f"```toml\n{settings}```" in page
    assert len(code.splitlines()) + len(settings.splitlines()) < 100


@pytest.mark.parametrize(
    ("reply", "reward"), [("It is 1,200.", 1), ("1200.0", 1), ("1200 or 5", 0), ("-1200", 0), ("", 0)]
)
def test_the_reward(same_number, reply, reward):
    assert same_number(reply, "3 * 400 = 1200\n#### 1200") == reward


@pytest.mark.skipif(not GSM8K.exists(), reason="the data set is absent")
def test_every_true_answer_of_gsm8k_wins(same_number):
    for line in GSM8K.read_text().splitlines():
        answer = json.loads(line)["answer"]
        truth = int(answer.rpartition("####")[2].replace(",", ""))
        assert same_number(f"So it is {truth}.", answer) and not same_number(f"{truth + 1}", answer)


def test_the_example_trains_and_replays(tmp_path):
    model, run, env = build_tiny_model(tmp_path / "model"), tmp_path / "run", runs.environment(EXAMPLES)
    changes = [f"model.name={model}", f"recipe.questions={EXAMPLES / 'questions.jsonl'}"]
    changes += ["recipe.max_tokens=32", "recipe.group=32"]
    settings = [f"--set={change}" for change in changes]
    runs.rollbook("run", EXAMPLES / "grpo_maths.toml", "--out", run, "--steps", 2, *settings, env=env)
    events = runs.events_of(run)
    rewards = [event.reward_assigned.reward for event in runs.of_kind(events, "reward_assigned")]
    assert len(rewards) == 2 * 4 * 32 and set(rewards) == {0, 1}
    assert len(set(runs.weight_digests(events))) == 2
    assert "no difference" in runs.rollbook("replay", run, env=env)

    (tmp_path / "my_rewards.py").write_text("def length(reply, answer):\n    return len(reply)\n")
    env = runs.environment(EXAMPLES, tmp_path)
    assert "solve" in runs.rollbook("rescore", run, "--set", "recipe.reward=my_rewards:length", env=env)


def test_an_installed_package_names_its_recipe_by_entry_point(tmp_path):
    package = tmp_path / "my_recipes-1.0.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Metadata-Version: 2.1\nName: my-recipes\nVersion: 1.0\n")
    (package / "entry_points.txt").write_text("[rollbook.recipes]\nmy-grpo = grpo_maths:Grpo\n")
    env = runs.environment(EXAMPLES, tmp_path)
    said = runs.rollbook("config", EXAMPLES / "grpo_maths.toml", "--set", "recipe.name=my-grpo", env=env)
    assert "my-grpo" in said and "grpo_maths:same_number" in said
