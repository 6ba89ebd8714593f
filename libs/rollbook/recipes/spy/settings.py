"""The spy recipe's settings."""

from typing import Literal, Self

from pydantic import Field, model_validator

from rollbook.recipes.recipe import RecipeSettings

_DIGITS = 9


class SpySettings(RecipeSettings):
    task: str = "summarise"
    """summarise, story, maths, or the import path of a Task, as in my_module:MY_TASK."""
    documents: str = ""
    """A folder of documents, or one file."""
    text_field: str = ""
    """The field of a table that holds the text, if it has none of the usual names."""
    document_chars: int = Field(default=8000, ge=20)
    """A longer document is cut to this length, at the end of a word, and counted."""
    generated_documents: int = Field(default=0, ge=0, le=100_000)
    """How many documents to make up when none are given."""

    batch: int = Field(default=32, ge=1)
    """Documents in a step."""
    games_per_document: int = Field(default=1, ge=1)
    players: int = Field(default=5, ge=3, le=64)
    mask: float | None = Field(default=None, gt=0, lt=1)
    """The share of the input that the spy does not see. Each task has its own default."""
    performance_tokens: int = Field(default=512, ge=1, lt=2**31)
    temperature: float = Field(default=1.0, gt=0)

    votes: Literal["free", "restricted"] = "free"
    """A free vote is text with reasoning. A restricted one is a single token among the legal choices."""
    vote_tokens: int = Field(default=512, ge=1, lt=2**31)
    """The length of a free vote."""
    vote_samples: int = Field(default=1, ge=1, le=4096)
    """Times that each voter votes. Together they count as one vote."""
    spy_votes: bool = False
    """Whether all n players' votes count and train, or only the civilians'."""

    beta: float = Field(default=0.1, ge=0)
    """Weight of the spy's votes against the civilians' mean."""
    lambda_: float = Field(default=0.1, ge=0)
    """Weight of a civilian's own votes against the civilians' mean."""
    role_baselines: bool = True
    alpha: float = Field(default=0.95, ge=0, lt=1)
    """How much of a role's baseline is kept at each step."""

    alternate: bool = True
    """Otherwise both roles train at every step."""
    smoothing: float = Field(default=0.9, ge=0, lt=1)
    """How much of the averages that the gates read is kept at each step."""
    accuracy_to_perform: float = Field(default=0.9, ge=0, le=1)
    abstention_to_perform: float = Field(default=0.1, ge=0, le=1)
    error_to_detect: float = Field(default=0.4, ge=0, le=1)
    abstention_to_detect: float = Field(default=0.5, ge=0, le=1)
    shortest_phase: int = Field(default=5, ge=1)
    longest_phase: int = Field(default=20, ge=1)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.votes == "restricted" and self.players > _DIGITS:
            raise ValueError(
                f'a restricted vote is one digit: use at most {_DIGITS} players, or votes="free"'
            )
        if self.longest_phase < self.shortest_phase:
            raise ValueError("longest_phase must be at least shortest_phase")
        return self
