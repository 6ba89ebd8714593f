"""Reads the source of a plain value without running it.

The text is hostile and is read outside the sandbox. Python's own parser takes hundreds of bytes of memory for
each character and has had inputs that take exponential time, so this one reads literals only, in one pass.
"""

import ast
import re
from decimal import Decimal

from rollbook.sandbox.child.protocol import MAX_DEPTH
from rollbook.sandbox.spellings import spelled
from rollbook.sandbox.values import (
    MAX_DIGITS,
    LiteralError,
    Value,
    ValueTooLargeError,
    mapping,
    scalar,
    sequence,
    unordered,
)

_TOKEN = re.compile(
    r"""
    (?:\s|\#[^\n]*+|\\\n)*+
    (?: (?P<mark>[][(){},:=+-])
      | (?P<number>0[xXoObB]\w++|(?:\d[\d_]*+\.?+[\d_]*+|\.\d[\d_]*+)(?:[eE][+-]?[\d_]++)?+[jJ]?+)
      | (?P<string>[bBrRuU]{0,2}+(?:
            '''(?:[^'\\]++|\\.|'(?!''))*+''' | \"\"\"(?:[^"\\]++|\\.|"(?!""))*+\"\"\"
          | '(?:[^'\\\n]++|\\.)*+' | "(?:[^"\\\n]++|\\.)*+"))
      | (?:(?:collections|decimal|fractions|math)\.)?(?P<name>[^\W\d]\w*+)
      | <class\ '(?P<class>[\w.]++)'>
      | (?P<end>\Z)
      | (?P<other>.)
    )""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_ESCAPE = re.compile(r"\\([4-7][0-7]{2}|.)", re.DOTALL)
_BYTES_ESCAPES = "\n\r\\'\"abfnrtvx01234567"
_CONSTANTS = {
    "None": scalar(None),
    "True": scalar(True),
    "False": scalar(False),
    "inf": scalar(float("inf")),
    "nan": scalar(float("nan")),
}
_FACTORY = Value("", "", "class")


def parse_value(text: str) -> Value:
    """Raises LiteralError unless the text is one literal. `1, 2` is a tuple, as in Python."""
    return _Parser(text).parse()


class _Parser:
    def __init__(self, text: str) -> None:
        self._tokens = _TOKEN.finditer(text)
        self._kind = self._text = ""
        self._advance()

    def parse(self) -> Value:
        if self._kind == "end":
            raise LiteralError("there is no value")
        return self._tuple_or_value("", 0)

    def _advance(self) -> str:
        """Moves to the next token and returns the text of the one passed."""
        passed = self._text
        if token := next(self._tokens, None):
            self._kind = token.lastgroup or ""
            self._text = token[self._kind]
        return passed

    def _accept(self, mark: str) -> bool:
        found = self._text == mark
        if found:
            self._advance()
        return found

    def _expect(self, mark: str) -> None:
        if not self._accept(mark):
            raise self._unexpected()

    def _unexpected(self) -> LiteralError:
        return LiteralError(
            f"not a literal: unexpected {self._text[:40]!r}" if self._text else "it ends too soon"
        )

    def _more(self, closing: str) -> bool:
        """Passes what follows an item, and says whether another item comes."""
        if self._accept(","):
            return not self._accept(closing)
        self._expect(closing)
        return False

    def _items(self, closing: str, depth: int) -> list[Value]:
        items = []
        more = not self._accept(closing)
        while more:
            items.append(self._value(depth))
            more = self._more(closing)
        return items

    def _value(self, depth: int) -> Value:
        _check_depth(depth)
        if self._kind == "string":
            return self._strings()
        if self._accept("["):
            return sequence("list", self._items("]", depth + 1))
        if self._accept("("):
            return sequence("tuple", []) if self._accept(")") else self._tuple_or_value(")", depth + 1)
        if self._accept("{"):
            return mapping([]) if self._accept("}") else self._set_or_dict(depth + 1)
        return self._signed(depth)

    def _tuple_or_value(self, closing: str, depth: int) -> Value:
        first = self._value(depth)
        if self._accept(","):
            return sequence("tuple", [first, *self._items(closing, depth)])
        self._expect(closing)
        return first

    def _set_or_dict(self, depth: int) -> Value:
        first = self._value(depth)
        if not self._accept(":"):
            return unordered("set", [first, *(self._items("}", depth) if self._more("}") else ())])
        pairs = [(first, self._value(depth))]
        while self._more("}"):
            name = self._value(depth)
            self._expect(":")
            pairs.append((name, self._value(depth)))
        return mapping(pairs)

    def _signed(self, depth: int) -> Value:
        sign = self._advance() if self._text in ("+", "-") else ""
        if self._kind == "number":
            value = scalar(_number(self._advance()))
        elif self._kind == "name":
            value = self._named(self._advance(), depth)
        else:
            raise self._unexpected()
        if sign:
            value = _with_sign(sign, value)
        if self._text in ("+", "-") and value.kind in ("int", "float"):
            sign = self._advance()
            if self._kind != "number" or self._text[-1] not in "jJ":
                raise LiteralError("arithmetic is not a literal")
            return spelled("complex", [value, _with_sign(sign, scalar(_number(self._advance()).imag))], {})
        return value

    def _named(self, name: str, depth: int) -> Value:
        _check_depth(depth)
        if name in _CONSTANTS:
            return _CONSTANTS[name]
        if not self._accept("("):
            raise LiteralError(f"the name {name[:40]} is not a literal")
        args: list[Value] = []
        keywords: dict[str, Value] = {}
        more = not self._accept(")")
        while more:
            word = self._advance() if self._kind in ("name", "class") else ""
            if word and self._accept("="):
                keywords[word] = self._value(depth + 1)
            elif word and name == "defaultdict" and not args and self._text != "(":
                args.append(_FACTORY)
            else:
                args.append(self._named(word, depth + 1) if word else self._value(depth + 1))
            more = self._more(")")
        return spelled(name, args, keywords)

    def _strings(self) -> Value:
        parts = []
        while self._kind == "string":
            parts.append(_string(self._advance()))
        try:
            return scalar(parts[0][:0].join(parts))  # type: ignore[arg-type]
        except TypeError:
            raise LiteralError("bytes and text cannot be joined") from None


def _check_depth(depth: int) -> None:
    if depth > 2 * MAX_DEPTH + 2:  # `frozenset({...})` takes two levels of brackets
        raise ValueTooLargeError("the value is nested too deeply")


def _with_sign(sign: str, value: Value) -> Value:
    number = value.scalar
    if value.kind not in ("int", "float", "complex", "Fraction", "Decimal"):
        raise LiteralError(f"a {value.kind} cannot have a sign")
    if sign == "+":
        return value
    return scalar(number.copy_negate() if isinstance(number, Decimal) else -number)  # type: ignore[operator]


def _number(token: str) -> int | float | complex:
    if len(token) > MAX_DIGITS:
        raise ValueTooLargeError(f"a number has more than {MAX_DIGITS} digits")
    try:
        if token.isdigit() and token[0] != "0":
            return int(token) if len(token) < 600 else int(Decimal(token))  # int() has a limit on digits
        if token[:2].lower() in ("0x", "0o", "0b") or token.replace("_", "").isdigit():
            return int(token, 0)
        return complex(token) if token[-1] in "jJ" else float(token)
    except ValueError:
        raise LiteralError(f"{token[:40]} is not a number") from None


def _string(token: str) -> str | bytes:
    if token[0] in "'\"" and "\\" not in token and token[1] != token[0]:
        return token[1:-1]
    prefix = token[: token.index(token[-1])].lower()
    known = _BYTES_ESCAPES if "b" in prefix else _BYTES_ESCAPES + "NuU"

    def without_warning(escape: re.Match[str]) -> str:
        if len(escape[1]) == 3:
            raise LiteralError(f"the escape {escape[0]} is out of range")
        return escape[0] if escape[1] in known else "\\" + escape[0]

    source = token if "r" in prefix else _ESCAPE.sub(without_warning, token)
    try:
        text: str | bytes = ast.literal_eval(source)
    except (SyntaxError, ValueError):
        raise LiteralError(f"{token[:40]!r} is not a string") from None
    return text
