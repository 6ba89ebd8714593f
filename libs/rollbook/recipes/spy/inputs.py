"""The documents that games are played on: the user's, or made-up ones."""

import logging
from itertools import islice
from pathlib import Path
from random import Random

from rollbook.documents import Skipped, read_documents
from rollbook.errors import RollbookError
from rollbook.printable import one_line
from rollbook.recipes.recipe import Row
from rollbook.recipes.spy.settings import SpySettings
from rollbook.recipes.spy.tasks import WORD

FEWEST_WORDS = 5

logger = logging.getLogger(__name__)


def load_documents(settings: SpySettings) -> list[Row]:
    if settings.documents:
        return _read(Path(settings.documents).expanduser(), settings)
    if not (count := settings.generated_documents):
        raise RollbookError("set recipe.documents to a folder of documents, or to one file")
    logger.warning("playing on %d generated documents: set recipe.documents to use your own", count)
    return [_row(_generated(n), f"generated:{n + 1}", settings.document_chars) for n in range(count)]


def _read(path: Path, settings: SpySettings) -> list[Row]:
    skipped, rows = Skipped(), []
    for document in read_documents(path, text_field=settings.text_field or None, on_skip=skipped):
        row = _row(document.text, document.source, settings.document_chars)
        if len(list(islice(WORD.finditer(row["text"]), FEWEST_WORDS))) < FEWEST_WORDS:
            skipped(document.source, f"fewer than {FEWEST_WORDS} words")
        else:
            rows.append(row)
    notes = skipped.lines()
    if not rows:
        problem = "; ".join([f"{path} holds no document to play on", *notes])
        raise RollbookError(one_line(f"{problem}. Set recipe.documents to longer texts"))
    if cut := sum(row["cut_chars"] > 0 for row in rows):
        notes.append(f"cut {cut} of {len(rows)} documents to recipe.document_chars={settings.document_chars}")
    for note in notes:
        logger.warning("%s", one_line(f"{path}: {note}"))
    return rows


def _row(text: str, source: str, limit: int) -> Row:
    """A text that is too long keeps the whole words within its first `limit` characters."""
    end = len(text)
    if end > limit:
        end = max(
            (word.end() for word in WORD.finditer(text, 0, limit + 1) if word.end() <= limit), default=0
        )
    return {"text": text[:end], "source": source, "cut_chars": len(text) - end}


def _generated(number: int) -> str:
    """A few sentences with names, events and amounts, so that they suit every task."""
    random = Random(number)

    def any_of(words: str) -> str:
        return random.choice(words.split())

    worker = any_of("baker potter sailor weaver farmer miller painter carpenter")
    goods = any_of("lanterns baskets blankets clocks kettles maps ropes candles")
    place = any_of("harbour market castle island village mill bridge lighthouse")
    trouble = any_of("storm flood fire thief landslide goat")
    buyer = any_of("teacher doctor captain shepherd judge fiddler")
    wish = any_of("boat horse roof garden telescope piano")
    return (
        f"On {any_of('Monday Tuesday Wednesday Thursday Friday')} a {worker} took {random.randint(20, 90)} "
        f"{goods} to the {place}. On the way, {random.randint(2, 15)} of them were lost to a {trouble}. "
        f"A {buyer} bought the rest for {random.randint(2, 9)} coins each. "
        f"The {worker} spent the money on a new {wish}."
    )
