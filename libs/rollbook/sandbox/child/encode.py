"""Writes a result as literal source. No method of the result is called, so a subclass is only its data."""

from __future__ import annotations

import sys

from rollbook.sandbox.child.protocol import MAX_DEPTH, MAX_INT_BITS, PROGRAM_MODULE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

_BRACKETS: dict[type, tuple[str, str]] = {
    list: ("[", "]"),
    tuple: ("(", ")"),
    set: ("set([", "])"),
    frozenset: ("frozenset([", "])"),
}


class UnfitError(Exception):
    """The arguments are a reason and a detail."""


class Encoder:
    """With `objects`, an instance of the program's own class is written as its name and attributes."""

    def __init__(self, max_bytes: int, objects: bool = False) -> None:
        self._max_bytes = max_bytes
        self._objects = objects
        self._size = 0
        self._parts: list[str] = []
        self._open: list[object] = []

    def encode(self, value: object) -> str:
        self._value(value)
        return "".join(self._parts)

    def _value(self, value: Any) -> None:
        kind = type(value)
        if value is None or kind is bool:
            self._write(repr(value))
        elif issubclass(kind, int):
            self._write(_int(value))
        elif issubclass(kind, float):
            self._write(float.__repr__(value))
        elif issubclass(kind, complex):
            number = complex.__complex__(value)
            self._write(f"complex({number.real},{number.imag})")
        elif issubclass(kind, str | bytes | bytearray):
            self._text(value, kind)
        elif issubclass(kind, dict):
            ordered = _loaded(kind, "collections", "OrderedDict")
            self._container(value, "{", (ordered or dict).items(value), "}", pairs=True)
        else:
            for base, (opening, closing) in _BRACKETS.items():
                if issubclass(kind, base):
                    return self._container(value, opening, base.__iter__(value), closing)  # type: ignore[attr-defined]
            self._library_value(value, kind)
        return None

    def _text(self, value: Any, kind: type) -> None:
        base: Any = str if issubclass(kind, str) else bytes if issubclass(kind, bytes) else bytearray
        self._check_room(base.__len__(value))
        if base is bytearray:
            self._write(f"bytearray({bytes(bytearray.copy(value))!r})")
        else:
            self._write(base.__repr__(value))

    def _library_value(self, value: Any, kind: type) -> None:
        if deque := _loaded(kind, "collections", "deque"):
            self._container(value, "deque([", deque.__iter__(value), "])")
        elif decimal := _loaded(kind, "decimal", "Decimal"):
            self._write(f"Decimal('{decimal.__str__(value)}')")
        elif fraction := _loaded(kind, "fractions", "Fraction"):
            parts = fraction._numerator.__get__(value), fraction._denominator.__get__(value)
            self._write(f"Fraction({_int(parts[0])},{_int(parts[1])})")
        elif self._objects and kind is range:
            self._value(("range", value.start, value.stop, value.step))
        elif self._objects and kind.__module__ == PROGRAM_MODULE:
            state = value._value_ if _loaded(kind, "enum", "Enum") else object.__getstate__(value)
            self._container(value, "(", (kind.__name__, state), ")")
        else:
            raise UnfitError("unsupported_value", f"a value of type {kind.__name__} is not plain data")

    def _container(
        self, value: object, opening: str, items: Iterable[Any], closing: str, pairs: bool = False
    ) -> None:
        if len(self._open) == MAX_DEPTH:
            if len(set(map(id, self._open))) < MAX_DEPTH:
                raise UnfitError("unsupported_value", "the value contains itself")
            raise UnfitError("too_large", f"the value is nested more than {MAX_DEPTH} deep")
        self._open.append(value)
        self._write(opening)
        for item in items:
            if pairs:
                self._value(item[0])
                self._write(":")
            self._value(item[1] if pairs else item)
            self._write(",")
        self._write(closing)
        self._open.pop()

    def _write(self, text: str) -> None:
        size = len(text) if text.isascii() else len(text.encode())
        self._check_room(size)
        self._size += size
        self._parts.append(text)

    def _check_room(self, size: int) -> None:
        if self._size + size > self._max_bytes:
            raise UnfitError("too_large", "the value is over the output limit")


def _int(value: int) -> str:
    bits = int.bit_length(value)
    if bits > MAX_INT_BITS:
        raise UnfitError("too_large", f"an integer has more than {MAX_INT_BITS} bits")
    return int.__repr__(value) if bits < 64 else hex(value)


def _loaded(kind: type, module: str, name: str) -> Any:
    """The named library class if `kind` derives from it. A lean child has loaded none."""
    base = getattr(sys.modules.get(module), name, None)
    return base if base and type.__subclasscheck__(base, kind) else None
