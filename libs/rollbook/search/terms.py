"""How text becomes search terms. This is part of the index format: see `manifest.FORMAT`."""

import re
import unicodedata

from tantivy import Filter, TextAnalyzer, TextAnalyzerBuilder, Tokenizer

# Accents on Latin, Greek and Cyrillic letters, Hebrew and Arabic vowel points, and the soft hyphen.
_OPTIONAL_MARKS = re.compile("[\u00ad\u0300-\u036f\u0591-\u05bd\u05c1\u05c2\u064b-\u065f]")
# Thai, Lao, Myanmar, Khmer, kana, Han, and Hangul, whose particles are joined to their words.
UNSPACED_LETTERS = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005\u3041-\u30fa\u30fc-\u30ff\u3400-\u4dbf\u4e00-\u9fff"
    "\uac00-\ud7a3\U00020000-\U0003ffff"
)
_UNSPACED = re.compile(f"[{UNSPACED_LETTERS}]+")
_MAX_TERM_BYTES = 256
# Rare in prose, so BM25 would prize them. A capital after the start marks a name, as in Doctor Who.
_ASKING = "what|which|who|whom|whose|when|where|why|how|do|does|did|were|has|have|had"
_QUESTION_WORDS = re.compile(rf"^(?i:{_ASKING})\b|\b(?:{_ASKING})\b")


def analyzer(*, without_stop_words: bool = False) -> TextAnalyzer:
    builder = TextAnalyzerBuilder(Tokenizer.simple())
    builder = builder.filter(Filter.remove_long(_MAX_TERM_BYTES)).filter(Filter.lowercase())
    if without_stop_words:
        builder = builder.filter(Filter.stopword("english"))
    return builder.filter(Filter.ascii_fold()).filter(Filter.stemmer("english")).build()


def query_terms(query: str) -> list[str]:
    """Common words are left out, unless the query has no others."""
    telling = analyzer(without_stop_words=True).analyze(spaced(_QUESTION_WORDS.sub(" ", query)))
    return sorted(set(telling or analyzer().analyze(spaced(query))))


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
