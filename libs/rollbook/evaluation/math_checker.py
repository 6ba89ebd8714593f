"""math-verify, in a process of its own: an answer such as 9^{9^{9^9}} can only be stopped by a kill."""

import asyncio
import json
import signal
import subprocess
import sys
import threading
import weakref
from contextlib import suppress

from rollbook.sandbox.faults import SandboxError


class MathChecker:
    """The process starts when it is first needed, and ends with this object or with this process."""

    def __init__(self, cpu_seconds: float = 10) -> None:
        self._cpu_seconds = cpu_seconds
        self._process: subprocess.Popen[bytes] | None = None
        self._turn = asyncio.Lock()
        self._pipe = threading.Lock()  # A caller that is cancelled leaves its thread waiting for the reply.

    async def check(self, gold: str, answer: str, tolerance: float) -> str:
        """Empty if they are equal. Otherwise "wrong", "malformed", "timeout" or "memory"."""
        async with self._turn:
            return await asyncio.to_thread(self._ask, [gold, answer, tolerance, self._cpu_seconds])

    def _ask(self, request: list[object]) -> str:
        with self._pipe:
            process = self._process = self._process or self._start()
            assert process.stdin and process.stdout
            with suppress(BrokenPipeError):
                process.stdin.write(f"{json.dumps(request)}\n".encode())
                process.stdin.flush()
            if reply := process.stdout.readline():
                return reply.decode().strip()
            self._process = None
            process.wait()
            self._stop()
            if process.returncode == -signal.SIGPROF:
                return "timeout"
            raise SandboxError(
                f"The maths checker ended with status {process.returncode}. "
                "Check that math-verify is installed."
            )

    def _start(self) -> subprocess.Popen[bytes]:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "rollbook.evaluation.math_worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # out of reach of the terminal's Ctrl-C
        )
        self._stop = weakref.finalize(self, _stop, process)
        return process


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    with suppress(BrokenPipeError), process:
        pass
