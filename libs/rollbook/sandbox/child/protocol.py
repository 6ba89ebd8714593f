"""What the executor and a child agree on.

A report is STARTED, a reason (empty for success), a line break and a text. The child writes STARTED once it
is confined and before it looks at the program, so a report without it is the executor's fault.
"""

from __future__ import annotations

import posix

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

STARTED = b"+"
# Not a verdict: the child met an import that its server left out, and the job belongs on a larger server.
NEEDS_LIBRARY = "needs_library"
# Reported as an exit code, since writing a report would need memory.
OUT_OF_MEMORY_EXIT = 12
PROGRAM_MODULE = "program"
REPORT_FD = 3
MAX_DETAIL = 300
MAX_DEPTH = 100
MAX_INT_BITS = 166_000  # about 50,000 digits; division and conversion to text are quadratic


def finish(reason: str, text: str = "") -> NoReturn:
    """Reports and ends the process at once, so that no handler in the program can intervene."""
    if reason:
        text = text[:MAX_DETAIL]
    posix.write(REPORT_FD, f"{reason}\n{text}".encode(errors="backslashreplace"))
    posix._exit(0)
