"""A true answer that is trained on is never shown as the model's own work."""

import pytest

from rollbook.events import kind_of
from rollbook.history.describe import summary
from rollbook.recipes.round import token_count
from rollbook_services.cli.progress import Progress
from rollbook_services.dashboard.items import Items
from tests.support.azr import play_azr, player, wrong


@pytest.fixture
async def played():
    return await play_azr(player(solve=wrong), task_types=["deduction"], hindsight=True)


async def test_it_is_explained_as_given(played):
    given = played.of_kind("rollout_finished", "1/hindsight")
    assert given and all(summary(event).endswith("given and not sampled") for event in given)


async def test_it_adds_no_speed_and_no_column_to_the_progress_line(played):
    now, reports = 0, []
    progress = Progress(1, 0, lambda: now)
    for event in played.events:
        now += event.HasField("policy_updated")
        reports += filter(None, [progress.see(event, live=True)])
    sampled, given = (
        sum(token_count(event) for name in names for event in played.of_kind("rollout_finished", f"1/{name}"))
        for names in (("propose", "solve"), ("hindsight",))
    )
    assert given and reports[0]["tokens/s"] == str(sampled) and "loss" not in reports[0]


async def test_its_prompt_is_listed_as_an_example_with_no_mean_reward(played):
    items = Items()
    for event in played.events:
        items.see(event, kind_of(event))
    changes, job = items.take_changes(), played.of_kind("transcript_requested")[0].id
    assert [item.role for item in changes.items if item.id.startswith(job)] == ["example"] * 2
    assert changes.values[f"{job}/result"] == [1] and job not in changes.values
