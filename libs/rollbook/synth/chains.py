"""The rules of question synthesis: entities, the links between them, and the question they make.

A chain starts at the answer. Each link's statement names its entity and the next one.
"""

import random
import re
from collections.abc import Sequence
from dataclasses import dataclass

from rollbook.judging.answers import normalise_answer
from rollbook.search.terms import UNSPACED_LETTERS
from rollbook.v1.search_pb2 import Hit

REASONS = {
    "no_results": "the seed query found nothing",
    "unconfirmed_entity": "no entity was named by enough sources",
    "off_topic_statement": "the statement does not name its entity",
    "compound_statement": "the statement is more than one short sentence",
    "no_new_entity": "the statement leads to no entity that its passage names",
    "repeated_entity": "the statement names an entity already in the chain",
    "short_chain": "the statements led through fewer than two links",
    "single_statement": "one statement and one search gave the answer away",
    "bad_description": "a description kept its own name or lost the next one",
    "name_leaked": "the question holds a name that should be hidden",
    "no_answer": "a solver gave no answer",
    "solvers_disagree": "the solvers gave different answers",
    "another_answer": "the solvers agreed on something other than the chain's answer",
}
FORMATS = {
    "list": "Give the answer as a bulleted list.",
    "table": "Give the answer as a Markdown table with the single heading Answer.",
}

_TABLES = ("| Answer |\n|---|\n| {} |", "|Answer|\n|---|\n|{}|")
_MAX_NAME_WORDS = 10
_MAX_STATEMENT_WORDS = 40
_QUALIFIER = re.compile(r" \([^()]*\)$")
# A lower-case word before the stop, so that initials and "Dr." do not end a sentence.
_SECOND_SENTENCE = re.compile(r"(?:\b[a-z]{4,}|\d{4})[.!?] +[A-Z]|;|\u3002.")
_SPACED_LETTER = rf"[^\W{UNSPACED_LETTERS}]"


@dataclass(frozen=True)
class Link:
    entity: str
    statement: str
    next_entity: str
    source: str
    passage: str


def _pattern(name: str) -> re.Pattern[str]:
    words = r"\s+".join(map(re.escape, name.split()))
    return re.compile(rf"(?<!{_SPACED_LETTER}){words}(?!{_SPACED_LETTER})", re.IGNORECASE)


def mentions(text: str, name: str) -> bool:
    return bool(name.strip() and _pattern(name).search(text))


def replaced(text: str, name: str, letter: str) -> str:
    return _pattern(name).sub(letter, text)


def bare_name(title: str) -> str:
    """A sentence says Mercury where a title says Mercury (planet)."""
    return _QUALIFIER.sub("", title)


def is_name(phrase: str) -> bool:
    """Something to look up: no number, no sentence, and no plain lower-case word."""
    has_letters = any(character.isalpha() for character in phrase)
    return has_letters and not phrase.islower() and len(phrase) > 1 and len(phrase.split()) <= _MAX_NAME_WORDS


def passage_of(hit: Hit) -> str:
    return f"{hit.title}: {hit.text}" if hit.title else hit.text


def naming(hits: Sequence[Hit], name: str) -> list[Hit]:
    """The hits that name an entity, with those that are about it first."""
    found = [hit for hit in hits if mentions(passage_of(hit), name)]
    return sorted(found, key=lambda hit: bare_name(hit.title).casefold() != name.casefold())


def aliases(name: str, hits: Sequence[Hit]) -> list[str]:
    titles = {hit.title for hit in hits if bare_name(hit.title).casefold() == name.casefold()}
    # Two such titles are two things of one name, and either might be the wrong one.
    return list(dict.fromkeys([name, *titles])) if len(titles) == 1 else [name]


def statement_fault(statement: str, chain: Sequence[str]) -> str | None:
    """`chain` is the entities so far. The statement is about the last."""
    if not mentions(statement, chain[-1]):
        return "off_topic_statement"
    if len(statement.split()) > _MAX_STATEMENT_WORDS or _SECOND_SENTENCE.search(statement):
        return "compound_statement"
    return "repeated_entity" if any(mentions(statement, name) for name in chain[:-1]) else None


def link_fault(link: Link, chain: Sequence[str]) -> str | None:
    name = link.next_entity
    if not (is_name(name) and mentions(link.statement, name) and mentions(link.passage, name)):
        return "no_new_entity"
    new = normalise_answer(name)
    earlier = map(normalise_answer, chain)
    return "repeated_entity" if any(mentions(old, new) or mentions(new, old) for old in earlier) else None


def alone(link: Link, chain: Sequence[Link]) -> str:
    """A statement with the names hidden that the question hides. X is what is asked for."""
    statement = replaced(link.statement, link.entity, "X" if link is chain[0] else "Y")
    return statement if link is chain[-1] else replaced(statement, link.next_entity, "Z")


def describes(description: str, link: Link) -> bool:
    return mentions(description, link.next_entity) and not mentions(description, link.entity)


def nested(chain: Sequence[Link], descriptions: Sequence[str]) -> str:
    """Each name gives way to its description. The last has none, and is where a solver starts."""
    description = re.sub(r"^(?:The|An?) ", lambda article: article[0].lower(), descriptions[0])
    if len(chain) == 1:
        return description
    inner = nested(chain[1:], descriptions[1:])
    name = _pattern(chain[0].next_entity).pattern
    return re.sub(rf"(?:\bthe )?{name}", lambda _: inner, description, flags=re.IGNORECASE)


def question_of(chain: Sequence[Link], descriptions: Sequence[str]) -> str:
    return f"Who or what is {nested(chain, descriptions)}?"


def draw_format(draw: random.Random, share: float) -> str:
    return draw.choice(sorted(FORMATS)) if draw.random() < share else ""


def laid_out(answers: Sequence[str], layout: str) -> list[str]:
    """Matching ignores a bullet but not a table's heading, so a right table is given as an alias."""
    tables = [table.format(answer) for answer in answers for table in _TABLES] if layout == "table" else []
    return [*answers, *tables]
