"""Compiles a program and checks it before any of it runs."""

from __future__ import annotations

import _ast

from rollbook.sandbox.child.protocol import NEEDS_LIBRARY, finish

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import CodeType
    from typing import Any

# Not an identifier, so a program cannot shadow it.
OUT_OF_MEMORY = "<out of memory>"
# Each leads from an ordinary object to the interpreter's modules, frames or code.
_INTERNALS = frozenset(
    """
    __builtins__ __closure__ __code__ __globals__ __import__ __loader__ __self__ __spec__ __subclasses__
    ag_code ag_frame cr_code cr_frame gi_code gi_frame tb_frame f_builtins f_globals f_locals
    """.split()  # noqa: SIM905
)


def compile_program(text: str, modules: frozenset[str] | None, strict: bool) -> CodeType:
    # Building a tree costs more than a small program takes to run, and a keyword has only one spelling.
    if "import" in text or "try" in text or "with" in text:
        tree = parse(text, "exec", "syntax")
        for node in list(walk(tree)):
            _check_imports(node, modules)
            _make_memory_errors_fatal(node)
        code = build(tree, "exec", "syntax")
    else:
        code = build(text, "exec", "syntax")
    if strict:
        check_names(code)
    return code


def parse(text: str, mode: str, reason: str) -> Any:
    return build(text, mode, reason, _ast.PyCF_ONLY_AST)


def build(source: Any, mode: str, reason: str, flags: int = 0) -> Any:
    """Compiles, or ends the run with `reason`."""
    try:
        return compile(source, "<program>", mode, flags, dont_inherit=True)
    except SyntaxError as error:
        finish(reason, f"line {error.lineno}: {error.msg}")
    except ValueError as error:
        finish(reason, str(error))
    except (MemoryError, RecursionError):
        finish(reason, "nested too deeply")


def walk(tree: _ast.AST) -> Iterator[_ast.AST]:
    pending: list[object] = [tree]
    while pending:
        node = pending.pop()
        if isinstance(node, list):
            pending += reversed(node)
        elif isinstance(node, _ast.AST):
            yield node
            pending += [getattr(node, field, None) for field in reversed(node._fields)]


def check_import(name: str, modules: frozenset[str] | None) -> None:
    if modules is None:
        finish(NEEDS_LIBRARY)
    if name.partition(".")[0] not in modules:
        finish("forbidden", f"module {name} is not allowed")


def check_attribute(name: str) -> None:
    # A subclass of str could hash as one name and look up another.
    if type(name) is not str and isinstance(name, str):
        name = str.__str__(name)
    if name in _INTERNALS:
        finish("forbidden", f"{name} is not allowed")


def check_names(code: CodeType) -> None:
    for name in code.co_names:
        check_attribute(name)
    for constant in code.co_consts:
        if type(constant) is type(code):
            check_names(constant)


def _check_imports(node: _ast.AST, modules: frozenset[str] | None) -> None:
    if isinstance(node, _ast.Import):
        for alias in node.names:
            check_import(alias.name, modules)
    elif isinstance(node, _ast.ImportFrom):
        check_import("." * node.level + (node.module or ""), modules)


def _make_memory_errors_fatal(node: _ast.AST) -> None:
    """A program that survived a MemoryError would compute its result from the machine's limits."""
    if isinstance(node, _ast.Try | _ast.TryStar):
        node.body = _watched(node.body)
        if node.finalbody:  # a `return` there discards an error raised in a handler or an `else`
            for handler in node.handlers:
                handler.body = _watched(handler.body)
            node.orelse = node.orelse and _watched(node.orelse)
    elif isinstance(node, _ast.With | _ast.AsyncWith):
        node.body = _watched(node.body)


def _watched(body: list[_ast.stmt]) -> list[_ast.stmt]:
    """Wraps statements as `try: ...` / `except: <out of memory>(); raise`."""
    at: dict[str, Any] = {"lineno": body[0].lineno, "col_offset": 0}
    check = _ast.Expr(_ast.Call(_ast.Name(OUT_OF_MEMORY, _ast.Load(), **at), [], [], **at), **at)
    handler = _ast.ExceptHandler(None, None, [check, _ast.Raise(None, None, **at)], **at)
    return [_ast.Try(body, [handler], [], [], **at)]
