"""The seccomp filter that every child runs under."""

import errno
import functools
import os

from rollbook.sandbox.faults import SandboxError

# Nothing here can wait, so a program either uses CPU time or ends.
_ALLOWED = """
    brk mmap mremap munmap mprotect madvise read write lseek fstat close close_range
    getrandom clock_gettime gettimeofday rt_sigreturn exit exit_group
"""
# The interpreter and the C library try these by themselves, and carry on when refused.
_REFUSED = """
    open openat stat lstat newfstatat statx access faccessat readlink readlinkat getcwd ioctl fcntl
    sysinfo getpid
"""
_FUTEX_WAKE_PRIVATE = 129


@functools.cache
def syscall_filter() -> bytes:
    """A BPF program under which any other call, or a call of another architecture, kills the process."""
    try:
        import pyseccomp
    except (ImportError, OSError, RuntimeError) as error:
        raise SandboxError(
            f"Programs cannot be isolated: {error}. The sandbox needs Linux and libseccomp (package libseccomp2)."
        ) from error
    rules = pyseccomp.SyscallFilter(pyseccomp.KILL_PROCESS)
    rules.set_attr(pyseccomp.Attr.ACT_BADARCH, pyseccomp.KILL_PROCESS)
    for action, names in ((pyseccomp.ALLOW, _ALLOWED), (pyseccomp.ERRNO(errno.EPERM), _REFUSED)):
        for name in names.split():
            rules.add_rule(action, name)
    rules.add_rule(pyseccomp.ALLOW, "futex", pyseccomp.Arg(1, pyseccomp.EQ, _FUTEX_WAKE_PRIVATE))
    with open(os.memfd_create("filter"), "w+b") as file:
        rules.export_bpf(file)
        file.seek(0)
        return file.read()
