import random

import pytest
from pydantic import TypeAdapter

from rollbook.conductor import Conductor
from rollbook.recipes.spy.phases import DETECTION, PERFORMING, Phase, Rates, open_gate
from rollbook.recipes.spy.recipe import SpyRL
from rollbook.recipes.spy.settings import SpySettings


def changes(played):
    found = played.of_kind("phase_changed")
    return [(e.round, e.phase_changed.phase, e.phase_changed.gate, e.phase_changed.updates) for e in found]


def roles_trained(played, step):
    return {played.by_id[entry.rollout].rollout_finished.role for entry in played.batch(step).entries}


def right_until_step_6(deal, voter, request):
    return f"Vote: {deal.spy if request.job.round <= 6 else min(set(deal.civilians) - {voter})}"


@pytest.mark.parametrize(
    ("name", "updates", "accuracy", "abstention", "gate"),
    [
        (DETECTION, 5, 0.9, 0.1, "accuracy"),
        (DETECTION, 4, 1.0, 0.0, ""),
        (DETECTION, 5, 0.89, 0.0, ""),
        (DETECTION, 5, 0.9, 0.11, ""),
        (DETECTION, 19, 0.2, 0.6, ""),
        (DETECTION, 20, 0.2, 0.6, "cap"),
        (PERFORMING, 5, 0.6, 0.0, "error"),
        (PERFORMING, 5, 0.61, 0.49, ""),
        (PERFORMING, 5, 0.61, 0.5, "abstention"),
        (PERFORMING, 4, 0.0, 1.0, ""),
        (PERFORMING, 20, 1.0, 0.0, "cap"),
    ],
)
def test_each_gate(name, updates, accuracy, abstention, gate):
    assert open_gate(Phase(name, updates, Rates(accuracy, abstention)), SpySettings(name="spy")) == gate


def test_the_averages_are_bias_corrected():
    rates, plain = Rates(), 0.0
    for step, value in enumerate([0.8, 0.1, 0.5, 1.0], 1):
        rates, plain = rates.after(value, 1 - value, 0.9), 0.9 * plain + 0.1 * value
        corrected = plain / (1 - 0.9**step)
        assert (rates.accuracy, rates.abstention) == pytest.approx((corrected, 1 - corrected))


async def test_roles_take_turns_and_the_resting_one_is_not_in_the_batch(play_spy):
    played = await play_spy("steps=12", vote=right_until_step_6)
    assert changes(played) == [(6, PERFORMING, "accuracy", 5), (11, DETECTION, "error", 5)]
    expected = [{"detect"}] * 5 + [{"perform"}] * 5 + [{"detect"}] * 2
    assert [roles_trained(played, step) for step in range(1, 13)] == expected


async def test_abstaining_detectors_leave_by_the_cap_and_return_by_abstention(play_spy):
    played = await play_spy("steps=12", "recipe.longest_phase=6", vote=lambda *_: "Vote: none")
    assert changes(played) == [(7, PERFORMING, "cap", 6), (12, DETECTION, "abstention", 5)]


async def test_joint_training_has_both_roles_and_no_phases(play_spy):
    played = await play_spy("steps=7", "recipe.alternate=false")
    assert not changes(played)
    assert all(roles_trained(played, step) == {"detect", "perform"} for step in range(1, 8))


async def test_a_stale_round_reads_an_older_phase_and_does_not_shorten_the_next(play_spy):
    played = await play_spy("steps=15", "staleness=2", vote=right_until_step_6, shuffle=random.Random(0))
    assert changes(played) == [(8, PERFORMING, "accuracy", 5), (15, DETECTION, "error", 5)]
    expected = [{"detect"}] * 7 + [{"perform"}] * 7 + [{"detect"}]
    assert [roles_trained(played, step) for step in range(1, 16)] == expected


@pytest.mark.parametrize("staleness", [0, 1])
@pytest.mark.parametrize("stop", ["3/game/1/civilian/2", "5/policy", "8/game/0/spy/0/reward"])
async def test_a_restart_in_mid_phase_makes_the_same_decisions(play_spy, staleness, stop):
    played = await play_spy("steps=13", f"staleness={staleness}", vote=right_until_step_6)
    first = Conductor(played.plan)
    for event in played.events[: played.by_id[stop].seq]:
        first.evolve(event)
    position, stored = first.position(), TypeAdapter(SpyRL.memory_type)
    for number, memory in position.memories.items():
        position.memories[number] = stored.validate_json(stored.dump_json(memory))
        assert position.memories[number] == memory

    second = Conductor(played.plan, position)  # It raises at any decision that differs from the log's.
    for event in played.events[position.seq - 1 :]:
        second.evolve(event)
    assert second.finished and len(changes(played)) == 2
