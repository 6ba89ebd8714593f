"""Supervised fine-tuning, as a recipe, so that it has the same log, learner and recovery."""
