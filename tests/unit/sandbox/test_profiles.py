import math

import pytest

from rollbook.errors import BadRequestError
from rollbook.sandbox.profiles import PROFILES, SandboxSettings, resolve_profile
from rollbook.v1.task_pb2 import SandboxProfile


def test_an_empty_message_is_the_task_profile():
    assert resolve_profile(SandboxProfile()) == PROFILES["task"]


def test_overrides_cross_the_wire_and_leave_the_rest():
    profile = resolve_profile(
        SandboxSettings(profile="benchmark", modules=["re"], cpu_seconds=0.5).to_proto()
    )
    assert (profile.modules, profile.cpu_seconds, profile.strict) == (("re",), 0.5, False)
    assert profile.memory_mb == PROFILES["benchmark"].memory_mb


@pytest.mark.parametrize(
    "fields",
    [
        {"name": "open"},
        {"cpu_seconds": 61},
        {"cpu_seconds": -1},
        {"cpu_seconds": math.nan},
        {"memory_mb": 10**6},
        {"output_bytes": 10**8},
        {"modules": ["numpy"]},
        {"modules": ["antigravity"]},
        {"modules": ["unittest.__main__"]},
    ],
)
def test_a_bad_profile_is_a_bad_request(fields):
    with pytest.raises(BadRequestError, match="Bad sandbox"):
        resolve_profile(SandboxProfile(**fields))
