"""What the clients of web APIs share."""

import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from urllib.parse import urlsplit


def may_hold_a_secret(url: str) -> bool:
    """Settings are logged, so a URL in them may have no credentials or query."""
    return any(mark in url for mark in "@?#")


def is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        has_address = bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return has_address and parts.scheme in ("http", "https") and url.isprintable() and " " not in url


def seconds_asked(retry_after: str) -> float:
    """The header holds seconds or a date."""
    with suppress(ValueError):
        return max(0.0, float(retry_after))
    with suppress(ValueError, OverflowError):
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    return 0.0
