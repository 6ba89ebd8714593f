import asyncio
import threading

import pytest

from rollbook.judging.passes import PASS_TOKENS, Passes


async def test_callers_share_passes_of_bounded_size_off_the_event_loop():
    seen = []

    def double(items):
        assert threading.current_thread() is not threading.main_thread()
        seen.append(items)
        return [2 * item for item in items]

    passes = Passes(double)
    sizes = [PASS_TOKENS // 2, PASS_TOKENS // 2, 1, 3 * PASS_TOKENS]
    assert await asyncio.gather(*map(passes.submit, range(4), sizes)) == [0, 2, 4, 6]
    assert seen == [[0, 1], [2], [3]]


async def test_a_failed_pass_or_a_caller_that_left_harms_no_other():
    passes = Passes(lambda items: [1 / item for item in items])
    failing, leaving, staying = (asyncio.create_task(passes.submit(item, PASS_TOKENS)) for item in (0, 1, 2))
    await asyncio.sleep(0)
    leaving.cancel()
    with pytest.raises(ZeroDivisionError):
        await failing
    assert await staying == 0.5
