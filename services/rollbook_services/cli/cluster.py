"""`rollbook cluster`: a Helm release, from any machine with a kubeconfig."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from rollbook.errors import RollbookError
from rollbook_services.cli.options import Overrides, Preset, Steps, with_steps

if TYPE_CHECKING:
    from rollbook.cluster.release import Release

app = typer.Typer(
    help="Watch and steer a release on Kubernetes.", no_args_is_help=True, rich_markup_mode=None
)

Namespace = Annotated[str | None, typer.Option("--namespace", "-n", help="[default: the context's]")]
ReleaseName = Annotated[str | None, typer.Option("--release", help="[default: the namespace's only one]")]
Kubeconfig = Annotated[
    str | None, typer.Option(metavar="FILE", help="[default: $KUBECONFIG or ~/.kube/config]")
]
Context = Annotated[str | None, typer.Option(help="[default: the kubeconfig's current one]")]
BusUrl = Annotated[
    str | None,
    typer.Option("--bus", metavar="URL", help="For an external bus that has another address here."),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
RunName = Annotated[str, typer.Argument(metavar="RUN")]


@contextmanager
def _opened(
    kubeconfig: str | None, context: str | None, namespace: str | None, name: str | None
) -> Iterator["Release"]:
    from rollbook.cluster.api import connect
    from rollbook.cluster.release import find_release

    with connect(kubeconfig, context, namespace) as cluster:
        yield find_release(cluster, name)


@app.command()
def status(
    as_json: Json = False,
    namespace: Namespace = None,
    release: ReleaseName = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    bus: BusUrl = None,
) -> None:
    """Show pods, backlogs, runs, and what holds each run back."""
    import asyncio

    from rollbook.cluster.status import read_status
    from rollbook_services.cli.cluster_report import report

    with _opened(kubeconfig, context, namespace, release) as opened:
        found = asyncio.run(read_status(opened, bus))
    print(json.dumps(asdict(found), indent=2) if as_json else "\n".join(report(found)))
    if found.bus_error:
        raise RollbookError(f"runs and backlogs are unknown: {found.bus_error}")


@app.command()
def scale(
    service: Annotated[str, typer.Argument(help="Such as executor-sandbox or sampler.")],
    replicas: Annotated[int, typer.Argument(min=0, max=2**31 - 1, metavar="REPLICAS")],
    run: Annotated[str | None, typer.Option(help="Whose service, if several runs have one.")] = None,
    as_json: Json = False,
    namespace: Namespace = None,
    release: ReleaseName = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Set the number of a service's pods. An upgrade of the release keeps it."""
    from rollbook.cluster import scaling

    with _opened(kubeconfig, context, namespace, release) as opened:
        was = scaling.scale(opened, service, replicas, run)
    facts = {"name": was.name, "service": service, "run": was.run, "was": was.replicas, "replicas": replicas}
    print(json.dumps(facts) if as_json else f"scaled {was.name} from {was.replicas} to {replicas}")


@app.command()
def run(
    preset: Preset,
    name: Annotated[str | None, typer.Option(help="[default: PRESET and six random characters]")] = None,
    steps: Steps = None,
    overrides: Overrides = None,
    as_json: Json = False,
    namespace: Namespace = None,
    release: ReleaseName = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    bus: BusUrl = None,
) -> None:
    """Start a run in the release. Needs helm."""
    import asyncio

    from rollbook.cluster.runs import start_run

    with _opened(kubeconfig, context, namespace, release) as opened:
        name = asyncio.run(start_run(opened, preset, with_steps(overrides, steps), name, bus))
    print(
        json.dumps({"run": name})
        if as_json
        else f"started run {name}. Follow it with: rollbook cluster status"
    )


@app.command()
def remove(
    run: RunName,
    namespace: Namespace = None,
    release: ReleaseName = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Stop a run and remove its pods. Its log and its weights stay. Needs helm."""
    from rollbook.cluster.runs import remove_run

    with _opened(kubeconfig, context, namespace, release) as opened:
        remove_run(opened, run)
    print(f"removed run {run}. Its log and its weights stay, for: rollbook cluster resume {run}")


@app.command()
def resume(
    run: RunName,
    namespace: Namespace = None,
    release: ReleaseName = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    bus: BusUrl = None,
) -> None:
    """Carry on with a run that was removed. Needs helm."""
    import asyncio

    from rollbook.cluster.runs import resume_run

    with _opened(kubeconfig, context, namespace, release) as opened:
        asyncio.run(resume_run(opened, run, bus))
    print(f"resumed run {run}")
