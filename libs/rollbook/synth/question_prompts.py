"""The prompts of question synthesis. The people and places in the examples are made up."""

from collections.abc import Sequence

from rollbook.synth.chains import Link, passage_of, replaced
from rollbook.synth.replies import lines_of, phrase_of, worked
from rollbook.v1.rollout_pb2 import Message
from rollbook.v1.search_pb2 import Hit

SEARCH, ANSWER = "Search:", "Answer:"
HITS_SHOWN = 3

_FERRY = "Skarn Ferry: Skarn Ferry is a 1962 novel by Ilse Marrow. It is set in Port Quillon."
_PAINTER = "Dov Tellick: Dov Tellick was a painter. He was born in Harnby and taught at the Osk Academy."


def entities(hit: Hit) -> list[Message]:
    return worked(
        "List the people, places, works and organisations that the passage names, one on each line.",
        [(_FERRY, "Skarn Ferry\nIlse Marrow\nPort Quillon"), (_PAINTER, "Dov Tellick\nHarnby\nOsk Academy")],
        passage_of(hit),
    )


def statements(entity: str, passage: str) -> list[Message]:
    ask = "{}\n\nFacts about {}:".format
    return worked(
        "Write up to four facts from the passage, one short sentence on each line. "
        "Each gives the subject's name as asked and ties it to one other named thing. Use no pronouns.",
        [
            (
                ask(_FERRY, "Skarn Ferry"),
                "Skarn Ferry is a novel by Ilse Marrow.\nSkarn Ferry is set in Port Quillon.",
            ),
            (
                ask(_PAINTER, "Dov Tellick"),
                "Dov Tellick was born in Harnby.\nDov Tellick taught at the Osk Academy.",
            ),
        ],
        ask(passage, entity),
    )


def next_entity(entity: str, statement: str) -> list[Message]:
    """The known name is hidden, or a small model would give that one back."""
    return worked(
        "Copy the other person, place, work or organisation that the sentence names, or reply None.",
        [
            ("X is a novel by Ilse Marrow.", "Ilse Marrow"),
            ("X is a small town.", "None"),
            ("X taught at the Osk Academy.", "Osk Academy"),
            ("The Vell Company built X in 1904.", "Vell Company"),
        ],
        replaced(statement, entity, "X"),
    )


def description(link: Link) -> list[Message]:
    ask = "{}\nDescribe {} without its name.".format
    return worked(
        "Turn the sentence into a noun phrase that stands for the given name. Keep every other name.",
        [
            (ask("Skarn Ferry is a novel by Ilse Marrow.", "Skarn Ferry"), "the novel by Ilse Marrow"),
            (
                ask("Dov Tellick taught at the Osk Academy.", "Dov Tellick"),
                "the person who taught at the Osk Academy",
            ),
            (
                ask("The Vell Company built Tarn Bridge in 1904.", "Tarn Bridge"),
                "the bridge that the Vell Company built in 1904",
            ),
        ],
        ask(link.statement, link.entity),
    )


def shortcut(statement: str, hits: Sequence[Hit]) -> list[Message]:
    ask = "{}\n\nClue: {}\nWhich name is sought?".format
    return worked(
        "Capital letters in the clue stand for hidden names. Give the name of X, or, if the clue has no X, "
        "the name that it most likely leads to. If the clue and the results do not settle it, reply Unknown.",
        [
            (ask(f"Results:\n- {_FERRY}", "X is a 1962 novel by Z."), "Skarn Ferry"),
            (ask(f"Results:\n- {_PAINTER}", "X was born in Z."), "Unknown"),
        ],
        ask(results(hits), statement),
    )


def solver(question: str, searches: int) -> list[Message]:
    return worked(
        f"Answer the question by searching, up to {searches} times. "
        f'Reply with one line: "{SEARCH}" and a query, or "{ANSWER}" and the name alone.',
        [
            ("Who or what is the teacher of the author of Skarn Ferry?", f"{SEARCH} Skarn Ferry"),
            (f"Results:\n- {_FERRY}", f"{SEARCH} Ilse Marrow teacher"),
            ("Results:\n- Ilse Marrow: Ilse Marrow studied under Dov Tellick.", f"{ANSWER} Dov Tellick"),
        ],
        question,
    )


def results(hits: Sequence[Hit]) -> str:
    lines = [f"- {' '.join(passage_of(hit).split())}" for hit in hits[:HITS_SHOWN]]
    return "\n".join(["Results:", *(lines or ["(nothing found)"])])


def action_of(reply: str, opening: str) -> tuple[str, str]:
    """A solver's move and its text. A line with no label follows `opening`, or else is an answer."""
    lines = lines_of(reply)
    for line in lines[:1] if opening else lines:
        for action in (SEARCH, ANSWER):
            if line.lower().startswith(action.lower()):
                return action, phrase_of(line[len(action) :])
    return opening or ANSWER, phrase_of(reply)
