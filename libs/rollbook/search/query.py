"""What may be asked of the search tool, and how it says that it could not answer."""

from rollbook.errors import BadRequestError, RollbookError
from rollbook.search.settings import MAX_QUERY_CHARACTERS


class SearchUnavailableError(RollbookError):
    """The backend failed. That says nothing about the query."""


def check_query(query: str) -> None:
    if not query.strip():
        raise BadRequestError("the query is empty: give some words to search for")
    if len(query) > MAX_QUERY_CHARACTERS:
        raise BadRequestError(f"the query has {len(query)} characters: shorten it to {MAX_QUERY_CHARACTERS}")
