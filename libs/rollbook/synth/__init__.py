"""Synthesis of questions and rubrics: its prompts, its rules and its record of progress."""
