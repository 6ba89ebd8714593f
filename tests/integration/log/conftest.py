import pytest

from rollbook.log.nats_server import LocalNatsServer
from tests.support.logs import open_at


@pytest.fixture
def server(tmp_path):
    with LocalNatsServer(tmp_path / "nats") as server:
        yield server


@pytest.fixture
async def closing():
    """Closes, at the end of the test, each log that it was given."""
    logs = []
    yield lambda log: logs.append(log) or log
    for log in logs:
        await log.close()


@pytest.fixture(params=["sqlite", "jetstream"])
def address(request, tmp_path):
    return str(tmp_path / "log.db") if request.param == "sqlite" else request.getfixturevalue("server").url


@pytest.fixture
def open_log(address, closing):
    async def open_log():
        return closing(await open_at(address))

    return open_log


@pytest.fixture
async def log(open_log):
    return await open_log()
