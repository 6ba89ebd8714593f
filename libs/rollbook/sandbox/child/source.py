"""Compiles a program and checks it before any of it runs."""

from __future__ import annotations

import _ast

from rollbook.sandbox.child.protocol import finish

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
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


def compile_program(text: str, check_import: Callable[[str], None], strict: bool) -> CodeType:
    source: object = text
    # Building a tree costs more than a small program takes to run, and a keyword has only one spelling.
    if "import" in text or "try" in text or "with" in text:
        source = tree = parse(text, "exec", "syntax")
        for node in list(walk(tree)):
            for module in _imported_by(node):
                check_import(module)
            _make_memory_errors_fatal(node)
    code: CodeType = build(source, "exec", "syntax")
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


def check_names(code: CodeType) -> None:
    for name in names_in(code):
        if name in _INTERNALS:
            finish("forbidden", f"{name} is not allowed")


def names_in(code: CodeType) -> list[str]:
    """The globals and attributes that the code mentions, in its functions and comprehensions too."""
    names = list(code.co_names)
    for constant in code.co_consts:
        if type(constant) is type(code):
            names += names_in(constant)
    return names


def _imported_by(node: _ast.AST) -> list[str]:
    if isinstance(node, _ast.ImportFrom):
        return ["." * node.level + (node.module or "")]
    return [alias.name for alias in node.names] if isinstance(node, _ast.Import) else []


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
        while len(node.items) > 1:  # an earlier item could suppress an error in a later one
            inner = type(node)([node.items.pop()], node.body, lineno=node.lineno, col_offset=0)
            node.body = _watched([inner])


def _watched(body: list[_ast.stmt]) -> list[_ast.stmt]:
    """Wraps statements as `try: ...` / `except: <out of memory>(); raise`."""
    at: dict[str, Any] = {"lineno": body[0].lineno, "col_offset": 0}
    check = _ast.Expr(_ast.Call(_ast.Name(OUT_OF_MEMORY, _ast.Load(), **at), [], [], **at), **at)
    handler = _ast.ExceptHandler(None, None, [check, _ast.Raise(None, None, **at)], **at)
    return [_ast.Try(body, [handler], [], [], **at)]
