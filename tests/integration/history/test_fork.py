import json
import shutil

import pytest

from rollbook.errors import RollbookError
from rollbook.events import body_of
from tests.support.runs import even_config, events_of, files_of, rollbook_here, weight_digests

FASTER = "--set=learner.learning_rate=1e-2"


@pytest.fixture(scope="module")
def origin(tmp_path_factory):
    """Five steps, of which only the last two have weights left. No fork may change it."""
    folder = tmp_path_factory.mktemp("origin")
    settings = ["--steps=5", "--set=recipe.groups=1"]
    rollbook_here("run", even_config(folder), "--out", folder / "run", *settings)
    before = files_of(folder / "run")
    yield folder / "run"
    assert files_of(folder / "run") == before


def forked(origin, at, out, *options):
    """The fork's events, once it has replayed and retrained."""
    rollbook_here("fork", origin, "--at", at, "--out", out, *options)
    events = events_of(out)
    steps = events["run/finished"].run_finished.steps
    assert rollbook_here("replay", out, "--retrain").count("bit-identical") == steps
    return events


def test_only_the_last_checkpoints_are_kept(origin):
    def versions(folder):
        return sorted(int(file.name.partition("-")[0]) for file in (origin / folder).iterdir())

    assert versions("optimizer") == versions("weights") == [4, 5]


@pytest.mark.parametrize("at", [0, 3, 4, 5])
def test_a_fork_shares_the_steps_up_to_its_start_and_no_more(origin, tmp_path, at):
    old, new = events_of(origin), forked(origin, at, tmp_path / "fork", FASTER, "--steps=6")
    assert weight_digests(new)[:at] == weight_digests(old)[:at]
    assert set(weight_digests(new)[at:]).isdisjoint(weight_digests(old))
    for id, event in old.items():
        if event.round <= at and not id.startswith("run/") and not id.endswith("/checkpoint"):
            assert (body_of(new[id]), new[id].time) == (body_of(event), event.time)


def test_a_fork_with_the_same_settings_is_the_same_run(origin, tmp_path):
    """So the optimiser's state came along, whether it was rebuilt or copied."""
    for at in (2, 4):
        events = forked(origin, at, tmp_path / str(at))
        assert weight_digests(events) == weight_digests(events_of(origin))


def test_a_fork_at_the_last_step_can_just_export(origin, tmp_path):
    forked(origin, 5, tmp_path / "fork")
    model = "model/model.safetensors"
    assert (tmp_path / "fork" / model).read_bytes() == (origin / model).read_bytes()


def test_a_fork_of_a_fork_keeps_each_steps_own_settings(origin, tmp_path):
    forked(origin, 1, tmp_path / "child", "--set=recipe.even_reward=2", "--steps=3", FASTER)
    events = forked(tmp_path / "child", 2, tmp_path / "grandchild", "--set=recipe.even_reward=3")
    assert [part.last_step for part in events["run/started"].run_started.ancestors] == [1, 2]
    for step in (1, 2, 3):
        reward = events[f"{step}/say/0/0/reward"].reward_assigned
        assert reward.reward == step * reward.terms["even"] > 0
    rescored = json.loads(rollbook_here("rescore", tmp_path / "grandchild", "--json"))
    assert (rescored["batches"], rescored["batches_changed"]) == (3, 0)


def test_an_export_is_enough_to_fork_from_even_onto_a_bus(origin, tmp_path):
    rollbook_here("export", origin, tmp_path / "run.jsonl")
    events = forked(tmp_path / "run.jsonl", 3, tmp_path / "fork", "--bus=nats")
    assert weight_digests(events) == weight_digests(events_of(origin))


def test_a_stale_run_of_absolute_zero_forks(azr_run, tmp_path):
    config = azr_run.with_name("azr.toml")
    rollbook_here("run", config, "--out", tmp_path / "stale", "--steps=2", "--set=staleness=1")
    events = forked(tmp_path / "stale", 1, tmp_path / "fork", "--set=recipe.batch=1")
    assert events["2/opened"].round_opened.oldest_version == 0
    assert len(events["2/batch"].batch_sealed.entries) < len(events["1/batch"].batch_sealed.entries)


def test_a_torn_checkpoint_is_not_carried_into_a_fork(origin, tmp_path):
    copy = shutil.copytree(origin, tmp_path / "copy")
    next((copy / "optimizer").glob("00000005-*")).write_bytes(b"torn")
    events = forked(copy, 5, tmp_path / "fork", "--steps=6")
    assert "4/checkpoint" in rollbook_here("explain", tmp_path / "fork", "4/checkpoint")
    assert "5/checkpoint" not in events


@pytest.mark.parametrize(
    ("options", "says"),
    [
        (["--at=6"], "has 5 finished steps"),
        (["--at=3", "--steps=2"], "at least 3"),
        (["--at=1", "--set=staleness=1"], "staleness cannot change"),
        (["--at=1", "--set=model.lora_rank=2"], "model.lora_rank cannot change"),
        (["--at=1", "--set=learner.rate=2"], "unknown setting"),
    ],
)
def test_a_fork_that_cannot_be_made_leaves_nothing(origin, tmp_path, options, says):
    with pytest.raises(RollbookError, match=says):
        rollbook_here("fork", origin, "--out", tmp_path / "fork", *options)
    assert not (tmp_path / "fork").exists()
