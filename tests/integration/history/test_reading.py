import json
import shutil

import pytest

from rollbook.errors import RollbookError
from tests.support.runs import events_of, finish, of_kind, rollbook, rollbook_here, start


@pytest.fixture(params=["azr_run", "azr_export", "azr_on_bus"])
def run(request):
    return request.getfixturevalue(request.param)


def rewards(lines, role):
    found = [line for line in lines.values() if line["kind"] == "reward_assigned"]
    return [line for line in found if line["data"]["role"] == role]


def verified_reward(lines):
    return next(line for line in rewards(lines, "solve") if len(line["causes"]) > 1)


def test_events_prints_the_log(run, lines):
    printed = [json.loads(line) for line in rollbook_here("events", run, "--follow").splitlines()]
    assert printed == list(lines.values())
    batches = rollbook_here("events", run, "--kind", "batch_sealed").splitlines()
    assert [json.loads(line)["id"] for line in batches] == ["1/batch", "2/batch"]


def test_replay_finds_no_difference_and_retrains(run, lines):
    assert rollbook_here("replay", run, "--retrain").splitlines() == [
        f"no difference in {len(lines)} events and 2 steps",
        "step 1: the weights are bit-identical",
        "step 2: the weights are bit-identical",
    ]


def test_explain_tells_the_whole_chain(run, lines):
    reward = verified_reward(lines)
    text = rollbook_here("explain", run, reward["id"])
    titles = [line.split()[0] for line in text.splitlines() if line[:1].isupper()]
    assert titles[:6] == ["Prompt", "Response", "Answer", "Verdict", "Reward", "Update"]
    assert reward["data"]["rule"] in text and f"advantage {reward['data']['advantage']:.6g}" in text
    assert f"went into {reward['round']}/policy" in text


def test_rescore_counts_what_a_setting_changes(run, lines):
    same = json.loads(rollbook_here("rescore", run, "--json"))
    assert (same["batches"], same["batches_changed"]) == (2, 0)
    trivial = [line for line in rewards(lines, "propose") if "trivial_reward" in line["data"]["rule"]]
    changed = json.loads(rollbook_here("rescore", run, "--set", "recipe.trivial_reward=-1", "--json"))
    assert sum(group["rewards_changed"] for group in changed["groups"].values()) == len(trivial) > 0
    assert "2 of 2 batches would differ" in rollbook_here("rescore", run, "--set=recipe.train_proposer=false")


def test_export_writes_the_events_or_a_chat_data_set(run, azr_export, lines, tmp_path):
    rollbook_here("export", run, tmp_path / "again.jsonl")
    assert (tmp_path / "again.jsonl").read_text() == azr_export.read_text()
    with pytest.raises(RollbookError, match="exists"):
        rollbook_here("export", run, tmp_path / "again.jsonl", "--chat")
    rollbook_here("export", run, tmp_path / "chat.jsonl", "--chat")
    chats = [json.loads(line) for line in (tmp_path / "chat.jsonl").read_text().splitlines()]
    assert {chat["id"] for chat in chats} == {id for id in lines if lines[id]["kind"] == "rollout_finished"}
    for chat in chats:
        assert [turn["role"] for turn in chat["messages"][-2:]] == ["user", "assistant"]
        assert chat["messages"][-1]["content"].endswith(lines[chat["id"]]["data"]["completion"]["text"])
        scored = lines.get(f"{chat['id']}/reward")
        assert chat["reward"] == (scored and scored["data"]["reward"])


def test_every_event_can_be_explained(azr_run, lines):
    for id in {line["kind"]: id for id, line in lines.items()}.values():
        assert id in rollbook_here("explain", azr_run, id)
    with pytest.raises(RollbookError, match="no event '1/nothing'"):
        rollbook_here("explain", azr_run, "1/nothing")


def test_a_models_text_cannot_steer_the_terminal(lines, save):
    rollout = verified_reward(lines)["data"]["rollout"]
    lines[rollout]["data"]["completion"]["text"] = "\x1b[2J\x9b1m\r\u202e\nReward  1/forged"
    export = save(lines.values())
    text = rollbook_here("explain", export, rollout)
    assert "\\x1b[2J" in text and "\nReward  1/forged" not in text
    for printed in (text, rollbook_here("events", export)):
        assert printed.replace("\n", "").isprintable()


def test_an_edited_reward_is_named_with_a_non_zero_status(lines, save):
    reward = rewards(lines, "solve")[3]
    reward["data"]["reward"] = 0.25
    [said] = rollbook("replay", save(lines.values()), code=1).splitlines()
    assert f"event {reward['id']} " in said and "data.reward is 0.25 in the log" in said
    with pytest.raises(RollbookError, match=f"event {reward['id']} "):
        rollbook_here("rescore", save(lines.values()), "--set=recipe.trivial_reward=-1")


def test_a_deleted_reward_is_named(lines, save):
    reward = lines.pop(rewards(lines, "solve")[3]["id"])
    with pytest.raises(RollbookError, match=f"event 1/batch .* lacks {reward['id']} before it"):
        rollbook_here("replay", save(lines.values()))


def test_an_edited_verdict_shows_in_the_reward_that_rests_on_it(lines, save):
    verdict = lines[verified_reward(lines)["causes"][1]]
    verdict["data"]["ok"] ^= True
    with pytest.raises(RollbookError, match="reward_assigned") as caught:
        rollbook_here("replay", save(lines.values()))
    assert lines[caught.value.event_id]["round"] == verdict["round"]


def test_an_edit_that_changes_no_decision_shows_in_the_weights(lines, save):
    entry = next(entry for entry in lines["2/batch"]["data"]["entries"] if entry["advantage"])
    lines[entry["rollout"]]["data"]["completion"]["token_ids"][0] ^= 1
    assert "no difference" in rollbook_here("replay", save(lines.values()))
    with pytest.raises(RollbookError, match=r"event 2/policy .* retraining gives"):
        rollbook_here("replay", save(lines.values()), "--retrain")


def test_a_line_that_is_there_twice_is_named(lines, save):
    ordered = list(lines.values())
    with pytest.raises(RollbookError, match="line 31: seq"):
        rollbook_here("replay", save([*ordered[:30], *ordered[29:]]))


def test_a_log_that_is_cut_short_is_not_called_finished(lines, save):
    assert "the run is not finished" in rollbook_here("replay", save(list(lines.values())[:-10]))


@pytest.mark.parametrize("change", [{"schema_version": 2}, {"kind": "vote_recounted"}])
@pytest.mark.parametrize("command", [["events"], ["replay"], ["rescore"], ["explain", "1/batch"]])
def test_a_newer_format_asks_for_an_upgrade(lines, save, command, change):
    lines["1/batch"].update(change)
    with pytest.raises(RollbookError, match="Upgrade Rollbook"):
        rollbook_here(command[0], save(lines.values()), *command[1:])


@pytest.mark.parametrize("setting", ["recipe.batch=3", "seed=1", "recipe.temperature=0.5", "steps=1"])
def test_rescore_refuses_settings_that_would_have_changed_the_rollouts(azr_run, setting):
    with pytest.raises(RollbookError, match="rollbook fork"):
        rollbook_here("rescore", azr_run, "--set", setting)


def test_replay_needs_no_model_and_no_torch(azr_run, tmp_path):
    shutil.copy(azr_run / "events.db", tmp_path)
    process = start("replay", tmp_path, prefix=["env", "PYTHONPROFILEIMPORTTIME=1"])
    imported = {line.rpartition("|")[2].strip() for line in finish(process).splitlines()}
    assert "rollbook.conductor" in imported and not imported & {"torch", "transformers", "grpc", "nats"}
    assert of_kind(events_of(tmp_path), "run_finished")


def test_what_is_not_a_run_gets_one_line(azr_on_bus, tmp_path):
    (tmp_path / "empty.jsonl").touch()
    places = {
        tmp_path: "not a run directory",
        tmp_path / "missing": "not a run directory",
        tmp_path / "empty.jsonl": "holds no run",
        f"{azr_on_bus}-other": "has no run named",
    }
    for place, says in places.items():
        with pytest.raises(RollbookError, match=says):
            rollbook_here("replay", place)
