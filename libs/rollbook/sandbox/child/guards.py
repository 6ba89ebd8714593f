"""The builtins and modules that a program sees.

These guards keep tasks pure and give an honest mistake a clear reason. They are not the security boundary:
that is the kernel's confinement.
"""

from __future__ import annotations

import builtins
import posix
import sys

from rollbook.sandbox.child.identity import StandIns
from rollbook.sandbox.child.internals import hide_internals, refusal
from rollbook.sandbox.child.protocol import NEEDS_LIBRARY, OUT_OF_MEMORY_EXIT, PROGRAM_MODULE, finish
from rollbook.sandbox.child.source import OUT_OF_MEMORY, check_names

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, ModuleType
    from typing import Any, NoReturn

_Module = type(sys)
_REFUSED_BUILTINS = ("breakpoint", "compile", "eval", "exec", "input", "open")
_REFUSED_EVENTS = (
    *("open", "os.", "ctypes.", "gc.", "marshal.", "code.", "builtins.input"),
    *("sys.set", "sys.addaudithook", "sys._current"),
)
# The clocks need no system call, so the kernel cannot refuse them. `_imp` could load them again.
_CLOCK_MODULES = ("time", "_imp")


class Guards:
    def __init__(self, modules: tuple[str, ...], complete: bool, strict: bool, hash_seed: int) -> None:
        self._allowed = frozenset([*modules, "__future__"])
        self._complete = complete
        self.strict = strict
        self.builtins = {name: value for name, value in vars(builtins).items() if name[:2] != "__"}
        self.builtins |= {
            "__build_class__": builtins.__build_class__,
            "__import__": self._import,
            "exit": sys.exit,
            "quit": sys.exit,
            OUT_OF_MEMORY: stop_if_out_of_memory,
        }
        self._views: dict[str, ModuleType] = {}
        if strict:
            self._restrict(StandIns(hash_seed))

    def arm(self) -> None:
        """Watches for what a program reaches by a way round the other guards."""
        if self.strict:
            sys.addaudithook(_audit)

    def allowed_module(self, name: str) -> ModuleType | None:
        if name not in self._allowed and name in sys.stdlib_module_names and not self._complete:
            finish(NEEDS_LIBRARY)
        return self._import(name) if name in self._allowed else None

    def check_import(self, name: str) -> None:
        if name.partition(".")[0] not in self._allowed:
            finish("forbidden" if self._complete else NEEDS_LIBRARY, f"module {name} is not allowed")

    def _restrict(self, stand_ins: StandIns) -> None:
        hide_internals()
        stand_ins.replace_object_defaults()
        self.builtins |= {name: refusal(f"{name}()") for name in _REFUSED_BUILTINS}
        self.builtins |= {"hash": stand_ins.hash, "id": stand_ins.id}
        for name in list(sys.modules):
            if name.partition(".")[0] in self._allowed:
                self._views[name] = _public_view(sys.modules[name])
        for name, view in self._views.items():
            package, _, leaf = name.rpartition(".")
            if package and leaf[0] != "_":
                setattr(self._views[package], leaf, view)
        if "typing" in sys.modules:
            vars(sys.modules["typing"])["eval"] = _eval_in_program
        for name in _CLOCK_MODULES:
            if name in sys.modules and name not in self._allowed:
                _disable(sys.modules[name])

    def _import(
        self, name: str, _globals: object = None, _locals: object = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType | None:
        if type(fromlist) is list and not fromlist:
            # C code importing for itself. It ignores the result and reads sys.modules.
            __import__(name)
            if self.strict:
                return None
        else:
            self.check_import("." * level + name)
        if not self.strict:
            return __import__(name, fromlist=fromlist)
        if name not in self._views:
            if not self._complete:
                finish(NEEDS_LIBRARY)
            raise ModuleNotFoundError(f"No module named {name!r}")
        return self._views[name if fromlist else name.partition(".")[0]]


def _public_view(module: ModuleType) -> ModuleType:
    """A copy of the module without its private names and the modules that it imported."""
    view = _Module(module.__name__)
    names = {name for name in vars(module) if name[0] != "_"}
    for name in sorted(names.union(getattr(module, "__all__", ()))):
        value = getattr(module, name)
        if not isinstance(value, _Module):
            setattr(view, name, value)
    if hasattr(module, "__all__"):
        vars(view)["__all__"] = [name for name in module.__all__ if name in vars(view)]

    def missing(name: str) -> NoReturn:
        if name[:2] != "__" and name in vars(module):
            finish("forbidden", f"{module.__name__}.{name} is not allowed")
        raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")

    vars(view)["__getattr__"] = missing
    return view


def _disable(module: ModuleType) -> None:
    for name, value in list(vars(module).items()):
        if type(value) is type(len) and not name.endswith(("_lock", "lock_held")):
            setattr(module, name, refusal(f"{module.__name__}.{name}()"))


def _eval_in_program(annotation: CodeType, *_: object) -> Any:
    """typing would evaluate a quoted annotation in any module that the program cares to name."""
    return eval(annotation, vars(sys.modules[PROGRAM_MODULE]))


def stop_if_out_of_memory() -> None:
    if isinstance(sys.exception(), MemoryError):
        posix._exit(OUT_OF_MEMORY_EXIT)


def _audit(event: str, args: tuple[Any, ...]) -> None:
    # To quote a line with a syntax error, the compiler tries to open a file such as "<program>".
    if event == "exec":
        check_names(args[0])  # typing and dataclasses run text that a program can choose
    elif event.startswith(_REFUSED_EVENTS) and not (event == "open" and str(args[0]).startswith("<")):
        finish("forbidden", f"{event} is not allowed")
