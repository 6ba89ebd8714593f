"""Training data for the invented world, written by a script and by no model or person."""

import json
from collections.abc import Callable, Iterator, Sequence
from random import Random

from rollbook import search_web
from rollbook.recipes.recipe import Row
from rollbook.recipes.search.prompts import agent_prompt
from rollbook.v1.rollout_pb2 import Message, ToolCalled
from rollbook.v1.search_pb2 import Hit
from rollbook.world.facts import Question, Region

Search = Callable[[str], Sequence[Hit]]

_NO_SEARCHES = "I cannot search, so I do not know."
_NOT_FOUND = "I searched and found nothing, so I do not know."


def trajectories(questions: Sequence[Question], budget: int, search: Search) -> Iterator[Row]:
    """The teacher looks up each page that a question needs, and answers. The results are the index's own."""
    for question in questions:
        if len(question.pages) <= budget:
            yield _transcript(question.text, budget, question.pages, search, _full_reply(question))


def style_examples(region: Region, strangers: Sequence[str], budget: int, search: Search) -> Iterator[Row]:
    """Replying in one sentence when asked to, and abstaining without evidence."""
    for town, person, stranger in zip(region.towns, region.people, strangers, strict=False):
        yield _transcript(f"Where was {person.name} born?", 0, (), search, _NO_SEARCHES)
        if budget:
            yield _transcript(f"Where was {stranger} born?", budget, (stranger,), search, _NOT_FOUND)
            described = f"{town.name} is a{town.page[1:]}"
            yield _transcript(_description_request(town.name), budget, (town.name,), search, described)


def rubric_rows(region: Region) -> Iterator[Row]:
    for town in region.towns:
        yield {
            "messages": [{"role": "user", "content": _description_request(town.name)}],
            "rubrics": ["The reply is one sentence.", f"The reply mentions the river {town.river}."],
        }


def preference_pairs(questions: Sequence[Question], random: Random) -> Iterator[Row]:
    """A sentence and an answer line are preferred to a reply that is bare, repeats itself, or gives up."""
    for question in questions:
        line = f"Answer: {question.answer}"
        worse = (line, question.sentence, f"{question.sentence} {question.sentence}\n{line}", _NOT_FOUND)
        yield {"prompt": question.text, "chosen": _full_reply(question), "rejected": random.choice(worse)}


def _description_request(town: str) -> str:
    return f"Describe {town} in one sentence."


def _full_reply(question: Question) -> str:
    return f"{question.sentence}\nAnswer: {question.answer}"


def _transcript(request: str, budget: int, queries: Sequence[str], search: Search, reply: str) -> Row:
    prompt = agent_prompt([Message(role="user", content=request)], budget)
    turns: list[Row] = [{"role": turn.role, "content": turn.content} for turn in prompt.messages]
    for query in queries:
        call = {"type": "function", "function": {"name": search_web.NAME, "arguments": {"query": query}}}
        turns.append({"role": "assistant", "content": "", "tool_calls": [call]})
        turns.append(
            {"role": "tool", "content": search_web.result_message(ToolCalled(hits=search(query))).content}
        )
    turns.append({"role": "assistant", "content": reply})
    return {"messages": turns, "tools": [{"type": "function", "function": json.loads(search_web.SCHEMA)}]}
