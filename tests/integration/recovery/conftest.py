import pytest

from rollbook.log.nats_server import LocalNatsServer
from tests.support.runs import even_config, one_torch_thread


@pytest.fixture(scope="package", autouse=True)
def one_thread():
    with one_torch_thread():
        yield


@pytest.fixture(scope="package")
def even(tmp_path_factory):
    """The settings file of a small run."""
    return even_config(tmp_path_factory.mktemp("even"))


@pytest.fixture
def server(tmp_path):
    with LocalNatsServer(tmp_path / "nats") as server:
        yield server
