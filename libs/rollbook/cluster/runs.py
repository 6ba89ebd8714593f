"""Adding runs to a release, and taking them out."""

import re
import secrets
from collections.abc import Sequence
from pathlib import Path

from rollbook.cluster.bus import open_bus
from rollbook.cluster.helm import Installed, read_installed
from rollbook.cluster.release import Release
from rollbook.cluster.run_entry import new_entry, resumed_entry
from rollbook.errors import RollbookError
from rollbook.plan import read_plan

# It becomes part of the names of Services.
_NAME = re.compile(r"[a-z0-9]([a-z0-9-]{0,18}[a-z0-9])?")


async def start_run(
    release: Release, source: str, overrides: Sequence[str], name: str | None, bus: str | None
) -> str:
    """Returns the run's name."""
    installed = read_installed(release)
    entry = new_entry(source, overrides, installed.values.get("settings") or {})
    if name is None:
        name = _fresh_name(source)
    else:
        _require_free(installed, name)
        async with open_bus(release, bus) as log:
            if await log.last_seq(name):
                raise RollbookError(
                    f"the log already has a run named {name}: choose another name, "
                    f"or carry on with: rollbook cluster resume {name}"
                )
    installed.set_runs(installed.runs | {name: entry})
    return name


async def resume_run(release: Release, name: str, bus: str | None) -> None:
    installed = read_installed(release)
    _require_free(installed, name)
    async with open_bus(release, bus) as log:
        if name not in (known := await log.runs()):
            raise RollbookError(f"the log has no run named {name}. It has: {', '.join(known) or 'none'}")
        plan = await read_plan(log, name)
    installed.set_runs(installed.runs | {name: resumed_entry(plan.config)})


def remove_run(release: Release, name: str) -> None:
    installed = read_installed(release)
    if name not in installed.runs:
        raise RollbookError(
            f"the release has no run named {name!r}. It has: {', '.join(installed.runs) or 'none'}"
        )
    installed.set_runs({other: entry for other, entry in installed.runs.items() if other != name})


def _fresh_name(source: str) -> str:
    words = re.findall(r"[a-z0-9]+", Path(source).stem.lower())
    return f"{'-'.join(words)[:13].strip('-') or 'run'}-{secrets.token_hex(3)}"


def _require_free(installed: Installed, name: str) -> None:
    if not _NAME.fullmatch(name):
        raise RollbookError(f"a run's name is up to 20 small letters, digits and inner hyphens, not {name!r}")
    if name in installed.runs:
        raise RollbookError(f"the release already has a run named {name}: see rollbook cluster status")
