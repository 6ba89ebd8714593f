"""Runs one job in a confined child. Every path ends in a report."""

from __future__ import annotations

import _io
import sys

from rollbook.sandbox.child.arguments import Arguments
from rollbook.sandbox.child.encode import Encoder, UnfitError
from rollbook.sandbox.child.guards import Guards, stop_if_out_of_memory
from rollbook.sandbox.child.protocol import PROGRAM_MODULE, finish
from rollbook.sandbox.child.source import compile_program

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

_WARM_UP = {
    "program": "def f(x, y):\n    return {'a': [i * 2 for i in x], 'b': (y, 1.5)}",
    "arguments": "[1, 2], 'z'",
    "data_only": True,
    "fingerprint": False,
    "output_bytes": 100,
}


class _Discard(_io._TextIOBase):
    def write(self, text: str) -> int:
        return len(text)


_DISCARD = _Discard()


def warm_up(guards: Guards) -> None:
    """Lets the interpreter specialise this code once, rather than write to its pages in every child."""
    for _ in range(20):
        _call(_WARM_UP, guards)


def run_call(job: dict[str, Any], guards: Guards) -> NoReturn:
    """Reports the arguments' fingerprint, if asked for, a line break and the source of f's result."""
    sys.stdout = sys.stderr = _DISCARD
    try:
        guards.arm()
        finish("", _call(job, guards))
    except BaseException as error:
        _report(error)


def run_script(job: dict[str, Any], guards: Guards) -> NoReturn:
    sys.stdin = open(0, encoding="utf-8", closefd=False)  # noqa: SIM115
    sys.stdout = stdout = open(1, "w", encoding="utf-8", closefd=False)  # noqa: SIM115
    sys.stderr = _DISCARD
    try:
        code = compile_program(job["program"], guards.check_import, guards.strict)
        guards.arm()
        try:
            exec(code, _new_module("__main__", guards))
        finally:
            for stream in (sys.stdout, stdout, sys.__stdout__):
                if stream and not getattr(stream, "closed", True):
                    stream.flush()
    except BaseException as error:
        if not isinstance(error, SystemExit) or error.code:
            _report(error)
    finish("")


def _call(job: dict[str, Any], guards: Guards) -> str:
    code = compile_program(job["program"], guards.check_import, guards.strict)
    arguments = Arguments(job["arguments"], job["data_only"], guards)
    program = _new_module(PROGRAM_MODULE, guards)
    exec(code, program)
    function = program.get("f")
    if not callable(function):
        finish("syntax", "the program defines no function f")
    args, kwargs = bound = arguments.evaluate(program)
    fingerprint = arguments.fingerprint(function, bound, job["output_bytes"]) if job["fingerprint"] else ""
    result = function(*args, **kwargs)
    if result is None:
        finish("no_output", "f returned None")
    # The limit is applied exactly to the canonical source, outside. This spelling can be a little longer.
    return f"{fingerprint}\n{Encoder(2 * job['output_bytes']).encode(result)}"


def _new_module(name: str, guards: Guards) -> dict[str, Any]:
    module = sys.modules[name] = type(sys)(name)  # dataclasses and enum look their module up
    vars(module)["__builtins__"] = guards.builtins
    return vars(module)


def _report(error: BaseException) -> NoReturn:
    stop_if_out_of_memory()
    if isinstance(error, UnfitError):
        finish(*error.args)
    try:
        message = str(error)
    except BaseException:  # the program wrote this exception's __str__
        message = ""
    finish("error", f"{type(error).__name__}: {message}")
