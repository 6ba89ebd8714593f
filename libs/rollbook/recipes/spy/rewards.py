"""SpyRL's rewards and role baselines. u is the spy, j a civilian, and m the votes that a player received."""

from collections.abc import Mapping
from statistics import fmean

from rollbook.recipes.advantage import Baseline

DETECTION_RULE = "1 for naming the spy, else 0"
SPY_RULE = "the spy: -beta * (m_u - m_mean)"
CIVILIAN_RULE = "a civilian: beta * (m_u - m_mean) / (n - 1) - lambda * (m_j - m_mean)"

Terms = dict[str, float]


def detection_reward(suspect: int, u: int) -> float:
    """It is then normalised within the game."""
    return 1.0 if suspect == u else 0.0


def performing_rewards(
    m: Mapping[int, float], u: int, beta: float, lambda_: float
) -> dict[int, tuple[float, Terms]]:
    """Each seat's reward, with its terms. The rewards sum to zero."""
    n = len(m)
    civilians = [j for j in m if j != u]
    m_mean = fmean(m[j] for j in civilians)
    terms = {"m_u": m[u], "m_mean": m_mean, "beta": beta}

    rewards = {u: (beta * (m_mean - m[u]), terms)}
    for j in civilians:
        r_j = beta * (m[u] - m_mean) / (n - 1) - lambda_ * (m[j] - m_mean)
        rewards[j] = (r_j, terms | {"m_j": m[j], "lambda": lambda_, "n": n})
    return rewards


def role_baseline(b: float) -> Baseline:
    """Advantage = r - b, with no division."""
    return Baseline(mean=b, scale=1.0)


def next_baseline(b: float, role_rewards: list[float], alpha: float) -> float:
    """After the step's advantages are taken. From zero, b_civilian = -b_spy / (n - 1) always."""
    return alpha * b + (1 - alpha) * fmean(role_rewards) if role_rewards else b
