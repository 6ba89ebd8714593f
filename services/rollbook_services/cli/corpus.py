"""`rollbook index` and `rollbook search`."""

import json
import os
from pathlib import Path
from typing import Annotated

import typer

from rollbook.errors import RollbookError
from rollbook.printable import one_line


def index(
    corpus: Annotated[
        Path, typer.Argument(help="A folder of text or Markdown, or JSON, JSON Lines, CSV, TSV or Parquet.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="New, empty, or an index to replace.")],
    text_field: Annotated[
        str | None, typer.Option(help="Default: text, content, contents, body or document.")
    ] = None,
    title_field: Annotated[str | None, typer.Option(help="Default: title.")] = None,
) -> None:
    """Build a search index over a corpus."""
    from rollbook.documents import Skipped
    from rollbook.search.build import build_index

    skipped = Skipped()
    try:
        built = build_index(corpus, out, text_field=text_field, title_field=title_field, on_skip=skipped)
    finally:
        for line in skipped.lines():
            typer.echo(one_line(line), err=True)
    print(one_line(f"indexed {built.documents} documents as {built.passages} passages in {out}"))


def search(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="An index.")],
    query: Annotated[str, typer.Argument(help="Plain text. Put -- before one that starts with a hyphen.")],
    limit: Annotated[int, typer.Option(min=1, max=1000, help="The most hits to show.")] = 10,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON list of hits.")] = False,
) -> None:
    """Show the passages that best match a query."""
    from rollbook.search.index import Index

    if not query.strip():
        raise RollbookError("the query is empty: give some words to search for")
    hits = Index(directory).search(os.fsencode(query).decode(errors="replace"), limit)
    if as_json:
        fields = ("title", "text", "score", "source")
        print(json.dumps([{name: getattr(hit, name) for name in fields} for hit in hits], indent=2))
        return
    for rank, hit in enumerate(hits, 1):
        print(one_line(f"{rank}. {hit.title} ({hit.source}, score {hit.score:.2f})"))
        print(f"   {one_line(hit.text)}\n")
    if not hits:
        typer.echo("nothing matches", err=True)
