"""A data set's files on the Hugging Face hub. They are only read: no loading script is run."""

import re
from pathlib import Path, PurePosixPath

from huggingface_hub import HfApi, errors, hf_hub_download
from huggingface_hub.utils.tqdm import disable_progress_bars

from rollbook.errors import RollbookError
from rollbook.model.hub import first_line
from rollbook.records import PACKED_SUFFIX, TABLE_SUFFIXES

_TEST_SPLIT = re.compile(r"(?<![a-z])test(?![a-z])", re.IGNORECASE)
_NOT_DATA = ("dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json")


class HubData:
    """`name` is OWNER/NAME, then perhaps /FOLDER or /FILE, then perhaps @REVISION."""

    def __init__(self, name: str) -> None:
        self._name = name
        place, _, revision = name.partition("@")
        owner, repository, *inside = place.strip("/").split("/")
        self._repository = f"{owner}/{repository}"
        disable_progress_bars()
        try:
            listing = HfApi().dataset_info(self._repository, revision=revision or None)
        except Exception as error:  # The HTTP client's own errors come through too.
            raise self._problem(error) from None
        self.revision = listing.sha or ""
        self.files = self._chosen([file.rfilename for file in listing.siblings or ()], "/".join(inside))

    def fetch(self, file: str) -> Path:
        try:
            return Path(hf_hub_download(self._repository, file, repo_type="dataset", revision=self.revision))
        except Exception as error:
            raise self._problem(error) from None

    def _chosen(self, files: list[str], inside: str) -> list[str]:
        """The file that is named. Otherwise the test split, or the only split there is."""
        if inside in files:
            return [inside]
        tables = [
            file
            for file in files
            if file.startswith(inside and f"{inside}/")
            and file.lower().endswith((*TABLE_SUFFIXES, PACKED_SUFFIX))
            and not file.endswith(_NOT_DATA)
        ]
        if not tables:
            raise RollbookError(
                f"the data set {self._name} has no table there. Check the path after its name"
            )
        # Shards are numbered, so the files of one split differ in their digits alone.
        splits: dict[str, list[str]] = {}
        for file in sorted(
            [*filter(_TEST_SPLIT.search, tables)] or tables, key=lambda file: (len(file), file)
        ):
            splits.setdefault(re.sub(r"-\d+-of-\d+[^./]*|(?<=test)\d+", "", file), []).append(file)
        if len(splits) > 1:
            firsts = [shards[0] for shards in splits.values()]
            folders = [str(PurePosixPath(file).parent) for file in firsts]
            parts = folders if len({*folders, "."}) > len(firsts) else firsts
            raise RollbookError(
                f"the data set {self._name} has several parts ({', '.join(parts[:8])}). "
                f"Name one, as in {self._repository}/{parts[0]}"
            )
        return next(iter(splits.values()))

    def _problem(self, error: Exception) -> RollbookError:
        if isinstance(error, errors.GatedRepoError):
            problem = "is gated. Accept its terms on the hub, then run `hf auth login`"
        elif isinstance(error, errors.RevisionNotFoundError):
            problem = "has no such revision. Check what follows the @"
        elif isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
            problem = "is neither a file nor on the Hugging Face hub. Check its name"
        else:
            problem = f"cannot be fetched: {first_line(error)}. Check the network, or give the data as a file"
        return RollbookError(f"the data set {self._name} {problem}")
