"""What SearXNG and Brave are sent, and how their replies are read."""

import html
import re
from collections.abc import Iterable
from typing import Any

from rollbook.search.passages import MAX_PASSAGE_CHARACTERS, MAX_TITLE_CHARACTERS
from rollbook.search.settings import KEY_VARIABLE, api_key
from rollbook.v1.search_pb2 import Hit

BRAVE_URL = "https://api.search.brave.com"

_BRAVE_MAX_WORDS = 50
_MAX_URL_CHARACTERS = 2000
# site:, !bang, :language, <timeout, "phrase", wild*, a|b and (groups).
_SYNTAX = re.compile(r'[:!<>"\u201c\u201d*|()\x00-\x1f]')
_OPERATORS = ("AND", "OR", "NOT")


class NoEngineAnsweredError(Exception):
    pass


def plain_words(query: str) -> str:
    """The query, less whatever a search engine would obey."""
    words = (word.lstrip("+-~?") for word in _SYNTAX.sub(" ", query).split())
    return " ".join(word.lower() if word in _OPERATORS else word for word in words if word)


class Searxng:
    advice = "check search.url, and that json is among search.formats in the server's settings.yml"

    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/").removesuffix("/search") + "/search"
        self.headers: dict[str, str] = {}

    def parameters(self, words: str, limit: int) -> dict[str, str]:
        return {"q": words, "format": "json"}

    def hits(self, reply: Any) -> list[Hit]:
        # SearXNG answers 200 even when every engine behind it has refused.
        if not reply["results"] and reply.get("unresponsive_engines"):
            raise NoEngineAnsweredError
        return _ranked((item.get("title"), item.get("content"), item.get("url")) for item in reply["results"])


class Brave:
    advice = f"check the key in {KEY_VARIABLE}, and its plan"

    def __init__(self, url: str) -> None:
        self.url = (url or BRAVE_URL).rstrip("/") + "/res/v1/web/search"
        self.headers = {"X-Subscription-Token": api_key()}

    def parameters(self, words: str, limit: int) -> dict[str, str]:
        return {
            "q": " ".join(words.split()[:_BRAVE_MAX_WORDS]),
            "count": str(limit),
            "result_filter": "web",
            "text_decorations": "false",
        }

    def hits(self, reply: Any) -> list[Hit]:
        if reply["type"] != "search":
            raise ValueError
        # "web" is left out when nothing matched.
        items = reply["web"]["results"] if reply.get("web") else []
        return _ranked(
            (html.unescape(item["title"]), html.unescape(item.get("description") or ""), item["url"])
            for item in items
        )


def _ranked(results: Iterable[tuple[str | None, str | None, str | None]]) -> list[Hit]:
    """The APIs share no scale, so a hit's score is one over its rank."""
    return [
        Hit(
            title=_clean(title, MAX_TITLE_CHARACTERS),
            text=_clean(text, MAX_PASSAGE_CHARACTERS),
            source=_clean(url, _MAX_URL_CHARACTERS),
            score=1 / rank,
        )
        for rank, (title, text, url) in enumerate(results, 1)
    ]


def _clean(text: str | None, limit: int) -> str:
    """A snippet may be cut in the middle of a surrogate pair."""
    return (text or "")[:limit].encode(errors="replace").decode()
