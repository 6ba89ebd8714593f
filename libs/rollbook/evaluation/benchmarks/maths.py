"""GSM8K, and competition maths in the layouts of MATH500, AIME, AMC, Minerva and OlympiadBench."""

import re
from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal

from rollbook.evaluation.benchmark import MALFORMED, Benchmark, Item, Tools, right_if
from rollbook.evaluation.fields import text_of, texts_of
from rollbook.records import Record
from rollbook.v1.evaluation_pb2 import AnswerGraded

_NUMBER = r"(?:(?<![\w)])-)?\$?(?:\d{1,3}(?:,\d{3})+(?!\d)(?:\.\d+)?|\d+(?:\.\d+)?|(?<![\w.])\.\d+)"
# "#### 12. Check it" is a Markdown heading. The group is atomic, or its 1 would pass for the answer.
_MARKED = re.compile(rf"####[ *]*((?>{_NUMBER}))(?![.)] +\**[A-Z])")
_BOX = re.compile(r"\\(?:boxed|fbox)\s*\{")
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)
# With no box, math-verify looks for the answer in this much of the reply's end.
_ENDING_CHARS = 2000


def last_box(text: str) -> str | None:
    """What the last box holds, if it is closed."""
    start, depth = max((found.end() for found in _BOX.finditer(text)), default=0), 1
    for brace in _BRACE.finditer(text, start) if start else ():
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if not depth:
            return text[start : brace.start()]
    return None


class Gsm8k(Benchmark):
    rule = "the number after ####, or else the last number, equals the answer"
    data = "openai/gsm8k/main"
    max_tokens = 512

    def read(self, record: Record) -> Iterable[Item]:
        question = text_of(record, "question", "problem")
        answer = text_of(record, "answer").rpartition("####")[2].strip()
        if not re.fullmatch(_NUMBER, answer):
            raise record.error('"answer" must be a number, or end with #### and a number.')
        request = "Reason step by step. End with a line that has #### and then the number alone."
        yield {"question": f"{question}\n\n{request}", "key": {"answer": answer}}

    async def grade(self, key: Item, reply: str, tools: Tools) -> AnswerGraded:
        reply = re.sub(r"\\[!,$]|[{}](?=,)|(?<=,)[}]", "", reply.replace("{,}", ","))
        marked = _MARKED.findall(reply)
        if numbers := marked or re.findall(_NUMBER, last_box(reply) or reply):
            grade = right_if(_value(numbers[-1]) == _value(key["answer"]), numbers[-1][:100])
        else:
            grade = AnswerGraded(reason=MALFORMED, detail="the reply has no number")
        grade.metrics["strict"] = grade.score if marked else 0
        return grade


def _value(number: str) -> Decimal:
    return Decimal(number.replace(",", "").replace("$", ""))


class Maths(Benchmark):
    rule = "math-verify finds the last boxed answer, or else the final one, equal to the answer"
    data = "HuggingFaceH4/MATH-500"
    max_tokens = 2048

    def read(self, record: Record) -> Iterable[Item]:
        question = text_of(record, "problem", "question")
        if record.has("context") and record.value("context"):
            question = f"{text_of(record, 'context')}\n\n{question}"
        tolerance = 0.0
        with suppress(TypeError, ValueError):  # OlympiadBench lists one for each part of some answers.
            tolerance = max(0.0, float(record.fields.get("error") or 0))
        request = "Reason step by step, and put the final answer in \\boxed{}."
        yield {
            "question": f"{question}\n\n{request}",
            "key": {"answer": _gold(record), "tolerance": tolerance},
        }

    async def grade(self, key: Item, reply: str, tools: Tools) -> AnswerGraded:
        box = last_box(reply)
        answer = reply[-_ENDING_CHARS:] if box is None else f"\\boxed{{{box}}}"
        reason = await tools.maths.check(key["answer"], answer, key["tolerance"])
        return AnswerGraded(score=not reason, reason=reason, detail=(box or "")[:100])


def _gold(record: Record) -> str:
    if record.has("answer") or record.has("final_answer") or not record.has("solution"):
        answer = ", ".join(texts_of(record, "answer", "final_answer", "solution"))
    elif not (answer := (last_box(text_of(record, "solution")) or "").strip()):
        raise record.error('"solution" has no \\boxed{} answer. Add one, or an "answer".')
    # A few of Minerva's answers are written for numpy.
    return re.sub(r"(?<!\\)\$", "", last_box(answer) or answer).replace("np.", "\\")
