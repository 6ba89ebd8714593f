"""A step of the search agent: play episodes, judge them, compare them with references, and reward."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from statistics import fmean

from rollbook.errors import RollbookError
from rollbook.events import PREFERENCE_RM, RUBRIC_JUDGE, SEARCH_TOOL, SOLVER
from rollbook.recipes.recipe import Recipe, Row
from rollbook.recipes.refill import Dealt, play_dealt
from rollbook.recipes.round import Batch, Credit, Job, Play, Round, Score, together
from rollbook.recipes.search.backend_outage import require_no_outage
from rollbook.recipes.search.prompts import agent_prompt, short_answer
from rollbook.recipes.search.references import Reference, References, prompt_key, remembered
from rollbook.recipes.search.rewards import RULE, Outcome, draw_call_anchor, gated_rewards
from rollbook.recipes.search.settings import SearchRecipeSettings
from rollbook.thinking import visible_reply
from rollbook.v1.events_pb2 import Event
from rollbook.v1.judging_pb2 import ComparisonRequested, JudgementRequested
from rollbook.v1.rollout_pb2 import Message, Sampling, SearchBudget


@dataclass(frozen=True)
class _Assessment:
    rollout: Event
    reference: Reference | None
    judgement: Job | None
    """None when there was nothing to judge."""
    comparison: Job | None

    @property
    def verdicts(self) -> list[Event]:
        return [job.outcome for job in (self.judgement, self.comparison) if job]

    def outcome(self) -> Outcome:
        episode = self.rollout.rollout_finished.episode
        length = max(1, episode.final_tokens)
        return Outcome(
            base=int(bool(self.judgement and self.judgement.outcome.rubric_judged.ok)),
            s=self.comparison.outcome.preference_scored.probability if self.comparison else 1.0,
            calls=episode.calls - episode.failed_calls,
            length=length,
            reference_length=self.reference.length if self.reference else length,
            replied=bool(visible_reply(episode.final_text)),
        )


class SearchAgent(Recipe[SearchRecipeSettings, References]):
    settings_type = SearchRecipeSettings
    memory_type = References
    input_settings = ("questions", "rubrics")

    @classmethod
    def workers(cls, settings: SearchRecipeSettings) -> tuple[str, ...]:
        return SOLVER, SEARCH_TOOL, RUBRIC_JUDGE, *([PREFERENCE_RM] if settings.preference else [])

    @classmethod
    def read_inputs(cls, settings: SearchRecipeSettings) -> dict[str, list[Row]]:
        from rollbook.recipes.search.inputs import read_questions, read_rubrics

        if not (settings.questions or settings.rubrics):
            raise RollbookError(
                "set recipe.questions, recipe.rubrics or both: `rollbook synth` writes such files"
            )
        return {
            "question": read_questions(settings.questions) if settings.questions else [],
            "rubric": read_rubrics(settings.rubrics) if settings.rubrics else [],
        }

    def first_memory(self) -> References:
        return {}

    def decide(self, round: Round, memory: References) -> Play[Batch]:
        share = self.settings.rubric_share
        sets = {type: self.inputs[type] for type in ("question", "rubric")}
        weights = {"question": 1 - share, "rubric": share}
        return play_dealt(round, self.settings.prompts, sets, weights, partial(self._play, round, memory))

    def evolve(self, memory: References, events: Iterable[Event]) -> References:
        return remembered(memory, events, self.settings.reference_cache)

    def _play(self, round: Round, memory: References, dealt: Dealt) -> Play[Batch]:
        groups = yield from together(
            self._play_group(round, f"{type}/{index}", type, row, memory) for index, (type, row) in dealt
        )
        require_no_outage(round)
        scores = [score for group_scores, _ in groups for score in group_scores]
        credits = [credit for _, group_credits in groups for credit in group_credits]
        return Batch(credits, _metrics(scores), objective="importance", mean_over="rollouts")

    def _play_group(
        self, round: Round, name: str, type: str, row: Row, memory: References
    ) -> Play[tuple[list[Score], list[Credit]]]:
        settings = self.settings
        conversation = [Message(role=turn["role"], content=turn["content"]) for turn in row["messages"]]
        prompt = agent_prompt(conversation, settings.budget, settings.prompt_tokens)
        budget = SearchBudget(
            calls=settings.budget, results=settings.results, result_chars=settings.result_chars
        )

        def play(role: str, samples: int) -> Job:
            sampling = Sampling(
                max_tokens=settings.turn_tokens,
                temperature=settings.temperature,
                reference=role == "reference",
            )
            return round.sample(
                f"{role}/{name}", prompt, sampling, samples, role=role, task_type=type, search=budget
            )

        episodes = play("solve", settings.group)
        needs_references = settings.preference or settings.lambda_length > 0
        references = memory.get(prompt_key(prompt), ())
        asked = None
        if needs_references and not references:
            asked = play("reference", settings.reference_samples or settings.group)
        yield
        if asked:
            references = tuple(map(Reference.of, asked.rollouts))
        if needs_references and not references:
            return [], []

        assessments = []
        for rollout in episodes.rollouts:
            reference = references[rollout.rollout_finished.sample % len(references)] if references else None
            assessments.append(self._assess(round, rollout, reference, conversation, row))
        yield
        # A judge that failed is not a wrong answer: that rollout stays out of its group.
        scored = [
            one for one in assessments if not any(event.HasField("job_failed") for event in one.verdicts)
        ]
        outcomes = [one.outcome() for one in scored]
        rewards = gated_rewards(outcomes, draw_call_anchor(outcomes, round.random(name)), settings)
        scores = [
            Score(one.rollout, reward, RULE, terms, [event.id for event in one.verdicts])
            for one, (reward, terms) in zip(scored, rewards, strict=True)
        ]
        return scores, round.reward(name, scores)

    def _assess(
        self, round: Round, rollout: Event, reference: Reference | None, conversation: list[Message], row: Row
    ) -> _Assessment:
        reply = visible_reply(rollout.rollout_finished.episode.final_text)
        judged = short_answer(reply) if "answers" in row else reply
        judgement = comparison = None
        if judged:
            job = JudgementRequested(
                conversation=conversation,
                response=judged,
                answers=row.get("answers"),
                rubrics=row.get("rubrics"),
            )
            judgement = round.ask_about(rollout, RUBRIC_JUDGE, "judgement", job)
        if reference and self.settings.preference:
            pair = ComparisonRequested(conversation=conversation, response=reply, reference=reference.text)
            comparison = round.ask_about(rollout, PREFERENCE_RM, "comparison", pair, [reference.origin])
        return _Assessment(rollout, reference, judgement, comparison)


def _metrics(scores: list[Score]) -> dict[str, float]:
    if not scores:
        return {}
    episodes = [score.rollout.rollout_finished.episode for score in scores]
    metrics = {
        "calls": fmean(episode.calls for episode in episodes),
        "broken_rate": fmean(episode.broken_calls > 0 for episode in episodes),
        "preference": fmean(score.terms["s"] for score in scores),
    }
    if failed := sum(episode.failed_calls for episode in episodes):
        metrics["failed_search_rate"] = failed / sum(episode.calls for episode in episodes)
    for type, name in (("question", "solve_rate"), ("rubric", "rubric_rate")):
        if bases := [s.terms["base"] for s in scores if s.rollout.rollout_finished.task_type == type]:
            metrics[name] = fmean(bases)
    return metrics
