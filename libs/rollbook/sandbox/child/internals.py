"""Closes the paths from ordinary objects to the interpreter's modules and frames.

An attribute can be read in many ways: getattr, attrgetter, a format string, a class pattern. So the attribute
itself is replaced, on its built-in type.
"""

from __future__ import annotations

import gc
import sys

from rollbook.sandbox.child.protocol import PROGRAM_MODULE, finish

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

# Specialised bytecode may still point at a replaced attribute without owning it.
_replaced: list[object] = []


def replace_attributes(kind: type, **attributes: object) -> None:
    (namespace,) = gc.get_referents(vars(kind))
    _replaced.extend(namespace[name] for name in attributes)
    namespace.update(attributes)
    sys._clear_type_cache()


def refusal(what: str) -> Callable[..., NoReturn]:
    return lambda *args, **kwargs: finish("forbidden", f"{what} is not allowed")


def hide_internals() -> None:
    function_type, builtin_type = type(hide_internals), type(len)
    globals_of, owner_of = vars(function_type)["__globals__"], vars(builtin_type)["__self__"]
    subclasses_of = vars(type)["__subclasses__"]

    def own_globals(function: object) -> Any:
        namespace = globals_of.__get__(function)
        return namespace if namespace is vars(sys.modules[PROGRAM_MODULE]) else {}

    def owner(method: object) -> object:
        found = owner_of.__get__(method)
        return None if type(found) is type(sys) else found

    def subclasses(kind: type) -> Any:
        is_abstract = "_abc_impl" in vars(kind)  # isinstance walks the subclasses of these
        return subclasses_of(kind) if is_abstract else finish("forbidden", "__subclasses__ is not allowed")

    replace_attributes(function_type, __globals__=property(own_globals))
    replace_attributes(builtin_type, __self__=property(owner))
    replace_attributes(type, __subclasses__=subclasses)
    refused = {
        "__builtins__": function_type,
        "__closure__": function_type,
        **{f"{prefix}_frame": kind for prefix, kind in _frame_holders().items()},
    }
    for name, kind in refused.items():
        replace_attributes(kind, **{name: property(refusal(name))})


def _frame_holders() -> dict[str, type]:
    async def coroutine() -> None: ...

    async def async_generator() -> Any:
        yield

    started = coroutine()
    started.close()
    try:
        raise LookupError
    except LookupError as error:
        traceback = type(error.__traceback__)
    return {"gi": type(x for x in ""), "cr": type(started), "ag": type(async_generator()), "tb": traceback}
