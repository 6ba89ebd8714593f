"""The process of one rank. Rank 0 is given each call by the learner, and passes it on to all the others.

Anything that goes wrong ends the process, and so all of them. The learner starts again from the log.
"""

import os
import socket
import sys
import threading
import time
import traceback
import warnings
from contextlib import suppress
from datetime import timedelta
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn

import msgpack
import torch
from torch import distributed
from torch.distributed import FileStore, TCPStore  # type: ignore[attr-defined]

from rollbook.errors import RollbookError
from rollbook.model.capacity import spare_gpus
from rollbook.model.learner_settings import LearnerSettings
from rollbook.model.memory import release_freed_memory
from rollbook.model.policy import choose_device
from rollbook.model.samples import Sample
from rollbook.model.settings import ModelSettings
from rollbook_services.learner.meeting import RankLostError, Seat

# Long enough for one rank to fetch, load or write a large model while the others wait.
_PATIENCE = timedelta(minutes=20)
_BETWEEN_CALLS = timedelta(days=365)
_HEARTBEAT_SECONDS = 1


def _take_device(seat: Seat) -> str:
    """Gives the backend. The ranks take the last GPUs, which leaves the first to a sampler."""
    device, index = choose_device(seat.model).type, seat.rank % seat.local_ranks
    if device == "cuda":
        index += spare_gpus(torch.cuda.device_count(), seat.local_ranks)
        torch.cuda.set_device(index)
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(1, torch.get_num_threads() // seat.local_ranks))
    os.environ.update(DS_ACCELERATOR=device, LOCAL_RANK=str(index))
    os.environ.update(RANK=str(seat.rank), WORLD_SIZE=str(seat.ranks))
    return "nccl" if device == "cuda" else "gloo"


def _store(seat: Seat) -> Any:
    if seat.leader:
        host, port = seat.leader
        listener = None if seat.rank else socket.socket(fileno=seat.meeting_fd).detach()
        return TCPStore(
            host, port, seat.ranks, not seat.rank, _PATIENCE, master_listen_fd=listener, use_libuv=False
        )
    os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    return FileStore(f"/proc/self/fd/{seat.meeting_fd}", seat.ranks)


def _end_with_any_other_rank(group: Any) -> NoReturn:
    """A GPU that waits for a dead rank would not notice for a long time."""
    with suppress(RuntimeError):
        while True:
            distributed.all_reduce(torch.zeros(1), group=group)
            time.sleep(_HEARTBEAT_SECONDS)
    os._exit(RankLostError.exit_code)


def _from_first_rank(message: bytes, group: Any) -> Any:
    """As plain data, never a pickle, since it crosses the network."""
    size = torch.tensor(len(message))
    distributed.broadcast(size, 0, group)
    data = bytearray(message or int(size))
    distributed.broadcast(torch.frombuffer(data, dtype=torch.uint8), 0, group)
    return msgpack.unpackb(data)


def _serve(seat: Seat) -> NoReturn:
    # Of names that DeepSpeed still calls, which a user can do nothing about.
    warnings.filterwarnings("ignore", category=FutureWarning, module="torch.distributed")
    backend = _take_device(seat)
    distributed.init_process_group(
        backend, store=_store(seat), rank=seat.rank, world_size=seat.ranks, timeout=_PATIENCE
    )
    calls, heartbeat = (distributed.new_group(backend="gloo", timeout=t) for t in (_BETWEEN_CALLS, _PATIENCE))
    threading.Thread(target=_end_with_any_other_rank, args=(heartbeat,), daemon=True).start()
    from rollbook.model.zero.trainer import ShardedTrainer  # DeepSpeed reads the environment on import.

    learner = None if seat.rank else Connection(seat.calls_fd)
    while True:
        result = None
        match _from_first_rank(learner.recv_bytes() if learner else b"", calls):
            case ["load", model, seed, settings]:
                trainer = ShardedTrainer(ModelSettings(**model), seed, LearnerSettings(**settings))
            case ["update" | "repeat" as name, settings, samples, *rest]:
                # A step that a fork inherited may have been split in another way.
                trainer.settings = LearnerSettings(**settings).model_copy(update=trainer.settings.layout)
                update = getattr(trainer, name)([Sample(**sample) for sample in samples], *rest)
                result = update and vars(update)
            case [name, path]:
                {
                    "save_weights": trainer.save_weights,
                    "load_weights": trainer.load_weights,
                    "save_optimizer": trainer.save_optimizer,
                    "load_optimizer": trainer.load_optimizer,
                    "export": trainer.export,
                }[name](Path(path))
        release_freed_memory()
        if learner:
            learner.send_bytes(msgpack.packb(result))


def main(seat: Seat) -> NoReturn:
    try:
        _serve(seat)
    except RollbookError as error:
        problem = str(error)
    except torch.OutOfMemoryError:
        problem = (
            f"the GPU of the learner's rank {seat.rank} ran out of memory. Fork the run with a lower "
            "learner.micro_batch_tokens or more learner.ranks: `rollbook memory` shows what they need"
        )
    except OSError as error:
        problem = (
            f"the learner's rank {seat.rank} cannot use its files: {error.strerror or error}. "
            "Make room or fix the permissions, then resume the run"
        )
    except Exception:
        time.sleep(2 * _HEARTBEAT_SECONDS)  # If another rank's death is the cause, this one ends quietly.
        traceback.print_exc()
        os._exit(RankLostError.exit_code)
    os.write(seat.problems_fd, f"{problem}\n".encode())
    os._exit(RollbookError.exit_code)


if __name__ == "__main__":
    main(Seat.model_validate_json(sys.argv[1]))
