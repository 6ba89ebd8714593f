"""Finds a model's files and pins them. Imports neither torch nor transformers."""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import xxhash
from huggingface_hub import errors, snapshot_download
from huggingface_hub.utils.tqdm import disable_progress_bars

from rollbook.artifacts import file_digest
from rollbook.errors import RollbookError
from rollbook.model.settings import ModelSettings

_DIGEST_PREFIX = "files-"
# Weights in other formats are pickles, which can run code, or copies for other runtimes.
_WANTED = ["*.json", "*.safetensors", "*.jinja", "*.txt", "*.model", "*.tiktoken"]
_UNWANTED = ["*/*", "consolidated*"]


def resolve_model(settings: ModelSettings) -> str:
    """Fetch the model, and give the revision to pin: a hub commit, or the digest of a local folder."""
    folder = model_folder(settings)
    return _folder_digest(folder) if Path(settings.name).expanduser().is_dir() else folder.name


def pinned_model(settings: ModelSettings) -> ModelSettings:
    """With the model fetched and its revision fixed, and a folder's path that holds in any directory."""
    folder = Path(settings.name).expanduser()
    name = str(folder.resolve()) if folder.is_dir() else settings.name
    return settings.model_copy(update={"name": name, "revision": resolve_model(settings)})


def model_folder(settings: ModelSettings) -> Path:
    """The model's files on this machine, at the revision that the settings name."""
    folder = Path(settings.name).expanduser()
    if not folder.is_dir():
        folder = _snapshot(settings, _WANTED, _holds_model)
    elif settings.revision.startswith(_DIGEST_PREFIX) and _folder_digest(folder) != settings.revision:
        raise RollbookError(
            f"the model folder {settings.name!r} has changed since the run began. "
            "Restore its files, or start a new run"
        )
    if not _holds_model(folder):
        raise RollbookError(
            f"{settings.name!r} is not a model: it needs a config.json and weights in .safetensors files. "
            "Set model.name to a Hugging Face model or its folder"
        )
    return folder


def config_folder(settings: ModelSettings) -> Path:
    """A folder with the model's config.json. No weights are fetched."""
    folder = Path(settings.name).expanduser()
    return folder if folder.is_dir() else _snapshot(settings, ["config.json"], _holds_config)


def model_files(folder: Path) -> list[Path]:
    """The weights, the configuration and the tokenizer."""
    return sorted({file for pattern in _WANTED for file in folder.glob(pattern) if file.is_file()})


def first_line(error: BaseException) -> str:
    """A library's message, cut to fit in one of ours."""
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__


def _holds_config(folder: Path) -> bool:
    return (folder / "config.json").is_file()


def _holds_model(folder: Path) -> bool:
    return _holds_config(folder) and any(folder.glob("*.safetensors"))


def _folder_digest(folder: Path) -> str:
    listing = repr([(file.name, file_digest(file)) for file in model_files(folder)])
    return _DIGEST_PREFIX + xxhash.xxh3_128_hexdigest(listing.encode())


def _snapshot(settings: ModelSettings, wanted: list[str], is_whole: Callable[[Path], bool]) -> Path:
    def fetch(*, offline: bool) -> Path:
        return Path(
            snapshot_download(
                settings.name,
                revision=settings.revision,
                allow_patterns=wanted,
                ignore_patterns=_UNWANTED,
                local_files_only=offline,
            )
        )

    name = settings.name
    disable_progress_bars()
    try:
        # A commit never changes, so a pinned run needs no network.
        if re.fullmatch("[0-9a-f]{40}", settings.revision):
            with suppress(errors.LocalEntryNotFoundError):
                if is_whole(folder := fetch(offline=True)):
                    return folder
        return fetch(offline=False)
    except errors.RevisionNotFoundError:
        problem = f"the model {name!r} has no revision {settings.revision!r}. Check model.revision"
    except errors.GatedRepoError:
        problem = f"the model {name!r} is gated. Accept its terms on the hub, then run `hf auth login`"
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        problem = f"the model {name!r} is neither a folder nor on the Hugging Face hub. Check model.name"
    except Exception as error:  # The HTTP client's own errors come through too.
        problem = (
            f"cannot fetch the model {name!r}, and it is not cached: {first_line(error.__cause__ or error)}. "
            "Check model.name and the network, or name a local folder"
        )
    raise RollbookError(problem)
