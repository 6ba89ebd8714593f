"""Each test changes one stage of a scripted model that otherwise does everything right."""

import json
import re
import threading
from itertools import pairwise
from unittest.mock import Mock

import pytest

from rollbook.errors import RollbookError
from rollbook.judging.settings import ChatModelSettings
from rollbook.recipes.search.inputs import read_questions
from rollbook.search.build import build_index
from rollbook.search.index import Index
from rollbook.search.query import SearchUnavailableError
from rollbook.search.settings import SearchSettings
from rollbook.synth.chains import FORMATS
from rollbook.synth.settings import QuestionSettings
from rollbook_services.proposer.synth_questions import synthesize_questions
from tests.support.chat_endpoint import Raw, chat_endpoint
from tests.support.runs import finish, start

LINE = ["Ardo", "Belk", "Cusp", "Dorn", "Elm", "Fay", "Gull"]
TEXTS = {name: f"{name} studied under {teacher}." for name, teacher in pairwise(LINE)}
TEXTS |= {"Register": "Ardo was enrolled.", "Hermit": "Hermit lived alone."}
STAGES = {
    "List the people": "entities",
    "Write up to": "statements",
    "Copy the other": "next_entity",
    "Turn the sentence": "description",
    "Capital letters": "shortcut",
    "Answer the question": "solver",
}


class Script:
    def __init__(self):
        self.changed = {}

    def __call__(self, request):
        stage = stage_of(request)
        reply = self.changed.get(stage, getattr(self, stage))
        return reply(request) if callable(reply) else reply

    def entities(self, request):
        return request.text.partition(":")[0]

    def statements(self, request):
        return request.text.splitlines()[0].partition(": ")[2]

    def next_entity(self, request):
        return "".join(re.findall(r"under (\w+)", request.text)) or "None"

    def description(self, request):
        return f"The pupil of {self.next_entity(request)}"

    def shortcut(self, request):
        return "Unknown"

    def judge(self, request):
        return "No"

    def solver(self, request):
        """It knows nothing but the question and its results."""
        question, *results = [turn["content"] for turn in request.messages[7::2]]
        name = re.search(r"(\w+)\?", question)[1]
        for shown in results:
            name = re.search(rf"(\w+) studied under {name}", shown)[1]
        return f"{'Answer' if len(results) == question.count('pupil') else 'Search'}: {name}"


def stage_of(request):
    system = request.messages[0]["content"]
    return next((stage for opening, stage in STAGES.items() if system.startswith(opening)), "judge")


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    folder = tmp_path_factory.mktemp("world")
    (folder / "corpus.json").write_text(json.dumps(TEXTS))
    build_index(folder / "corpus.json", folder / "index")
    return folder / "index"


@pytest.fixture
def endpoint():
    with chat_endpoint(Script()) as server:
        yield server


@pytest.fixture
def out(tmp_path):
    return tmp_path / "questions.jsonl"


@pytest.fixture
def synthesize(index, endpoint, out):
    async def run(*queries, limit=None, to=out, **settings):
        seeds = out.with_name("seeds.txt")
        seeds.write_text("\n".join(queries))
        return await synthesize_questions(
            to,
            ChatModelSettings(model="scripted", endpoint=endpoint.url, retries=0),
            SearchSettings(index=str(index)),
            QuestionSettings(**{"max_hops": 2, "format_share": 0, **settings}),
            seeds=seeds if queries else None,
            limit=limit,
        )

    return run


def rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


async def test_a_question_that_passes_every_filter(synthesize, endpoint, out):
    report = await synthesize("Ardo studied")
    assert (report.tried, report.kept, report.dropped, report.failed) == (1, 1, {}, {})
    [row] = rows(out)
    assert row["question"] == "Who or what is the pupil of the pupil of Cusp?"
    assert [step["statement"] for step in row["evidence"]] == [TEXTS["Ardo"], TEXTS["Belk"]]
    assert read_questions(str(out))[0]["answers"] == ["Ardo"]
    openings = [r for r in endpoint.requests if stage_of(r) == "solver" and len(r.messages) == 8]
    assert len({request.body["seed"] for request in openings}) == 3
    assert not any("Ardo" in str(request.messages) for request in openings)


async def test_chains_have_two_to_four_links(synthesize, out):
    hops = set()
    for seed in range(6):
        await synthesize("Ardo studied", to=out.with_stem(f"q{seed}"), max_hops=4, seed=seed)
        [row] = rows(out.with_stem(f"q{seed}"))
        assert row["question"].endswith(f"{LINE[row['hops']]}?")
        hops.add(row["hops"])
    assert hops == {2, 3, 4}


async def test_a_dead_end_is_backed_out_of(synthesize, endpoint, out):
    script = endpoint.script
    script.changed["statements"] = lambda r: f"He studied.\nArdo studied under Zed.\n{script.statements(r)}"
    report = await synthesize("Ardo studied")
    assert report.kept == 1
    assert report.discarded == {"off_topic_statement": 3, "no_new_entity": 1}


async def test_format_instructions_join_the_question(synthesize, out):
    await synthesize("Ardo studied", format_share=1)
    [row] = rows(out)
    assert row["question"].endswith(f"Cusp? {FORMATS[row['format']]}")


def after_one_search(answer):
    return lambda request: "Search: Cusp" if len(request.messages) == 8 else f"Answer: {answer(request)}"


@pytest.mark.parametrize(
    ("query", "changed", "reason"),
    [
        ("zebra", {}, "no_results"),
        ("Hermit", {}, "unconfirmed_entity"),
        ("Hermit", {"entities": "Ardo"}, "unconfirmed_entity"),
        ("Gull", {}, "short_chain"),
        ("Ardo studied", {"next_entity": "Ardo"}, "short_chain"),
        ("Ardo studied", {"shortcut": "ardo."}, "single_statement"),
        ("Ardo studied", {"description": "Ardo, pupil of Belk"}, "bad_description"),
        ("Ardo studied", {"description": "a pupil"}, "bad_description"),
        (
            "Ardo studied",
            {"description": lambda r: "the pupil of Belk" if "Ardo" in r.text else "Ardo's link to Cusp"},
            "name_leaked",
        ),
        ("Ardo studied", {"solver": "Search: Cusp"}, "no_answer"),
        ("Ardo studied", {"solver": "Answer: Ardo"}, "no_answer"),
        ("Ardo studied", {"solver": after_one_search(lambda request: "Belk")}, "another_answer"),
        (
            "Ardo studied",
            {"solver": after_one_search(lambda r: f"Ardo {r.body['seed']}")},
            "solvers_disagree",
        ),
    ],
)
async def test_each_filter_reports_its_drop(synthesize, endpoint, out, query, changed, reason):
    endpoint.script.changed = changed
    assert (await synthesize(query)).dropped == {reason: 1}
    assert rows(out) == []


async def test_one_dissenting_solver_is_enough(synthesize, endpoint):
    answers = iter(["Ardo", "Belk", "Ardo"])
    endpoint.script.changed["solver"] = after_one_search(lambda request: next(answers))
    assert (await synthesize("Ardo studied")).dropped == {"solvers_disagree": 1}


async def test_two_seeds_that_give_one_question(synthesize):
    report = await synthesize("Ardo studied", "studied Ardo")
    assert (report.kept, report.dropped) == (1, {"duplicate": 1})


async def test_a_larger_limit_goes_on_through_the_titles(synthesize, endpoint, out):
    assert (await synthesize(limit=3)).tried == 3
    resumed = await synthesize()
    asked = len(endpoint.requests)
    assert await synthesize() == resumed
    assert len(endpoint.requests) == asked
    assert await synthesize(to=out.with_stem("whole")) == resumed
    assert resumed.tried == len(TEXTS)
    assert rows(out) == rows(out.with_stem("whole")) != []


async def test_a_failure_is_not_a_drop_and_is_tried_again(synthesize, endpoint, monkeypatch):
    endpoint.script.changed["solver"] = Raw(500)
    report = await synthesize("Ardo studied", "zebra")
    assert (report.dropped, list(report.failed)) == ({"no_results": 1}, [0])
    endpoint.script.changed = {}
    with monkeypatch.context() as patch:
        patch.setattr(Index, "search", Mock(side_effect=SearchUnavailableError("down")))
        report = await synthesize("Ardo studied", "zebra")
    assert (report.dropped, report.failed) == ({"no_results": 1}, {0: "down"})
    report = await synthesize("Ardo studied", "zebra")
    assert (report.kept, report.dropped, report.failed) == (1, {"no_results": 1}, {})


async def test_an_outage_stops_the_run_early(synthesize, endpoint, out):
    endpoint.script.changed["entities"] = Raw(503)
    with pytest.raises(RollbookError, match="HTTP 503"):
        await synthesize(*(f"Ardo {n}" for n in range(100)))
    assert len(endpoint.requests) < 20
    endpoint.script.changed = {}
    assert (await synthesize("Ardo studied")).kept == 1


async def test_an_output_is_never_mixed_or_overwritten(synthesize, out):
    await synthesize("Ardo studied")
    with pytest.raises(RollbookError, match=r"other options \(seeds, solvers\)"):
        await synthesize("Belk", solvers=2)
    out.write_text("mine")
    with pytest.raises(RollbookError, match="was edited"):
        await synthesize("Ardo studied")
    out.with_suffix(".jsonl.progress").unlink()
    with pytest.raises(RollbookError, match="exists"):
        await synthesize("Ardo studied")
    assert out.read_text() == "mine"


def test_the_command_resumes_after_a_kill(index, endpoint, out):
    seeds = out.with_name("seeds.txt")
    seeds.write_text("Ardo studied\nHermit\nGull")
    command = ["synth", "questions", "--out", out, "--index", index, "--seeds", seeds, "--concurrency", 1]
    command += ["--model", "scripted", "--endpoint", endpoint.url]
    script, reached, killed = endpoint.script, threading.Event(), threading.Event()

    def stall_on_the_third(request):
        if "Gull" in request.text:
            reached.set()
            killed.wait()
        return script.entities(request)

    script.changed["entities"] = stall_on_the_third
    process = start(*command)
    try:
        while not reached.wait(0.05):
            assert process.poll() is None, process.stdout.read()
    finally:
        process.kill()
        killed.set()
    finish(process, -9)
    with out.with_suffix(".jsonl.progress").open("a") as journal:
        journal.write('{"item": 2, "ro')
    endpoint.requests.clear()
    printed = finish(start(*command))
    assert [stage_of(request) for request in endpoint.requests].count("entities") == 1
    assert re.search(r"kept 1 of 3\nitems dropped:\n +1  unconfirmed_entity: .*\n +1  short_chain", printed)
    assert rows(out)[0]["answers"] == ["Ardo"]
    assert "bad --max-hops" in finish(start(*command, "--max-hops", 9), 1)
