"""The search agent: on-policy GRPO with a gated reward."""
