"""Stand-ins for addresses and salted hashes.

Real ones differ between two runs only by luck: `id(x) % 2` is always 0, and `hash('a') % 2` agrees half the
time. A stand-in is always the same under one hash seed, and is built to differ under the other.
"""

from __future__ import annotations

import sys

from rollbook.sandbox.child.internals import replace_attributes

_ODD_SEED_START, _ODD_SEED_STEP = 0x7F3A_5C81_9D40, 2 * 3 * 5 * 7 * 11 + 1
_EVEN_SEED_START, _EVEN_SEED_STEP = 0x0561_E2B4_76D3, -(2 * 3 * 5 * 7 * 13 + 1)


class StandIns:
    def __init__(self, hash_seed: int) -> None:
        odd = hash_seed % 2
        self._next = _ODD_SEED_START if odd else _EVEN_SEED_START
        self._step = _ODD_SEED_STEP if odd else _EVEN_SEED_STEP
        # Holding the object keeps its address from being used again.
        self._by_address: dict[int, tuple[int, object]] = {}
        self._by_hash: dict[int, int] = {}

    def id(self, target: object, /) -> int:
        if id(target) not in self._by_address:
            self._by_address[id(target)] = self._take(), target
        return self._by_address[id(target)][0]

    def hash(self, target: object, /) -> int:
        real = hash(target)
        # A __hash__ method must agree with the real hash of whatever its object equals.
        if _is_numeric(target) or sys._getframe(1).f_code.co_name == "__hash__":
            return real
        if real not in self._by_hash:
            self._by_hash[real] = self._take()
        return self._by_hash[real]

    def replace_object_defaults(self) -> None:
        """Gives the classes defined from now on a default hash and repr that use no address."""

        def default_hash(target: object) -> int:
            return self.id(target)

        def default_repr(target: object) -> str:
            kind = type(target)
            return f"<{kind.__module__}.{kind.__qualname__} object at {self.id(target):#x}>"

        replace_attributes(object, __hash__=default_hash, __repr__=default_repr)

    def _take(self) -> int:
        self._next += self._step
        return self._next


def _is_numeric(value: object) -> bool:
    if isinstance(value, tuple | frozenset):
        return all(map(_is_numeric, value))
    is_number = isinstance(value, int | float | complex) or type(value).__module__ in ("decimal", "fractions")
    return is_number and value == value  # NaN is hashed by its address
