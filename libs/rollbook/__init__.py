"""Reinforcement learning for language models, on a log that can be replayed."""
