"""The real game-master on a SQLite log, answered with scripted facts."""

import asyncio
from contextlib import aclosing

import pytest

from rollbook.artifacts import ArtifactStore
from rollbook.conductor import Conductor
from rollbook.errors import RollbookError
from rollbook.events import GAME_MASTER, LEARNER, body_of
from rollbook.history.replay import replay
from rollbook.log.sqlite import SqliteLog
from rollbook.recipes.azr.recipe import AbsoluteZero
from rollbook.runtime.epoch import FencedError, claim_epoch
from rollbook.runtime.tasks import first_to_end
from rollbook_services.game_master.service import GameMaster
from rollbook_services.game_master.snapshots import Snapshots
from tests.support.logs import cancel, read_all, soon
from tests.support.runs import wait_until
from tests.support.scripted import azr_plan, facts_after, scripted_log, write_sqlite


@pytest.fixture
async def log(tmp_path):
    log = await SqliteLog.open(tmp_path / "events.db")
    yield log
    await log.close()


@pytest.fixture
def store(tmp_path):
    return ArtifactStore(tmp_path)


async def answer_until(log, plan, last_id):
    await log.append(plan.opening_events())
    async with aclosing(log.read(plan.run, follow=True)) as pages:
        async for page in pages:
            if any(event.id == last_id for event in page):
                return
            await log.append([fact for event in page for fact in facts_after(event, plan)])


async def conduct_until(log, plan, store, last_id):
    await log.append(plan.opening_events())
    await soon(first_to_end(answer_until(log, plan, last_id), GameMaster(log, plan, store).run()))


async def assert_decided_as_without_a_break(log, plan):
    def decisions(events):
        own = (event for event in events if event.producer == GAME_MASTER)
        return {event.id: body_of(event) for event in own if not event.HasField("epoch_claimed")}

    assert decisions(await read_all(log, plan.run)) == decisions(scripted_log(plan))
    assert (await replay(log, plan.run)).finished


@pytest.mark.parametrize("staleness", [0, 1, 2])
async def test_restarts_from_snapshots_change_nothing(log, store, staleness, monkeypatch):
    plan = azr_plan(steps=9, staleness=staleness, checkpoints={"every": 2})
    for last_id in ("1/opened", "4/batch", "5/policy", "8/policy"):
        await conduct_until(log, plan, store, last_id)
    # A cancelled game-master's thread may still be between writing a snapshot and pruning.
    wait_until(lambda: len(store.list("snapshots")) == 2, "all but two snapshots to be pruned")
    folded, evolve = [], Conductor.evolve
    with monkeypatch.context() as patch:
        patch.setattr(Conductor, "evolve", lambda self, event: (folded.append(event), evolve(self, event)))
        await conduct_until(log, plan, store, "run/finished")
    assert not [event for event in folded if event.id in ("0/opened", "3/opened")]
    await assert_decided_as_without_a_break(log, plan)


async def test_a_snapshot_that_is_torn_or_of_another_log_is_passed_over(log, store, tmp_path):
    plan = azr_plan(steps=6, checkpoints={"every": 2})
    await conduct_until(log, plan, store, "5/opened")
    snapshots, (_, newer) = Snapshots(plan, store), store.list("snapshots")
    newest = await snapshots.latest(log)
    (tmp_path / newer.name).write_text("{")
    assert (await snapshots.latest(log)).next_round < newest.next_round

    namesakes = await read_all(log, plan.run)
    for event in namesakes:
        event.ClearField("time")
    other = await SqliteLog.open(await write_sqlite(tmp_path / "other.db", namesakes))
    assert await snapshots.latest(other) is None
    await other.close()

    await conduct_until(log, plan, store, "run/finished")
    await assert_decided_as_without_a_break(log, plan)


@pytest.mark.parametrize("memory_type", [None, dict])
async def test_a_recipe_that_misdeclares_its_memory_goes_without(
    log, store, memory_type, monkeypatch, caplog
):
    monkeypatch.setattr(AbsoluteZero, "memory_type", memory_type)
    await conduct_until(log, azr_plan(checkpoints={"every": 1}), store, "run/finished")
    assert not store.list("snapshots") and "memory_type" in caplog.text


async def test_a_second_game_master_fences_out_the_first(log, store):
    plan = azr_plan(steps=4)
    await log.append(plan.opening_events())
    first = asyncio.create_task(GameMaster(log, plan, store).run())
    await soon(answer_until(log, plan, "2/opened"))
    await conduct_until(log, plan, store, "run/finished")
    with pytest.raises(FencedError, match=r"another game-master took over .*epoch 2"):
        await soon(first)
    await assert_decided_as_without_a_break(log, plan)


async def test_one_that_has_not_noticed_yet_cannot_corrupt_the_run(log, store, monkeypatch):
    async def never(log, claim):
        await asyncio.Event().wait()

    monkeypatch.setattr("rollbook_services.game_master.service.raise_when_fenced", never)
    plan = azr_plan(steps=4, staleness=1, checkpoints={"every": 1})
    await log.append(plan.opening_events())
    first = asyncio.create_task(GameMaster(log, plan, store).run())
    await conduct_until(log, plan, store, "run/finished")
    assert not first.done()
    await cancel(first)
    await assert_decided_as_without_a_break(log, plan)


@pytest.mark.parametrize(("last_id", "owed"), [("1/opened", "from proposer"), ("1/batch", "1 from learner")])
async def test_a_stalled_run_says_what_it_waits_for(log, store, last_id, owed):
    await conduct_until(log, azr_plan(), store, last_id)
    with pytest.raises(RollbookError, match=f"no event for 0.02 minutes, while waiting for .*{owed}"):
        await soon(GameMaster(log, azr_plan(stall_minutes=0.02), store).run())


async def test_a_learner_gets_time_for_each_update_that_it_must_repeat(log, store):
    await conduct_until(log, azr_plan(), store, "3/opened")
    await claim_epoch(log, "scripted", LEARNER)
    with pytest.raises(RollbookError, match=r"no event for 0\.03 minutes"):
        await soon(GameMaster(log, azr_plan(stall_minutes=0.01), store).run())


async def test_a_finished_run_is_known_as_such_after_a_restart(log, store):
    plan = azr_plan(checkpoints={"every": 1})
    await log.append(list(scripted_log(plan)))
    for _ in range(2):
        game_master = GameMaster(log, plan, store)
        running = asyncio.create_task(game_master.run())
        async with asyncio.timeout(30):
            while not (await game_master.GetRun(None, None)).finished:
                await asyncio.sleep(0.05)
        await cancel(running)
