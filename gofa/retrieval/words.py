"""Language-independent tokenization of questions and names."""

import re
import unicodedata
from typing import NamedTuple

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, kana and Han: each character is a word
_LETTER = rf"(?:[^\W_{_UNSPACED}]|[\u0300-\u036f\u0900-\u0963\u0980-\u0dff])"
_WORD = re.compile(rf"['\u2019][sS]\b|(?<=s)['\u2019](?=\s)|[{_UNSPACED}]|{_LETTER}+(?:\+\+|#(?!\w))?")


class Word(NamedTuple):
    """`text` is the lower-cased token, and `start:stop` its character span in the source text."""

    text: str
    start: int
    stop: int


def split_words(text: str) -> list[Word]:
    return [
        Word("'s" if match[0][0] in "'\u2019" else unicodedata.normalize("NFC", match[0]).lower(), *match.span())
        for match in _WORD.finditer(text)
    ]
