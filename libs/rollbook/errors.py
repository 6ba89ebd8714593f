"""Errors that reach the user as one line."""


class RollbookError(Exception):
    """A problem that the user can act on. The message is one line that names the cause and the fix."""

    exit_code = 1


class BadRequestError(RollbookError):
    """The request itself is at fault, so trying it again cannot help."""

    reason = "bad_request"


class PromptTooLongError(BadRequestError):
    """The prompt does not fit, even without its examples."""

    reason = "prompt_too_long"


class BusUnreachableError(RollbookError):
    """Its own exit code (EX_TEMPFAIL) tells a supervisor that starting again may help."""

    exit_code = 75


class StorageError(RollbookError):
    """The disk or the bus refused a write. Nothing that was recorded earlier is lost."""
