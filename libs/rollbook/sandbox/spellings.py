"""The calls that count as literals, such as `Fraction(1, 3)`.

Each only spells a value. `Counter('aab')` and `set('abc')` would do a program's work, so they are refused.
"""

import re
from decimal import Decimal
from fractions import Fraction

from rollbook.sandbox.values import LiteralError, Value, mapping, scalar, sequence, unordered

_NOT_FINITE = re.compile(r"[+-]?(inf|infinity|nan)", re.IGNORECASE)
_FRACTION = re.compile(r"[+-]?\d{1,4000}([/.]\d{1,4000})?")  # no exponent: 1e999999999 would never finish


def spelled(name: str, args: list[Value], keywords: dict[str, Value]) -> Value:
    try:
        value = _collection(name, args, keywords) or (None if keywords else _scalar(name, args))
    except ArithmeticError:
        value = None
    if value is None:
        raise LiteralError(f"this call of {name[:40]} is not a literal")
    return value


def _scalar(name: str, args: list[Value]) -> Value | None:
    if any(arg.scalar is None or arg.kind == "bool" for arg in args):
        return None
    match name, [arg.scalar for arg in args]:
        case "float", [str(text)] if _NOT_FINITE.fullmatch(text):
            return scalar(float(text))
        case "complex", [int(real) | float(real), int(imaginary) | float(imaginary)]:
            return scalar(complex(real, imaginary))
        case "Fraction", [int(numerator), int(denominator)]:
            return scalar(Fraction(numerator, denominator))
        case "Fraction", [int(whole)]:
            return scalar(Fraction(whole))
        case "Fraction", [str(text)] if _FRACTION.fullmatch(text):
            return scalar(Fraction(text))
        case "Decimal", [str(digits) | int(digits)]:
            return scalar(Decimal(digits))
        case "bytearray", [bytes(content)]:
            return scalar(bytearray(content))
        case "bytearray", []:
            return scalar(bytearray())
    return None


def _collection(name: str, args: list[Value], keywords: dict[str, Value]) -> Value | None:
    if name == "defaultdict" and args and args[0].kind in ("class", "NoneType"):
        args = args[1:]
    if len(args) > 1:
        return None
    content = args[0] if args else sequence("list", [])
    is_listed = content.kind in ("list", "tuple")
    match name:
        case "set" | "frozenset" if not keywords and (is_listed or content.kind == "set"):
            return unordered(name, content.items)
        case "list" | "tuple" if not args and not keywords:
            return sequence(name, [])
        case "deque" if is_listed and keywords.keys() <= {"maxlen"}:
            limit = keywords["maxlen"].scalar if keywords else None
            if limit is None or (isinstance(limit, int) and limit >= len(content.items)):
                return sequence(name, content.items)
        case "dict" | "Counter" | "OrderedDict" | "defaultdict":
            if not args:
                return mapping((scalar(key), value) for key, value in keywords.items())
            if content.kind == "dict" and not keywords:
                return content
            are_pairs = is_listed and all(
                item.kind == "tuple" and len(item.items) == 2 for item in content.items
            )
            if name == "OrderedDict" and are_pairs and not keywords:  # its repr before Python 3.12
                return mapping((item.items[0], item.items[1]) for item in content.items)
    return None
