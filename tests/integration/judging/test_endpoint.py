import asyncio
import json
import logging
import threading
import traceback
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

from rollbook.errors import BadRequestError, PromptTooLongError, RollbookError
from rollbook.judging import endpoint as client
from rollbook.judging.chat_model import open_chat_model
from rollbook.judging.endpoint import EndpointError
from rollbook.judging.settings import API_KEY_VARIABLE, ChatModelSettings
from rollbook.v1.rollout_pb2 import Message
from tests.support.chat_endpoint import Raw, chat_endpoint

HELLO = [Message(role="user", content="Hello")]
KEY = "made-up/key-0123456789"


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(client, "FIRST_RETRY_SECONDS", 0.001)
    monkeypatch.setenv(API_KEY_VARIABLE, KEY)
    with chat_endpoint(lambda request: "Hi") as server:
        yield server


def opened(server, **options):
    return open_chat_model(ChatModelSettings(model="scripted", endpoint=server.url + "/", **options))


async def reply_after(server, *replies, **options):
    """The last of the replies repeats."""
    server.script = lambda request: replies[min(len(server.requests), len(replies)) - 1]
    async with opened(server, **options) as model:
        return await model.complete(HELLO, max_tokens=5)


async def test_a_request_carries_every_setting_and_the_key(server):
    async with opened(server) as model:
        assert await model.complete(HELLO, max_tokens=5, temperature=0.7, seed=2**63 + 3) == "Hi"
    (request,) = server.requests
    assert request.headers["Authorization"] == f"Bearer {KEY}"
    assert request.body == {
        "model": "scripted",
        "messages": [{"role": "user", "content": "Hello"}],
        "max_tokens": 5,
        "temperature": 0.7,
        "seed": 3,
    }


@pytest.mark.parametrize("reply", ["Name: Orla", "Orla", "<think>\nhm\n</think>\n\nName: Orla"])
async def test_a_reply_comes_without_its_prefix(server, reply):
    server.script = lambda request: reply
    async with opened(server) as model:
        assert await model.complete(HELLO, max_tokens=5, reply_prefix="Name: ") == "Orla"
    assert server.requests[0].text.endswith("Name:")


async def test_passing_faults_are_retried(server):
    cut_short = Raw(200, "{", {"Content-Length": 99, "Connection": "close"})
    faults = [Raw(429), Raw(503), Raw(200, "<html>"), cut_short, None]
    assert await reply_after(server, *faults, "Hi", retries=5) == "Hi"


@pytest.mark.parametrize(
    ("fault", "error", "requests"),
    [
        (Raw(500), EndpointError, 3),
        (Raw(200, '{"choices": []}'), EndpointError, 3),
        (Raw(404), EndpointError, 1),
        (Raw(307, headers={"Location": "/elsewhere"}), EndpointError, 1),
        (Raw(429, headers={"Retry-After": "86400"}), EndpointError, 1),
        (Raw(400, "unknown field"), BadRequestError, 1),
        (Raw(400, "over the maximum context length"), PromptTooLongError, 1),
    ],
)
async def test_retries_are_bounded_and_only_for_faults_that_may_pass(server, fault, error, requests):
    with pytest.raises(RollbookError) as failure:
        await reply_after(server, fault, retries=2)
    assert (failure.type, len(server.requests)) == (error, requests)


@pytest.mark.parametrize("as_date", [False, True])
async def test_retry_after_is_obeyed(server, monkeypatch, as_date):
    waits, sleep = [], asyncio.sleep
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: waits.append(seconds) or sleep(0))
    header = format_datetime(datetime.now(UTC) + timedelta(seconds=50), usegmt=True) if as_date else "50"
    assert await reply_after(server, Raw(429, headers={"Retry-After": header}), "Hi") == "Hi"
    assert 10 < max(waits) <= 50


async def test_a_silent_server_times_out(server):
    release = threading.Event()
    server.script = lambda request: release.wait(30) and "late"
    async with opened(server, timeout_seconds=0.05, retries=1) as model:
        with pytest.raises(EndpointError, match=r"try 2: no reply within 0\.05 seconds"):
            await model.complete(HELLO, max_tokens=5)
    release.set()


async def test_requests_overlap_up_to_the_limit(server):
    three, inside, most = threading.Barrier(3, timeout=30), set(), []

    def script(request):
        inside.add(request.body["seed"])
        three.wait()
        most.append(len(inside))
        three.wait()
        inside.remove(request.body["seed"])
        return "Hi"

    server.script = script
    async with opened(server, concurrency=3) as model:
        await asyncio.gather(*(model.complete(HELLO, max_tokens=5, seed=seed) for seed in range(12)))
    assert max(most) == 3


@pytest.mark.parametrize("status", [200, 400, 401, 404, 500])
async def test_an_echoed_key_reaches_no_error_or_log_line(server, caplog, status):
    caplog.set_level(logging.INFO)
    body = json.dumps({"error": f"bad key {KEY}"}).replace("/", "\\/") + "." * 150 + KEY
    with pytest.raises(RollbookError) as failure:
        await reply_after(server, Raw(status, body), retries=0)
    told = "".join(traceback.format_exception(failure.value)) + caplog.text
    assert "made-up" not in told
    assert "0123456789" not in told


async def test_a_reply_loses_an_echoed_key_and_broken_characters(server):
    assert await reply_after(server, f"{KEY} \ud800") == "[key] ?"


async def test_a_key_that_no_header_can_hold_is_refused_unseen(server, monkeypatch):
    monkeypatch.setenv(API_KEY_VARIABLE, f"{KEY}\nmore")
    with pytest.raises(RollbookError, match=API_KEY_VARIABLE) as failure:
        await reply_after(server, "Hi")
    assert KEY not in str(failure.value)


async def test_only_a_plain_yes_or_no_is_a_verdict(server):
    server.script = lambda request: request.text
    async with opened(server) as model:
        clear = ["Yes", " yes.", "**Yes**, it does", "<think>no</think>Yes", "No", "NO\nYes would be wrong"]
        assert await model.chances_of_yes(clear) == [1, 1, 1, 1, 0, 0]
        for unclear in ["", "Maybe", "Yes/No", "No doubt it does", "Yesterday", "<think>Yes", "> Yes"]:
            with pytest.raises(EndpointError, match="neither yes nor no"):
                await model.chances_of_yes([unclear])
