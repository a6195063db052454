"""A tokenized question, with its word vectors and their similarity to each relation and node type."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from gofa.retrieval.config import RetrieverConfig
from gofa.retrieval.english import GENERIC_NOUNS, find_answer_noun, is_content_word, stem_word
from gofa.retrieval.index import GraphIndex
from gofa.retrieval.relations import EncodedRelation, center_vectors, compute_similarities
from gofa.retrieval.words import Word, split_words

MAX_WORDS = 96  # a longer question is truncated from the start
_NUM_SEARCH_HITS = 100

CosineCorrection = Callable[[np.ndarray, np.ndarray], np.ndarray]


class ParsedQuestion:
    """`correct_cosines(words, relations)` returns the learned `[W, R]` term that is added to their cosines.

    `similarities` is `[W, R, 4]` and `relation_scores` is `[W, R]`; `columns` maps a relation's index to its column.
    """

    def __init__(
        self, text: str, index: GraphIndex, config: RetrieverConfig, correct_cosines: CosineCorrection
    ) -> None:
        self.text, self.index, self.config, self._correct_cosines = text, index, config, correct_cosines
        words = split_words(text)
        self.words, self.is_truncated = words[-MAX_WORDS:] or [Word("what", 0, 0)], len(words) > MAX_WORDS
        self.texts = [word.text for word in self.words]
        self._canonical_texts = [index.schema.synonyms.get(text, text) for text in self.texts]
        self.is_content = np.array([is_content_word(text) for text in self.texts], bool)
        self.stems = [stem_word(text) for text in self.texts]
        self.columns: dict[int, int] = {}
        self.relations: list[EncodedRelation] = []
        self.similarities = np.empty((len(self.words), 0, 4), np.float32)
        self.relation_scores = np.empty((len(self.words), 0), np.float32)
        self.add_relations(index.schema.vocabulary)

    def with_text(self, text: str) -> "ParsedQuestion":
        return self if text == self.text else ParsedQuestion(text, self.index, self.config, self._correct_cosines)

    @cached_property
    def vectors(self) -> np.ndarray:
        return center_vectors(self.index.encoder.encode(self._canonical_texts), self.index.encoder)

    @cached_property
    def vector(self) -> np.ndarray:
        return self.index.encoder.encode([self.text], is_query=True)[0]

    @cached_property
    def is_capitalized(self) -> np.ndarray:
        """Whether each content word starts in upper case. All false if every word of the question does."""
        is_upper = np.array([self.text[word.start : word.start + 1].isupper() for word in self.words], bool)
        is_cased = np.array([word.text[0].isalpha() for word in self.words], bool)
        return is_upper & self.is_content & (is_cased & ~is_upper).any()

    @cached_property
    def search_hits(self) -> dict[int, float]:
        """The BM25 scores of the nodes whose texts match the question, best first."""
        return self.index.texts.search(self.text, _NUM_SEARCH_HITS)

    @cached_property
    def type_words(self) -> dict[int, list[int]]:
        """For each word that names node types, their indices in `schema.type_names`."""
        types, answer_noun = dict[int, list[int]](), find_answer_noun(self.texts)
        type_stems = [[stem_word(word.text) for word in split_words(name)] for name in self.index.schema.type_names]
        for position in np.flatnonzero(self.is_content).tolist() if type_stems else ():
            is_named = [bool(stems) and stems == self.stems[: position + 1][-len(stems) :] for stems in type_stems]
            is_head = [self.stems[position] in stems[-1:] for stems in type_stems]
            cosines = self.index.type_vectors @ self.vectors[position]
            if indices := np.flatnonzero(is_named if any(is_named) else is_head).tolist():
                types[position] = indices
            elif self.texts[position] not in GENERIC_NOUNS and cosines.max() >= max(
                self.config.synonym_cosine if position == answer_noun else self.config.same_word_cosine,
                self.get_relation_similarity(position, position + 1),
            ):
                types[position] = [int(cosines.argmax())]
        return types

    def get_gap(self, position: int) -> str:
        """Return the characters between the word at `position` and the previous one."""
        is_inner = 0 < position < len(self.words)
        return self.text[self.words[position - 1].stop : self.words[position].start] if is_inner else ""

    def is_joined(self, position: int) -> bool:
        """Whether the word at `position` continues an identifier or a number, as in `henry_viii` and `3.11`."""
        gap = self.get_gap(position)
        return gap == "_" or (gap == "." and self.texts[position - 1][-1].isdigit() and self.texts[position].isdigit())

    def is_name(self, position: int) -> bool:
        """Whether the word at `position` is written as a name: capitalized, with a digit, or part of an identifier."""
        is_identifier = self.is_joined(position) or self.is_joined(position + 1)
        has_digit = any(map(str.isdigit, self.texts[position]))
        return bool(position and self.is_capitalized[position]) or is_identifier or has_digit

    def is_relation_word(self, position: int) -> bool:
        return self.get_relation_similarity(position, position + 1) >= self.config.same_word_cosine

    def get_span_text(self, start: int, stop: int) -> str:
        """Return the original text of the words `start:stop`."""
        return self.text[self.words[start].start : self.words[stop - 1].stop]

    def add_relations(self, relations: Sequence[int]) -> None:
        """Append a column to `similarities` and `relation_scores` for each of `relations` that has none."""
        if not (new_relations := [relation for relation in relations if relation not in self.columns]):
            return
        encoded = self.index.get_relations(new_relations)
        similarities = compute_similarities(self._canonical_texts, self.vectors, encoded)
        name_vectors = np.stack([relation.vectors[0] for relation in encoded])
        cosines = similarities[..., 0] + self._correct_cosines(self.vectors, name_vectors)
        scores = np.maximum(cosines, (cosines + similarities[..., 1:3].max(-1)) / 2) * self.is_content[:, None]
        self.columns |= {relation: column for column, relation in enumerate(new_relations, len(self.relations))}
        self.relations += encoded
        self.similarities = np.hstack([self.similarities, similarities])
        self.relation_scores = np.hstack([self.relation_scores, scores])

    def get_relation_similarity(self, start: int, stop: int) -> float:
        """Return the minimum, over the content words in `start:stop`, of the word's best relation score."""
        scores = self.relation_scores[start:stop][self.is_content[start:stop]]
        return float(scores.max(1).min()) if scores.size else 0.0
