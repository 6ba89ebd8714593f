"""How the learner's ranks find each other, on one node or several."""

import os
import socket
from dataclasses import dataclass
from typing import Self
from urllib.parse import urlsplit

from pydantic import BaseModel

from rollbook.errors import RollbookError
from rollbook.model.settings import ModelSettings

NODE_VARIABLE = "ROLLBOOK_LEARNER_NODE"
LEADER_VARIABLE = "ROLLBOOK_LEARNER_LEADER"


class RankLostError(RollbookError):
    """Its own exit code (EX_TEMPFAIL) tells a supervisor that starting again may help."""

    exit_code = 75


class Seat(BaseModel):
    """What a rank is told as it starts."""

    rank: int
    ranks: int
    local_ranks: int
    model: ModelSettings
    leader: tuple[str, int] | None
    meeting_fd: int
    """With a leader, the socket on which rank 0 listens. Without, a file that the ranks share."""
    calls_fd: int
    problems_fd: int


@dataclass(frozen=True)
class Node:
    """One of a learner's several machines."""

    index: int
    nodes: int
    leader: tuple[str, int]
    host: str
    """Where node 0 listens for the others."""

    @classmethod
    def from_environment(cls, nodes: int, host: str) -> Self:
        try:
            index, leader = int(os.environ[NODE_VARIABLE]), urlsplit(f"//{os.environ[LEADER_VARIABLE]}")
            if 0 <= index < nodes and leader.hostname and leader.port:
                return cls(index, nodes, (leader.hostname, leader.port), host)
        except (KeyError, ValueError):
            pass
        raise RollbookError(
            f"learner.nodes is {nodes}, so set {NODE_VARIABLE} to this node's number, from 0 to {nodes - 1}, "
            f"and {LEADER_VARIABLE} to the HOST:PORT at which they meet on node 0"
        )

    def listen(self) -> int:
        """Gives the socket's descriptor. Left to itself, torch would listen on every interface."""
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        try:
            return socket.create_server((self.host, self.leader[1]), family=family).detach()
        except OSError as error:
            raise RollbookError(
                f"cannot listen for the other nodes: {error.strerror}. Give {LEADER_VARIABLE} another port"
            ) from None
