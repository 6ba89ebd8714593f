"""A run's `[search]` table, and the limits of the search tool."""

import os
from pathlib import Path
from typing import Literal, Self
from urllib.parse import urlsplit

from pydantic import ConfigDict, Field, model_validator

from rollbook.errors import RollbookError
from rollbook.search.manifest import read_manifest
from rollbook.settings import Settings
from rollbook.web import is_web_address, may_hold_a_secret

MAX_QUERY_CHARACTERS = 250
MAX_RESULTS = 10
KEY_VARIABLE = "ROLLBOOK_SEARCH_API_KEY"


class SearchSettings(Settings):
    model_config = ConfigDict(hide_input_in_errors=True)

    backend: Literal["index", "searxng", "brave"] = "index"
    index: str = ""
    """A directory written by `rollbook index`."""
    revision: str = ""
    """The digest of the index's passages. A run fills it in when it starts."""
    url: str = ""
    """The SearXNG server. For Brave, empty means Brave's own API."""
    timeout_seconds: float = Field(default=10, gt=0, le=600)
    """For one whole attempt at a web search."""
    retries: int = Field(default=3, ge=0, le=10)
    requests_per_second: float = Field(default=1, ge=0.01)
    """For each replica."""

    # On the whole table, since an error in one field would quote that field's value.
    @model_validator(mode="after")
    def _url_is_fit_to_log(self) -> Self:
        if not self.url:
            return self
        if may_hold_a_secret(self.url):
            raise ValueError(
                "url must hold no user name, password or query, since settings are logged. "
                f"An API key goes in {KEY_VARIABLE}"
            )
        if not is_web_address(self.url):
            raise ValueError("url must look like https://HOST[:PORT]")
        parts = urlsplit(self.url)
        local = parts.hostname in ("localhost", "127.0.0.1", "::1")
        if self.backend == "brave" and parts.scheme == "http" and not local:
            raise ValueError("url must start with https://, since the API key is sent there")
        return self

    def pinned(self) -> Self:
        """Checked, with a path that holds in any directory, and with the index's digest."""
        index = Path(self.index).expanduser().resolve()
        pinned = self.model_copy(update={"index": self.index and str(index)})
        pinned.check()
        return (
            pinned.model_copy(update={"revision": read_manifest(index).digest})
            if self.backend == "index"
            else pinned
        )

    def check(self) -> None:
        """Whether the backend has what it needs. Nothing is sent anywhere."""
        if self.backend == "brave":
            api_key()
        elif self.backend == "searxng":
            if not self.url:
                raise RollbookError("the searxng backend needs a server: set search.url=https://HOST")
        elif self.index:
            read_manifest(Path(self.index))
        else:
            raise RollbookError(
                "there is no index to search: run `rollbook index CORPUS --out DIR`, and set search.index=DIR"
            )


def api_key() -> str:
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if not key:
        raise RollbookError(f"the brave backend needs an API key: put it in {KEY_VARIABLE}")
    # The HTTP library would quote such a key in its error.
    if not (key.isascii() and key.isprintable()):
        raise RollbookError(f"{KEY_VARIABLE} holds a character that no API key has: copy the key again")
    return key
