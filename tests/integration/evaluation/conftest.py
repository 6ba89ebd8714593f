import pytest
import pytest_asyncio

from rollbook.sandbox.verifier import Verifier
from tests.support.evaluation import Marker, items_of


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def marker():
    async with Verifier() as verifier:
        yield Marker(verifier)


@pytest.fixture
def expect(marker, tmp_path):
    """Checks the reason that each reply to one row gets."""

    async def expect(benchmark, row, reasons, **settings):
        [item] = items_of(tmp_path, benchmark, row)
        assert await marker.reasons(benchmark, item, reasons, **settings) == reasons

    return expect
