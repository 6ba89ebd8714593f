"""The search recipe's settings."""

from pydantic import Field

from rollbook.recipes.recipe import RecipeSettings


class SearchRecipeSettings(RecipeSettings):
    questions: str = ""
    """A file of questions with their answers."""
    rubrics: str = ""
    """A file of conversations with their rubrics."""
    rubric_share: float = Field(default=0.1, ge=0, le=1)
    """Of the prompts, when both files are given."""

    prompts: int = Field(default=32, ge=1)
    group: int = Field(default=8, ge=1, le=4096)
    """G: rollouts of each prompt."""
    reference_samples: int = Field(default=0, ge=0, le=4096)
    """Answers of the starting policy to each prompt. Zero gives one for each rollout."""
    reference_cache: int = Field(default=16_384, ge=0)
    """Prompts whose reference answers are remembered."""

    budget: int = Field(default=5, ge=0, le=100)
    """Searches in a rollout."""
    results: int = Field(default=10, ge=1, le=10)
    result_chars: int = Field(default=600, ge=1, le=100_000)
    prompt_tokens: int = Field(default=4096, ge=1, lt=2**31)
    turn_tokens: int = Field(default=1024, ge=1, lt=2**31)
    temperature: float = Field(default=1.0, gt=0)

    preference: bool = True
    """Without the preference model, s is 1."""
    alpha_win: float = Field(default=0.1, ge=0)
    alpha_lose: float = Field(default=0.1, ge=0)
    beta_lose: float = Field(default=0.3, ge=0)
    lambda_tool: float = Field(default=1.0, ge=0)
    lambda_length: float = Field(default=0.1, ge=0)
