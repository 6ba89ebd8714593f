"""The memory command: what a run's learner and sampler would need."""

import json
from typing import Annotated

import typer

from rollbook_services.cli.options import Overrides, Preset


def memory(
    preset: Preset,
    overrides: Overrides = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, in bytes.")] = False,
) -> None:
    """Estimate a run's memory, without fetching its weights. For GPUs elsewhere, --set model.device=cuda."""
    from rollbook.config import load_config
    from rollbook.model.capacity import Machine
    from rollbook.model.estimate import GIB, Estimate
    from rollbook.model.hub import config_folder
    from rollbook.model.shape import read_shape

    config = load_config(preset, overrides or [])
    model, learner = config.model, config.learner
    device = "cuda" if model.device == "cuda" or Machine.here(model).gpus else "cpu"
    estimate = Estimate(read_shape(config_folder(model)), model, device)
    needs = {
        "learner rank": estimate.rank(learner),
        "learner host": estimate.host(learner),
        "sampler": estimate.sampler(config.sampler),
    }
    table = {
        place: {**(need.held + need.passing), "at least": need.least, "at the peak": need.peak}
        for place, need in needs.items()
        if need.peak
    }
    if as_json:
        print(json.dumps(table))
        return
    billions = estimate.shape.weights / 1e9
    print(f"GiB for {billions:.2f} billion weights on {device}, with learner.ranks={learner.ranks}")
    print(f"{'':16}{''.join(f'{place:>14}' for place in table)}")
    parts = dict.fromkeys(part for need in needs.values() for part in need.held + need.passing)
    for part in (*parts, "at least", "at the peak"):
        cells = (f"{sizes[part] / GIB:14.1f}" if part in sizes else " " * 14 for sizes in table.values())
        print(f"{part:16}{''.join(cells)}".rstrip())
