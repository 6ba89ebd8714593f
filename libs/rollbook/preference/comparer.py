"""The probability that a response is preferred to a reference, for concurrent callers."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

from rollbook.judging.passes import Passes
from rollbook.judging.questions import transcript
from rollbook.preference.model import PreferenceModel
from rollbook.preference.settings import PreferenceSettings
from rollbook.runtime.torch_thread import compute
from rollbook.v1.judging_pb2 import ComparisonRequested, PreferenceScored

# How a response that is too long to read loses to one that is not: by a probability of 2e-9.
FORFEIT_MARGIN = 20.0


class Comparer:
    def __init__(self, model: PreferenceModel) -> None:
        self._format = model.format
        self._passes = Passes(model.margins)

    async def compare(self, job: ComparisonRequested) -> PreferenceScored:
        texts = transcript(job.conversation), job.response, job.reference
        comparison = await asyncio.to_thread(self._format.encode, *texts)
        response_over, reference_over = self._format.too_long(comparison)
        # Reading only a part would let the rest go unjudged, and refusing would let it go unscored.
        if response_over or reference_over:
            margin = FORFEIT_MARGIN * (reference_over - response_over)
            swapped = -margin
        else:
            margin, swapped = await self._passes.submit(comparison, comparison.tokens)
        # The sigmoid, in a form that cannot overflow.
        probability = (1 + math.tanh((margin - swapped) / 4)) / 2
        return PreferenceScored(probability=probability, margin=margin, swapped_margin=swapped)

    async def aclose(self) -> None:
        await self._passes.close()


@asynccontextmanager
async def open_comparer(settings: PreferenceSettings) -> AsyncIterator[Comparer]:
    async with aclosing(Comparer(await compute(PreferenceModel.load, settings))) as comparer:
        yield comparer
