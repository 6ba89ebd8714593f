"""The objective. Every tensor has one number for each trained token.

loss = sum over tokens of weight * (policy term + kl * KL term - entropy * entropy term)

With r = p_learner / p_sampler and A the advantage, the policy term is one of:
  clipped     max(-A r, -A clip(r))      PPO
  importance  -A min(r, cap) log p       with r held constant
  likelihood  -A log p                   supervised fine-tuning

The weights hold the denominator, so the losses of any split of a batch add up to the batch's loss.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from rollbook.model.head import Scores
from rollbook.model.learner_settings import LearnerSettings

OBJECTIVES = ("clipped", "importance", "likelihood")

# exp() of more than this would swamp the batch or overflow.
_LARGEST_LOG_RATIO = 20.0


@dataclass(frozen=True)
class Targets:
    objective: str
    sampler_logprobs: Tensor
    advantages: Tensor
    weights: Tensor
    # Under the starting policy. None when the KL term is off.
    reference_logprobs: Tensor | None


def policy_loss(
    scores: Scores, targets: Targets, settings: LearnerSettings
) -> tuple[Tensor, dict[str, Tensor]]:
    """The loss, and measures of each token for the run's metrics."""
    losses, measures = _policy_term(scores.logprobs, targets, settings)
    if targets.reference_logprobs is not None:
        measures["kl"] = _kl_estimate(targets.reference_logprobs - scores.logprobs)
        losses = losses + settings.kl * measures["kl"]
    if scores.entropy is not None:
        measures["entropy"] = scores.entropy
        losses = losses - settings.entropy * scores.entropy
    return (targets.weights * losses).sum(), measures


def _policy_term(
    logprobs: Tensor, targets: Targets, settings: LearnerSettings
) -> tuple[Tensor, dict[str, Tensor]]:
    if targets.objective == "likelihood":
        return -targets.advantages * logprobs, {}
    log_ratio = (logprobs - targets.sampler_logprobs).clamp(max=_LARGEST_LOG_RATIO)
    ratio = log_ratio.exp()
    if targets.objective == "importance":
        losses = -targets.advantages * ratio.detach().clamp(max=settings.importance_cap) * logprobs
        limited = ratio > settings.importance_cap
    else:
        unclipped = -targets.advantages * ratio
        clipped = -targets.advantages * ratio.clamp(1 - settings.clip, 1 + settings.clip)
        losses, limited = torch.maximum(unclipped, clipped), clipped > unclipped
    return losses, {"sampler_kl": _kl_estimate(log_ratio), "clip_fraction": limited}


def _kl_estimate(log_ratio: Tensor) -> Tensor:
    """r - 1 - log r, with r = q / p at a token drawn from p. It is never negative, and averages KL(p, q)."""
    log_ratio = log_ratio.clamp(max=_LARGEST_LOG_RATIO)
    return log_ratio.expm1() - log_ratio
