"""Turns the text of an argument list into arguments."""

from __future__ import annotations

import _ast
import builtins
import sys

from rollbook.sandbox.child.encode import Encoder, UnfitError
from rollbook.sandbox.child.protocol import PROGRAM_MODULE, finish
from rollbook.sandbox.child.source import build, check_names, names_in, parse, walk

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

    from rollbook.sandbox.child.guards import Guards

    Bound = tuple[tuple[Any, ...], dict[str, Any]]

_COLLECT = "<arguments>"
_BUILTIN_CONSTRUCTORS = """
    bool bytearray bytes complex dict enumerate float frozenset int list range reversed set slice str
    tuple zip
"""
_HOME_OF = {
    **dict.fromkeys(_BUILTIN_CONSTRUCTORS.split(), "builtins"),
    **dict.fromkeys(("Counter", "OrderedDict", "defaultdict", "deque"), "collections"),
    "Decimal": "decimal",
    "Fraction": "fractions",
    "inf": "math",
    "nan": "math",
}
_DATA_SYNTAX = (
    *(_ast.Constant, _ast.List, _ast.Tuple, _ast.Set, _ast.Dict, _ast.Starred, _ast.keyword, _ast.Load),
    *(_ast.UnaryOp, _ast.BinOp, _ast.BoolOp, _ast.Compare, _ast.Subscript, _ast.Slice),
    *(_ast.unaryop, _ast.operator, _ast.boolop, _ast.cmpop, _ast.Call, _ast.Name, _ast.Attribute),
)


class Arguments:
    """With `data_only`, the text may build data and nothing else, as an abduction answer must."""

    def __init__(self, text: str, data_only: bool, guards: Guards) -> None:
        self._guards = guards
        reason = "malformed" if data_only else "syntax"
        tree = parse(f"f({text}\n)", "eval", reason)
        self._call = tree.body
        # Text that closes the call leaves some other expression at the top.
        if type(self._call) is not _ast.Call or type(self._call.func) is not _ast.Name:
            finish(reason, "not an argument list")
        self._call.func.id = _COLLECT
        self._data_only = data_only
        if data_only:
            for node in walk(self._call):
                if not isinstance(node, _DATA_SYNTAX):
                    _refuse(type(node).__name__)
        self._code = build(tree, "eval", reason)
        if guards.strict and not data_only:
            check_names(self._code)

    def evaluate(self, program: dict[str, Any]) -> Bound:
        scope = self._data_scope(program) if self._data_only else self._standard_names() | program
        scope[_COLLECT] = lambda *args, **kwargs: (args, kwargs)
        bound: Bound = eval(self._code, scope)
        return bound

    def fingerprint(self, function: Any, bound: Bound, max_bytes: int) -> str:
        """The arguments as one value, so that two spellings of the same input compare equal."""
        try:
            return Encoder(max_bytes, objects=True).encode(_by_parameter(function, *bound))
        except UnfitError:
            shape = [(type(node).__name__, *_leaves(node)) for node in walk(self._call)]
            return repr(str(hash(repr(shape))))

    def _standard_names(self) -> dict[str, Any]:
        """`deque([1])` and `math.pi` must work as inputs to an induction answer that imports nothing."""
        found = {
            name: _standard(name) if name in _HOME_OF else self._guards.allowed_module(name)
            for name in names_in(self._code)
        }
        return {name: value for name, value in found.items() if value}

    def _data_scope(self, program: dict[str, Any]) -> dict[str, Any]:
        """Resolves each name itself, so that no helper or variable of the program is within reach."""
        scope: dict[str, Any] = {"__builtins__": {}}
        may_be_class: set[_ast.AST] = set()
        owners: set[_ast.AST] = {self._call.func}
        for node in walk(self._call):  # parents come before their children
            if isinstance(node, _ast.Call) and node is not self._call:
                if not isinstance(node.func, _ast.Name | _ast.Attribute):
                    _refuse("a call to anything but a class")
                may_be_class.add(node.func)
                if _last_name(node.func) == "defaultdict":
                    may_be_class.update(node.args[:1])
            elif isinstance(node, _ast.Name | _ast.Attribute) and node not in owners:
                if isinstance(node, _ast.Name):
                    value = scope[node.id] = _data_class(program.get(node.id)) or _standard(node.id)
                elif isinstance(node.value, _ast.Name):
                    owners.add(node.value)
                    scope[node.value.id], value = _qualified(node.value.id, node.attr, program)
                else:
                    _refuse(f".{node.attr}")
                if isinstance(value, type) != (node in may_be_class):
                    _refuse(f"this use of {_last_name(node)}")
        return scope


def _data_class(value: object) -> Any:
    """The value, if it is a class of the program's or a standard constructor under any name."""
    if not isinstance(value, type) or issubclass(value, type):
        return None
    return (
        value if value.__module__ in (PROGRAM_MODULE, _HOME_OF.get(value.__name__, PROGRAM_MODULE)) else None
    )


def _standard(name: str) -> Any:
    if name not in _HOME_OF:
        _refuse(name)
    return getattr(builtins, name, None) or getattr(__import__(_HOME_OF[name]), name)


def _qualified(owner: str, name: str, program: dict[str, Any]) -> tuple[Any, Any]:
    """Resolves `collections.deque`, `math.pi`, `Colour.RED` or `Tree.Node` to the owner and its member."""
    own = _data_class(program.get(owner))
    enum = sys.modules.get("enum")
    if enum and isinstance(own, enum.EnumType) and name in own.__members__:
        return own, own[name]
    if own and (nested := _data_class(vars(own).get(name))):
        return own, nested
    is_constant = owner == "math" and name in ("e", "pi", "tau")
    if not is_constant and (_HOME_OF.get(name) != owner or owner == "builtins"):
        _refuse(f"{owner}.{name}")
    module = __import__(owner)
    return module, getattr(module, name)


def _by_parameter(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
    if type(function) is not type(_by_parameter):
        return args, kwargs
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    defaults = dict(zip(names[::-1], (function.__defaults__ or ())[::-1], strict=False))
    given = dict(zip(names, args, strict=False))
    return args[len(names) :], defaults | (function.__kwdefaults__ or {}) | given | kwargs


def _leaves(node: _ast.AST) -> list[object]:
    fields = [getattr(node, field, None) for field in node._fields]
    return [
        len(field) if isinstance(field, list) else field
        for field in fields
        if not isinstance(field, _ast.AST)
    ]


def _last_name(node: _ast.Name | _ast.Attribute) -> str:
    return node.id if isinstance(node, _ast.Name) else node.attr


def _refuse(what: str) -> NoReturn:
    finish("malformed", f"the arguments may only build data, and {what} is not data")
