"""How text becomes search terms. This is part of the index format: see `manifest.FORMAT`."""

import re
import unicodedata

from tantivy import Filter, TextAnalyzer, TextAnalyzerBuilder, Tokenizer

# Accents on Latin, Greek and Cyrillic letters, Hebrew and Arabic vowel points, and the soft hyphen.
_OPTIONAL_MARKS = re.compile("[\u00ad\u0300-\u036f\u0591-\u05bd\u05c1\u05c2\u064b-\u065f]")
# Thai, Lao, Myanmar, Khmer, kana, Han, and Hangul, whose particles are joined to their words.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005\u3041-\u30fa\u30fc-\u30ff\u3400-\u4dbf\u4e00-\u9fff"
    "\uac00-\ud7a3\U00020000-\U0003ffff]+"
)
_MAX_TERM_BYTES = 256


def analyzer(*, without_stop_words: bool = False) -> TextAnalyzer:
    builder = TextAnalyzerBuilder(Tokenizer.simple())
    builder = builder.filter(Filter.remove_long(_MAX_TERM_BYTES)).filter(Filter.lowercase())
    if without_stop_words:
        builder = builder.filter(Filter.stopword("english"))
    return builder.filter(Filter.ascii_fold()).filter(Filter.stemmer("english")).build()


def spaced(text: str) -> str:
    """What the analyzer is given: one spelling for each letter, and a space between terms."""
    if text.isascii():
        return text
    plain = _OPTIONAL_MARKS.sub("", unicodedata.normalize("NFKD", text).casefold())
    return _UNSPACED.sub(_characters_and_pairs, unicodedata.normalize("NFC", plain))


def _characters_and_pairs(run: re.Match[str]) -> str:
    """With no dictionary to find the words, pairs stand in for them."""
    characters = run[0]
    return " ".join(["", *characters, *map(str.__add__, characters, characters[1:]), ""])
