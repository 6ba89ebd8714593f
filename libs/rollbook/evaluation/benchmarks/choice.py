"""Multiple choice, in the layouts of MMLU, MMLU-Pro, ARC, HellaSwag and GPQA."""

import random
import re
from collections.abc import Iterable
from itertools import takewhile
from string import ascii_uppercase as LETTERS

from rollbook.evaluation.benchmark import MALFORMED, Benchmark, Item, Tools, right_if
from rollbook.evaluation.fields import as_text, first_of, text_of, texts_of
from rollbook.records import Record
from rollbook.v1.evaluation_pb2 import AnswerGraded

_MARKS = r"[\s*_$(\[{]{0,8}"
# "The answer is A good one" names no option.
_LETTER = r"(?![AI] (?!is\b|because\b|since\b)[a-z]|I')([A-Z])\b"
_STATED = re.compile(
    rf"(?:(?i:answer(?: is|[*_]*:){{1,2}}(?: option)?)|\\boxed(?:\{{\\text)?){_MARKS}{_LETTER}"
)
_OPENING = re.compile(rf"{_MARKS}([A-Z])(?:[).:\]*]|\s*$|\n)")
_SECOND_GUESS = re.compile(r"[)*]*\s*(?:,|/|or|and)\s*\(?[A-Z]\b(?![ '][a-z])")


class MultipleChoice(Benchmark):
    rule = "the last letter given as the answer is the right option's"
    data = "cais/mmlu/all"

    def read(self, record: Record) -> Iterable[Item]:
        question = text_of(record, "question", "ctx", "prompt")
        options, right = _shuffled(record, question) if record.has("correct answer") else _listed(record)
        if not 2 <= len(options) <= len(LETTERS):
            raise record.error(
                f"it needs 2 to {len(LETTERS)} options. In a CSV cell, write them as a JSON list."
            )
        lines = "\n".join(f"{letter}. {option}" for letter, option in zip(LETTERS, options, strict=False))
        request = 'Choose one option. End with a line that has "Answer:" and then its letter.'
        key = {"answer": LETTERS[right], "options": len(options)}
        yield {"question": f"{question}\n\n{lines}\n\n{request}", "key": key}

    async def grade(self, key: Item, reply: str, tools: Tools) -> AnswerGraded:
        found = next(reversed([*_STATED.finditer(reply)]), None) or _OPENING.match(reply)
        if not found or found[1] not in LETTERS[: key["options"]] or _SECOND_GUESS.match(reply, found.end(1)):
            return AnswerGraded(reason=MALFORMED, detail="the reply does not name one option")
        return right_if(found[1] == key["answer"], found[1])


def _shuffled(record: Record, question: str) -> tuple[list[str], int]:
    """GPQA has the right answer in a column of its own. The order depends on the question alone."""
    wrong = takewhile(record.has, (f"incorrect answer {number}" for number in range(1, len(LETTERS))))
    options = [text_of(record, name) for name in ("correct answer", *wrong)]
    order = random.Random(question).sample(range(len(options)), len(options))
    return [options[index] for index in order], order.index(0)


def _listed(record: Record) -> tuple[list[str], int]:
    labels = list(LETTERS)
    if record.has("a") and record.has("b"):
        columns = [letter for letter in LETTERS if record.has(letter)]
        if columns != labels[: len(columns)]:
            raise record.error(f"an option before {columns[-1]} is empty. Fill it in.")
        options = [text_of(record, letter) for letter in columns]
    elif isinstance(given := record.value(name := first_of(record, "choices", "options", "endings")), dict):
        if not all(isinstance(given.get(part), list) for part in ("text", "label")):
            raise record.error(f'"{name}" must be a list, or hold the lists "text" and "label".')
        options, labels = ([as_text(record, name, one) for one in given[part]] for part in ("text", "label"))
    else:
        options = texts_of(record, name)
    answer = text_of(record, "answer", "answerKey", "label", "target")
    for spellings in (
        [label.upper() for label in labels],
        map(str, range(len(options))),
        map(str.upper, options),
    ):
        if answer.upper() in (known := [*spellings][: len(options)]):
            return options, known.index(answer.upper())
    raise record.error(f"the answer {answer[:40]!r} is no option's letter, position from 0, or text.")
