"""Similarity between a question's words and relation names, by embeddings and word roots."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from gofa.embeddings.encoders import SentenceEncoder, normalize_rows
from gofa.graphs.text import humanize_relation
from gofa.retrieval.english import NO_WORD, classify_word, extract_root, is_content_word
from gofa.retrieval.words import split_words

_MAX_RELATION_WORDS = 12
_COMMON_WORDS = (
    "time year way day thing world life hand part eye place week case point number group problem fact water room area "
    "money story month book job word business issue side kind head house service friend power hour game line end law "
    "car city team minute idea body face level office door health art war history party result morning reason girl "
    "make take see come know get use think work call try ask need feel leave put keep begin help turn start play run "
    "moved lived written provided sent built opened walks offers includes continues good new long great little old high"
)


@cache
def _compute_mean_vector(encoder: SentenceEncoder) -> np.ndarray:
    return encoder.encode(_COMMON_WORDS.split()).mean(0)


def center_vectors(vectors: np.ndarray, encoder: SentenceEncoder) -> np.ndarray:
    """Subtract the mean vector of common words and renormalize, so that unrelated words have a cosine near 0."""
    return normalize_rows(vectors - _compute_mean_vector(encoder))


@dataclass(frozen=True, eq=False)
class EncodedRelation:
    """`vectors` is `[1 + content words, D]`: the whole name, then each content word.

    `form` has the classes of the first word, the last content word and the last word, which distinguish "wrote" from
    "written by" and "author of".
    """

    text: str
    vectors: np.ndarray
    roots: frozenset[str]
    form: tuple[int, int, int]


def encode_relations(names: Sequence[str], vectors: np.ndarray, encoder: SentenceEncoder) -> list[EncodedRelation]:
    words = [
        [word.text for word in split_words(humanize_relation(name))][-_MAX_RELATION_WORDS:] or [""] for name in names
    ]
    contents = [list(filter(is_content_word, tokens)) or tokens for tokens in words]
    rows = iter(encoder.encode([word for tokens in contents for word in tokens]))
    return [
        EncodedRelation(
            name,
            center_vectors(np.stack([vector, *(next(rows) for _ in content)]), encoder),
            frozenset(map(extract_root, content)),
            (
                classify_word(tokens_of_name[0]),
                classify_word(content[-1]),
                classify_word(tokens_of_name[-1]) if len(tokens_of_name) > 1 else NO_WORD,
            ),
        )
        for name, vector, tokens_of_name, content in zip(names, vectors, words, contents, strict=True)
    ]


def compute_similarities(words: Sequence[str], vectors: np.ndarray, relations: Sequence[EncodedRelation]) -> np.ndarray:
    """Return `[len(words), len(relations), 4]` features for word `vectors` of shape `[len(words), D]`.

    The channels are the cosine with the whole name, the cosine with its nearest word, whether a root is shared, and
    the mean coverage of the name's words by the question.
    """
    sizes = np.array([len(relation.vectors) for relation in relations])
    starts = sizes.cumsum() - sizes
    cosines = vectors @ np.concatenate([relation.vectors for relation in relations]).T
    name_cosines = cosines[:, starts]
    cosines[:, starts] = 0
    covered = np.add.reduceat(cosines.max(0), starts) / (sizes - 1)
    shared = [[root in relation.roots for relation in relations] for root in map(extract_root, words)]
    channels = (
        name_cosines,
        np.maximum.reduceat(cosines, starts, axis=1),
        shared,
        np.broadcast_to(covered, name_cosines.shape),
    )
    return np.stack(channels, axis=-1, dtype=np.float32)
