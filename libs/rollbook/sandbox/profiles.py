"""Named sets of limits, and the settings that adjust them."""

import dataclasses
import functools
import sys
from typing import Any

from pydantic import Field, ValidationError, field_validator

from rollbook.errors import BadRequestError
from rollbook.settings import Settings
from rollbook.v1.task_pb2 import SandboxProfile

MAX_CPU_SECONDS = 60
MAX_MEMORY_MB = 8192
MAX_OUTPUT_BYTES = 1 << 20

_PURE_MODULES = (
    *("abc", "array", "base64", "binascii", "bisect", "cmath", "collections", "contextlib", "copy"),
    *(
        "dataclasses",
        "decimal",
        "difflib",
        "enum",
        "fractions",
        "functools",
        "graphlib",
        "heapq",
        "itertools",
    ),
    *("json", "keyword", "math", "numbers", "operator", "re", "statistics", "string", "struct", "textwrap"),
    *("typing", "unicodedata"),
)
_BENCHMARK_MODULES = (
    "calendar",
    "datetime",
    "hashlib",
    "io",
    "os",
    "queue",
    "random",
    "sys",
    "time",
    "types",
)
# A fork server imports the allowed modules before any confinement, and these act when imported.
_ACT_ON_IMPORT = frozenset({"antigravity", "this"})


@dataclasses.dataclass(frozen=True)
class Profile:
    modules: tuple[str, ...]
    cpu_seconds: float
    memory_mb: int
    output_bytes: int
    # Whether eval, input, clocks, addresses and the interpreter's internals are withheld.
    strict: bool


PROFILES = {
    "task": Profile(_PURE_MODULES, cpu_seconds=3, memory_mb=512, output_bytes=256 << 10, strict=True),
    "benchmark": Profile(
        _PURE_MODULES + _BENCHMARK_MODULES, cpu_seconds=10, memory_mb=1024, output_bytes=1 << 20, strict=False
    ),
}


class SandboxSettings(Settings):
    """A profile's name, and the limits that differ from that profile's."""

    profile: str = "task"
    modules: tuple[str, ...] | None = Field(default=None, min_length=1)
    cpu_seconds: float | None = Field(default=None, ge=0.05, le=MAX_CPU_SECONDS)
    memory_mb: int | None = Field(default=None, ge=16, le=MAX_MEMORY_MB)
    output_bytes: int | None = Field(default=None, ge=64, le=MAX_OUTPUT_BYTES)

    @field_validator("profile")
    @classmethod
    def _known_profile(cls, name: str) -> str:
        if name not in PROFILES:
            raise ValueError(f"no profile is named {name[:40]!r}; use {' or '.join(PROFILES)}")
        return name

    @field_validator("modules")
    @classmethod
    def _standard_modules(cls, names: tuple[str, ...] | None) -> tuple[str, ...] | None:
        for name in names or ():
            if name not in sys.stdlib_module_names or name in _ACT_ON_IMPORT:
                raise ValueError(f"{name[:40]!r} cannot be allowed; name top-level standard library modules")
        return names and tuple(sorted(set(names)))

    def to_proto(self) -> SandboxProfile:
        return SandboxProfile(name=self.profile, **self._overrides())

    def resolve(self) -> Profile:
        return dataclasses.replace(PROFILES[self.profile], **self._overrides())

    def _overrides(self) -> dict[str, Any]:
        return self.model_dump(exclude={"profile"}, exclude_none=True)


def resolve_profile(message: SandboxProfile) -> Profile:
    """The limits that a job asks for. An empty message means the task profile."""
    return _resolve(message.SerializeToString())


@functools.lru_cache(maxsize=16)
def _resolve(serialized: bytes) -> Profile:
    message = SandboxProfile.FromString(serialized)
    try:
        return SandboxSettings(
            profile=message.name or "task",
            modules=tuple(message.modules) or None,
            cpu_seconds=message.cpu_seconds or None,
            memory_mb=message.memory_mb or None,
            output_bytes=message.output_bytes or None,
        ).resolve()
    except ValidationError as error:
        first = error.errors()[0]
        problem = first["msg"].removeprefix("Value error, ")
        raise BadRequestError(f"Bad sandbox {first['loc'][0]}: {problem}.") from None
