"""The compressor's tasks. A sample is one bare node, without an ID or edges, that holds a span of a text."""

from gofa.tasks.declaration import task
from gofa.tasks.draft import Draft
from gofa.tasks.roots import TextRoots

_CHARACTERS_PER_WORD = 20  # a longer run without spaces, as in Chinese, counts as several words
_MAX_ASKED_WORDS = 6
_PHRASE_WORDS = 2
_DEFAULT_MAX_WORDS = 24


@task(TextRoots, alone=True)
def ask_span(draft: Draft, count: int, *, max_words: int = _DEFAULT_MAX_WORDS) -> None:
    span, _ = _draw_span(draft, max_words)
    _add_target(draft, span, "", span)


@task(TextRoots, alone=True)
def ask_continuation(draft: Draft, count: int, *, max_words: int = _DEFAULT_MAX_WORDS) -> None:
    span, following = _draw_span(draft, max_words, min_following=1)
    _add_target(draft, span, "", following, is_scored=False)


@task(TextRoots, alone=True)
def ask_span_instruction(draft: Draft, count: int, *, max_words: int = _DEFAULT_MAX_WORDS) -> None:
    """Questions that need the text and no labels."""
    span, _ = _draw_span(draft, max_words)
    candidates = [("Repeat the text.", span)]
    if len(span) > 1:
        size = int(draft.rng.integers(1, min(len(span) - 1, _MAX_ASKED_WORDS) + 1))
        words = "word" if size == 1 else f"{size} words"
        candidates += [
            (f"Give the first {words} of the text.", span[:size]),
            (f"Give the last {words} of the text.", span[-size:]),
        ]
        if (num_starts := len(span) - size - _PHRASE_WORDS + 1) > 0:
            start = int(draft.rng.integers(num_starts))
            phrase, following = _join_words(span[start : start + _PHRASE_WORDS]), span[start + _PHRASE_WORDS :][:size]
            if _join_words(span).find(phrase) == _join_words(span).rfind(phrase):
                candidates.append((f'Give the {words} after "{phrase}" in the text.', following))
    _add_target(draft, span, *candidates[draft.rng.integers(len(candidates))])


def _draw_span(draft: Draft, max_words: int, min_following: int = 0) -> tuple[list[str], list[str]]:
    """Return a span of `max_words // 4` to `max_words` words, and `min_following` to `max_words` that follow it."""
    words = [
        " " * (start == 0) + word[start : start + _CHARACTERS_PER_WORD]
        for word in draft.texts[0].split()
        for start in range(0, len(word), _CHARACTERS_PER_WORD)
    ]
    if len(words) <= min_following:
        return [], []
    length = min(int(draft.rng.integers(max(1, max_words // 4), max_words + 1)), len(words) - min_following)
    start = int(draft.rng.integers(len(words) - min_following - length + 1))
    return words[start : start + length], words[start + length :][:max_words]


def _join_words(words: list[str]) -> str:
    return "".join(words).lstrip()


def _add_target(draft: Draft, span: list[str], question: str, answer: list[str], is_scored: bool = True) -> None:
    if span:
        draft.texts[0] = _join_words(span)
        draft.ask_at_node(0, question, _join_words(answer), label=_join_words(answer) if is_scored else "", bare=True)
