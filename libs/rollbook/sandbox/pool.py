"""Workers that run programs in isolation, one at a time each."""

import asyncio
import re
import signal
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from rollbook.printable import one_line
from rollbook.sandbox.child.protocol import MAX_DETAIL, NEEDS_LIBRARY, OUT_OF_MEMORY_EXIT, STARTED
from rollbook.sandbox.cores import available_cores
from rollbook.sandbox.faults import SandboxError
from rollbook.sandbox.fork_server import Flavour, ForkServer, Remains
from rollbook.sandbox.profiles import PROFILES, Profile
from rollbook.sandbox.syscalls import syscall_filter

# Picked because they order even small sets of common strings differently. One is odd and one even,
# since the stand-ins for addresses go by parity.
HASH_SEEDS = (303, 342)
MAX_SOURCE_CHARS = 1 << 20

_ATTEMPTS = 3
_SERVERS_PER_WORKER = 12
_REPORT_SLACK = 4096
_REPORTED_REASONS = frozenset(
    {"", "syntax", "forbidden", "error", "memory", "no_output", "unsupported_value", "too_large", "malformed"}
)
_EXIT_VERDICTS = {
    OUT_OF_MEMORY_EXIT: ("memory", "the program ran out of memory"),
    -signal.SIGPROF: ("timeout", "the program used up its CPU time"),
    -signal.SIGSYS: ("forbidden", "the program made a system call that is not allowed"),
    -signal.SIGXFSZ: ("too_large", "the program wrote more than the output limit"),
}
_OUTSIDE_SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT)
_INSTALLED = "|".join(re.escape(f"{folder}/") for folder in (sys.base_prefix, Path(__file__).parents[2]))
_MACHINE_DETAIL = re.compile(rf"0x(?:[0-9a-f]{{6,}}|[0-9a-f]*$)|(?:{_INSTALLED})[^\s'\")]*")
# The modules that programs import most. Together they cost a fork little.
_LIGHT_MODULES = frozenset({"bisect", "collections", "functools", "heapq", "itertools", "math", "operator"})
_IMPORTED = re.compile(r"\b(?:from (\w++)[\w.]*+ )?import (\w*+)")


@dataclass(frozen=True)
class Outcome:
    """How a run ended. `reason` is empty for success. `output` is the program's, so trust none of it."""

    reason: str = ""
    detail: str = ""
    output: str = ""


class Pool:
    """Use as `async with Pool() as pool`. Jobs beyond the workers wait their turn, in order."""

    def __init__(self, workers: int | None = None) -> None:
        self.size = workers or available_cores()
        self._workers = [_Worker() for _ in range(self.size)]
        self._idle = list(self._workers)
        self._turns = asyncio.Semaphore(self.size)

    async def __aenter__(self) -> Self:
        syscall_filter(True)  # a missing libseccomp has its own message
        try:
            probe = await self.call("def f(): return 1", "", PROFILES["task"])
            if probe.reason:
                raise SandboxError(f"a trial program failed ({probe.detail})")
        except BaseException as error:
            await self.__aexit__()
            if isinstance(error, SandboxError):
                raise SandboxError(
                    f"Programs cannot be isolated here: {error.__cause__ or error}. "
                    "Run on Linux 4.14 or later, where a process may fork and install a seccomp filter."
                ) from error
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        for worker in self._workers:
            worker.close()

    async def call(
        self,
        program: str,
        arguments: str,
        profile: Profile,
        *,
        hash_seed: int = HASH_SEEDS[0],
        data_only: bool = False,
        fingerprint: bool = False,
    ) -> Outcome:
        """Calls the program's `f`. The output is the fingerprint, a line break and the result's source."""
        job = {
            "program": program,
            "arguments": arguments,
            "data_only": data_only,
            "fingerprint": fingerprint,
            "file_bytes": 3 * profile.output_bytes + _REPORT_SLACK,
        }
        return await self._run(job, profile, hash_seed)

    async def run_script(
        self, program: str, stdin: str = "", profile: Profile = PROFILES["benchmark"]
    ) -> Outcome:
        """Runs the program as `__main__`. The output is what it printed, up to the profile's limit."""
        job = {
            "program": program,
            "stdin": stdin.encode(),
            "file_bytes": profile.output_bytes + _REPORT_SLACK,
        }
        return await self._run(job, profile, HASH_SEEDS[0])

    async def _run(self, job: dict[str, Any], profile: Profile, hash_seed: int) -> Outcome:
        if len(job["program"]) + len(job.get("arguments", "")) > MAX_SOURCE_CHARS:
            return Outcome("too_large", f"the source is longer than {MAX_SOURCE_CHARS} characters")
        job.update(
            cpu_seconds=profile.cpu_seconds, memory_mb=profile.memory_mb, output_bytes=profile.output_bytes
        )
        async with self._turns:
            worker = self._idle.pop()
            try:
                for flavour in _flavours(job["program"], profile, hash_seed):
                    outcome = await worker.run(job, flavour)
                    if outcome.reason != NEEDS_LIBRARY:
                        break
                return outcome
            finally:
                self._idle.append(worker)


def _flavours(program: str, profile: Profile, hash_seed: int) -> Iterator[Flavour]:
    """The smallest server that looks enough, then the complete one. A wrong guess costs only time."""
    imported = {package or name for package, name in _IMPORTED.findall(program)}
    if not imported:
        yield Flavour(hash_seed, profile.strict, (), complete=False)
    elif _LIGHT_MODULES.issuperset(imported):
        light = tuple(name for name in profile.modules if name in _LIGHT_MODULES)
        yield Flavour(hash_seed, profile.strict, light, complete=False)
    yield Flavour(hash_seed, profile.strict, profile.modules, complete=True)


class _Worker:
    """Starts a fork server for each flavour when it is first needed, and keeps the latest few."""

    def __init__(self) -> None:
        self._servers: dict[Flavour, ForkServer] = {}
        self._closed = False

    async def run(self, job: dict[str, Any], flavour: Flavour) -> Outcome:
        for _ in range(_ATTEMPTS):
            try:
                return await self._attempt(job, flavour)
            except (SandboxError, OSError) as error:
                fault = error
        raise SandboxError(f"The sandbox failed {_ATTEMPTS} times: {fault}.") from fault

    def close(self) -> None:
        self._closed = True
        while self._servers:
            self._servers.popitem()[1].close()

    async def _attempt(self, job: dict[str, Any], flavour: Flavour) -> Outcome:
        if self._closed:
            raise SandboxError("the pool is closed")
        warm = self._servers.pop(flavour, None)
        server = self._servers[flavour] = warm or ForkServer(flavour)
        try:
            if len(self._servers) > _SERVERS_PER_WORKER:
                self._servers.pop(next(iter(self._servers))).close()
            if not warm:
                await server.start()
            # A program cannot wait, so only a stalled machine reaches this.
            remains = await server.run(job, wall_seconds=30 + 20 * job["cpu_seconds"])
            if -remains.exit_code in _OUTSIDE_SIGNALS:
                raise SandboxError("a program was killed from outside, perhaps for lack of memory")
            if not remains.report.startswith(STARTED):
                raise SandboxError(server.complaint() or f"a child ended early with code {remains.exit_code}")
        except BaseException:
            self._servers.pop(flavour, None)
            server.close()
            raise
        return _outcome(remains, job, flavour)


def _outcome(remains: Remains, job: dict[str, Any], flavour: Flavour) -> Outcome:
    """The program had the run of its process, so whatever is wrong with the report is the program's doing."""
    printed = remains.stdout[: job["output_bytes"]].decode(errors="replace")
    if remains.exit_code in _EXIT_VERDICTS:
        return Outcome(*_EXIT_VERDICTS[remains.exit_code], printed)
    if len(remains.stdout) > job["output_bytes"]:
        return Outcome(*_EXIT_VERDICTS[-signal.SIGXFSZ], printed)
    reason, newline, text = remains.report.removeprefix(STARTED).decode(errors="replace").partition("\n")
    if reason == NEEDS_LIBRARY and not flavour.complete:
        return Outcome(reason)
    if remains.exit_code or not newline or reason not in _REPORTED_REASONS:
        return Outcome("error", "the program crashed or ended its own process", printed)
    if reason:
        return Outcome(reason, _presentable(text), printed)
    return Outcome(output=printed if "stdin" in job else text)


def _presentable(detail: str) -> str:
    """The same on every machine, short, and harmless in a terminal."""
    return one_line(_MACHINE_DETAIL.sub("...", detail[:MAX_DETAIL]))[:MAX_DETAIL].strip()
