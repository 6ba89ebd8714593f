"""This node's DeepSpeed ranks, each a process. On node 0 they are used like a trainer."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from importlib.util import find_spec
from multiprocessing import Pipe
from pathlib import Path
from typing import Any, NoReturn, Self

from rollbook.errors import RollbookError
from rollbook.model.learner_settings import LearnerSettings
from rollbook.model.samples import Sample, Update
from rollbook.model.settings import ModelSettings
from rollbook.processes import tied_to_parent
from rollbook_services.learner.meeting import Node, RankLostError, Seat

_POLL_SECONDS = 0.1
_LONGEST_PROBLEM = 4096


def require_deepspeed() -> None:
    if not (find_spec("deepspeed") and find_spec("msgpack")):
        raise RollbookError("learner.zero needs DeepSpeed: pip install 'rollbook[deepspeed]'")


class Ranks:
    """Make it on a thread that lasts: the processes die with that thread. Calls block."""

    def __init__(self, model: ModelSettings, settings: LearnerSettings, node: Node | None = None) -> None:
        """Without a node, all the ranks are on this machine, and listen on loopback alone."""
        require_deepspeed()
        self.settings = settings
        local_ranks = settings.local_ranks if node else settings.ranks
        first = node.index * local_ranks if node else 0
        meeting = node.listen() if node and not node.index else os.memfd_create("meeting")
        self._calls, theirs = Pipe()
        self._problems, problems = os.pipe()
        self._processes: dict[int, subprocess.Popen[bytes]] = {}
        self._stopping = threading.Lock()
        self._end: RollbookError | None = None
        for rank in range(first, first + local_ranks):
            seat = Seat(
                rank=rank,
                ranks=settings.ranks,
                local_ranks=local_ranks,
                model=model,
                leader=node.leader if node else None,
                meeting_fd=meeting,
                calls_fd=theirs.fileno(),
                problems_fd=problems,
            )
            command = [sys.executable, "-P", "-m", "rollbook_services.learner.rank", seat.model_dump_json()]
            # In a session of its own, so that Ctrl-C reaches only the learner. DeepSpeed chats on stdout.
            self._processes[rank] = subprocess.Popen(
                tied_to_parent(command),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=(meeting, problems, *([] if rank else [theirs.fileno()])),
                start_new_session=True,
            )
        theirs.close()
        os.close(meeting)
        os.close(problems)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._stop()

    def load(self, model: ModelSettings, seed: int) -> None:
        """The starting weights and a new optimiser, laid out as `settings` says."""
        self._call("load", model.model_dump(), seed, self.settings.model_dump())

    def update(self, samples: Sequence[Sample]) -> Update:
        return Update(**self._call("update", self.settings.model_dump(), [*map(vars, samples)]))

    def repeat(self, samples: Sequence[Sample], plan: list[list[int]], threads: int) -> None:
        self._call("repeat", self.settings.model_dump(), [*map(vars, samples)], plan, threads)

    def save_weights(self, path: Path) -> None:
        self._call("save_weights", str(path))

    def load_weights(self, path: Path) -> None:
        self._call("load_weights", str(path))

    def save_optimizer(self, path: Path) -> None:
        self._call("save_optimizer", str(path))

    def load_optimizer(self, path: Path) -> None:
        self._call("load_optimizer", str(path))

    def export(self, folder: Path) -> None:
        self._call("export", str(folder))

    async def raise_when_one_ends(self) -> NoReturn:
        while not self._ended():
            await asyncio.sleep(_POLL_SECONDS)
        raise self._stop()

    def _call(self, *message: object) -> Any:
        import msgpack

        try:
            self._calls.send_bytes(msgpack.packb(message, default=list))
            while not self._ended():
                if self._calls.poll(_POLL_SECONDS):
                    return msgpack.unpackb(self._calls.recv_bytes())
        except (EOFError, OSError):
            self._processes[0].wait()
        raise self._stop()

    def _ended(self) -> dict[int, int]:
        """The status of each rank that has ended."""
        codes = {rank: process.poll() for rank, process in self._processes.items()}
        return {rank: code for rank, code in codes.items() if code is not None}

    def _stop(self) -> RollbookError:
        """End every rank, and give the reason why the first one ended."""
        with self._stopping:
            if not self._end:
                ended = self._ended()
                for process in self._processes.values():
                    process.kill()
                    process.wait()
                problem = os.read(self._problems, _LONGEST_PROBLEM).decode(errors="replace")
                os.close(self._problems)
                self._end = RollbookError(problem.partition("\n")[0]) if problem else _lost(ended)
            return self._end


def _lost(ended: dict[int, int]) -> RankLostError:
    killed = [
        f"rank {rank} was killed by {signal.Signals(-code).name}" for rank, code in ended.items() if code < 0
    ]
    cause = killed[0] if killed else "ranks failed, or lost touch with each other"
    return RankLostError(f"the learner's {cause}. Nothing is lost: start it again, or resume the run")
