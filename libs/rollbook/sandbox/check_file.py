"""Gives a verdict for each row of a user's file of triplets and answers."""

import contextlib
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from rollbook.errors import RollbookError
from rollbook.rows import Row, numbered_lines, parse_row
from rollbook.sandbox.faults import SandboxError
from rollbook.sandbox.ordered import map_in_order
from rollbook.sandbox.profiles import resolve_profile
from rollbook.sandbox.triplets import task_of
from rollbook.sandbox.verifier import TASK_TYPES, Verifier
from rollbook.v1.task_pb2 import AnswerSubmitted, SandboxProfile, TaskProposed

Verdict = dict[str, Any]


async def check_file(
    path: Path, profile_name: str, workers: int | None
) -> AsyncIterator[Verdict | RollbookError]:
    """For each row in order, its verdict or the reason why it has none."""
    profile = SandboxProfile(name=profile_name)
    resolve_profile(profile)

    async def lines() -> AsyncIterator[tuple[int, bytes]]:
        for line in numbered_lines(path):
            yield line

    async def judge(line: tuple[int, bytes]) -> Verdict | RollbookError | None:
        try:
            row = parse_row(path, *line)
            return await _verdict(verifier, row, profile) if row else None
        except RollbookError as problem:
            return problem

    async with Verifier(workers) as verifier:
        results = map_in_order(judge, lines(), verifier.window)
        async with contextlib.aclosing(results):
            async for result in results:
                if result:
                    yield result


async def _verdict(verifier: Verifier, row: Row, profile: SandboxProfile) -> Verdict:
    kind = _kind(row)
    task = task_of(row)
    answer = "" if kind == "propose" else row.text("answer")
    if kind in ("deduction", "abduction") and len(task.inputs) != 1:
        raise row.error(f'{kind} takes one input. Use "input".')
    if kind in ("propose", "induction") and len(task.inputs) > 1:
        task.type = "induction"
    try:
        verdict = await verifier.validate(TaskProposed(task=task, profile=profile))
        outputs = list(verdict.outputs)
        if kind != "propose" and verdict.ok:
            task.type = kind
            task.outputs[:] = outputs
            verdict = await verifier.verify(AnswerSubmitted(task=task, answer=answer, profile=profile))
        elif kind != "propose":
            verdict.detail = f"the task is not valid: {verdict.detail}"
    except SandboxError as fault:
        raise row.error(str(fault)) from fault
    return {
        "id": row.fields["id"] if row.has("id") else row.line,
        "ok": verdict.ok,
        "reason": verdict.reason or None,
        "output": (outputs if row.has("inputs") else outputs[0]) if outputs else None,
        "detail": verdict.detail or None,
    }


def _kind(row: Row) -> str:
    if not row.has("kind") and not row.has("answer"):
        return "propose"
    kind = row.text("kind").strip().lower()
    if kind not in ("propose", *TASK_TYPES):
        raise row.error(f"the kind {kind[:40]!r} is unknown. Use propose, {', '.join(TASK_TYPES)}.")
    return kind
