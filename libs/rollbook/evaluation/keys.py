"""Which variable holds each endpoint's key, so that no server is sent another's."""

import os
from collections.abc import Mapping

from rollbook.errors import RollbookError
from rollbook.judging.settings import API_KEY_VARIABLE


def key_variables(endpoints: Mapping[str, str]) -> dict[str, str]:
    """By role. The common key serves only where every role has the same endpoint."""
    own = {role: f"ROLLBOOK_{role.upper()}_API_KEY" for role, url in endpoints.items() if url}
    if len({endpoints[role].rstrip("/") for role in own}) < 2:
        return {role: name if name in os.environ else API_KEY_VARIABLE for role, name in own.items()}
    if os.environ.get(API_KEY_VARIABLE) and os.environ.keys().isdisjoint(own.values()):
        raise RollbookError(
            f"these endpoints differ, and {API_KEY_VARIABLE} may be any one's key: "
            f"set {' or '.join(own.values())} for each that needs a key, or else unset it"
        )
    return own
