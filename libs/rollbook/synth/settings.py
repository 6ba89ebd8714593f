"""What shapes each synthesised item. An output is tied to the settings that began it."""

from pydantic import Field

from rollbook.settings import Settings

MIN_HOPS = 2
MAX_HOPS = 4

DEFAULT_HOUSE_RULES = ("The response is written in the language that the user wrote in or asked for.",)


class QuestionSettings(Settings):
    seed: int = 0
    max_hops: int = Field(default=MAX_HOPS, ge=MIN_HOPS, le=MAX_HOPS)
    min_sources: int = Field(default=2, ge=1, le=10)
    """How many documents must name the answer."""
    solvers: int = Field(default=3, ge=2)
    searches: int = Field(default=5, ge=1)
    """For each solver."""
    format_share: float = Field(default=0.2, ge=0, le=1)


class RubricSettings(Settings):
    seed: int = 0
    house_rules: tuple[str, ...] = Field(default=DEFAULT_HOUSE_RULES, max_length=32)
    max_tokens: int = Field(default=1024, ge=1)
    """For the reference answer, and for each sampled response."""
