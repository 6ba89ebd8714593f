import pytest

from tests.support.runs import one_torch_thread
from tests.vllm.environment import vllm_python


@pytest.fixture(scope="package", autouse=True)
def one_thread():
    with one_torch_thread():
        yield


@pytest.fixture(scope="package")
def python():
    return vllm_python()
