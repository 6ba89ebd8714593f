"""Creating the stream, and checking one that is there."""

import json
import logging
import os
import re
from typing import Any

from rollbook.errors import RollbookError
from rollbook.log.envelope import NewerFormatError
from rollbook.log.jetstream_stream import REQUIRED_SETTINGS, STREAM, STREAM_CONFIG, STREAM_VERSION, Stream
from rollbook.log.nats_link import ForbiddenError, Link, UnavailableError

_NO_PEERS, _NO_STREAM = 10005, 10059
_CLUSTER_REPLICAS = 3

logger = logging.getLogger(__name__)


class NotProvisionedError(UnavailableError):
    """The stream is still to be created by someone else."""


async def open_stream(stream: Stream, link: Link) -> None:
    (info,) = await link.call(f"STREAM.INFO.{STREAM}", {})
    if info.get("error", {}).get("err_code") == _NO_STREAM:
        try:
            info = await _configure(link, "CREATE", STREAM_CONFIG)
        except ForbiddenError:
            raise NotProvisionedError(
                f"it has no stream {STREAM} yet, and this user may not create it",
                "Run `python -m rollbook.log.provision` as the bus's admin",
            ) from None
    config = stream.accepted(info)["config"]
    _require_write_once(config, stream.bus.name)
    if config["num_replicas"] < (wanted := _wanted_replicas(link)):
        logger.warning(
            "the stream on %s has %d of %d replicas. Run `python -m rollbook.log.provision` to add the rest",
            *(stream.bus.name, config["num_replicas"], wanted),
        )


async def add_replicas(stream: Stream, link: Link) -> None:
    """It never takes one away, and keeps the operator's other settings."""
    config = stream.accepted(*await link.call(f"STREAM.INFO.{STREAM}", {}))["config"]
    if config["num_replicas"] < _wanted_replicas(link):
        stream.accepted(await _configure(link, "UPDATE", config))


async def _configure(link: Link, verb: str, config: dict[str, Any]) -> dict[str, Any]:
    replicas = _wanted_replicas(link)
    advice = "Start more servers, or lower ROLLBOOK_NATS_REPLICAS"
    if replicas > 1 and not link.clustered:
        raise RollbookError(f"a server that is in no cluster cannot keep {replicas} replicas. {advice}")
    (info,) = await link.call(f"STREAM.{verb}.{STREAM}", config | {"num_replicas": replicas})
    if info.get("error", {}).get("err_code") == _NO_PEERS:
        raise UnavailableError(f"too few servers are up, with room, for {replicas} replicas", advice)
    return info


def _wanted_replicas(link: Link) -> int:
    if not (named := os.environ.get("ROLLBOOK_NATS_REPLICAS")):
        return _CLUSTER_REPLICAS if link.clustered else 1
    if not re.fullmatch("[1-5]", named):
        raise RollbookError(f"ROLLBOOK_NATS_REPLICAS is {named!a}. Set it to a number from 1 to 5")
    return int(named)


def _require_write_once(config: dict[str, Any], bus: str) -> None:
    version = re.fullmatch(r"Rollbook log, format (\d+)", config.get("description", ""))
    if version and int(version[1]) > STREAM_VERSION:
        raise NewerFormatError(f"the log on {bus} has format version {version[1]}")
    for key, value in REQUIRED_SETTINGS.items():
        if config.get(key) != value:
            raise RollbookError(
                f"the stream {STREAM} on {bus} is not a write-once log. "
                f"Set its {key} to {json.dumps(value)}, or use another bus"
            )
