"""Telling a model's thinking from its reply."""

THINKING_ENDS = "</think>"


def visible_reply(text: str) -> str:
    """What the user would see."""
    return text.rpartition(THINKING_ENDS)[2].partition("<think>")[0].strip()
