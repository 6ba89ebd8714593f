import asyncio
import gzip
import json
import logging
import time
import traceback
from email.utils import formatdate

import pytest

from rollbook.search.backends import open_search
from rollbook.search.query import SearchUnavailableError
from rollbook.search.settings import KEY_VARIABLE, SearchSettings
from rollbook.search.web import MAX_RESPONSE_BYTES

KEY = "not-a-real-key-1234"
PAGES = {"results": [{"title": f"T{n}", "content": "text", "url": f"https://{n}.invalid"} for n in range(20)]}
OK = (200, PAGES, {})


def settings_for(server, backend="searxng", **fields):
    return SearchSettings(backend=backend, url=server.url, **{"requests_per_second": 1000, **fields})


async def search_once(server, *replies, query="words", limit=10, **fields):
    server.replies[:] = replies
    async with open_search(settings_for(server, **fields)) as search:
        return await search(query, limit)


async def test_searxng_request_and_reply(stand_in, monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, KEY)
    hits = await search_once(stand_in, OK, query="café & tea", limit=2)
    assert [(hit.title, hit.text, hit.source, hit.score) for hit in hits] == [
        ("T0", "text", "https://0.invalid", 1),
        ("T1", "text", "https://1.invalid", 0.5),
    ]
    [request] = stand_in.requests
    assert (request.path, request.query) == ("/search", {"q": "café & tea", "format": "json"})
    assert KEY not in str(request.headers)


async def test_brave_request_and_reply(stand_in, monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, KEY)
    result = {"title": "Q&amp;A", "description": "cut \ud83d", "url": "https://a.invalid"}
    body = gzip.compress(json.dumps({"type": "search", "web": {"results": [result]}}).encode())
    [hit] = await search_once(stand_in, (200, body, {"Content-Encoding": "gzip"}), backend="brave", limit=3)
    assert (hit.title, hit.text, hit.source) == ("Q&A", "cut ?", "https://a.invalid")
    [request] = stand_in.requests
    assert (request.path, request.query["count"]) == ("/res/v1/web/search", "3")
    assert request.headers["X-Subscription-Token"] == KEY
    assert await search_once(stand_in, (200, {"type": "search"}, {}), backend="brave") == []


async def test_operators_are_sent_as_words(stand_in):
    await search_once(stand_in, OK, query='!!g :fr <3 site:a.org "x-ray" -cat OR C++')
    assert stand_in.requests[0].query["q"] == "g fr 3 site a.org x-ray cat or C++"


@pytest.mark.parametrize(
    "fault",
    [
        (503, b"", {}),
        (429, b"", {}),
        "hang up",
        (200, {"results": [], "unresponsive_engines": [["a", "b"]]}, {}),
    ],
)
async def test_a_passing_fault_is_retried_a_bounded_number_of_times(stand_in, fault):
    assert len(await search_once(stand_in, fault, fault, OK, retries=2)) == 10
    with pytest.raises(SearchUnavailableError, match="attempts: 3"):
        await search_once(stand_in, fault, retries=2)
    assert len(stand_in.requests) == 6


async def test_a_silent_server_times_out(stand_in):
    with pytest.raises(SearchUnavailableError, match="did not answer"):
        await search_once(stand_in, "hang", timeout_seconds=0.05, retries=1)


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ((403, b"", {}), "search.formats"),
        ((302, b"", {"Location": "/elsewhere"}), "HTTP 302"),
        ((200, b"<html>", {}), "other than search results"),
        ((200, {"results": [7]}, {}), "other than search results"),
        ((200, b" " * (MAX_RESPONSE_BYTES + 1), {}), "more than 4 MiB"),
        (
            (200, gzip.compress(b" " * 2 * MAX_RESPONSE_BYTES), {"Content-Encoding": "gzip"}),
            "more than 4 MiB",
        ),
        ((429, b"", {"Retry-After": "3600"}), "wait of 3600 s"),
        ((429, b"", {"Retry-After": formatdate(time.time() + 86400, usegmt=True)}), "asks for a wait"),
    ],
)
async def test_a_lasting_fault_is_an_error_at_once(stand_in, reply, message):
    with pytest.raises(SearchUnavailableError, match=message):
        await search_once(stand_in, reply)
    assert len(stand_in.requests) == 1


# These two bound a wait from below, which a slow machine cannot break.
async def test_retry_after_is_obeyed(stand_in):
    start = time.monotonic()
    assert await search_once(stand_in, (429, b"", {"Retry-After": "1"}), OK)
    assert time.monotonic() - start >= 1


async def test_callers_share_one_rate_limit(stand_in):
    stand_in.replies[:] = [OK]
    async with open_search(settings_for(stand_in, requests_per_second=10)) as search:
        start = time.monotonic()
        await asyncio.gather(*(search("words") for _ in range(5)))
        assert time.monotonic() - start >= 0.4


@pytest.mark.parametrize("status", [200, 401, 500])
async def test_a_server_that_repeats_the_key_gets_it_into_no_error_or_log(
    stand_in, monkeypatch, caplog, status
):
    monkeypatch.setenv(KEY_VARIABLE, KEY)
    caplog.set_level(logging.DEBUG)
    with pytest.raises(SearchUnavailableError) as caught:
        await search_once(stand_in, (status, {"error": f"bad key {KEY}"}, {}), backend="brave")
    assert KEY not in caplog.text + "".join(traceback.format_exception(caught.value))
