"""Events as messages. One over the payload limit is stored in parts, in the same stream, ahead of a stub."""

import hashlib
import logging
import re

from rollbook.events import EVENT_ID, EXECUTOR, GAME_MASTER, LEARNER, kind_of, new_event
from rollbook.log.envelope import DamagedLogError, NewerFormatError, check_format, parse
from rollbook.log.jetstream_stream import Stream, subject, subject_of
from rollbook.v1.events_pb2 import Event, JobFailed
from rollbook.v1.training_pb2 import Artifact

# The payload limit counts headers too.
HEADER_ROOM = 128

_PARTS_NAME = re.compile(r"[0-9a-f]{64}-([1-9][0-9]{0,5})")
_RESULT = "/result"

# Permissions say who may write under a producer's name. This says what the name is good for.
_ONLY_FROM = {
    **dict.fromkeys(["run_started", "inputs_recorded", "round_opened", "run_finished"], GAME_MASTER),
    **dict.fromkeys(["reward_assigned", "batch_sealed", "evaluation_finished"], GAME_MASTER),
    **dict.fromkeys(["game_dealt", "vote_cast", "phase_changed"], GAME_MASTER),
    **dict.fromkeys(["policy_updated", "checkpoint_saved", "model_exported"], LEARNER),
}

logger = logging.getLogger(__name__)


def overreach(event: Event) -> str:
    """What the event claims that its producer may not, or ""."""
    kind = kind_of(event)
    if _ONLY_FROM.get(kind, event.producer) != event.producer:
        return f"only the {_ONLY_FROM[kind]} may write {kind}, not the {event.producer}"
    if is_stray(event.producer, event.id):
        return f"the {EXECUTOR} may write only the results of jobs, not {event.id}"
    return ""


def is_stray(producer: str, id: str) -> bool:
    """A copy in SQLite keeps one event for each id, so this one could take a decision's place there."""
    return producer == EXECUTOR and not (id[1:].endswith(_RESULT) and EVENT_ID.fullmatch(id))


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


async def unpack(stream: Stream, name: str, seq: int, data: bytes) -> tuple[Event, int]:
    """The whole event that a message stands for, if it is sound, and its size."""
    stream.saw(seq)
    try:
        event = _parse(stream, name, seq, data)
        if event.HasField("stored_by_reference"):
            data = await _joined_parts(stream, event)
            event = _parse(stream, name, seq, data)
        check_format(event)
    except (DamagedLogError, NewerFormatError) as error:
        _, run, producer, _, id = name.split(".", 4)
        if producer != EXECUTOR:
            raise
        logger.warning("%s. It counts as a failed job", error)
        event = await _failure_in_place_of(stream, run, id, seq)
    return event, len(data)


async def _failure_in_place_of(stream: Stream, run: str, id: str, seq: int) -> Event:
    """Executors run the model's programs, so a bad message from one must not end a run.

    It has taken the place of a result for good. Every reader, at any time, must make the same of it.
    """
    failure = JobFailed(reason="bad_result", detail=f"the {EXECUTOR} stored something that is not a result")
    event = new_event(run, id, EXECUTOR, failure)
    event.seq = seq
    job_subject = subject(run, GAME_MASTER, EXECUTOR, id.removesuffix(_RESULT))
    if (found := (await stream.find([job_subject])).get(job_subject)) and found[1] < seq:
        job, _ = await unpack(stream, *found)
        event.MergeFrom(Event(round=job.round, causes=[job.id], time=job.time))
    return event


def _parse(stream: Stream, name: str, seq: int, data: bytes) -> Event:
    event = parse(data, seq, stream.bus.name)
    # Permissions apply to subjects, so an envelope counts only if it says the same.
    if subject_of(event) != name:
        raise DamagedLogError(
            f"{stream.bus.name} is damaged: entry {seq} disagrees with its subject {name!a}. "
            "Check who may publish there"
        )
    if problem := overreach(event):
        raise DamagedLogError(f"{stream.bus.name} is damaged at entry {seq}: {problem}. Check that service")
    return event


async def _joined_parts(stream: Stream, stub: Event) -> bytes:
    reference = stub.stored_by_reference
    # Parts come before their stub. One that came later would make the entry sound for later readers alone.
    if (name := _PARTS_NAME.fullmatch(reference.name)) and int(name[1]) < stub.seq:
        parts = await stream.find(_part_subjects(stub, reference.name, int(name[1])))
        data = b"".join(part for _, seq, part in parts.values() if seq < stub.seq)
        if hashlib.sha256(data).hexdigest() == reference.digest:
            return data
    raise DamagedLogError(f"{stream.bus.name} is damaged: the parts of entry {stub.seq} do not match it")
