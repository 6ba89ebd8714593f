"""The benchmarks by name."""

from rollbook.evaluation.benchmark import Benchmark
from rollbook.evaluation.benchmarks.choice import MultipleChoice
from rollbook.evaluation.benchmarks.cruxeval import CodeExecution, InputPrediction, OutputPrediction
from rollbook.evaluation.benchmarks.functions import HumanEval, Mbpp
from rollbook.evaluation.benchmarks.livecodebench import CodeGeneration
from rollbook.evaluation.benchmarks.maths import Gsm8k, Maths
from rollbook.evaluation.benchmarks.pairwise import Pairwise
from rollbook.evaluation.benchmarks.rouge import RougeL
from rollbook.evaluation.benchmarks.search_qa import SearchQa
from rollbook.evaluation.settings import BenchmarkSettings

BENCHMARKS: dict[str, type[Benchmark]] = {
    "cruxeval-o": OutputPrediction,
    "cruxeval-i": InputPrediction,
    "humaneval": HumanEval,
    "mbpp": Mbpp,
    "livecodebench-execution": CodeExecution,
    "livecodebench-generation": CodeGeneration,
    "gsm8k": Gsm8k,
    "math": Maths,
    "multiple-choice": MultipleChoice,
    "search-qa": SearchQa,
    "rouge-l": RougeL,
    "pairwise": Pairwise,
}


def benchmark_for(settings: BenchmarkSettings) -> Benchmark:
    return BENCHMARKS[settings.benchmark](settings)
