"""Events as messages. One over the payload limit is stored in parts, in the same stream, ahead of a stub."""

import hashlib
import re

from rollbook.events import EXECUTOR, GAME_MASTER, LEARNER, kind_of, new_event
from rollbook.log.envelope import DamagedLogError, check_format, parse
from rollbook.log.jetstream_stream import Stream, subject_of
from rollbook.v1.events_pb2 import Event
from rollbook.v1.training_pb2 import Artifact

# The payload limit counts headers too.
HEADER_ROOM = 128

_PARTS_NAME = re.compile(r"[0-9a-f]{64}-([1-9][0-9]{0,5})")

# Permissions say who may write under a producer's name. This says what the name is good for.
_ONLY_FROM = {
    **dict.fromkeys(["run_started", "inputs_recorded", "round_opened", "run_finished"], GAME_MASTER),
    **dict.fromkeys(["reward_assigned", "batch_sealed", "evaluation_finished"], GAME_MASTER),
    **dict.fromkeys(["game_dealt", "vote_cast", "phase_changed"], GAME_MASTER),
    **dict.fromkeys(["policy_updated", "checkpoint_saved", "model_exported"], LEARNER),
}


def overreach(event: Event) -> str:
    """What the event claims that its producer may not, or ""."""
    kind = kind_of(event)
    if _ONLY_FROM.get(kind, event.producer) != event.producer:
        return f"only the {_ONLY_FROM[kind]} may write {kind}, not the {event.producer}"
    # A copy in SQLite keeps one event for each id, so this one could take a decision's place there.
    if event.producer == EXECUTOR and not event.id.endswith("/result"):
        return f"the {EXECUTOR} may write only the results of jobs, not {event.id}"
    return ""


def _part_subjects(event: Event, name: str, count: int) -> list[str]:
    return [f"rb-part.{event.run}.{event.producer}.{name}.{number}" for number in range(count)]


async def store_parts(stream: Stream, event: Event, data: bytes, limit: int) -> bytes:
    """Returns the stub. Parts are named by content, so storing them again changes nothing."""
    digest = hashlib.sha256(data).hexdigest()
    count = -(-len(data) // limit)
    size = -(-len(data) // count)
    reference = Artifact(name=f"{digest}-{count}", digest=digest)
    for number, name in enumerate(_part_subjects(event, reference.name, count)):
        await stream.put([(name, data[number * size : (number + 1) * size])])
    return new_event(event.run, event.id, event.producer, reference, queue=event.queue).SerializeToString()


async def unpack(stream: Stream, subject: str, seq: int, data: bytes) -> tuple[Event, int]:
    """The whole event that a message stands for, if it is sound, and its size."""
    stream.saw(seq)
    event = _parse(stream, subject, seq, data)
    if event.HasField("stored_by_reference"):
        data = await _joined_parts(stream, event)
        event = _parse(stream, subject, seq, data)
    check_format(event)
    return event, len(data)


def _parse(stream: Stream, subject: str, seq: int, data: bytes) -> Event:
    event = parse(data, seq, stream.bus.name)
    # Permissions apply to subjects, so an envelope counts only if it says the same.
    if subject_of(event) != subject:
        raise DamagedLogError(
            f"{stream.bus.name} is damaged: entry {seq} disagrees with its subject {subject!a}. "
            "Check who may publish there"
        )
    if problem := overreach(event):
        raise DamagedLogError(f"{stream.bus.name} is damaged at entry {seq}: {problem}. Check that service")
    return event


async def _joined_parts(stream: Stream, stub: Event) -> bytes:
    reference = stub.stored_by_reference
    if name := _PARTS_NAME.fullmatch(reference.name):
        parts = await stream.find(_part_subjects(stub, reference.name, int(name[1])))
        data = b"".join(part for _, _, part in parts.values())
        if hashlib.sha256(data).hexdigest() == reference.digest:
            return data
    raise DamagedLogError(f"{stream.bus.name} is damaged: the parts of entry {stub.seq} do not match it")
