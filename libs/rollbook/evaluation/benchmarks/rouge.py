"""Summaries, scored by ROUGE-L, in the layouts of SciTLDR, GovReport, CNN/DailyMail, XSum and SQuALITY."""

import re
from collections import defaultdict
from collections.abc import Iterable

from rollbook.evaluation.benchmark import MALFORMED, Benchmark, Item, Tools
from rollbook.evaluation.fields import as_text, texts_of
from rollbook.records import Record
from rollbook.v1.evaluation_pb2 import AnswerGraded
from rollbook.v1.rollout_pb2 import Message, Prompt

_WORD = re.compile("[a-z0-9]+")


def rouge_l(text: str, reference: str) -> float:
    """F1 of the longest common subsequence of lower-case words, without stemming, from 0 to 1."""
    ours, theirs = _WORD.findall(text.lower()), _WORD.findall(reference.lower())
    places: dict[str, int] = defaultdict(int)
    for at, word in enumerate(theirs):
        places[word] |= 1 << at
    # A row of the usual table as one integer: a zero bit marks where the subsequence grows.
    row = ones = (1 << len(theirs)) - 1
    for word in ours:
        matched = row & places.get(word, 0)
        row = ((row + matched) | (row - matched)) & ones
    return 2 * (len(theirs) - row.bit_count()) / max(1, len(ours) + len(theirs))


class RougeL(Benchmark):
    rule = "ROUGE-L F1 against the best-matching reference, without stemming"
    max_tokens = 512

    def read(self, record: Record) -> Iterable[Item]:
        sentences = texts_of(record, "source", "document", "article", "report", "text", skip_blanks=True)
        document = " ".join(sentences)
        asked = (
            _questions(record)
            if record.has("questions")
            else [("Summarise the text above.", _summaries(record))]
        )
        for request, references in asked:
            if not any(_WORD.search(reference.lower()) for reference in references):
                raise record.error(
                    "ROUGE reads only a to z and digits, and the reference has none. Remove the row."
                )
            yield {"document": document, "request": request, "key": {"references": references}}

    def prompt(self, item: Item) -> Prompt:
        document = item["document"][: self.settings.document_chars]
        return Prompt(messages=[Message(role="user", content=f"{document}\n\n{item['request']}")])

    async def grade(self, key: Item, reply: str, tools: Tools) -> AnswerGraded:
        if not reply:
            return AnswerGraded(reason=MALFORMED, detail="the reply is empty")
        return AnswerGraded(score=max(rouge_l(reply, reference) for reference in key["references"]))


def _summaries(record: Record) -> list[str]:
    return texts_of(record, "target", "summary", "highlights", "abstract", "reference", "references")


def _questions(record: Record) -> list[tuple[str, list[str]]]:
    try:
        return [
            (
                as_text(record, "question_text", question["question_text"]),
                [as_text(record, "response_text", one["response_text"]) for one in question["responses"]],
            )
            for question in record.value("questions")
        ]
    except (TypeError, KeyError):
        raise record.error(
            'each of "questions" needs "question_text", and "responses" with "response_text".'
        ) from None
