"""Checks a response against each rubric, or an answer against its reference."""
