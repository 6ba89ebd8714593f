"""Matching an answer without a model. Only the whole answer counts, so listing candidates wins nothing."""

import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal

_DASHES = re.compile("[\u2010-\u2015\u2212]")
# NFKC would widen this to superscripts and fractions, and turn 10 squared into 102.
_NARROW = {code + 0xFEE0: code for code in range(0x21, 0x7F)}
_LATIN_ACCENTS = re.compile("(?<=[a-z])[\u0300-\u036f]+")
_THOUSANDS = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(?:,\d{3})+(?!,?\d)")
# A sign, a separator between digits, or the point of ".5". Any other mark is matched alone.
_MARK = re.compile(
    r"(?P<numeric>(?<![\w-])-(?=[$€£]?\.?\d)|(?<=\d)[.,:/*](?=\d)|(?<![\w.])\.(?=\d))|[^\w\s]|_"
)
_ARTICLE = re.compile(r"^(?:the|an|a) (?=[^\W\d])")
_NUMBER = re.compile(r"-?\d*\.?\d+")


def normalise_answer(answer: str) -> str:
    """Drop case, Latin accents, punctuation and a leading article. Numbers keep their signs and points."""
    text = unicodedata.normalize("NFD", answer.translate(_NARROW).casefold())
    text = _DASHES.sub("-", _LATIN_ACCENTS.sub("", text))
    text = _THOUSANDS.sub(lambda number: number[0].replace(",", ""), text)
    words = " ".join(_MARK.sub(_replace_mark, text).split())
    # A name made of punctuation alone is still a name.
    return unicodedata.normalize("NFC", _ARTICLE.sub("", words) or " ".join(text.split()))


def matches_answer(response: str, answers: Sequence[str]) -> bool:
    given = normalise_answer(response)
    return bool(given) and any(given == normalise_answer(answer) for answer in answers)


def is_another_number(response: str, answers: Sequence[str]) -> bool:
    """Whether the response and every answer are plain numbers, and its value is none of theirs."""
    given, *right = texts = [normalise_answer(text) for text in (response, *answers)]
    if not all(len(text) < 100 and _NUMBER.fullmatch(text) for text in texts):
        return False
    return Decimal(given) not in map(Decimal, right)


def _replace_mark(found: re.Match[str]) -> str:
    mark, start = found[0], found.start()
    if found["numeric"] or mark in "#%":
        return mark
    if mark in ".'\u2019":
        # "U.S." is "US" and "O'Neil" is "ONeil", but 5'11 is not 511.
        return " " if found.string[start - 1 : start].isdigit() and not _before_letter(found) else ""
    # Symbols, as in C++, and the vowel signs of many scripts are part of a word.
    return " " if mark == "`" or unicodedata.category(mark).startswith("P") else mark


def _before_letter(found: re.Match[str]) -> bool:
    return found.string[found.end() : found.end() + 1].isalpha()
