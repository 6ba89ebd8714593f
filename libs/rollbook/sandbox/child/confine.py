"""The limits that the kernel enforces on a child. They hold whatever the program does to the interpreter."""

import _ctypes
import _signal  # type: ignore[import-not-found]
import posix
import resource

_PRCTL_OPTIONS = {"pdeathsig": 1, "dumpable": 4, "seccomp": 22, "no_new_privs": 38}
_SECCOMP_MODE_FILTER = 2
_BPF_INSTRUCTION_BYTES = 8


class _Function(_ctypes.CFuncPtr):
    _flags_ = _ctypes.FUNCFLAG_CDECL | _ctypes.FUNCFLAG_USE_ERRNO


class _Short(_ctypes._SimpleCData):  # type: ignore[type-arg]
    _type_ = "H"


class _Bytes(_ctypes._SimpleCData):  # type: ignore[type-arg]
    _type_ = "z"


class _FilterProgram(_ctypes.Structure):
    _fields_ = (("length", _Short), ("instructions", _Bytes))


class Confinement:
    """Made once in the fork server, so that a child has only the system calls left to make."""

    def __init__(self, syscall_filter: bytes) -> None:
        self._prctl = _Function(_ctypes.dlsym(_ctypes.dlopen(None), "prctl"))  # type: ignore[arg-type]
        self._filter = _ctypes.byref(
            _FilterProgram(len(syscall_filter) // _BPF_INSTRUCTION_BYTES, syscall_filter)
        )
        with open("/proc/self/statm", "rb") as statm:  # noqa: PTH123
            self._own_bytes = int(statm.read().split()[0]) * resource.getpagesize()
        self.die_with_parent()
        self._control("no_new_privs", 1)
        self._control("dumpable", 0)

    def die_with_parent(self) -> None:
        self._control("pdeathsig", _signal.SIGKILL)

    def enter(self, cpu_seconds: float, memory_mb: int, file_bytes: int) -> None:
        address_space = self._own_bytes + (memory_mb << 20)
        resource.setrlimit(resource.RLIMIT_AS, (address_space, address_space))
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_bytes, file_bytes))
        # SIGPROF kills, and the filter leaves no way to catch it, block it or reset the timer.
        _signal.setitimer(_signal.ITIMER_PROF, cpu_seconds)
        self._control("seccomp", _SECCOMP_MODE_FILTER, self._filter)

    def _control(self, option: str, value: int, pointer: object = None) -> None:
        if self._prctl(_PRCTL_OPTIONS[option], value, pointer, None, None):
            raise OSError(f"the kernel refused {option} ({posix.strerror(_ctypes.get_errno())})")
