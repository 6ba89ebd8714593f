"""The commands, and how a failure ends the process."""

import io
import logging
import os
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import typer

from rollbook.errors import RollbookError
from rollbook.printable import one_line
from rollbook_services.cli import (
    check,
    cluster,
    corpus,
    dashboard,
    evaluate,
    memory,
    reading,
    serve,
    synth,
    train_rm,
    training,
)

CRASH_EXIT_CODE = 70

app = typer.Typer(
    help="Reinforcement learning for language models, on a log that can be replayed.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    training.run,
    training.resume,
    training.fork,
    training.sft,
    training.config,
    memory.memory,
    reading.events,
    reading.explain,
    reading.replay,
    reading.rescore,
    reading.export,
    reading.track,
    dashboard.dashboard,
    check.check,
    corpus.index,
    corpus.search,
    train_rm.train_rm,
    serve.serve,
):
    app.command()(command)
app.command("eval")(evaluate.evaluate)
app.add_typer(synth.app, name="synth")
app.add_typer(cluster.app, name="cluster")


def main() -> None:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    # Children are started with exec, so gRPC's handlers for fork have nothing to do but warn.
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    # An idle OpenMP thread spins for milliseconds by default, which is ruinous when cores are shared.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    # Has torch ask for huge pages, since a step's large tensors would fault in each small one anew.
    if Path("/sys/kernel/mm/transparent_hugepage").exists():
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%H:%M:%S")
    try:
        app(prog_name="rollbook")
    except SystemExit as end:
        _leave(end.code if isinstance(end.code, int) else 0)
    except RollbookError as error:
        _leave(error.exit_code, str(error))
    except OSError as error:
        _leave(1, f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except Exception:
        traceback.print_exc()
        _leave(CRASH_EXIT_CODE)


def _leave(code: int, problem: str = "") -> NoReturn:
    """At once: a normal exit would wait for a training step in flight, which is safe to lose."""
    try:
        with suppress(BrokenPipeError):
            sys.stdout.flush()
    except OSError as error:
        code, problem = 1, f"cannot write the output: {error.strerror}"
    if problem:
        print(f"rollbook: {one_line(problem)}", file=sys.stderr, flush=True)
    os._exit(code)
