"""A step of Absolute Zero: for each task type, propose, validate, solve, verify and reward."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from rollbook.errors import RollbookError
from rollbook.recipes.azr.buffers import Buffers, Triplet, extended
from rollbook.recipes.azr.proposing import propose
from rollbook.recipes.azr.rewards import RIGHT, score_proposal, task_relative_baseline
from rollbook.recipes.azr.seed_file import read_seed_file
from rollbook.recipes.azr.seeding import seed_buffers
from rollbook.recipes.azr.settings import AzrSettings
from rollbook.recipes.azr.solving import solve
from rollbook.recipes.recipe import Recipe
from rollbook.recipes.round import Batch, Credit, Play, Round, together
from rollbook.v1.events_pb2 import Event


@dataclass(frozen=True)
class _TypeResult:
    credits: list[Credit]
    outcomes: dict[str, list[bool]]
    """For each rate that is reported, whether each rollout counted towards it."""


class AbsoluteZero(Recipe[AzrSettings, Buffers]):
    settings_type = AzrSettings
    memory_type = Buffers
    input_settings = ("seed_file",)

    @classmethod
    def read_inputs(cls, settings: AzrSettings) -> dict[str, list[dict[str, Any]]]:
        return {"triplets": read_seed_file(settings.seed_file)} if settings.seed_file else {}

    def prepare(self, round: Round) -> Play[Buffers]:
        return seed_buffers(round, self.settings, self.inputs.get("triplets", []))

    def decide(self, round: Round, memory: Buffers) -> Play[Batch]:
        types = self.settings.task_types
        kept = {type: list(buffer.values()) for type, buffer in memory.items()}
        results = yield from together(self._play_type(round, type, kept) for type in types)
        metrics: dict[str, float] = {f"buffer/{type}": len(memory[type]) for type in types}
        for rate in ("valid_rate", "solve_rate"):
            parts = {
                f"{rate}/{type}": result.outcomes[rate] for type, result in zip(types, results, strict=True)
            }
            parts[rate] = [outcome for part in parts.values() for outcome in part]
            metrics |= {name: sum(part) / len(part) for name, part in parts.items() if part}
        return Batch([credit for result in results for credit in result.credits], metrics)

    def evolve(self, memory: Buffers, events: Iterable[Event]) -> Buffers:
        valid: dict[str, list[Triplet]] = {type: [] for type in memory}
        for event in events:
            if event.HasField("task_validated"):
                valid[event.task_validated.task.type].append(Triplet.validated_by(event))
        return {type: extended(memory[type], valid[type], self.settings.buffer_size) for type in memory}

    def _play_type(self, round: Round, type: str, buffers: dict[str, list[Triplet]]) -> Play[_TypeResult]:
        settings, buffer = self.settings, buffers[type]
        if not buffer:
            raise RollbookError(f"the {type} buffer was never seeded: start a new run to add a task type")
        programs = buffers["deduction"] + buffers["abduction"] if type == "induction" else []
        proposals = yield from propose(
            round, settings, f"propose/{type}", type, settings.batch, buffer, programs
        )
        triplets = [proposal.triplet for proposal in proposals]
        new = list(dict.fromkeys(filter(None, triplets)))
        attempts = yield from solve(round, settings, type, new, buffer)

        proposed = []
        for proposal, triplet in zip(proposals, triplets, strict=True):
            measured = attempts.difficulty[triplet] if triplet else []
            if score := score_proposal(proposal.rollout, proposal.verdict, measured, settings):
                proposed.append(score)
        proposer = round.reward(
            f"{type}/propose", proposed, task_relative_baseline(proposed, settings), settings.proposer_weight
        )
        solver = round.reward(
            f"{type}/solve", attempts.trained, task_relative_baseline(attempts.trained, settings)
        )
        judged = [p for p in proposals if not p.failed]
        return _TypeResult(
            proposer + solver if settings.train_proposer else solver,
            {
                "valid_rate": [bool(p.verdict and p.verdict.HasField("task_validated")) for p in judged],
                "solve_rate": [score.reward == RIGHT for score in attempts.trained],
            },
        )
