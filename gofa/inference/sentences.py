"""Splitting English text into sentences."""

import re

_ABBREVIATIONS = ("e.g", "i.e", "et al", "etc", "vs", "cf", "fig", "no", "mr", "mrs", "ms", "dr", "prof", "st", "jr")
_NOT_ABBREVIATED = "".join(rf"(?<!\b(?i:{re.escape(word)}))" for word in _ABBREVIATIONS)
# A period after one letter is an initial, and after a number at the start of a line it is a list marker.
_SENTENCE_END = re.compile(
    rf"(?:{_NOT_ABBREVIATED}(?<!\b[^\W\d])(?<!^\d)(?<!^\d\d)\.|[!?])[\"'\u201d)]*(?=\s)|[\u3002\uff01\uff1f]|(?=\n)",
    re.MULTILINE,
)


def find_sentence_ends(text: str) -> list[int]:
    """Return the offset after each sentence that is known to be complete. More text never changes these offsets."""
    return sorted({match.end() for match in _SENTENCE_END.finditer(text)} - {0})


def split_sentences(text: str) -> list[str]:
    """Return the non-blank sentences of `text`, with whitespace collapsed."""
    ends = find_sentence_ends(text)
    pieces = (" ".join(text[start:stop].split()) for start, stop in zip([0, *ends], [*ends, len(text)], strict=True))
    return [piece for piece in pieces if piece]
