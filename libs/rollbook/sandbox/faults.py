"""The sandbox's own failures, which are never verdicts."""

from rollbook.errors import RollbookError


class SandboxError(RollbookError):
    """The sandbox could not run a job. This says nothing about the program, and a later try may work."""
