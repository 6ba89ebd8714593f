"""A release's status as text."""

from collections.abc import Iterator, Sequence

from rollbook.cluster.status import RunStatus, Status
from rollbook.printable import one_line

_SHARED = "(all)"


def report(status: Status) -> Iterator[str]:
    yield f"release {status.release} in namespace {status.namespace}"
    queues = {(one.queue, one.run): (one.waiting, one.working) for one in status.queues}
    yield from _table(
        ("SERVICE", "RUN", "READY", "RESTARTS", "JOBS WAITING", "IN HAND"),
        [
            (
                one.service,
                one.run or _SHARED,
                f"{one.ready}/{one.replicas}",
                sum(pod.restarts for pod in one.pods),
                *queues.get((one.service, one.run), ("", "")),
            )
            for one in status.workloads
        ],
    )
    unready = [(pod.name, pod.state) for one in status.workloads for pod in one.pods if not pod.ready]
    yield from _table(("POD NOT READY", "WHY"), unready)
    yield from _table(("RUN", "STATE", "STEP", "LAST EVENT", "WAITED ON"), list(map(_run_row, status.runs)))
    if not (status.runs or status.bus_error):
        yield "\nThere is no run. Start one with: rollbook cluster run PRESET"
    for run in status.runs:
        if found := run.bottleneck:
            yield "\n" + one_line(f"The bottleneck of {run.name} is the {found.service}: {found.reason}.")
            yield one_line(found.advice)


def _run_row(run: RunStatus) -> tuple[str, ...]:
    shares = sorted(run.busy.items(), key=lambda share: -share[1])
    return (
        run.name,
        run.state,
        f"{run.step}/{run.steps}" if run.steps else "",
        "" if run.quiet_seconds is None else f"{run.quiet_seconds:.0f} s ago",
        ", ".join(f"{service} {share:.0%}" for service, share in shares),
    )


def _table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> Iterator[str]:
    if rows:
        cells = [[one_line(str(cell)) for cell in row] for row in (headings, *rows)]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        yield ""
        yield from ("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
