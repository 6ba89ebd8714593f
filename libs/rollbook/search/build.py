"""Writing an index. It appears whole or not at all, and the one before it works until then."""

import re
import secrets
import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import tantivy
import xxhash

from rollbook.documents import Document, read_documents
from rollbook.errors import RollbookError, StorageError
from rollbook.files import exclusively, replace_text, sync
from rollbook.search.index import ANALYZER, SCHEMA
from rollbook.search.manifest import MANIFEST, Manifest, read_manifest
from rollbook.search.passages import MAX_TITLE_CHARACTERS, passages
from rollbook.search.terms import analyzer, spaced
from rollbook.v1.search_pb2 import Hit

_WRITER_BYTES = 64 << 20
_DRAFT = ".rollbook-draft"
_FOLDER = re.compile(r"passages-[0-9a-f]{16}")


def build_index(
    corpus: Path,
    out: Path,
    *,
    text_field: str | None = None,
    title_field: str | None = None,
    on_skip: Callable[[str, str], None] | None = None,
) -> Manifest:
    """`out` is new, empty, or an earlier index, which is replaced. Other files in it are kept."""
    _require_ours(out)
    documents = read_documents(corpus, text_field=text_field, title_field=title_field, on_skip=on_skip)
    created = not out.exists()
    try:
        out.mkdir(parents=True, exist_ok=True)
        with exclusively(out, f"another `rollbook index` is writing {out}: wait for it"):
            return _replace(out, documents, corpus)
    except OSError as error:
        raise StorageError(f"cannot write to {out}: {error.strerror or error}") from None
    finally:
        if created:
            with suppress(OSError):
                out.rmdir()


def _require_ours(out: Path) -> None:
    if (out / MANIFEST).exists():
        read_manifest(out)
    elif out.exists() and not (
        out.is_dir() and all(entry.name == _DRAFT or _FOLDER.fullmatch(entry.name) for entry in out.iterdir())
    ):
        raise RollbookError(f"{out} exists and is neither an index nor empty: choose another --out")


def _replace(out: Path, documents: Iterable[Document], corpus: Path) -> Manifest:
    draft = out / _DRAFT
    shutil.rmtree(draft, ignore_errors=True)
    folder = draft / f"passages-{secrets.token_hex(8)}"
    folder.mkdir(parents=True)
    try:
        manifest = _write(documents, folder)
        if not manifest.passages:
            raise RollbookError(
                f"{corpus} holds no documents: add text, Markdown or a table with a text field"
            )
        folder.rename(out / folder.name)
        sync(out)
        replace_text(out / MANIFEST, manifest.to_json(), draft / MANIFEST)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    for entry in out.iterdir():
        if _FOLDER.fullmatch(entry.name) and entry.name != folder.name:
            shutil.rmtree(entry, ignore_errors=True)
    return manifest


def _write(documents: Iterable[Document], folder: Path) -> Manifest:
    digest = xxhash.xxh3_128()
    document_count = passage_count = 0
    try:
        index = tantivy.Index(SCHEMA, str(folder))
        index.register_tokenizer(ANALYZER, analyzer())
        # One thread, so that the same corpus gives the same segments.
        writer = index.writer(_WRITER_BYTES, num_threads=1)
        try:
            for document in documents:
                document_count += 1
                title = document.title[:MAX_TITLE_CHARACTERS]
                for text in passages(document.text):
                    entry = tantivy.Document()
                    entry.add_unsigned("number", passage_count)
                    # A title says more about a passage than any of its sentences, so it counts twice.
                    entry.add_text("terms", spaced(f"{title} {title} {text}"))
                    hit = Hit(title=title, text=text, source=document.source).SerializeToString()
                    entry.add_bytes("hit", hit)
                    digest.update(hit)
                    writer.add_document(entry)
                    passage_count += 1
            writer.commit()
        finally:
            writer.wait_merging_threads()
    except ValueError as error:  # What tantivy makes of a full disk.
        raise OSError(str(error)) from None
    return Manifest(document_count, passage_count, digest.hexdigest(), folder.name)
