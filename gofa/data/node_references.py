"""References to node ids in a user's text."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping

from gofa.graphs import Graph

_BRACKETED = r"(?<![A-Za-z0-9_])\[([^\[\]\n]{1,200})\]"
_WORD = r"([\w/#@](?:[\w/#@:.+-]*\w)?)"
_END_OF_WORD = r"(?![\w/#@]|[:.+-]+\w)"
_LANGUAGE = re.compile(r"[^\W\d_]+(?:[./-][^\W\d_]+)*")
_NUMBER = re.compile(r"[\d.,:/ -]+(?:st|nd|rd|th|s)?")
_AFTER_NODE = re.compile(r"(?<!\w)(?<!this )(?<!that )(?<!each )(?<!every )(?<!which )node $", re.IGNORECASE)


def _iter_candidate_spans(text: str, about: Collection[str]) -> Iterator[tuple[re.Match[str], str]]:
    """Yield the spans of `text` that refer to a node if the graph has that id, each with the id.

    They are `[id]`; a number or name after "node"; a token such as `paper-17`, which is neither a word nor a number;
    and a multiword name listed in `about`.
    """
    names = sorted((name for name in about if name in text and _is_multiword_name(name)), key=len, reverse=True)
    names_pattern = "|".join(map(re.escape, names)) or "(?!)"
    for match in re.finditer(f"{_BRACKETED}|({names_pattern}){_END_OF_WORD}|{_WORD}", text):
        word = match[3]
        if not word or not _is_word_or_number(word):
            yield match, match[1] or match[2] or word
        elif _AFTER_NODE.search(text, max(0, match.start() - 5), match.start()) and not _is_lower_case_word(word):
            yield match, word


def _is_word_or_number(word: str) -> bool:
    return bool(_LANGUAGE.fullmatch(word) or _NUMBER.fullmatch(word))


def _is_lower_case_word(word: str) -> bool:
    return bool(_LANGUAGE.fullmatch(word)) and word.islower()


def _is_multiword_name(name: str) -> bool:
    """True for `New York` or `Paris_(Texas)`, false for `ice cream`."""
    is_plain = all(map(_is_lower_case_word, name.split())) or _NUMBER.fullmatch(name)
    return not (is_plain or re.fullmatch(_WORD, name))


def find_referenced_nodes(graph: Graph, texts: Iterable[str], about: Collection[str]) -> list[int]:
    """Return the indices of the nodes that `texts` refer to by id. `about` lists ids that may be multiword names."""
    names = [name for text in texts for _, name in _iter_candidate_spans(text, about)]
    return [node for node in graph.find_nodes(names).tolist() if node >= 0] if names else []


def replace_ids_with_tags(text: str, tags: Mapping[str, str], about: Collection[str]) -> str:
    """Replace each node reference in `text` by its tag. `tags` is keyed by the user's ids."""
    pieces, end = [], 0
    for match, name in _iter_candidate_spans(text, about):
        if name in tags:
            pieces += [text[end : match.start()], tags[name]]
            end = match.end()
    return "".join(pieces) + text[end:]
