from functools import cache

import pytest
import torch

from rollbook.model.settings import ModelSettings
from tests.support.tiny_models import build_tiny_model


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """tiny(family, **settings) gives the settings of a tiny model, which is built once."""

    @cache
    def folder(family):
        return str(build_tiny_model(tmp_path_factory.mktemp(family), family))

    def settings(family="llama", **options):
        return ModelSettings(name=folder(family), **{"device": "cpu", "dtype": "float32", **options})

    return settings


@pytest.fixture(
    params=[
        "cpu",
        pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
    ]
)
def device(request):
    return request.param


@pytest.fixture(autouse=True)
def one_thread():
    """Tiny models gain nothing from more, and threads that spin slow a busy machine down."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
