"""Finding a program in a reply, and testing it in the sandbox."""

import ast
import functools
import json
import re
import secrets
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rollbook.printable import one_line
from rollbook.sandbox.pool import Pool
from rollbook.sandbox.profiles import PROFILES, Profile
from rollbook.v1.evaluation_pb2 import AnswerGraded

FORBIDDEN = "forbidden"

_LONGEST_PARSED = 100_000
_BLOCK = re.compile(r"^([ \t]*)```[^\n`]*\n(.*?)(?:^[ \t]*```|```[ \t]*$|\Z)", re.DOTALL | re.MULTILINE)


@dataclass(frozen=True)
class Suite:
    readings: Sequence[str]
    """Ways to read the reply as a program. The first that compiles is the solution."""
    entry_points: Sequence[str]
    """The solution's functions under test."""
    tests: str
    preamble: str = ""
    """Runs before the solution, in its namespace."""
    setup: str = ""
    """Runs before the tests, in theirs."""
    data: Any = None
    """The tests know it as DATA."""


@functools.cache
def harness(name: str) -> str:
    return (Path(__file__).parent / "harness" / f"{name}.py").read_text(encoding="utf-8")


def limits(cpu_seconds: float, memory_mb: int = PROFILES["benchmark"].memory_mb) -> Profile:
    usual = PROFILES["benchmark"]
    return replace(usual, modules=(*usual.modules, "builtins"), cpu_seconds=cpu_seconds, memory_mb=memory_mb)


def code_blocks(reply: str) -> list[str]:
    """The fenced blocks, of which the last may be cut short. A reply with none is one block."""
    found = _BLOCK.findall(reply.replace("\r\n", "\n"))
    blocks = ["\n".join(line.removeprefix(margin) for line in code.split("\n")) for margin, code in found]
    return [code for code in blocks if code.strip()] or [reply.partition("\n```")[0]]


def defines(code: str, name: str) -> bool:
    return bool(re.search(rf"^(?:def {re.escape(name)}\s*\(|{re.escape(name)} *=[^=])", code, re.MULTILINE))


def program_in(reply: str, name: str) -> str:
    """The last block that defines the function, since a later one may only show its use."""
    blocks = code_blocks(reply)
    return next((code for code in reversed(blocks) if defines(code, name)), blocks[0])


async def run_suite(pool: Pool, suite: Suite, profile: Profile) -> AnswerGraded:
    token = secrets.token_hex(16)
    outcome = await pool.run_script(harness("runner"), json.dumps({"token": token, **vars(suite)}), profile)
    if outcome.reason:
        return AnswerGraded(reason=outcome.reason, detail=outcome.detail)
    _, finished, verdict = outcome.output.partition(token)
    if not finished:
        return AnswerGraded(reason="error", detail="the program ended its process before the tests did")
    reason, _, detail = verdict.partition("\n")
    return AnswerGraded(score=not reason, reason=reason, detail=one_line(detail))


def counting_forbidden(grade: AnswerGraded) -> AnswerGraded:
    """The benchmark's own harness would have run such a program, so its score may be that much higher."""
    grade.metrics[FORBIDDEN] = grade.reason == FORBIDDEN
    return grade


def parsed(source: str, mode: str) -> ast.AST | None:
    if len(source) > _LONGEST_PARSED:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source, mode=mode)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
