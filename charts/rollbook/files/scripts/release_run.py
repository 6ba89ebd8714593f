"""Once a run has finished, scale its workloads to zero, which frees their GPUs."""

import argparse

from common import run_script, the_bus, until_recorded

from rollbook.errors import RollbookError
from rollbook.events import RUN_FINISHED_ID
from rollbook.runtime.tasks import forever


def scale_to_zero(namespace: str, workloads: list[str]) -> None:
    # Imported only now, since it is large and the wait may last for days.
    from kubernetes import client, config

    config.load_incluster_config()  # type: ignore[no-untyped-call]
    apps = client.AppsV1Api()
    patch = {
        "deployments": apps.patch_namespaced_deployment_scale,
        "statefulsets": apps.patch_namespaced_stateful_set_scale,
    }
    for workload in workloads:
        kind, name = workload.split("/")
        try:
            patch[kind](name, namespace, {"spec": {"replicas": 0}}, _request_timeout=30)
        except client.ApiException as error:
            if error.status != 404:
                raise RollbookError(f"cannot scale {workload}: {error.reason}. Check its Role") from None
        print(f"released {workload}")


async def main(run: str, namespace: str, workloads: list[str]) -> None:
    async with the_bus() as log:
        print(f"waiting for run {run} to finish")
        await until_recorded(log, run, RUN_FINISHED_ID)
    scale_to_zero(namespace, workloads)
    await forever()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--run", required=True)
    parser.add_argument("--namespace", required=True)
    parser.add_argument("workloads", nargs="+", metavar="KIND/NAME")
    run_script(main(**vars(parser.parse_args())))
