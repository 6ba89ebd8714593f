"""Answers a MathChecker: a JSON request on each line in, and a verdict on each line out."""

import json
import logging
import math
import os
import re
import resource
import signal
import sys
from typing import Any

from math_verify import parse, verify

MEMORY_BYTES = 2 << 30
# math-verify rounds to six decimals, under which all of physics's small constants are equal.
_SMALL = 1e-3
_SCIENTIFIC = re.compile(r"(?<![\w.])(\d+\.?\d*)e([-+]?)0*(\d+)(?![\w.])")


def _parsed(text: str) -> list[Any]:
    found: list[Any] = parse(text, parsing_timeout=0)
    return found


def _number(found: list[Any]) -> float | None:
    try:
        return float(found[0]) if found and not isinstance(found[0], str) else None
    except (TypeError, ValueError, ArithmeticError):
        return None


def _with_powers_of_ten(text: str) -> str:
    return _SCIENTIFIC.sub(r"\1\\times10^{\2\3}", text)


def _verdict(gold: str, answer: str, tolerance: float) -> str:
    texts = (f"\\boxed{{{gold}}}", answer)
    if not _parsed(answer):
        return "malformed"
    # Minerva writes 4.5e33 for a power of ten, and elsewhere 2e-1 is twice Euler's number less one.
    for spelt in dict.fromkeys([texts, tuple(map(_with_powers_of_ten, texts))]):
        expected, given = map(_parsed, spelt)
        target, value = _number(expected), _number(given)
        if target is not None and value is not None:
            if tolerance and abs(value - target) <= tolerance * (1 + 1e-9):
                return ""
            if 0 < abs(target) < _SMALL and not math.isclose(value, target, rel_tol=1e-4):
                continue
        if verify(expected, given, timeout_seconds=0):
            return ""
    return "wrong"


def main() -> None:
    logging.disable()
    replies, sys.stdout = sys.stdout, sys.stderr
    with open("/proc/self/statm") as statm:  # noqa: PTH123
        limit = int(statm.read().split()[0]) * os.sysconf("SC_PAGE_SIZE") + MEMORY_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    _verdict("1", "\\boxed{1}", 0)  # The parser's first use is slow, which is no answer's fault.
    for line in sys.stdin:
        gold, answer, tolerance, cpu_seconds = json.loads(line)
        # CPU time, in place of math-verify's own wall clock, so that a busy machine changes no verdict.
        signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
        try:
            verdict = _verdict(gold, answer, tolerance)
        except MemoryError:
            verdict = "memory"
        except RecursionError:
            verdict = "malformed"
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(verdict, file=replies, flush=True)


if __name__ == "__main__":
    main()
