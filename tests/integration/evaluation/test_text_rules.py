"""Maths, multiple choice and short answers, on model-written rows in each published layout."""

import pytest

from rollbook.evaluation.math_checker import MathChecker
from rollbook.sandbox.faults import SandboxError
from tests.support.evaluation import items_of

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def test_gsm8k_takes_the_marked_number_or_else_the_last(expect):
    reasons = {
        "3 * 400 = 1200\n#### 1200\nThat is 3 lots.": "",
        "#### $1,200.00": "",
        "#### 1. Set it up\n3 lots of 400 cost $1,200.": "",
        "#### 10. **Set it up**\n3 lots of 400 cost $1,200.": "",
        "#### 1,200 USD\nThat is 3 lots.": "",
        "#### 12000 USD": "wrong",
        "So \\boxed{1{,}200} for all 3.": "",
        "It is 1300-1200": "",
        "1200 at first.\n#### 12": "wrong",
        "#### -1200": "wrong",
        "Many.": "malformed",
    }
    await expect("gsm8k", {"question": "How much?", "answer": "3 * 400\n#### 1,200"}, reasons)


@pytest.mark.parametrize(
    ("row", "right", "wrong"),
    [
        ({"problem": "?", "answer": "\\frac{1}{2}", "solution": "."}, "0.5", "\\frac{1}{3}"),
        ({"ID": "2024-I-1", "Problem": "?", "Answer": "025"}, "25", "250"),
        ({"problem": "?", "answer": 25}, "025", "21"),
        ({"question": "?", "answer": 27.0}, "27", "27.1"),
        ({"problem": "?", "answer": 0}, "0", "1"),
        ({"problem": "?", "solution": "It is $\\boxed{4.5e33}$ erg."}, "4.5 \\times 10^{33}", "4.5"),
        ({"problem": "?", "solution": "\\boxed{1.6e-19}"}, "1.6\\cdot 10^{-19}", "0.0000000"),
        ({"problem": "?", "solution": "\\boxed{np.arcsin(10/13)}"}, "\\arcsin\\frac{10}{13}", "1"),
        ({"question": "?", "final_answer": ["$2$,$\\sqrt{4x}$"], "error": None}, "2\\sqrt{x}, 2", "2"),
        ({"question": "?", "solution": ["."], "final_answer": ["3.14"], "error": "1e-1"}, "\\pi", "3.3"),
    ],
)
async def test_maths_layouts(expect, row, right, wrong):
    await expect(
        "math", row, {f"Not \\boxed{{7}} but $\\boxed{{{right}}}$.": "", f"\\boxed{{{wrong}}}": "wrong"}
    )


async def test_a_maths_answer_needs_no_box(expect):
    reasons = {"The answer is $\\frac{6}{2}$.": "", "I give up.": "malformed", "": "malformed"}
    await expect("math", {"problem": "?", "answer": "3"}, reasons)


async def test_an_endless_sum_is_the_answers_fault_and_a_kill_from_outside_is_not():
    checker = MathChecker(cpu_seconds=0.5)
    assert await checker.check("2", "\\boxed{9^{9^{9^{9}}}}", 0) in ("timeout", "memory")
    assert await checker.check("2", "\\boxed{1+1}", 0) == ""
    checker._process.kill()
    with pytest.raises(SandboxError, match="status -9"):
        await checker.check("2", "\\boxed{2}", 0)


@pytest.mark.parametrize(
    "row",
    [
        {"question": "?", "choices": ["3", "1", "2"], "answer": 1},
        {"question": "?", "options": ["x", "y", "z"], "answer": "B", "answer_index": 1},
        {"question": "?", "choices": {"text": ["x", "y"], "label": ["1", "2"]}, "answerKey": "2"},
        {"ctx": "?", "endings": ["x", "y"], "label": "1"},
        {"Question": "?", "A": 5, "B": 6, "C": 7, "Answer": "b"},
        {"question": "?", "choices": '["x", "y"]', "answer": "y"},
    ],
)
async def test_choice_layouts(expect, row):
    await expect("multiple-choice", row, {"Answer: B": "", "Answer: A": "wrong"})


async def test_a_choice_is_one_letter_given_as_the_answer(expect):
    reasons = {
        "B": "",
        "B. y": "",
        "A is tempting. **Answer:** (B)": "",
        "The answer is A. No: the answer is B, I think.": "",
        "\\boxed{\\text{B}}": "",
        "Answer: C": "wrong",
        "Answer: B or C": "malformed",
        "Answer: F": "malformed",
        "Both look right.": "malformed",
        "The answer is A hard one to find.": "malformed",
    }
    await expect("multiple-choice", {"question": "?", "choices": ["x", "y", "z"], "answer": 1}, reasons)


async def test_gpqa_options_are_shuffled_the_same_way_every_time(tmp_path):
    options = {"Correct Answer": "right", **{f"Incorrect Answer {n}": f"wrong {n}" for n in (1, 2, 3)}}
    rows = [{"Question": f"Which, {n}?", **options} for n in range(20)]
    items = items_of(tmp_path, "multiple-choice", *rows)
    assert items == items_of(tmp_path, "multiple-choice", *rows)
    assert {item["key"]["answer"] for item in items} == set("ABCD")
    assert all(f"{item['key']['answer']}. right" in item["question"] for item in items)


async def test_short_answers_get_hotpotqas_exact_match_and_f1(marker, tmp_path):
    rows = [{"question": "?", "answer": "The Vell River"}] * 4 + [{"Prompt": "?", "Answer": "no"}]
    replies = [
        "Found it.\nAnswer: vell river.",
        "Answer: Vell",
        "I do not know.",
        "Rivers are long.",
        "Answer: no way",
    ]
    outcomes = await marker.outcomes("search-qa", items_of(tmp_path, "search-qa", *rows), replies)
    grades = [outcome.grades[0] for outcome in outcomes]
    assert [grade.reason for grade in grades] == ["", "wrong", "wrong", "malformed", "wrong"]
    assert [grade.metrics["f1"] for grade in grades] == pytest.approx([1, 2 / 3, 0, 0, 0])
    assert [grade.metrics["abstained"] for grade in grades] == [0, 0, 1, 0, 0]


async def test_a_summary_is_scored_against_its_best_reference(marker, tmp_path):
    scitldr = {"source": ["One.", " ", "Two."], "target": ["a b c d", "x y"]}
    squality = {
        "document": "Long.",
        "questions": [{"question_text": "Plot?", "responses": [{"response_text": "x z"}]}],
    }
    outcomes = await marker.outcomes(
        "rouge-l", items_of(tmp_path, "rouge-l", scitldr, squality), ["A, c; d!", "x"]
    )
    assert [outcome.score for outcome in outcomes] == pytest.approx([6 / 7, 2 / 3])
