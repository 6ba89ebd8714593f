"""Plain GRPO on GSM8K-style questions, with a reward written in Python."""

import re
from decimal import Decimal
from pathlib import Path

from pydantic import Field

from rollbook.errors import RollbookError
from rollbook.events import SOLVER
from rollbook.recipes.recipe import Recipe, RecipeSettings, imported
from rollbook.recipes.round import Batch, Score
from rollbook.records import read_records
from rollbook.v1.rollout_pb2 import Message, Prompt, Sampling

NUMBER = re.compile(r"(?:(?<!\w)-)?(?:[0-9][0-9,]*(?:\.[0-9]+)?|\.[0-9]+)")


def last_number(text):
    numbers = NUMBER.findall(text)
    return Decimal(numbers[-1].replace(",", "")) if numbers else None


def same_number(reply, answer):
    """GSM8K's answers end in "#### 42". Only a reply's last number counts."""
    return float(last_number(reply) is not None and last_number(reply) == last_number(answer))


class GrpoSettings(RecipeSettings):
    questions: str
    reward: str = "grpo_maths:same_number"
    prompts: int = Field(default=4, ge=1)
    group: int = Field(default=8, ge=2)
    max_tokens: int = Field(default=128, ge=1)


class Grpo(Recipe):
    settings_type = GrpoSettings
    input_settings = ("questions",)

    @classmethod
    def workers(cls, settings):
        return (SOLVER,)

    @classmethod
    def read_inputs(cls, settings):
        imported(settings.reward, "reward")  # Refuse a wrong name before the run starts.
        records = read_records(Path(settings.questions))
        rows = [{"question": row.text("question"), "answer": str(row.value("answer"))} for row in records]
        if not rows:
            raise RollbookError(f"{settings.questions} holds no questions")
        return {"questions": rows}

    def decide(self, round, memory):
        settings = self.settings
        sampling = Sampling(max_tokens=settings.max_tokens, temperature=1.0)
        groups = []
        for index, (_, row) in enumerate(round.deal(settings.prompts, self.inputs)):
            ask = Message(role="user", content=f"{row['question']}\nWork it out, and end with the number.")
            job = round.sample(f"solve/{index}", Prompt(messages=[ask]), sampling, settings.group)
            groups.append((job, row["answer"]))

        yield  # Until every job has its outcomes.

        reward, credits = imported(settings.reward, "reward"), []
        for job, answer in groups:
            scores = [
                Score(rollout, reward(rollout.rollout_finished.completion.text, answer), settings.reward)
                for rollout in job.rollouts
            ]
            credits += round.reward(job.event.id, scores)
        return Batch(credits, mean_over="rollouts")
