"""Loads everything that a program may need while files can still be read."""

from __future__ import annotations

import _warnings
import posix
import sys

from rollbook.sandbox.child.protocol import NEEDS_LIBRARY, finish

# The allowed modules and the interpreter import these only when they first need them.
_LATE_IMPORTS = "copy copyreg decimal fractions heapq numbers types typing unicodedata weakref"
_LATE_IMPORTS_OF = {"datetime": "_strptime", "statistics": "random", "time": "_strptime"}
_CODECS = """
    ascii base64_codec charmap cp437 cp850 cp866 cp1250 cp1251 cp1252 cp1253 cp1254 cp1255 cp1256 hex_codec
    idna iso8859_2 iso8859_5 iso8859_15 koi8_r latin_1 mac_roman punycode raw_unicode_escape rot_13
    unicode_escape utf_7 utf_8_sig utf_16 utf_16_be utf_16_le utf_32 utf_32_be utf_32_le
    big5 euc_jp euc_kr gb2312 gb18030 gbk shift_jis
"""


def load(modules: tuple[str, ...], complete: bool, seed: int) -> None:
    names = list(modules)
    if complete:
        names += ["warnings", *_LATE_IMPORTS.split(), *(f"encodings.{name}" for name in _CODECS.split())]
        names += [_LATE_IMPORTS_OF[name] for name in modules if name in _LATE_IMPORTS_OF]
    if "collections" in modules:
        names.append("collections.abc")
    for name in names:
        __import__(name)
    if "hashlib" in modules:
        # OpenSSL reads files and starts its providers on first use.
        hashlib = sys.modules["hashlib"]
        for algorithm in hashlib.algorithms_guaranteed:
            hashlib.new(algorithm, usedforsecurity=False)
    if "random" in sys.modules:
        # This runs after the module's own hook, which takes a seed from the kernel in every child.
        posix.register_at_fork(after_in_child=lambda: sys.modules["random"].seed(seed))


class _AskForLibrary:
    @staticmethod
    def find_spec(*_: object) -> None:
        finish(NEEDS_LIBRARY)


def seal(complete: bool) -> None:
    """From here on an import finds what is loaded, and never looks at the disk."""
    sys.meta_path[:] = [] if complete else [_AskForLibrary]
    sys.path.clear()
    # Showing a warning would read source files.
    _warnings.filters.insert(0, ("ignore", None, Warning, None, 0))
