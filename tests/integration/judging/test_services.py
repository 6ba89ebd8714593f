"""The judge and the preference model as services, over real gRPC and a real log."""

import asyncio
import json
from contextlib import aclosing, asynccontextmanager

import grpc
import pytest

from rollbook.config import load_config
from rollbook.events import GAME_MASTER, PREFERENCE_RM, RUBRIC_JUDGE, kind_of, new_event
from rollbook.judging.settings import API_KEY_VARIABLE
from rollbook.log.sqlite import SqliteLog
from rollbook.plan import Plan
from rollbook.preference.training import train_preference_model
from rollbook.runtime import worker
from rollbook.runtime.context import Context
from rollbook.runtime.rpc import open_channel
from rollbook.runtime.tasks import cancel_all, first_to_end
from rollbook.v1.judging_pb2 import CompareRequest, ComparisonRequested, JudgementRequested, JudgeRequest
from rollbook.v1.judging_pb2_grpc import PreferenceServiceStub, RubricJudgeServiceStub
from rollbook_services.preference_rm import service as preference_rm
from rollbook_services.rubric_judge import service as rubric_judge
from tests.support.chat_endpoint import Raw, chat_endpoint
from tests.support.logs import read_all, soon
from tests.support.replicas import eventually
from tests.support.tiny_models import build_tiny_model

RUBRIC_JOB = JudgementRequested(response="Orla", rubrics=["It is short."])


@pytest.fixture
async def log(tmp_path):
    log = await SqliteLog.open(tmp_path / "log.db")
    yield log
    await log.close()


@asynccontextmanager
async def running(service, log, *overrides, run="run"):
    """Without a run, it serves them all."""
    addresses = asyncio.Queue()
    plan = Plan(run or "", load_config("azr-cpu", overrides))
    context = Context("127.0.0.1:0", log, plan, run=run, on_listening=addresses.put_nowait)
    serving = asyncio.create_task(service.serve(context))
    try:
        address = await first_to_end(addresses.get(), asyncio.wait_for(asyncio.shield(serving), 60))
        async with open_channel(address) as channel:
            yield channel
    finally:
        await cancel_all([serving])


def judging(log, server):
    return running(
        rubric_judge, log, "judge.model=scripted", f"judge.endpoint={server.url}", "judge.retries=0"
    )


async def outcome(log, queue, body):
    await log.append([new_event("run", "job", GAME_MASTER, body, queue=queue)])
    async with aclosing(log.read("run", follow=True, producer=queue)) as pages:
        return (await soon(anext(pages)))[0]


async def test_the_judge_answers_calls_and_jobs_alike(log):
    with chat_endpoint(lambda request: "Yes") as server:
        async with judging(log, server) as channel:
            stub = RubricJudgeServiceStub(channel)
            reply = await stub.Judge(JudgeRequest(job=RUBRIC_JOB))
            assert reply.judgement.ok
            assert (await outcome(log, RUBRIC_JUDGE, RUBRIC_JOB)).rubric_judged == reply.judgement
            with pytest.raises(grpc.aio.AioRpcError) as refusal:
                await stub.Judge(JudgeRequest())
            assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT


async def test_a_judge_that_recovers_gives_its_verdict(log):
    replies = iter([Raw(503), "Hard to say", "Yes"])
    with chat_endpoint(lambda request: next(replies)) as server:
        async with judging(log, server):
            assert (await outcome(log, RUBRIC_JUDGE, RUBRIC_JOB)).rubric_judged.ok


async def test_a_dead_judge_leaves_no_score_and_no_key(log, monkeypatch, caplog):
    monkeypatch.setattr(worker, "FIRST_RETRY_SECONDS", 0.001)
    monkeypatch.setenv(API_KEY_VARIABLE, key := "made-up-key-0123456789")
    with chat_endpoint(lambda request: Raw(500, request.headers["Authorization"])) as server:
        async with judging(log, server):
            failed = (await outcome(log, RUBRIC_JUDGE, RUBRIC_JOB)).job_failed
    assert (failed.reason, failed.tries) == ("retries_exhausted", worker.MAX_TRIES)
    assert "Bearer [key]" in failed.detail
    events = await read_all(log)
    assert [kind_of(event) for event in events] == ["judgement_requested", "job_failed"]
    assert key not in str(events) + caplog.text


async def test_the_preference_model_answers_calls_and_jobs_alike(log, tmp_path, caplog):
    (pairs := tmp_path / "pairs.json").write_text(
        json.dumps([{"prompt": "?", "chosen": "aa", "rejected": "zz"}])
    )
    train_preference_model(pairs, str(build_tiny_model(tmp_path / "base")), tmp_path / "rm")
    job = ComparisonRequested(response="aa", reference="zz")
    async with running(preference_rm, log, f"preference.model={tmp_path / 'rm'}") as channel:
        reply = await PreferenceServiceStub(channel).Compare(CompareRequest(job=job))
        assert reply.score.probability > 0.5
        assert (await outcome(log, PREFERENCE_RM, job)).preference_scored == reply.score
    settings = [f"preference.model={tmp_path / 'rm'}"]
    async with running(preference_rm, log, *settings, run=None):
        await scores_only_its_own(log, PREFERENCE_RM, job, settings, "preference.revision=other", caplog)


@pytest.mark.parametrize("change", ["judge.model=other", "judge.answer_matching=never"])
async def test_a_judge_of_every_run_leaves_one_that_asked_for_another(log, caplog, change):
    with chat_endpoint(lambda request: "Yes") as server:
        settings = ["judge.model=scripted", f"judge.endpoint={server.url}"]
        async with running(rubric_judge, log, *settings, "judge.concurrency=3", run=None):
            await scores_only_its_own(log, RUBRIC_JUDGE, RUBRIC_JOB, settings, change, caplog)


async def scores_only_its_own(log, queue, body, settings, change, caplog):
    async def says_why():
        return f"run unlike asks for {change.partition('=')[0]}" in caplog.text

    for run, overrides in {"unlike": [*settings, change], "alike": settings}.items():
        await log.append(Plan(run, load_config("azr-cpu", overrides)).opening_events())
        await log.append([new_event(run, "job", GAME_MASTER, body, queue=queue)])
    await eventually(says_why)
    await eventually(lambda: log.get("alike", queue, ["job/result"]))
    assert not (await read_all(log, "alike"))[-1].HasField("job_failed")
    assert not await read_all(log, "unlike", producer=queue)
