"""What performers and voters are told, and how a vote is read.

No function here is told which seat is the spy's, so no prompt can give it away.
"""

import re
from collections.abc import Sequence

from rollbook.recipes.spy.settings import SpySettings
from rollbook.recipes.spy.tasks import MASK, Task
from rollbook.thinking import visible_reply
from rollbook.v1.rollout_pb2 import Message, Prompt, Sampling

ABSTAIN = 0

_MASK = re.compile(re.escape(MASK), re.IGNORECASE)
_VOTE_LABEL = re.compile(r"\bvote[*_]*:", re.IGNORECASE)
_BALLOT = re.compile(
    r"[\s*_\[(]*(?:(?:player\s*#?)?(?P<seat>[0-9]{1,3})|none|nobody|abstain)[\s*_\]).!]*", re.IGNORECASE
)


def performing_prompt(task: Task, input: str) -> Prompt:
    return Prompt(messages=[Message(role="user", content=f"{task.prompt}\n\n{input}")])


def voting_prompt(
    task: Task, input: str, outputs: Sequence[str], voter: int, settings: SpySettings
) -> Prompt:
    """`outputs` are in seat order. The voter is named last, so that a game's prompts share all the rest."""
    if settings.votes == "restricted":
        how, prefix = f"Give the spy's number, or {ABSTAIN} if you cannot tell.", "The spy is player "
    else:
        how = (
            'Reason briefly. Then end with a line that holds "Vote:" and the number of one other player, '
            'or "Vote: none" if you cannot tell.'
        )
        prefix = ""
    parts = [
        f"{len(outputs)} players had the same task. One of them, the spy, saw only part of the text.",
        f"Task: {task.prompt}",
        f"Your text:\n{_quoted(input)}",
        *(f"Player {seat}:\n{_quoted(shown(output))}" for seat, output in enumerate(outputs, 1)),
        f"Who is the spy? {how} You are player {voter}.",
    ]
    return Prompt(messages=[Message(role="user", content="\n\n".join(parts))], reply_prefix=prefix)


def voting_sampling(voter: int, settings: SpySettings) -> Sampling:
    if settings.votes == "free":
        return Sampling(max_tokens=settings.vote_tokens, temperature=settings.temperature)
    choices = [str(seat) for seat in range(ABSTAIN, settings.players + 1) if seat != voter]
    return Sampling(max_tokens=1, temperature=settings.temperature, choices=choices)


def shown(output: str) -> str:
    """What the voters read: no thinking, and no mask marker, which would make detection a string match."""
    return _MASK.sub(" ", visible_reply(output)).strip()


def read_vote(reply: str, voter: int, settings: SpySettings) -> int | None:
    """A seat, ABSTAIN, or None for an invalid vote. Only the last vote counts, and it names one player."""
    if settings.votes == "free":
        _, *votes = _VOTE_LABEL.split(visible_reply(reply))
        reply = votes[-1].strip().partition("\n")[0] if votes else ""
    if not (ballot := _BALLOT.fullmatch(reply)):
        return None
    seat = int(ballot["seat"] or ABSTAIN)
    return seat if seat != voter and seat <= settings.players else None


def _quoted(text: str) -> str:
    """Marked on every line, so that it cannot pass for another seat or for the rules."""
    return "\n".join(f"> {line}" for line in text.splitlines() or [""])
