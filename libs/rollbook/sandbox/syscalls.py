"""The seccomp filter that every child runs under."""

import errno
import functools
import mmap
import os

from rollbook.sandbox.faults import SandboxError

# Nothing here can wait, so a program either uses CPU time or ends.
_ALLOWED = "brk mremap munmap read write lseek fstat close rt_sigreturn exit exit_group"
_ALLOWED_UNLESS_STRICT = "getrandom clock_gettime gettimeofday"
# The interpreter and the C library try these by themselves, and carry on when refused.
_REFUSED = """
    open openat stat lstat newfstatat statx access faccessat readlink readlinkat getcwd ioctl fcntl
    sysinfo getpid madvise mprotect
"""
_FUTEX_WAKE_PRIVATE = 129


@functools.cache
def syscall_filter(strict: bool) -> bytes:
    """A BPF program under which any other call, or a call of another architecture, kills the process."""
    try:
        import pyseccomp
    except (ImportError, OSError, RuntimeError) as error:
        raise SandboxError(
            f"Programs cannot be isolated: {error}. Install libseccomp (on Debian, libseccomp2)."
        ) from error
    rules = pyseccomp.SyscallFilter(pyseccomp.KILL_PROCESS)
    rules.set_attr(pyseccomp.Attr.ACT_BADARCH, pyseccomp.KILL_PROCESS)
    allowed = _ALLOWED if strict else f"{_ALLOWED} {_ALLOWED_UNLESS_STRICT}"
    for action, names in ((pyseccomp.ALLOW, allowed), (pyseccomp.ERRNO(errno.EPERM), _REFUSED)):
        for name in names.split():
            rules.add_rule(action, name)
    rules.add_rule(pyseccomp.ALLOW, "futex", pyseccomp.Arg(1, pyseccomp.EQ, _FUTEX_WAKE_PRIVATE))
    # Private memory only: a mapping of the report file could rewrite what the child wrote first.
    private = pyseccomp.Arg(3, pyseccomp.MASKED_EQ, mmap.MAP_ANONYMOUS | mmap.MAP_SHARED, mmap.MAP_ANONYMOUS)
    rules.add_rule(pyseccomp.ALLOW, "mmap", private)
    with os.fdopen(os.memfd_create("filter"), "w+b") as file:
        rules.export_bpf(file)
        file.seek(0)
        return file.read()
