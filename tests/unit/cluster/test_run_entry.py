import json

import pytest

from rollbook.cluster.run_entry import MAX_FILE_BYTES, new_entry, resumed_entry
from rollbook.config import load_config, parse_config, preset_names
from rollbook.errors import RollbookError

SEED = json.dumps({"program": "def f(x):\n    return x + 'é'", "inputs": ["'a'"]}, ensure_ascii=False)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_only_the_users_own_settings_go_beside_the_preset(tmp_path):
    (tmp_path / "mine.toml").write_text('extends = "azr-cpu"\nsteps = 7\n')
    entry = new_entry("mine.toml", ["learner.learning_rate=1e-4"], {"seed": 3})
    assert entry == {
        "preset": "azr-cpu",
        "settings": {"steps": 7, "learner": {"learning_rate": 1e-4}},
        "services": list(load_config("azr-cpu").services()),
    }


def test_the_releases_settings_are_checked_too_and_the_users_win():
    with pytest.raises(RollbookError, match="bad setting steps"):
        new_entry("azr-cpu", [], {"steps": 0})
    assert new_entry("azr-cpu", ["steps=2"], {"steps": 0})["settings"] == {"steps": 2}


def test_the_chart_is_told_of_a_presets_vllm():
    inputs = ["recipe.questions=/data/questions.jsonl"]
    assert new_entry("search-paper", inputs, {})["settings"]["sampler"] == {"engine": "vllm"}


def test_an_input_file_travels_byte_for_byte(tmp_path):
    content = f"\ufeff{SEED}\r\n\r\n"
    (tmp_path / "my seeds.JSONL").write_bytes(content.encode())
    entry = new_entry("azr-cpu", ["recipe.seed_file=my seeds.JSONL"], {})
    assert entry["files"] == {entry["settings"]["recipe"]["seed_file"]: content}
    assert list(entry["files"]) == ["input-1.JSONL"]


def test_a_columns_name_is_not_taken_for_a_file(tmp_path):
    (tmp_path / "text").write_text("not meant")
    (tmp_path / "stories.txt").write_text(
        "A fox ran over the hill and hid there until the night had come. " * 40
    )
    entry = new_entry("spy-cpu", ["recipe.documents=stories.txt", "recipe.text_field=text"], {})
    assert entry["settings"]["recipe"] == {"documents": "input-1.txt", "text_field": "text"}


def test_a_benchmarks_file_travels_and_a_hub_data_set_is_left_to_the_pod(tmp_path):
    (tmp_path / "sums.jsonl").write_text(json.dumps({"question": "1 + 1?", "answer": "#### 2"}))
    sources = ["evaluation.benchmarks.gsm8k.data=sums.jsonl", "evaluation.benchmarks.math.data=some/where"]
    entry = new_entry("azr-cpu", sources, {})
    benchmarks = entry["settings"]["evaluation"]["benchmarks"]
    assert benchmarks == {"gsm8k": {"data": "input-1.jsonl"}, "math": {"data": "some/where"}}
    with pytest.raises(RollbookError, match="absent"):
        new_entry("azr-cpu", ["evaluation.benchmarks.gsm8k.data=absent.jsonl"], {})


def test_a_path_on_the_data_claim_is_left_to_the_pod():
    entry = new_entry("azr-cpu", ["recipe.seed_file=/data/seeds.jsonl"], {})
    assert entry["settings"]["recipe"]["seed_file"] == "/data/seeds.jsonl" and "files" not in entry


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (SEED.encode() + b"\n" * MAX_FILE_BYTES, "over 512 KiB.*data claim"),
        (SEED.encode("utf-16"), "not UTF-8"),
        (b"{broken\n", "seeds.jsonl"),
        (None, "seeds.jsonl"),
    ],
    ids=["large", "utf-16", "broken", "missing"],
)
def test_an_input_that_cannot_be_used_is_refused_here(tmp_path, content, problem):
    if content:
        (tmp_path / "seeds.jsonl").write_bytes(content)
    with pytest.raises(RollbookError, match=problem):
        new_entry("azr-cpu", ["recipe.seed_file=seeds.jsonl"], {})


@pytest.mark.parametrize("preset", preset_names())
def test_a_resumed_run_has_the_settings_that_it_recorded(preset):
    config = load_config(preset)
    assert parse_config(resumed_entry(config)["settings"]).model_dump() == config.model_dump()
