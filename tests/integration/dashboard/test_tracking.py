"""TensorBoard, read back with its own reader, and Weights & Biases, offline."""

import asyncio
import json
import sys
from collections import defaultdict
from types import SimpleNamespace

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from wandb.proto.wandb_internal_pb2 import Record

from rollbook.errors import RollbookError
from rollbook.log.sqlite import SqliteLog
from rollbook.tracking.follower import to_tensorboard, track, tracked
from rollbook.tracking.settings import TrackingSettings
from rollbook.tracking.weights_and_biases import Rows
from tests.support.logs import soon
from tests.support.runs import of_kind, rollbook_here


def in_tensorboard(folder):
    # Without purging, a step that was written twice would show twice.
    reader = EventAccumulator(str(folder), purge_orphaned_data=False).Reload()
    return {
        tag: [(point.step, point.value) for point in reader.Scalars(tag)] for tag in reader.Tags()["scalars"]
    }


def in_log(events):
    points = defaultdict(list)
    for event in events.values():
        result = event.evaluation_finished
        scores = {"score": result.score, "low": result.low, "high": result.high, **result.metrics}
        for step, prefix, values in (
            (event.round, "", event.batch_sealed.metrics),
            (event.round, "learner/", event.policy_updated.metrics),
            (result.step, f"evaluation/{result.name}/", scores if result.name else {}),
        ):
            for name, value in values.items():
                points[prefix + name].append((step, pytest.approx(value, rel=1e-6)))
    return dict(points)


@pytest.mark.parametrize("recipe", ["azr", "search", "spy", "grpo"])
def test_a_run_writes_every_metric_by_default(real, recipe):
    assert in_tensorboard(real[recipe].path / "tensorboard") == in_log(real[recipe].events)


def test_the_command_mends_a_torn_or_foreign_file_and_repeats_nothing(real, tmp_path):
    run = real["azr"]
    [whole] = (run.path / "tensorboard").iterdir()
    data, file = whole.read_bytes(), tmp_path / whole.name
    for left in (b"", data[: len(data) // 2], data[:500] + bytes(2 * len(data)), data):
        file.write_bytes(left)
        rollbook_here("track", run.path, "--tensorboard", tmp_path)
        assert file.read_bytes() == data
    with pytest.raises(RollbookError, match="another run's"):
        rollbook_here("track", real["spy"].path, "--tensorboard", tmp_path)
    with pytest.raises(RollbookError, match="give --tensorboard DIR"):
        rollbook_here("track", run.path / "events.db")


async def test_metrics_arrive_during_a_run_and_once_each_across_a_resume(real, tmp_path):
    run, folder = real["azr"], tmp_path / "tensorboard"
    events, log = list(run.events.values()), await SqliteLog.open(tmp_path / "events.db")
    cut = events.index(run.events["2/opened"])

    async def first_step():
        while not (folder.exists() and "learner/loss" in in_tensorboard(folder)):
            await asyncio.sleep(0.02)

    with pytest.raises(InterruptedError):
        async with tracked(log, run.name, TrackingSettings(), tmp_path):
            await log.append(events[:cut])
            await soon(first_step())
            with pytest.raises(RollbookError, match="another process is writing"):
                await track(log, run.name, to_tensorboard(folder, run.name), follow=False)
            raise InterruptedError
    await log.append(events[cut:-20])
    async with tracked(log, run.name, TrackingSettings(), tmp_path):
        await log.append(events[-20:])
    await log.close()
    assert in_tensorboard(folder) == in_log(run.events)


async def test_only_a_missing_wandb_stops_a_run(real, tmp_path, monkeypatch, caplog):
    run = real["grpo"]
    log = await SqliteLog.open(run.path / "events.db", read_only=True)
    async with tracked(log, run.name, TrackingSettings(tensorboard=False), tmp_path):
        pass
    assert not list(tmp_path.iterdir())
    (tmp_path / "tensorboard").write_text("not a folder")
    async with tracked(log, run.name, TrackingSettings(), tmp_path):
        pass
    assert "no longer tracked" in caplog.text
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(RollbookError, match=r"rollbook\[wandb\]"):
        async with tracked(log, run.name, TrackingSettings(wandb_project="p"), tmp_path):
            pytest.fail("the run went ahead")
    await log.close()


def wandb_records(file):
    """Its offline file is LevelDB's log format: blocks of 32 KiB, and 7 bytes before each piece."""
    data, position, pieces = file.read_bytes(), 7, b""
    while position + 7 <= len(data):
        if (room := -position % 32768) < 7 and room:
            position += room
        length, kind = int.from_bytes(data[position + 4 : position + 6], "little"), data[position + 6]
        pieces += data[position + 7 : position + 7 + length]
        position += 7 + length
        if kind in (1, 4):
            yield Record.FromString(pieces)
            pieces = b""


async def test_weights_and_biases_gets_the_settings_and_every_metric(real, tmp_path, monkeypatch):
    import wandb

    for name in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    run = real["azr"]
    log = await SqliteLog.open(run.path / "events.db", read_only=True)
    try:
        async with tracked(
            log, run.name, TrackingSettings(tensorboard=False, wandb_project="tests"), tmp_path
        ):
            pass
    finally:
        await log.close()
        wandb.teardown()
    [file] = tmp_path.glob(f"wandb/offline-run-*/run-{run.name}.wandb")
    records, points = list(wandb_records(file)), defaultdict(list)
    for record in records:
        row = {item.key or item.nested_key[0]: json.loads(item.value_json) for item in record.history.item}
        for name in row:
            if name != "step" and not name.startswith("_"):
                points[name].append((row["step"], row[name]))
    assert points == in_log(run.events)
    assert {record.run.project for record in records} == {"", "tests"}
    assert "recipe" in {item.key for record in records for item in record.config.update}


def test_a_resumed_wandb_run_gets_only_the_rows_that_it_lacks(real):
    sent, events = [], real["grpo"].events
    Rows(SimpleNamespace(step=3, log=lambda row, step, commit: sent.append((step, row["step"])))).write(
        [
            event
            for pair in zip(
                *(of_kind(events, kind) for kind in ("batch_sealed", "policy_updated")), strict=True
            )
            for event in pair
        ]
    )
    assert sent == [(3, 2)]
