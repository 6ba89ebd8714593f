"""The page in a real browser, on a real run of each recipe."""

import asyncio
import json
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from rollbook.log.jsonl import event_to_json
from tests.support.browser import chromium, dashboard, show
from tests.support.recipe_runs import ALARM
from tests.support.runs import DEADLINE, kinds, of_kind
from tests.support.scripted import write_sqlite

expect.set_options(timeout=1000 * DEADLINE / 10)

HOSTILE = '<img src=x onerror=alert(1)></pre><script>alert(1)</script><a href="/x">\x1b[2J\u202e&amp;'
AS_TEXT = r'<img src=x onerror=alert(1)></pre><script>alert(1)</script><a href="/x">\x1b[2J\u202e&amp;'
FREE_TEXT = {"text", "content", "query", "title", "source", "program", "detail", "rule", "rubric", "input"}
TOKEN = "a-token-of-some-length"


@pytest.fixture(scope="module")
def browser(real):
    """Playwright keeps this thread's event loop while it is open, so the runs are made first."""
    with chromium() as browser:
        yield browser


@contextmanager
def visiting(browser, url, allowed_errors=()):
    """Whatever the test does, the page raises nothing, breaks no policy, and only reads its own server."""
    page, faults, requests = browser.new_page(), [], []
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("console", lambda message: message.type in ("error", "warning") and faults.append(message.text))
    page.on("dialog", lambda dialog: (faults.append("a dialog opened"), dialog.dismiss()))
    page.on("request", lambda request: requests.append((request.method, urlsplit(request.url).netloc)))
    page.goto(url)
    yield page
    page.close()
    assert [fault for fault in faults if not any(allowed in fault for allowed in allowed_errors)] == []
    assert set(requests) == {("GET", urlsplit(url).netloc)}


@pytest.fixture
def page(browser, server):
    with visiting(browser, server.url) as page:
        yield page


def card(page, title):
    return page.locator(".card", has=page.get_by_role("heading", name=title))


def figure(locator):
    return float(locator.inner_text().replace("\u2212", "-"))


def listed_ids(page):
    return page.locator("a.row .id").all_inner_texts()


def append(path, events):
    with ThreadPoolExecutor(1) as thread:
        thread.submit(asyncio.run, write_sqlite(path, events)).result()


@pytest.mark.parametrize(
    ("recipe", "own_views"),
    [("azr", ["Tasks"]), ("search", ["Searches"]), ("spy", ["Games"]), ("grpo", []), ("sft", [])],
)
def test_every_view_of_every_recipe_and_a_reward(page, real, recipe, own_views):
    run = real[recipe]
    show(page, f"curves?run={run.name}")
    views = page.locator("#views a").evaluate_all("links => links.map((a) => [a.firstChild.data, a.hash])")
    usual = ["Curves", "Prompts", "Rollouts", "Flagged", "Time", "All runs", "Compare"]
    assert sorted(label for label, _ in views) == sorted(usual + own_views)
    for label, address in views:
        show(page, address.removeprefix("#/"))
        expect(page.locator("h1")).to_have_text(label)
        assert page.locator(".notice:visible").count() == 0
        is_empty = label == "Flagged" and recipe != "azr"
        expect(page.locator(".empty" if is_empty else ".content :is(svg, a.row)").first).to_be_visible()

    show(page, f"rollouts?run={run.name}&sort=highest")
    expect(page.get_by_role("status").first).to_contain_text(f"of {kinds(run.events)['rollout_finished']}")
    reward = run.events[f"{listed_ids(page)[0]}/reward"].reward_assigned
    assert reward.reward == max(
        event.reward_assigned.reward for event in of_kind(run.events, "reward_assigned")
    )
    page.locator("a.row").first.click()
    expect(page.locator(".reward")).to_contain_text(reward.rule)
    shown = [
        figure(page.locator(".term", has_text=name).locator("strong")) for name in ("reward", "advantage")
    ]
    assert shown == pytest.approx([reward.reward, reward.advantage], rel=0.05)
    expect(page.locator(".chain")).to_contain_text("Update")


def test_curves_show_evaluations_and_the_curriculum(page, real):
    run = real["azr"]
    show(page, f"curves?run={run.name}")
    last = of_kind(run.events, "evaluation_finished")[-1].evaluation_finished
    score = card(page, "held-out: score")
    numbers = re.findall(r"[\d.]+", score.locator("li b").inner_text())
    expected = [100 * last.score, 100 * last.low, 100 * last.high, last.n]
    assert list(map(float, numbers)) == pytest.approx(expected, abs=0.051)
    assert [score.locator(mark).count() for mark in (".band", ".whisker")] == [1, 3]
    assert card(page, "held-out: paired gain").locator(".whisker").count() == 3
    assert card(page, "Solve-rate histogram").locator("rect").count()

    page.get_by_label("Filter the metrics").fill("grad norm")
    expect(page.locator(".grid h3")).to_have_text(["Gradient norm"])
    page.locator(".chart").focus()
    page.keyboard.press("ArrowLeft")
    expect(page.locator(".tip strong")).to_have_text("Step 2")
    norm = run.events["2/policy"].policy_updated.metrics["grad_norm"]
    assert figure(page.locator(".tip b")) == pytest.approx(norm, rel=0.05)
    page.keyboard.press("Enter")
    expect(page.locator("a.row").first).to_be_visible()
    assert {id.partition("/")[0] for id in listed_ids(page)} == {"2"}


def test_a_search_by_keyboard_gives_a_link_that_can_be_shared(page, browser, real):
    run = real["azr"]
    show(page, f"tasks?run={run.name}")
    page.keyboard.press("/")
    page.keyboard.type(f'"{ALARM}"')
    tasks = reversed(of_kind(run.events, "task_proposed"))
    matching = [event.id for event in tasks if ALARM in event.task_proposed.task.program]
    assert 0 < len(matching) < kinds(run.events)["task_proposed"]
    expect(page.locator("a.row .id")).to_have_text(matching)
    assert set(page.locator("mark").all_inner_texts()) == {ALARM}
    with visiting(browser, page.url) as other:
        expect(other.locator("a.row .id")).to_have_text(matching)
        for key in ("j", "j", "k", "Enter"):
            other.keyboard.press(key)
        expect(other.locator("h1")).to_have_text(f"Task {matching[0]}")
        other.go_back()
        expect(other.get_by_role("searchbox")).to_have_value(f'"{ALARM}"')


def test_flagged_rollouts_name_their_rubrics(page, real):
    run = real["azr"]
    failed = [event for event in of_kind(run.events, "rubric_judged") if not event.rubric_judged.ok]
    show(page, f"flagged?run={run.name}")
    assert failed and sorted(listed_ids(page)) == sorted(event.id.rsplit("/", 2)[0] for event in failed)
    page.locator("a.row").first.click()
    expect(page.locator(".notice.warn")).to_contain_text(failed[0].rubric_judged.verdicts[0].rubric)


def test_a_trajectory_has_each_turn_and_query_in_order(page, real):
    run = real["search"]
    called = next(event for event in of_kind(run.events, "tool_called") if event.tool_called.query)
    rollout = called.id.partition("/call/")[0]
    own = [event for id, event in run.events.items() if re.fullmatch(rf"{rollout}/(turn|call)/\d+", id)]
    show(page, f"event?run={run.name}&id={rollout}")
    stops = page.locator(".trajectory > :is(.turn, .reply, .call)")
    assert stops.evaluate_all("all => all.map((stop) => stop.matches('.call'))") == [
        event.HasField("tool_called") for event in own
    ]
    expect(stops.nth(own.index(called)).locator(".query")).to_have_text(called.tool_called.query)


def test_a_game_shows_its_spy_and_every_vote(page, real):
    run, game = real["spy"], "1/game/1"
    deal = run.events[game].game_dealt
    votes = [event.vote_cast for event in of_kind(run.events, "vote_cast") if game in event.causes]
    show(page, f"event?run={run.name}&id={game}")
    expect(page.locator(".seat.spy a")).to_have_text(f"Player {deal.spy}")
    expect(page.locator("mark")).to_have_text(deal.hidden)
    expect(page.locator(".votes a.tag")).to_have_count(len(votes))
    expect(page.locator(".ring .vote")).to_have_count(len({(v.voter, v.suspect) for v in votes if v.suspect}))
    received = Counter(vote.suspect for vote in votes)
    counts = [int(text.split()[0]) for text in page.locator(".seat h3 small").all_inner_texts()]
    assert counts == [received[seat] for seat in range(1, 6)]
    page.locator(".votes a.tag").first.click()
    page.get_by_text("see the whole game").click()
    expect(page.locator("h1")).to_have_text(f"Spy game {game}")


def test_a_comparison_lists_only_the_settings_that_differ(page, real):
    spy, grpo = real["spy"].name, real["grpo"].name
    show(page, f"compare?run={spy}&runs={spy}")
    page.get_by_role("checkbox", name=grpo).check()
    expect(page.locator("th:visible")).to_have_text(["Setting", spy, grpo])
    rows = [row.split("\t") for row in page.locator("tbody tr:visible").all_inner_texts()]
    assert ["recipe.name", "spy", "grpo_maths:Grpo"] in rows and "steps" not in [row[0] for row in rows]
    expect(card(page, "Gradient norm").locator(".line")).to_have_count(2)


def test_the_theme_follows_the_system_until_one_is_chosen(page):
    def brightness():
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(re.search(r"\d+", colour)[0])

    assert brightness() > 200
    page.emulate_media(color_scheme="dark")
    assert brightness() < 50
    page.get_by_role("button", name="Theme").click()
    page.reload()
    assert brightness() > 200


def test_it_follows_a_run_as_it_is_written(browser, real, tmp_path):
    events = list(real["azr"].events.values())
    cut = next(index for index, event in enumerate(events) if event.id == "2/opened")
    append(tmp_path / "events.db", events[:1])
    with dashboard(tmp_path) as server, visiting(browser, server.url) as page:
        expect(page.locator(".empty")).to_contain_text("first step")
        append(tmp_path / "events.db", events[1:cut])
        dots = card(page, "Gradient norm").locator(".dot")
        expect(dots).to_have_count(1)
        page.get_by_label("Filter the metrics").press_sequentially("grad")
        append(tmp_path / "events.db", events[cut:])
        expect(dots).to_have_count(3)
        expect(page.locator("#state")).to_contain_text("finished")
        expect(page.get_by_label("Filter the metrics")).to_be_focused()


def _poisoned(data):
    if isinstance(data, list):
        return list(map(_poisoned, data))
    if not isinstance(data, dict):
        return data
    poisoned = {name: HOSTILE if name in FREE_TEXT else _poisoned(value) for name, value in data.items()}
    if "hits" in data:
        poisoned["hits"] = [dict.fromkeys(("title", "text", "source"), HOSTILE)]
    if "metrics" in data:
        poisoned["metrics"] = {f"reward/{HOSTILE}": 1.0}
    if "config" in data:
        poisoned["config"] = json.dumps(json.loads(data["config"]) | {"model": {"name": HOSTILE}})
    return poisoned


def test_html_and_escapes_stay_text_in_every_view(browser, real, tmp_path):
    for recipe in ("azr", "search", "spy"):
        lines = (json.loads(event_to_json(event)) for event in real[recipe].events.values())
        edited = (json.dumps(line | {"data": _poisoned(line["data"])}) + "\n" for line in lines)
        (tmp_path / f"{recipe}.jsonl").write_text("".join(edited))
    azr, search, spy = (real[recipe] for recipe in ("azr", "search", "spy"))
    lists = ("curves", "compare", "runs", "tasks", "prompts", "rollouts", "flagged")
    places = {
        **{f"{view}?run={azr.name}": ".content" for view in lists},
        f"event?run={azr.name}&id={of_kind(azr.events, 'reward_assigned')[0].id}": ".rule-text",
        f"event?run={search.name}&id={of_kind(search.events, 'tool_called')[0].id}": ".hits",
        f"event?run={spy.name}&id=1/game/0": ".seat",
        f"games?run={spy.name}&q=<script>": ".excerpt",
    }
    with dashboard(*tmp_path.glob("*.jsonl")) as server, visiting(browser, server.url, ["404"]) as page:
        for address, place in places.items():
            show(page, address)
            expect(page.locator(place).first).to_contain_text(AS_TEXT)
            assert page.locator("main img, main script, main a:not([href^='#/'])").count() == 0
            assert not re.search("[\x1b\u202e]", page.locator("body").text_content())


def test_the_page_asks_for_the_token_or_takes_it_from_a_link(browser, real):
    with dashboard(real["grpo"].path, ROLLBOOK_DASHBOARD_TOKEN=TOKEN) as server:
        assert TOKEN not in server.said
        with visiting(browser, f"{server.url}#/time", ["401"]) as page:
            for token, heading in (("wrong", "That token was refused."), (TOKEN, "By step")):
                page.get_by_label("Token").fill(token)
                page.keyboard.press("Enter")
                expect(page.get_by_text(heading)).to_be_visible()
        with visiting(browser, f"{server.url}#token={TOKEN}") as page:
            expect(page.locator("h1")).to_have_text("Curves")
            assert TOKEN not in page.url


def test_a_link_to_nothing_says_so(browser, server, real):
    with visiting(browser, server.url, ["404", "400"]) as page:
        for address, words in {
            "curves?run=gone": "does not show that run",
            f"event?run={real['azr'].name}&id=9/nothing": "has no event",
            f"rollouts?run={real['azr'].name}&page=x": "Bad page",
        }.items():
            show(page, address)
            expect(page.locator("main").get_by_role("alert")).to_contain_text(words)
