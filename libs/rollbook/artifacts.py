"""Large things, stored under immutable names with a digest, in a directory or an object store."""

import hashlib
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePosixPath

import fsspec
import xxhash
from fsspec.implementations.local import LocalFileSystem

from rollbook.errors import RollbookError, StorageError
from rollbook.files import sync
from rollbook.v1.training_pb2 import Artifact

_STORED_STEM = re.compile(r"[^.].*-([0-9a-f]{32})")


class DamagedArtifactError(RollbookError):
    """An artifact is missing, or its content is not what the log says."""


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


class ArtifactStore:
    """A file appears under its name whole or not at all. Every method blocks."""

    def __init__(self, url: str | Path) -> None:
        self.url = str(url)
        self._files, self._root = fsspec.url_to_fs(self.url)
        self._local = isinstance(self._files, LocalFileSystem)

    @contextmanager
    def staging(self, owner: str = "any") -> Iterator[Path]:
        """A scratch folder from which `put_file` is a rename. A failed write becomes a StorageError."""
        try:
            parent = Path(self._root, ".staging", owner) if self._local else None
            if parent:
                parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True) as folder:
                yield Path(folder)
        except OSError as error:
            raise StorageError(
                f"cannot write to {self.url}: {error.strerror or error}. "
                "Make room or fix the permissions, then resume the run"
            ) from error

    def clear_staging(self, owner: str) -> None:
        """Remove what a killed process left half written."""
        if self._local:
            shutil.rmtree(Path(self._root, ".staging", owner), ignore_errors=True)

    def put_file(self, staged: Path, name: str) -> Artifact:
        """Store a file from `staging`. The digest is added to `name`, before its suffix."""
        digest = file_digest(staged)
        wanted = PurePosixPath(name)
        artifact = Artifact(name=str(wanted.with_stem(f"{wanted.stem}-{digest}")), digest=digest)
        self._place(staged, artifact.name)
        return artifact

    def put_folder(self, staged: Path, name: str) -> None:
        """Store a flat folder from `staging` under exactly `name`."""
        for file in sorted(staged.iterdir()):
            self._place(file, f"{name}/{file.name}")

    def put_bytes(self, data: bytes, name: str) -> Artifact:
        with self.staging() as folder:
            (folder / "data").write_bytes(data)
            return self.put_file(folder / "data", name)

    @contextmanager
    def open_file(self, artifact: Artifact) -> Iterator[Path]:
        """A local path to the artifact, after its digest is checked."""
        with ExitStack() as cleanup:
            path = Path(self._path(artifact.name))
            try:
                if not self._local:
                    path = Path(cleanup.enter_context(tempfile.TemporaryDirectory()), "artifact")
                    self._files.get_file(self._path(artifact.name), str(path))
                digest = file_digest(path)
            except FileNotFoundError:
                raise DamagedArtifactError(f"{artifact.name} is missing from {self.url}") from None
            if digest != artifact.digest:
                raise DamagedArtifactError(f"{artifact.name} in {self.url} does not match its digest")
            yield path

    def copy_from(self, source: "ArtifactStore", artifact: Artifact) -> None:
        with source.open_file(artifact) as path, self.staging() as folder:
            self._place(Path(shutil.copyfile(path, folder / "copy")), artifact.name)

    def get_bytes(self, artifact: Artifact) -> bytes:
        with self.open_file(artifact) as path:
            return path.read_bytes()

    def list(self, folder: str) -> list[Artifact]:
        """What `put_file` stored in a folder, by name. Anything else there is left out."""
        try:
            paths = [PurePosixPath(path) for path in self._files.ls(self._path(folder), detail=False)]
        except FileNotFoundError:
            return []
        return [
            Artifact(name=f"{folder}/{path.name}", digest=stored[1])
            for path in sorted(paths)
            if (stored := _STORED_STEM.fullmatch(path.stem))
        ]

    def remove(self, artifact: Artifact) -> None:
        with suppress(FileNotFoundError):
            self._files.rm_file(self._path(artifact.name))

    def _place(self, staged: Path, name: str) -> None:
        if not self._local:
            self._files.put_file(str(staged), self._path(name))
            return
        target = Path(self._path(name))
        target.parent.mkdir(parents=True, exist_ok=True)
        sync(staged)
        staged.replace(target)
        sync(target.parent)

    def _path(self, name: str) -> str:
        # Names come from logs, which users pass around.
        if name.startswith("/") or ".." in PurePosixPath(name).parts:
            raise DamagedArtifactError(f"the artifact name {name!r} leads outside {self.url}")
        return f"{self._root}/{name}"
