"""A judge compares each reply with a rival's, in both orders."""

from collections.abc import Iterable
from statistics import fmean

from rollbook.conversations import require_no_tools, turns_of
from rollbook.evaluation.benchmark import MALFORMED, Benchmark, Item, sound
from rollbook.evaluation.fields import text_of
from rollbook.events import RUBRIC_JUDGE
from rollbook.recipes.round import Job, Play, Round
from rollbook.records import Record
from rollbook.v1.evaluation_pb2 import AnswerGraded
from rollbook.v1.events_pb2 import Event
from rollbook.v1.judging_pb2 import JudgementRequested
from rollbook.v1.rollout_pb2 import Message, Prompt

_REFERENCE_FIELDS = ("reference", "output", "response")


class Pairwise(Benchmark):
    rule = "the judge prefers the reply to its rival; winning in one order of the two counts as half"

    def read(self, record: Record) -> Iterable[Item]:
        if record.has("messages"):
            turns = turns_of(record, "messages")
            require_no_tools(record, turns)
            if not turns or turns[-1]["role"] != "user":
                raise record.error('"messages" must end with a user turn. Put a rival reply in "reference".')
        else:
            asked = text_of(record, "prompt", "instruction", "question", "input")
            if record.has("instruction") and record.fields.get("input"):
                asked += f"\n\n{text_of(record, 'input')}"
            turns = [{"role": "user", "content": asked}]
        given = any(map(record.has, _REFERENCE_FIELDS))
        yield {"messages": turns, **({"rival": text_of(record, *_REFERENCE_FIELDS)} if given else {})}

    def prompt(self, item: Item) -> Prompt:
        return Prompt(messages=conversation_of(item))

    def assess(self, round: Round, item: Item, rollout: Event, rival: str | None) -> Play[AnswerGraded]:
        if not (reply := self.reply(item, rollout)):
            return AnswerGraded(reason=MALFORMED, detail="the reply is empty")
        job = compare(round, item, rollout, reply, rival)
        yield
        share = share_won(job)
        metrics = {"wins": share == 1, "ties": share == 0.5, "losses": share == 0}
        return AnswerGraded(score=share, metrics=metrics)


def conversation_of(item: Item) -> list[Message]:
    return [Message(role=turn["role"], content=turn["content"]) for turn in item["messages"]]


def compare(round: Round, item: Item, rollout: Event, reply: str, rival: str | None) -> Job:
    request = JudgementRequested(conversation=conversation_of(item), response=reply, rival=rival)
    return round.ask_about(rollout, RUBRIC_JUDGE, "comparison", request)


def share_won(comparison: Job) -> float:
    return fmean(verdict.passed for verdict in sound(comparison.outcome).rubric_judged.verdicts)
