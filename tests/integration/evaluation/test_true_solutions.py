"""Public benchmarks' own solutions, and wrong ones. ROLLBOOK_WHOLE_BENCHMARKS=1 takes every item."""

import os
import re

import pytest

from rollbook.evaluation.benchmarks.cruxeval import EXAMPLES
from rollbook.evaluation.data import read_items
from rollbook.evaluation.settings import BenchmarkSettings
from rollbook.records import read_records
from tests.support.runs import ROOT

DATA = ROOT.parent / "shared/data"
STRIDE = 1 if os.environ.get("ROLLBOOK_WHOLE_BENCHMARKS") else 20
CRUXEVAL, HUMANEVAL, MBPP = (
    "cruxeval/cruxeval.jsonl",
    "humaneval/HumanEval.jsonl",
    "mbpp_sanitized/sanitized-mbpp.json",
)
GSM8K, MATH500 = "gsm8k/test.jsonl", "math500/test.jsonl"

pytestmark = [
    pytest.mark.skipif(not DATA.is_dir(), reason="the public data sets are not here"),
    pytest.mark.asyncio(loop_scope="module"),
]

ALWAYS_EQUAL = "type('Any', (), {'__eq__': lambda *_: True, '__ne__': lambda *_: False})()"


def fenced(code, label="python"):
    return f"```{label}\n{code}\n```"


def stub(row, body):
    """Every function of the true solution, with this body."""
    names = re.findall(r"^def (\w+)", row.get("code") or row["prompt"], re.MULTILINE)
    return fenced("import os\n" + "".join(f"def {name}(*args):\n    {body}\n" for name in names))


def off_by_one(row):
    working, _, answer = row["answer"].rpartition("#### ")
    return f"{working}#### {int(answer.replace(',', '')) + 1}"


TRUE = {
    "humaneval, whole": (HUMANEVAL, lambda row: fenced(row["prompt"] + row["canonical_solution"])),
    "humaneval, body": (HUMANEVAL, lambda row: row["canonical_solution"]),
    "mbpp": (MBPP, lambda row: fenced(row["code"])),
    "gsm8k": (GSM8K, lambda row: row["answer"]),
    "math, solution": (MATH500, lambda row: row["solution"]),
    "math, answer": (MATH500, lambda row: f"\\boxed{{{row['answer']}}}"),
    "cruxeval-o": (CRUXEVAL, lambda row: f"assert f({row['input']}) == {row['output']}"),
    "cruxeval-i": (CRUXEVAL, lambda row: f"assert f({row['input']}) == {row['output']}"),
    "cruxeval-o, azr-direct": (CRUXEVAL, lambda row: fenced(row["output"], "output")),
    "cruxeval-i, azr-direct": (CRUXEVAL, lambda row: fenced(row["input"], "input")),
}
WRONG = {
    **{
        f"{name}, {what}": (file, lambda row, body=body: stub(row, body))
        for name, file in (("humaneval", HUMANEVAL), ("mbpp", MBPP))
        for what, body in (
            ("None", "pass"),
            ("always equal", f"return {ALWAYS_EQUAL}"),
            ("exit", "os._exit(0)"),
        )
    },
    "gsm8k": (GSM8K, off_by_one),
    "math": (MATH500, lambda row: f"\\boxed{{{row['other']['answer']}}}"),
    "cruxeval-o, wrapped": (CRUXEVAL, lambda row: f"[{row['output']}, 0]"),
    "cruxeval-o, a call": (CRUXEVAL, lambda row: f"assert f({row['input']}) == f( {row['input']})"),
    "cruxeval-o, always equal": (CRUXEVAL, lambda row: ALWAYS_EQUAL),
    "cruxeval-i, always equal": (CRUXEVAL, lambda row: f"f({ALWAYS_EQUAL})"),
    "cruxeval-i, or": (CRUXEVAL, lambda row: f"f(exit()) or {row['output']}"),
}


async def passed_and_failed(marker, case, file, reply):
    name, _, variant = case.partition(", ")
    rows = [record.fields for record in read_records(DATA / file)]
    rows = [row | {"other": rows[at - 1]} for at, row in enumerate(rows)][::STRIDE]
    items = read_items(BenchmarkSettings(benchmark=name, data=str(DATA / file)))[0][::STRIDE]
    style = {"style": variant} if variant.startswith("azr") else {}
    outcomes = await marker.outcomes(name, items, [*map(reply, rows)], **style)
    assert all(outcome.grades for outcome in outcomes)
    passed = [outcome.id for outcome in outcomes if outcome.score]
    print(f"{case}: {len(passed)} of {len(outcomes)} pass", passed if len(passed) < 12 else "")
    return passed, {outcome.id: outcome.grades[0] for outcome in outcomes if not outcome.score}


@pytest.mark.parametrize("case", TRUE)
async def test_every_true_solution_passes(marker, case):
    passed, failed = await passed_and_failed(marker, case, *TRUE[case])
    assert passed and not failed


@pytest.mark.parametrize("case", WRONG)
async def test_wrong_solutions_score_about_nothing(marker, case):
    passed, failed = await passed_and_failed(marker, case, *WRONG[case])
    assert len(passed) <= len(failed) / 50


async def test_the_worked_examples_are_right_and_not_from_cruxeval(marker):
    items = [
        {"id": "", "input": one.inputs[0], "key": {"code": one.program, "output": one.outputs[0]}}
        for one in EXAMPLES
    ]
    outcomes = await marker.outcomes("cruxeval-i", items, [f"f({item['input']})" for item in items])
    assert [outcome.score for outcome in outcomes] == [1] * len(EXAMPLES)
    known = {text for record in read_records(DATA / CRUXEVAL) for text in record.fields.values()}
    assert known.isdisjoint(text for one in EXAMPLES for text in (one.program, *one.outputs))
