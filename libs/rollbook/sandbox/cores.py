"""How many cores this process can really use."""

import math
import os
from collections.abc import Iterator
from pathlib import Path


def available_cores(
    cgroups: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
) -> int:
    """The affinity mask's size, or the tightest CPU quota above this process, rounded up."""
    return min([len(os.sched_getaffinity(0)), *map(math.ceil, _quotas(cgroups, membership))])


def _quotas(cgroups: Path, membership: Path) -> Iterator[float]:
    for line in _text(membership).splitlines():
        _, controllers, path = line.split(":", 2)
        group = Path(path.lstrip("/"))
        for level in (group, *group.parents):
            if not controllers:
                limit = _text(cgroups / level / "cpu.max")
            elif "cpu" in controllers.split(","):  # cgroup version 1
                folder = cgroups / "cpu" / level
                limit = _text(folder / "cpu.cfs_quota_us") + " " + _text(folder / "cpu.cfs_period_us")
            else:
                break
            match limit.split():
                case [quota, period] if quota.isdigit():
                    yield int(quota) / int(period)


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
