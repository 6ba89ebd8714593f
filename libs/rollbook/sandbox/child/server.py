"""The fork server: a warm interpreter that keeps one child waiting, and never sees a job itself.

A byte on standard input wakes the waiting child. The child's wait status goes to standard output.
SIGUSR1 stops the server. The usual signals keep their default action, since a child inherits any handler.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import gc
import marshal
import posix
import sys

from rollbook.sandbox.child import library
from rollbook.sandbox.child.confine import Confinement
from rollbook.sandbox.child.guards import Guards
from rollbook.sandbox.child.protocol import REPORT_FD, STARTED
from rollbook.sandbox.child.run import run_call, run_script, warm_up

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn


class Server:
    def __init__(self, job_fd: int, report_fd: int, stdout_fd: int) -> None:
        self._job_fd, self._report_fd, self._stdout_fd = job_fd, report_fd, stdout_fd
        setup = self._read_message()
        library.load(setup["modules"], setup["complete"], setup["hash_seed"])
        self._confinement = Confinement(setup["syscall_filter"])
        self._guards = Guards(setup["modules"], setup["complete"], setup["strict"], setup["hash_seed"])
        library.seal(setup["complete"])
        warm_up(self._guards)

    def serve(self) -> NoReturn:
        _signal.signal(_signal.SIGUSR1, _stop)
        # Python handles some of these itself, and an ignored or blocked signal survives exec.
        for number in (_signal.SIGINT, _signal.SIGPIPE, _signal.SIGPROF, _signal.SIGXFSZ):
            _signal.signal(number, _signal.SIG_DFL)
        _signal.pthread_sigmask(_signal.SIG_SETMASK, ())
        gc.collect()
        gc.freeze()
        status = 0  # the first status says that the server is ready
        while True:
            posix.write(1, status.to_bytes(4))
            child = posix.fork()
            if not child:
                self._run_child()
            status = posix.waitpid(child, 0)[1]

    def _run_child(self) -> NoReturn:
        try:
            self._confinement.die_with_parent()
            if posix.read(0, 1):
                self._run_job(self._read_message())
        except Exception as error:
            posix.write(2, f"{error}\n".encode())
        finally:
            posix._exit(1)

    def _run_job(self, job: dict[str, Any]) -> None:
        is_script = "stdin" in job
        if is_script:
            posix.dup2(posix.memfd_create("stdin"), 0)
            posix.pwrite(0, job["stdin"], 0)
            posix.dup2(self._stdout_fd, 1)
        posix.dup2(self._report_fd, REPORT_FD)
        posix.closerange(REPORT_FD + 1, max(self._job_fd, self._report_fd, self._stdout_fd) + 2)
        self._confinement.enter(job["cpu_seconds"], job["memory_mb"], job["file_bytes"])
        for descriptor in (2,) if is_script else (0, 1, 2):
            posix.close(descriptor)
        posix.write(REPORT_FD, STARTED)
        (run_script if is_script else run_call)(job, self._guards)

    def _read_message(self) -> dict[str, Any]:
        size = posix.lseek(self._job_fd, 0, 2)
        message: dict[str, Any] = marshal.loads(posix.pread(self._job_fd, size, 0))
        return message


def _stop(*_: object) -> NoReturn:
    """Ends and reaps the child, if there is one, so that no orphan is left for init."""
    _signal.signal(_signal.SIGPROF, _signal.SIG_IGN)
    posix.killpg(0, _signal.SIGPROF)
    try:
        posix.wait()
    finally:
        posix._exit(0)


def main() -> NoReturn:
    Server(*map(int, sys.argv[-3:])).serve()
