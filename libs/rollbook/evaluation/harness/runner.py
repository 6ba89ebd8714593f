"""Runs tests on a solution, inside the sandbox. The job is JSON on standard input.

The tests get a namespace of their own, and see only plain copies of what the solution returns. A verdict
counts only if it follows the job's token, so a solution that ends the process has passed nothing.
"""

import io
import json
import math
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable
from decimal import Decimal
from fractions import Fraction
from types import CodeType, ModuleType
from typing import Any

_BUILTINS = dict(globals()["__builtins__"])
_MATH = dict(vars(math))
# By identity, since a metaclass can make a class equal to any other.
_PLAIN = {id(kind) for kind in (type(None), bool, int, float, complex, str, bytes, bytearray, range)}
_PLAIN |= {id(Decimal), id(Fraction)}
_SCALARS: tuple[Any, ...] = (int, float, str, bytes)
_COLLECTIONS: tuple[Any, ...] = (list, tuple, set, frozenset, deque)


class _Discard(io.TextIOBase):
    def write(self, text: str) -> int:
        return len(text)


class _Opaque:
    """Stands for an object that is not data, such as a regular expression's match. It equals nothing."""

    def __init__(self, truth: bool) -> None:
        self._truth = truth

    def __bool__(self) -> bool:
        return self._truth


def _plain(value: Any) -> Any:
    kind = type(value)
    if id(kind) in _PLAIN:
        return value
    for base in _COLLECTIONS:
        if issubclass(kind, base):
            return base([_plain(item) for item in base.__iter__(value)])
    if issubclass(kind, dict):
        return {_plain(key): _plain(item) for key, item in value.items()}
    for base in _SCALARS:
        if issubclass(kind, base):
            return base.__getnewargs__(value)[0]
    return map(_plain, value) if isinstance(value, Iterable) else _Opaque(bool(value))


def _restore_math() -> None:
    """Tests compare through math.isclose, and the solution has the same module."""
    vars(math).update(_MATH)


def _guarded(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        result = _plain(function(*args, **kwargs))
        _restore_math()
        return result

    return call


def _compiled(readings: list[str]) -> CodeType | str:
    """The first reading of the reply that compiles, or why the first does not."""
    problems = []
    for reading in readings:
        try:
            return compile(reading, "<solution>", "exec")
        except (SyntaxError, ValueError, RecursionError) as error:
            problems.append(str(error))
    return problems[0]


def _verdict(job: dict[str, Any]) -> tuple[str, str]:
    code = _compiled(job["readings"])
    if isinstance(code, str):
        return "syntax", code
    solution = vars(sys.modules.setdefault("solution", ModuleType("solution")))
    solution["__builtins__"] = dict(_BUILTINS)
    try:
        exec(job["preamble"], solution)
        exec(code, solution)
        _restore_math()
        if absent := [name for name in job["entry_points"] if name not in solution]:
            return "malformed", f"the program does not define {absent[0]}"
        # Tests may use the solution's classes and imports, but not its own abs or set.
        tests = {name: value for name, value in solution.items() if name not in _BUILTINS}
        tests |= {"__builtins__": _BUILTINS, "DATA": job["data"]}
        exec(job["setup"], tests)
        tests |= {name: _guarded(solution[name]) for name in job["entry_points"]}
        exec(job["tests"], tests)
    except AssertionError:
        return "wrong", "an assertion failed"
    except MemoryError:
        raise
    except BaseException as error:
        return "error", f"{type(error).__name__}: {error}"
    return "", ""


def _main() -> None:
    job = json.load(sys.stdin)
    os.close(0)
    sys.stdin, sys.stdout = io.StringIO(), _Discard()
    token = job.pop("token")
    reason, detail = _verdict(job)
    os.write(1, f"{token}{reason}\n{detail[:300]}".encode(errors="replace"))


_main()
