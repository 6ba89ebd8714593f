"""The game through the real services, with a tiny model."""

import asyncio
import re

import pytest

from rollbook.history.source import open_run
from rollbook_services.learner.batches import sealed_batches
from tests.support import runs
from tests.support.chaos import WHOLE_RUN, processes_of, survive
from tests.support.tiny_models import build_tiny_model


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spy")
    (folder / "spy.toml").write_text(
        'extends = "spy-cpu"\nsteps = 3\n'
        "[recipe]\nbatch = 2\ndocument_chars = 60\nperformance_tokens = 6\nvote_samples = 3\n"
        f'[model]\nname = "{build_tiny_model(folder / "tiny-model")}"\n'
        "[learner]\nlearning_rate = 1e-3\nkl = 0.01\nentropy = 0.01\n[checkpoints]\nevery = 2\n"
    )
    return folder / "spy.toml"


@pytest.fixture(scope="module")
def run(config):
    runs.rollbook_here("run", config, "--out", config.with_name("run"))
    return config.with_name("run")


def test_a_run_changes_phase_and_replays(run):
    events = runs.events_of(run)
    counts = runs.kinds(events)
    assert (counts["game_dealt"], counts["vote_cast"], counts["phase_changed"]) == (6, 6 * 4 * 3, 1)
    assert "invalid" not in {event.vote_cast.outcome for event in runs.of_kind(events, "vote_cast")}
    assert len(set(runs.weight_digests(events))) == 3
    assert all(e.policy_updated.metrics["sampler_kl"] < 1e-6 for e in runs.of_kind(events, "policy_updated"))
    assert "no difference" in runs.rollbook_here("replay", run)
    assert "perform spy" in runs.rollbook_here("rescore", run, "--set", "recipe.beta=0.5")


def test_the_learner_gets_no_token_of_the_resting_role(run):
    """Even with the KL and entropy terms, which train a sample that has no advantage."""

    async def read():
        async with open_run(str(run)) as source:
            return [batch.samples async for batch in sealed_batches(source.log, source.run)]

    batches, events = asyncio.run(read()), runs.events_of(run)
    assert [{len(sample.allowed) for sample in samples} for samples in batches] == [{5}, {5}, {0}]
    trained = [
        event.policy_updated.metrics["trained_tokens"] for event in runs.of_kind(events, "policy_updated")
    ]
    rollouts = [
        event.rollout_finished for event in runs.of_kind(events, "rollout_finished") if event.round == 3
    ]
    assert trained == [
        24,
        24,
        sum(len(one.completion.token_ids) for one in rollouts if one.role == "perform"),
    ]


def test_explain_shows_the_whole_game_from_any_of_its_events(run):
    events = runs.events_of(run)
    deal, game = events["3/game/1"].game_dealt, runs.rollbook_here("explain", run, "3/game/1").rstrip()
    assert all(f"| {text}" in game for text in (deal.input, deal.hidden, deal.spy_input))
    assert re.findall(r"^Player (\d), the spy", game, re.M) == [str(deal.spy)]
    for line, count in (
        ("Player ", 5),
        ("Vote of ", 12),
        ("  m_u = ", 5),
        ("  suspect = ", 12),
        ("  trained in", 5),
    ):
        assert game.count(f"\n{line}") == count, line
    voter = f"voter/{deal.civilians[0]}"
    for end in ("spy", "civilian/2", "spy/0/reward", voter, f"{voter}/1/vote"):
        said = runs.rollbook_here("explain", run, f"3/game/1/{end}")
        assert said.startswith(game) and f"3/game/1/{end}" in said[len(game) :]
    assert "to performing after 2 updates, by the cap gate" in runs.rollbook_here("explain", run, "3/phase")


@pytest.mark.parametrize("bus", ["local", "nats"])
def test_a_run_survives_sigkill(config, tmp_path, bus):
    """The harness also replays each run, and retrains it bit for bit."""
    victims = [WHOLE_RUN] if bus == "local" else ["game-master", "solver", "learner"]
    assert set(victims) <= set(processes_of(config, bus))
    overrides = ["steps=6", f"staleness={int(bus == 'nats')}"]
    counts = survive(config, tmp_path, victims, bus=bus, seed=0, overrides=overrides)
    assert all(counts[f"kills of {victim}"] == 1 for victim in victims)
