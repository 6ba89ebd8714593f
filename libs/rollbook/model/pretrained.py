"""Loads the parts of a model folder with transformers, quietly, and with one-line errors."""

from pathlib import Path
from typing import Any

from transformers.utils import logging

from rollbook.errors import RollbookError
from rollbook.model.hub import first_line

# For architectures that have no position limit of their own.
_UNLIMITED_CONTEXT = 1 << 20


def load_pretrained(auto_class: Any, folder: Path, **options: Any) -> Any:
    logging.disable_progress_bar()
    logging.set_verbosity_error()
    try:
        return auto_class.from_pretrained(folder, trust_remote_code=False, **options)
    except Exception as error:  # A damaged file surfaces as almost any type.
        raise RollbookError(
            f"cannot load the model in {folder}: {first_line(error)}. "
            "Set model.name to a decoder that transformers supports"
        ) from error


def context_length(config: Any) -> int:
    """The most tokens that a prompt and its completion may have together."""
    return getattr(config.get_text_config(), "max_position_embeddings", None) or _UNLIMITED_CONTEXT
