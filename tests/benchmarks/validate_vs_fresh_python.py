"""Validation through an executor process and gRPC, against two fresh `python -I -S` processes for each task.

Both sides get the same tasks and one worker for each core. The peer has no limits and no isolation.
"""

import ast
import asyncio
import json
import os
import random
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from rollbook.sandbox.cores import available_cores
from tests.support.executor import executor_process, proposal, validate_all

TASKS = 300
ROUNDS = 5
# Not a virtual environment's link or a version manager's script, which would slow the peer down.
INTERPRETER = os.path.realpath(sys.executable)

# Bodies of f(xs). One in five imports a module.
BODIES = [
    ["return sorted(x * K for x in xs if x % 2)"],
    ["total = 0", "for i, x in enumerate(xs):", "    total += i * x + K", "return total"],
    ["return '-'.join(str(x + K) for x in reversed(xs))"],
    ["groups = {}", "for x in xs:", "    groups.setdefault(x % K, []).append(x)", "return groups"],
    ["def gcd(a, b):", "    return gcd(b, a % b) if b else a", "return [gcd(x, K) for x in xs]"],
    ["return {x % K for x in xs}, max(xs) - min(xs)"],
    ["try:", "    return xs[K]", "except IndexError:", "    return xs[::2]"],
    ["while len(xs) > 2:", "    xs = [a + b - K for a, b in zip(xs, xs[1:])]", "return xs"],
    ["import math", "return [math.isqrt(x * K) for x in xs]"],
    ["import re", "return re.findall('[1-K]+', str(xs))"],
]
PROGRAMS = ["\n    ".join(["def f(xs):", *body]) for body in BODIES]


def make_tasks():
    draw = random.Random(0)
    return [
        (PROGRAMS[at % len(PROGRAMS)].replace("K", draw.choice("23456789")), str(draw.sample(range(100), 8)))
        for at in range(TASKS)
    ]


def validate_with_fresh_python(task):
    program, arguments = task
    command = [INTERPRETER, "-I", "-S", "-c", f"{program}\nprint(repr(f({arguments})))"]
    first, second = (subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout for _ in range(2))
    assert first == second
    return first.decode()


async def compare():
    tasks = make_tasks()
    proposals = [proposal(program, arguments, type="deduction") for program, arguments in tasks]
    ours, peer = [], []
    async with executor_process() as (_, stub):
        await validate_all(stub, proposals)  # starts every fork server
        with ThreadPoolExecutor(available_cores()) as threads:
            for _ in range(ROUNDS):
                start = time.perf_counter()
                verdicts = await validate_all(stub, proposals)
                middle = time.perf_counter()
                outputs = list(threads.map(validate_with_fresh_python, tasks))
                peer.append(TASKS / (time.perf_counter() - middle))
                ours.append(TASKS / (middle - start))
                for verdict, output in zip(verdicts, outputs, strict=True):
                    assert ast.literal_eval(verdict.outputs[0]) == ast.literal_eval(output)
    return statistics.median(ours), statistics.median(peer)


def measure() -> dict:
    ours, peer = asyncio.run(compare())
    return {"ours": ours, "peer": peer, "ratio": ours / peer, "unit": "tasks/s"}


if __name__ == "__main__":
    print(json.dumps(measure()))
