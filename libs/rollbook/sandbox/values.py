"""Plain data, held as text: how to write it, and what it equals.

Two values are equal when their keys are. Keys are strings, so no hostile set of numbers can collide in a hash
table, and no method of a program's object takes part in a comparison.
"""

import hashlib
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from fractions import Fraction

from rollbook.sandbox.child.protocol import MAX_INT_BITS

MAX_DECIMAL_EXPONENT = 2000
MAX_DIGITS = 50_000
_DECIMAL_INT_BITS = 14_000  # Python itself refuses a decimal literal of more than 4,300 digits
_NAN = "\0nan"  # no other key holds a NUL, since repr escapes it
_LONGEST_KEY = 200

Real = int | float | Fraction | Decimal
Scalar = Real | complex | str | bytes | bytearray | None


class LiteralError(ValueError):
    """The text is not the source of a plain value."""


class ValueTooLargeError(LiteralError):
    """The text is past one of the limits on values."""


@dataclass(slots=True)
class Value:
    key: str
    # Canonical Python source.
    source: str = field(compare=False)
    kind: str = field(compare=False)
    scalar: Scalar = field(default=None, compare=False)
    # The members of a sequence or a set.
    items: Sequence["Value"] = field(default=(), compare=False)
    hashable: bool = field(default=True, compare=False)

    def __post_init__(self) -> None:
        # Each level of nesting repeats the text below it, so keep neither long keys nor deep members.
        if len(self.key) > _LONGEST_KEY:
            digest = hashlib.blake2b(self.key.encode(), digest_size=32).hexdigest()
            self.key = f"@{digest}{_NAN if _NAN in self.key else ''}"
        for item in self.items:
            for member in item.items:
                member.items = ()


def scalar(value: Scalar) -> Value:
    if value is None or isinstance(value, bool | str | bytes):
        key = source = repr(value)
    elif isinstance(value, bytearray):
        key = repr(bytes(value))
        source = f"bytearray({key})"
    elif isinstance(value, complex):
        key = _real_key(value.real) + (f"j{_real_key(value.imag)}" if value.imag else "")
        is_finite = math.isfinite(value.real) and math.isfinite(value.imag)
        parts = f"{_real_source(value.real)}, {_real_source(value.imag)}"
        source = repr(value + 0) if is_finite else f"complex({parts})"
    else:
        key, source = _real_key(value), _real_source(value)
    return Value(key, source, type(value).__name__, value, hashable=not isinstance(value, bytearray))


def sequence(kind: str, items: Sequence[Value]) -> Value:
    """`kind` is list, tuple or deque."""
    inside = ", ".join([item.source for item in items])
    if kind == "tuple":
        source = f"({inside},)" if len(items) == 1 else f"({inside})"
    else:
        source = f"[{inside}]" if kind == "list" else f"deque([{inside}])"
    key = ",".join([item.key for item in items])
    hashable = kind == "tuple" and all(item.hashable for item in items)
    return Value(f"{kind}({key})", source, kind, items=items, hashable=hashable)


def unordered(kind: str, items: Iterable[Value]) -> Value:
    """`kind` is set or frozenset. The two are equal, as in Python."""
    members = sorted((item for item, _ in _distinct((item, item) for item in items)), key=_display_order)
    inside = "{" + ", ".join([item.source for item in members]) + "}" if members else ""
    source = inside if kind == "set" and members else f"{kind}({inside})"
    key = ",".join(sorted([item.key for item in members]))
    return Value(f"set({key})", source, kind, items=members, hashable=kind == "frozenset")


def mapping(pairs: Iterable[tuple[Value, Value]]) -> Value:
    entries = _distinct(pairs)
    source = ", ".join([f"{name.source}: {value.source}" for name, value in entries])
    key = ",".join(sorted([f"{name.key}:{value.key}" for name, value in entries]))
    return Value(f"dict({key})", f"{{{source}}}", "dict", hashable=False)


def _distinct(pairs: Iterable[tuple[Value, Value]]) -> list[tuple[Value, Value]]:
    """As in Python, a repeated key keeps its first spelling and its last value, and a NaN never repeats."""
    entries: dict[str | int, tuple[Value, Value]] = {}
    for position, (name, value) in enumerate(pairs):
        if not name.hashable:
            raise LiteralError(f"this {name.kind} cannot be a key or a member of a set")
        slot = position if _NAN in name.key else name.key
        entries[slot] = entries.get(slot, (name,))[0], value
    return list(entries.values())


def _display_order(value: Value) -> tuple[int, int | float | str]:
    if isinstance(value.scalar, int | float) and value.key != _NAN:
        return 0, value.scalar
    return (1, value.scalar) if isinstance(value.scalar, str) else (2, value.source)


def _real_key(number: Real) -> str:
    if isinstance(number, Decimal):
        if not number.is_finite():
            return _NAN if number.is_nan() else str(float(number))
        _, digits, exponent = number.as_tuple()
        if len(digits) > MAX_DIGITS or abs(int(exponent)) > len(digits) + MAX_DECIMAL_EXPONENT:
            raise ValueTooLargeError("a Decimal has too many digits or too large an exponent")
    elif isinstance(number, float) and not math.isfinite(number):
        return _NAN if math.isnan(number) else str(number)
    numerator, denominator = number.as_integer_ratio()
    return f"#{numerator:x}" if denominator == 1 else f"#{numerator:x}/{denominator:x}"


def _real_source(number: Real) -> str:
    if isinstance(number, int):
        if number.bit_length() > MAX_INT_BITS:
            raise ValueTooLargeError(f"an integer has more than {MAX_INT_BITS} bits")
        return str(number) if number.bit_length() <= _DECIMAL_INT_BITS else hex(number)
    if isinstance(number, float):
        return repr(number) if math.isfinite(number) else f"float('{number}')"
    if isinstance(number, Decimal):
        return f"Decimal('{number}')"
    return f"Fraction({_real_source(number.numerator)}, {_real_source(number.denominator)})"
