"""The executor's part in an evaluation."""

import json

from rollbook.errors import BadRequestError
from rollbook.evaluation.benchmark import Tools
from rollbook.evaluation.math_checker import MathChecker
from rollbook.evaluation.registry import BENCHMARKS, benchmark_for
from rollbook.evaluation.settings import BenchmarkSettings
from rollbook.sandbox.verifier import Verifier
from rollbook.v1.evaluation_pb2 import AnswerGraded, GradingRequested


class Grader:
    def __init__(self, verifier: Verifier) -> None:
        self._verifier = verifier
        self._maths = MathChecker()

    async def grade(self, job: GradingRequested) -> AnswerGraded:
        """A fault raises SandboxError, and is never a grade."""
        if job.benchmark not in BENCHMARKS:
            raise BadRequestError(f"this executor knows no benchmark {job.benchmark[:40]!r}. Upgrade it")
        benchmark = benchmark_for(BenchmarkSettings.model_validate({"benchmark": job.benchmark}))
        return await benchmark.grade(json.loads(job.key), job.reply, Tools(self._verifier.pool, self._maths))
