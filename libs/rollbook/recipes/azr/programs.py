"""What can be told about a valid program without running it."""

import ast
from dataclasses import dataclass
from functools import lru_cache

import xxhash

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_DEFINITIONS = (*_FUNCTIONS, ast.ClassDef)
_OUTLIVE_A_STATEMENT = (*_DEFINITIONS, ast.Lambda, ast.GeneratorExp, ast.Global)


@dataclass(frozen=True, slots=True)
class Traits:
    form: int
    """Equal for programs that differ only in layout, comments, bound names and literals' values."""
    complexity: int
    """Its statements and expressions."""
    ignores_input: bool
    """No argument of f can reach its result."""


@lru_cache(maxsize=1 << 16)
def traits(program: str) -> Traits:
    try:
        tree = ast.parse(program)
    except (SyntaxError, RecursionError, MemoryError):  # The executor's Python may be a later one.
        return Traits(xxhash.xxh3_128_intdigest(program.encode()), 0, False)
    nodes = _nodes(tree)
    definitions = [node for node in tree.body if isinstance(node, ast.FunctionDef) and node.name == "f"]
    return Traits(
        form=xxhash.xxh3_128_intdigest(ascii(_form(nodes)).encode()),
        complexity=sum(isinstance(node, ast.stmt | ast.expr) for node in nodes),
        ignores_input=bool(definitions) and _ignores_input(definitions[-1]),
    )


def _nodes(tree: ast.AST) -> list[ast.AST]:
    """Breadth first, without docstrings or other constants that stand alone."""
    nodes = [tree]
    for node in nodes:
        nodes += _children(node)
    return nodes


def _children(node: ast.AST) -> list[ast.AST]:
    return [
        child
        for child in ast.iter_child_nodes(node)
        if not (isinstance(child, ast.Expr) and isinstance(child.value, ast.Constant))
    ]


def _form(nodes: list[ast.AST]) -> list[object]:
    bound = dict.fromkeys(filter(None, map(_bound_name, nodes)))
    numbers = {name: number for number, name in enumerate(bound)}

    def label(node: ast.AST) -> object:
        if isinstance(node, ast.Constant):
            return type(node.value).__name__
        if name := node.id if isinstance(node, ast.Name) else _bound_name(node):
            return numbers.get(name, name)
        # Which fields are filled tells x[1:] from x[:1], and an `if` from its `else`.
        return [_outline(value) for name, value in ast.iter_fields(node) if name != "body"]

    return [(type(node).__name__, len(_children(node)), label(node)) for node in nodes]


def _outline(field: object) -> object:
    return len(field) if isinstance(field, list) else True if isinstance(field, ast.AST) else field


def _bound_name(node: ast.AST) -> str:
    if isinstance(node, ast.Name):
        return node.id if isinstance(node.ctx, ast.Store) else ""
    return node.arg if isinstance(node, ast.arg) else node.name if isinstance(node, _DEFINITIONS) else ""


def _ignores_input(function: ast.FunctionDef) -> bool:
    """Works back from the last statement. Where it cannot tell, the input counts as used."""
    inside = [node for statement in function.body for node in ast.walk(statement)]
    straight = not any(isinstance(node, _OUTLIVE_A_STATEMENT) for node in inside)
    needed: set[str] = set()
    for statement in reversed(function.body):
        if straight and isinstance(statement, ast.Return):
            needed = _names(statement)
        elif straight and (target := _assigned_name(statement)):
            assert isinstance(statement, ast.Assign)
            read = _names(statement.value)
            if target in needed or _side_effects(statement):
                needed = needed - {target} | read
        elif not _only_prints(statement):
            needed |= _names(statement)
    parameters = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
    return not function.decorator_list and needed.isdisjoint({*parameters, "locals", "vars"})


def _names(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def _assigned_name(statement: ast.stmt) -> str:
    match statement:
        case ast.Assign(targets=[ast.Name(id=name)]):
            return name
    return ""


def _only_prints(statement: ast.stmt) -> bool:
    match statement:
        case ast.Expr(value=ast.Call(func=ast.Name(id="print"))):
            return _side_effects(statement) == 1
    return False


def _side_effects(statement: ast.stmt) -> int:
    """Any call may change an object that the result holds."""
    return sum(isinstance(node, ast.Call | ast.NamedExpr) for node in ast.walk(statement))
