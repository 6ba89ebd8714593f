"""Decides whether a task is sound and an answer right. All comparison happens outside the sandbox."""

import asyncio
from typing import Self

from rollbook.errors import BadRequestError
from rollbook.sandbox.literals import parse_value
from rollbook.sandbox.pool import HASH_SEEDS, Pool
from rollbook.sandbox.profiles import MAX_OUTPUT_BYTES, Profile, resolve_profile
from rollbook.sandbox.values import LiteralError, Value, ValueTooLargeError
from rollbook.v1.services_pb2 import CheckResponse
from rollbook.v1.task_pb2 import AnswerSubmitted, Task, TaskProposed

TASK_TYPES = ("deduction", "abduction", "induction")
MAX_INPUTS = 100
_WINDOW_PER_WORKER = 128
# Longer text is parsed in a thread, so that the event loop keeps answering.
_INLINE_CHARS = 10_000


class _RejectedError(Exception):
    def __init__(self, reason: str, detail: str) -> None:
        self.verdict = CheckResponse(reason=reason, detail=detail)


class Verifier:
    """Use with `async with`. A fault raises SandboxError, and a bad job raises BadRequestError."""

    def __init__(self, workers: int | None = None) -> None:
        self.pool = Pool(workers)
        # How many jobs a caller should keep in hand, so that one slow program leaves no worker idle for long.
        self.window = _WINDOW_PER_WORKER * self.pool.size
        # A job is several runs. Letting few begin at once makes them finish in about the order they came.
        self._turns = asyncio.Semaphore(2 * self.pool.size)

    async def __aenter__(self) -> Self:
        await self.pool.__aenter__()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.pool.__aexit__()

    async def validate(self, job: TaskProposed) -> CheckResponse:
        """A task with no type is asked only for outputs that are plain data and the same in two runs."""
        _check_type(job.task, ("", *TASK_TYPES))
        profile = resolve_profile(job.profile)
        try:
            async with self._turns:
                return CheckResponse(ok=True, outputs=await self._outputs(job.task, profile))
        except _RejectedError as rejection:
            return rejection.verdict

    async def verify(self, job: AnswerSubmitted) -> CheckResponse:
        _check_type(job.task, TASK_TYPES)
        profile = resolve_profile(job.profile)
        try:
            async with self._turns:
                await self._compare(job, await _expected(job.task), profile)
        except _RejectedError as rejection:
            return rejection.verdict
        return CheckResponse(ok=True)

    async def _compare(self, job: AnswerSubmitted, expected: list[Value], profile: Profile) -> None:
        for number, (arguments, value) in enumerate(zip(job.task.inputs, expected, strict=True), 1):
            if await self._answered(job, arguments, profile) != value:
                where = f" for input {number}" if job.task.type == "induction" else ""
                raise _RejectedError("wrong", f"the result{where} is not the task's output")

    async def _outputs(self, task: Task, profile: Profile) -> list[str]:
        """The first run of each input is the very run that the task's own true answer would get."""
        if problem := _input_count_problem(task):
            raise _RejectedError("malformed", problem)
        data_only, distinct = task.type == "abduction", task.type == "induction"
        outputs = []
        seen: dict[str, int] = {}
        for number, arguments in enumerate(task.inputs, 1):
            fingerprint, source = await self._call(task.program, arguments, profile, data_only, distinct)
            value = await _result(source, profile)
            if distinct:
                for mark in (f"text {arguments.strip()}", (await _result(fingerprint)).key):
                    if seen.setdefault(mark, number) != number:
                        raise _RejectedError("malformed", f"inputs {seen[mark]} and {number} are the same")
            try:
                _, again = await self._call(
                    task.program, arguments, profile, data_only, hash_seed=HASH_SEEDS[1]
                )
            except _RejectedError as rejection:
                if rejection.verdict.reason in ("timeout", "memory", "forbidden"):
                    raise
                raise _RejectedError("nondeterministic", "one of two runs failed") from None
            if again != source and await _result(again, profile) != value:
                raise _RejectedError("nondeterministic", "two runs gave different results")
            if await _result(value.source) != value:
                raise _RejectedError("unsupported_value", "the result cannot be written as a literal")
            outputs.append(value.source)
            if sum(len(output.encode()) for output in outputs) > profile.output_bytes:
                raise _RejectedError("too_large", "the outputs together are over the output limit")
        return outputs

    async def _answered(self, job: AnswerSubmitted, arguments: str, profile: Profile) -> Value:
        """The value that the answer stands for, on one of the task's inputs."""
        if job.task.type == "deduction":
            if len(job.answer) > 2 * profile.output_bytes + _INLINE_CHARS:
                raise _RejectedError("malformed", "the answer is longer than any output")
            try:
                return await _parse(job.answer)
            except LiteralError as error:
                raise _RejectedError("malformed", str(error)) from None
        if job.task.type == "abduction":
            _, source = await self._call(job.task.program, job.answer, profile, data_only=True)
        else:
            _, source = await self._call(job.answer, arguments, profile)
        return await _result(source, profile)

    async def _call(
        self,
        program: str,
        arguments: str,
        profile: Profile,
        data_only: bool = False,
        fingerprint: bool = False,
        hash_seed: int = HASH_SEEDS[0],
    ) -> tuple[str, str]:
        outcome = await self.pool.call(
            program, arguments, profile, hash_seed=hash_seed, data_only=data_only, fingerprint=fingerprint
        )
        if outcome.reason:
            raise _RejectedError(outcome.reason, outcome.detail)
        arguments_source, _, result_source = outcome.output.partition("\n")
        return arguments_source, result_source


def _check_type(task: Task, known: tuple[str, ...]) -> None:
    if task.type not in known:
        raise BadRequestError(f"Unknown task type {task.type[:40]!r}. Use one of: {', '.join(TASK_TYPES)}.")


def _input_count_problem(task: Task) -> str:
    if task.type in ("deduction", "abduction") and len(task.inputs) != 1:
        return f"{task.type} takes one input, not {len(task.inputs)}"
    if not 1 <= len(task.inputs) <= MAX_INPUTS:
        return f"a task takes 1 to {MAX_INPUTS} inputs, not {len(task.inputs)}"
    return ""


async def _expected(task: Task) -> list[Value]:
    problem = _input_count_problem(task)
    if not problem and len(task.outputs) != len(task.inputs):
        problem = "each input needs one output"
    if not problem and sum(map(len, task.outputs)) > MAX_OUTPUT_BYTES:
        problem = "its outputs are over the limit"
    if not problem:
        try:
            return [await _parse(output) for output in task.outputs]
        except LiteralError as error:
            problem = f"an output does not parse ({error})"
    raise BadRequestError(f"The task is not a validated one: {problem}. Validate it first.")


async def _result(source: str, profile: Profile | None = None) -> Value:
    """Reads a value that came out of the sandbox."""
    try:
        value = await _parse(source)
    except LiteralError as error:
        reason = "too_large" if isinstance(error, ValueTooLargeError) else "unsupported_value"
        raise _RejectedError(reason, str(error)) from None
    if profile and len(value.source.encode()) > profile.output_bytes:
        raise _RejectedError("too_large", "the value is over the output limit")
    return value


async def _parse(text: str) -> Value:
    return parse_value(text) if len(text) <= _INLINE_CHARS else await asyncio.to_thread(parse_value, text)
