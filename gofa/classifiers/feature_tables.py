"""A query's neighborhood as sparse feature rows, for the learners of a task classifier.

The column of a word, relation or label is a hash of its text, so it has the same meaning on every graph.
"""

import os
import re
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array, vstack

from gofa.classifiers.choice_features import LABEL_FEATURE_PREFIX, ChoiceFeatures
from gofa.classifiers.neighborhood_features import NeighborhoodFeatures, RoleFeatures
from gofa.classifiers.queries import LINK, NODE, QUESTION
from gofa.classifiers.walks import drop_empty_columns, keep_top_k, normalize_row_sums

NUM_HASHES = 1 << 20
_MAX_TOKENIZED_NODES, _MAX_CHARACTERS, _MAX_PATHS = 16, 4000, 64
_PUNCTUATION = re.compile(r"[.,:;(\n]")


@dataclass
class FeatureTables:
    """`vectors` is `[queries, width]`. `words` and `counts` have a `[queries, NUM_HASHES]` table per role and hop."""

    vectors: np.ndarray
    words: dict[str, csr_array]
    counts: dict[str, csr_array]

    @staticmethod
    def concatenate(batches: Sequence["FeatureTables"]) -> "FeatureTables":
        def stack_tables(names: Iterable[str]) -> dict[str, csr_array]:
            return {name: vstack([batch.get_table(name) for batch in batches], "csr") for name in dict.fromkeys(names)}

        return FeatureTables(
            np.concatenate([batch.vectors for batch in batches]),
            stack_tables(name for batch in batches for name in batch.words),
            stack_tables(name for batch in batches for name in batch.counts),
        )

    def get_table(self, name: str) -> csr_array:
        """A table that the graph lacks, such as incoming edges in an undirected graph, is empty."""
        return (self.words | self.counts).get(name, csr_array((len(self.vectors), NUM_HASHES), dtype=np.float32))


def build_feature_tables(
    neighborhood: NeighborhoodFeatures, choice_features: ChoiceFeatures, use_labels: bool = True
) -> FeatureTables:
    """Build the learners' input. Only link queries use `choice_features`, from `compute_choice_features`."""
    graph, vectors, words, counts = neighborhood.graph, [], {}, {}
    if neighborhood.kind == LINK:
        # A link depends on how the two nodes compare, not on either one's words.
        pair_features = csr_array(np.stack([values[1::2] for values in choice_features.values()], axis=1))
        counts["signals"] = _hash_columns(pair_features, list(choice_features))
    for role_index, role in enumerate(neighborhood.roles):
        if neighborhood.kind != LINK:
            vectors.append(role.subject_vectors)
            words[f"{role_index}/0"] = _count_node_words(neighborhood, keep_top_k(role.rings[0], _MAX_TOKENIZED_NODES))
        if neighborhood.kind in (NODE, QUESTION):
            vectors.append(role.neighbor_vectors)
            words[f"{role_index}/near"] = _count_node_words(
                neighborhood, keep_top_k(role.neighbor_weights, _MAX_TOKENIZED_NODES)
            )
            for distance, shares in role.label_shares.items() if use_labels or neighborhood.kind != NODE else ():
                counts[f"{LABEL_FEATURE_PREFIX}{distance}"] = _hash_columns(shares, graph.label_names)
        for (distance, incoming), shares in role.relation_shares.items():
            if graph.directed or not incoming:
                weights, relations = drop_empty_columns(shares)
                texts = [graph.get_relation(relation).text for relation in relations]
                counts[f"{role_index}/edges/{distance}/{'in' if incoming else 'out'}"] = _hash_columns(weights, texts)
        counts[f"{role_index}/degree"] = _hash_columns(csr_array(np.log1p(role.degrees)[:, None]), ["degree"])
    if neighborhood.kind == QUESTION:
        vectors.append(neighborhood.encoder.encode([query.text for query in neighborhood.queries]))
        words["question"] = _count_words(query.text for query in neighborhood.queries)
        words["edges"] = _count_edge_words(neighborhood, neighborhood.roles[0])
    elif len(neighborhood.roles) == 2:
        counts["paths"] = _count_two_hop_paths(neighborhood)
        similarities = np.array(
            [_compute_spelling_similarity(*graph.node_texts(query.subjects)) for query in neighborhood.queries]
        )
        counts["spelling"] = _hash_columns(
            csr_array(similarities), ["wholes", "names", "source's name", "target's name"]
        )
    return FeatureTables(
        np.concatenate([np.zeros((len(neighborhood.queries), 0), np.float32), *vectors], axis=1), words, counts
    )


def _hash_columns(table: csr_array, names: Sequence[str]) -> csr_array:
    hashes = np.array([zlib.crc32(name.encode()) % NUM_HASHES for name in names], np.int64)
    entries = table.tocoo()
    return csr_array(
        (entries.data.astype(np.float32), (entries.row, hashes[entries.col])), (table.shape[0], NUM_HASHES)
    )


def _count_words(texts: Iterable[str]) -> csr_array:
    from sklearn.feature_extraction.text import HashingVectorizer

    vectorizer = HashingVectorizer(n_features=NUM_HASHES, alternate_sign=False, norm=None, dtype=np.float32)
    # `transform` rejects an empty list.
    return csr_array(vectorizer.transform(["", *(text[:_MAX_CHARACTERS] for text in texts)]))[1:]


def _count_node_words(neighborhood: NeighborhoodFeatures, ring: csr_array) -> csr_array:
    """Sum the word counts of the nodes of `ring`, with weights scaled to a mean of 1."""
    weights, nodes = drop_empty_columns(ring)
    return csr_array(weights * np.diff(ring.indptr)[:, None], dtype=np.float32) @ _count_words(
        neighborhood.graph.node_texts(nodes)
    )


def _count_edge_words(neighborhood: NeighborhoodFeatures, role: RoleFeatures) -> csr_array:
    steps, shape = role.edges[0], (len(neighborhood.queries), neighborhood.graph.num_relations)
    weights, relations = drop_empty_columns(
        csr_array((np.full(len(steps.rows), 0.5, np.float32), (steps.rows, steps.relations)), shape)
    )
    return weights @ _count_words(neighborhood.graph.get_relation(relation).text for relation in relations)


def _count_two_hop_paths(neighborhood: NeighborhoodFeatures) -> csr_array:
    """Count the two-edge paths from the source to the target by their relations and directions."""
    graph, (first, second) = neighborhood.graph, (role.edges[0] for role in neighborhood.roles)
    keys, other_keys = (steps.rows.astype(np.int64) * graph.num_nodes + steps.neighbors for steps in (first, second))
    order = np.argsort(other_keys, kind="stable")
    starts, stops = (np.searchsorted(other_keys[order], keys, side) for side in ("left", "right"))
    rows, names = [], []
    for first_edge in np.flatnonzero(starts < stops):
        for second_edge in order[starts[first_edge] : stops[first_edge]][:_MAX_PATHS]:
            rows.append(first.rows[first_edge])
            names.append(
                f"{graph.get_relation(first.relations[first_edge]).text} {first.incoming[first_edge]} "
                f"{graph.get_relation(second.relations[second_edge]).text} {second.incoming[second_edge]}"
            )
    paths = csr_array((np.ones(len(rows)), (rows, np.arange(len(rows)))), (len(neighborhood.queries), len(rows)))
    return _hash_columns(normalize_row_sums(paths), names)


def _compute_spelling_similarity(first_text: str, second_text: str) -> list[float]:
    """Return the character 4-gram overlaps between two texts and their first phrases, which are often names."""
    prefix_length = os.path.commonprefix([first_text, second_text]).rfind(" ") + 1  # noqa: RUF071
    texts = [text[prefix_length:_MAX_CHARACTERS].casefold() for text in (first_text, second_text)]
    text_grams, names = (
        [_extract_four_grams(text) for text in pair]
        for pair in (texts, [_PUNCTUATION.split(text)[0][:40] for text in texts])
    )
    pairs = [text_grams, names, (names[0], text_grams[1]), (names[1], text_grams[0])]
    return [
        len(first_grams & second_grams) / max(min(len(first_grams), len(second_grams)), 1)
        for first_grams, second_grams in pairs
    ]


def _extract_four_grams(text: str) -> set[str]:
    padded = f" {text} "
    return {padded[start : start + 4] for start in range(len(padded) - 3)}
