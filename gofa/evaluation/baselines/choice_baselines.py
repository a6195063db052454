"""Cheap baselines for questions with choices. Each takes seconds once the texts are embedded."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import product
from typing import Any

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array, hstack
from scipy.special import softmax

from gofa.classifiers.choice_features import ChoiceTable, average_relation_vectors, embed_relation_names
from gofa.classifiers.known_labels import find_known_nodes
from gofa.classifiers.learners import LinearModel
from gofa.classifiers.neighborhood_features import NUM_EMBEDDED, NeighborhoodFeatures, map_query_batches
from gofa.classifiers.queries import LINK, NODE, QUESTION, RELATION, Query
from gofa.classifiers.task_classifier import ChoiceExamples, compute_embedding_limit, find_shared_classes
from gofa.classifiers.walks import drop_empty_columns, find_common_neighbors, keep_top_k
from gofa.embeddings.encoders import SentenceEncoder, normalize_rows
from gofa.graphs import SPLITS
from gofa.tasks.classifier_examples import collect_choice_examples
from gofa.tasks.sampler import Sampler

Scores = list[np.ndarray]
ScoreFunction = Callable[[Sequence[Query]], Scores]
RowBuilder = Callable[[Sequence[Query]], Any]

_NAMES_BY_KIND = {
    NODE: ("majority", "tfidf", "tfidf-svm", "propagation", "tfidf-propagation", "vectors", "vectors-zero-shot"),
    RELATION: ("majority", "tfidf", "tfidf-svm", "propagation", "vectors", "vectors-zero-shot"),
    LINK: ("common-neighbours", "text-similarity"),
    QUESTION: ("majority", "tfidf", "tfidf-svm", "vectors"),
}
# Hyperparameter grids. Validation accuracy selects a value, and the earlier value wins a tie.
_TFIDF_C, _SVM_C, _VECTOR_C, _LINK_C = (10, 100, 1, 1000), (1, 0.1, 10), (3, 30, 0.3), (100,)
_PROPAGATION_ALPHAS, _PROPAGATION_WEIGHTS = (0.9, 0.5, 0.99), (1, 0.25, 4, 0.05)
_MAX_SELECTION_ROWS, _MAX_VALIDATION_EXAMPLES, _HOLDOUT_DIVISOR = 3000, 1000, 4
_MAX_EMBEDDED_PAIRS, _MAX_LINK_EXAMPLES = 2000, 1000
_MAX_WEIGHTS, _MAX_PROPAGATED = 4_000_000, 200_000_000
_NUM_HOPS, _MAX_AVERAGED, _NUM_PROPAGATION_STEPS = 4, 128, 10
_INVERSE_TEMPERATURE = 10.0  # turns cosines into probabilities, and changes no answer


class ChoiceBaselines:
    """The baselines for `queries` from `sampler`. Each is fitted on the training split at its first use.

    Hyperparameters are selected on the `val` split. If that is empty or is itself being scored, linear models use a
    quarter of the training examples instead, and propagation uses its defaults.
    """

    def __init__(self, sampler: Sampler, queries: Sequence[Query], encoder: SentenceEncoder) -> None:
        self._sampler, self._graph, self._encoder = sampler, sampler.graph, encoder
        self._queries, self._kind = queries, queries[0].kind

    @cached_property
    def applicable_names(self) -> list[str]:
        """A trained baseline is omitted if there are no training examples, or if it would be scored on them."""
        names = _NAMES_BY_KIND[self._kind]
        if self._graph.num_nodes * len(self._graph.label_names) > _MAX_PROPAGATED and self._kind == NODE:
            names = tuple(name for name in names if "propagation" not in name)
        if self._sampler.split in SPLITS[1:] and self._examples.queries and self._classes:
            return list(names)
        return [name for name in names if name == "vectors-zero-shot"]

    def predict_probabilities(self, name: str, queries: Sequence[Query]) -> Scores:
        """Return the baseline `name`'s probabilities of each query's choices."""
        scores: Scores = getattr(self, f"_score_{name.replace('-', '_')}")(queries)
        return [row / row.sum() for row in (np.maximum(row, 1e-30, dtype=np.float64) for row in scores)]

    @cached_property
    def _examples(self) -> ChoiceExamples:
        return collect_choice_examples(self._sampler, "train", _MAX_LINK_EXAMPLES if self._kind == LINK else None)

    @cached_property
    def _validation(self) -> ChoiceExamples:
        if self._sampler.split != "test" or self._kind == LINK:
            return ChoiceExamples([], [])
        return collect_choice_examples(self._sampler, "val", _MAX_VALIDATION_EXAMPLES)

    @cached_property
    def _classes(self) -> dict[str, int]:
        classes = find_shared_classes([*self._examples.queries, *self._validation.queries, *self._queries])
        return {name: index for index, name in enumerate(classes)}

    @cached_property
    def _class_ids(self) -> np.ndarray:
        return np.array([self._classes[query.choices[answer]] for query, answer in zip(*self._examples, strict=True)])

    def _select_choices(self, class_scores: np.ndarray, queries: Sequence[Query]) -> Scores:
        pairs = zip(class_scores, queries, strict=True)
        return [row[[self._classes[choice] for choice in query.choices]] for row, query in pairs]

    def _fit_linear(
        self,
        fit: Callable[..., LinearModel],
        builders: Sequence[RowBuilder],
        inverse_penalties: Sequence[float],
        limit: int | None = None,
    ) -> ScoreFunction:
        """Select one of `builders` and of `inverse_penalties`, then `fit` them on the first `limit` examples."""
        queries, answers = self._examples.queries[:limit], self._examples.answers[:limit]
        class_ids, rows = self._class_ids[:limit], {build: build(queries) for build in builders}
        candidates, validation, num_fitted = [*product(builders, inverse_penalties)], self._validation, len(queries)
        if not validation.queries:
            num_fitted -= len(queries) // _HOLDOUT_DIVISOR
            validation = ChoiceExamples(queries[num_fitted:], answers[num_fitted:])
        build_rows, inverse_penalty = candidates[0]
        if len(candidates) > 1 and validation.queries:
            validation_rows = {build: build(validation.queries) for build in builders}
            fitted = slice(min(num_fitted, _MAX_SELECTION_ROWS))

            def count_correct(candidate: tuple[RowBuilder, float]) -> int:
                model = fit(rows[candidate[0]][fitted], class_ids[fitted], len(self._classes), candidate[1])
                probabilities = model.predict_probabilities(validation_rows[candidate[0]])
                return _count_correct(self._select_choices(probabilities, validation.queries), validation.answers)

            build_rows, inverse_penalty = max(candidates, key=count_correct)
        model = fit(rows[build_rows], class_ids, len(self._classes), inverse_penalty)
        return lambda queries: self._select_choices(model.predict_probabilities(build_rows(queries)), queries)

    def _select_function(self, functions: Sequence[ScoreFunction]) -> ScoreFunction:
        queries, answers = self._validation
        return max(functions, key=lambda score: _count_correct(score(queries), answers)) if queries else functions[0]

    def _score_majority(self, queries: Sequence[Query]) -> Scores:
        counts = np.bincount(self._class_ids, minlength=len(self._classes))
        return self._select_choices(np.broadcast_to(counts, (len(queries), len(counts))), queries)

    @cached_property
    def _score_tfidf(self) -> ScoreFunction:
        return self._fit_linear(LinearModel.fit_logistic, [self._build_tfidf_rows], _TFIDF_C)

    @cached_property
    def _score_tfidf_svm(self) -> ScoreFunction:
        return self._fit_linear(LinearModel.fit_svm, [self._build_tfidf_rows], _SVM_C)

    @cached_property
    def _vectorizer(self) -> Any:
        from sklearn.feature_extraction.text import TfidfVectorizer

        texts = [text for query in self._examples.queries for text in self._get_texts(query)]
        max_features = _MAX_WEIGHTS // len(self._classes) // len(self._get_texts(self._queries[0]))
        # The added word keeps the vocabulary from being empty.
        return TfidfVectorizer(sublinear_tf=True, max_features=max_features, dtype=np.float32).fit([*texts, "text"])

    def _build_tfidf_rows(self, queries: Sequence[Query]) -> csr_array:
        return hstack([*map(self._vectorizer.transform, zip(*map(self._get_texts, queries), strict=True))], "csr")

    def _get_texts(self, query: Query) -> list[str]:
        texts = [" ".join(self._graph.node_texts(nodes)) for nodes in query.roles]
        if query.kind == QUESTION:
            edges = self._graph.get_subgraph(query.roles[0], query.hidden).edges
            texts += [query.text, " ".join(text for _, _, text in edges)]
        return texts

    def _score_propagation(self, queries: Sequence[Query]) -> Scores:
        """The majority class breaks ties, such as at nodes that no label reaches."""
        scores = self._score_propagated(queries) if self._kind == NODE else map(self._count_edge_votes, queries)
        pairs = zip(scores, self._score_majority(queries), strict=True)
        return [row + 1e-6 * counts / counts.sum().clip(1) for row, counts in pairs]

    @cached_property
    def _score_tfidf_propagation(self) -> ScoreFunction:
        def add_scores(weight: float, queries: Sequence[Query]) -> Scores:
            pairs = zip(self._score_tfidf(queries), self._score_propagated(queries), strict=True)
            return [text_scores + weight * propagated for text_scores, propagated in pairs]

        return self._select_function([partial(add_scores, weight) for weight in _PROPAGATION_WEIGHTS])

    @cached_property
    def _score_propagated(self) -> ScoreFunction:
        """Label spreading (Zhou et al. 2003). Only the rows of the scored and validation nodes are kept."""
        graph, known_nodes = self._graph, find_known_nodes(self._graph)
        columns = np.array([self._classes.get(name, -1) for name in graph.label_names])[graph.labels[known_nodes]]
        seeds = np.zeros((graph.num_nodes, len(self._classes)), np.float32)
        seeds[known_nodes[columns >= 0], columns[columns >= 0]] = 1
        adjacency = _normalize_symmetrically(self._build_adjacency())
        nodes = np.unique([query.subjects[0] for query in (*self._queries, *self._validation.queries)])

        def look_up_rows(table: np.ndarray, queries: Sequence[Query]) -> Scores:
            rows = table[np.searchsorted(nodes, [query.subjects[0] for query in queries])]
            return self._select_choices(rows / rows.sum(axis=1, keepdims=True).clip(1e-30), queries)

        functions = []
        for alpha in _PROPAGATION_ALPHAS if self._validation.queries else _PROPAGATION_ALPHAS[:1]:
            labels = seeds
            for _ in range(_NUM_PROPAGATION_STEPS):
                labels = (alpha * (adjacency @ labels) + (1 - alpha) * seeds).clip(0, 1)
            functions.append(partial(look_up_rows, labels[nodes]))
        return self._select_function(functions)

    def _build_adjacency(self, limit: int | None = None) -> csr_array:
        count = self._graph.num_nodes
        ends = self._graph.get_incident_edges(np.arange(count), self._queries[0].hidden.splits, limit)
        return csr_array((np.ones(len(ends.owners), np.float32), (ends.owners, ends.neighbors)), (count, count))

    @cached_property
    def _gcn_adjacency(self) -> csr_array:
        return _normalize_symmetrically(self._build_adjacency(_MAX_AVERAGED) + eye_array(self._graph.num_nodes))

    def _average_vectors(self, neighborhood: NeighborhoodFeatures, num_embedded: int) -> np.ndarray:
        """Return each subject's centered vector, averaged over 0 to 4 hops, `[queries, width]`."""
        hops = [neighborhood.roles[0].rings[0]]
        for _ in range(_NUM_HOPS):
            hops.append(keep_top_k(hops[-1] @ self._gcn_adjacency, _MAX_AVERAGED))
        weights, nodes = drop_empty_columns(keep_top_k(sum(hops[1:], hops[0]), num_embedded))
        return weights @ (neighborhood.statistics.vectors.embed_nodes(nodes) - neighborhood.statistics.mean)

    def _count_edge_votes(self, query: Query) -> np.ndarray:
        """Count, for each choice, the other edges with that relation that leave the source or enter the target."""
        ends = self._graph.get_incident_edges(np.array(query.subjects), query.hidden.splits)
        is_aligned = (ends.incoming == (ends.owners == 1)) | (not self._graph.directed)
        relations = ends.relations[is_aligned & ~np.isin(ends.neighbors, query.subjects)]
        votes = Counter(self._graph.get_relation(relation).name for relation in relations.tolist())
        return np.array([votes[choice] for choice in query.choices], np.float64)

    def _build_dense_rows(
        self, compute_rows: Callable[[NeighborhoodFeatures], np.ndarray], num_embedded: int, queries: Sequence[Query]
    ) -> np.ndarray:
        return np.stack(map_query_batches(compute_rows, self._encoder, queries, num_embedded))

    @cached_property
    def _score_vectors(self) -> ScoreFunction:
        """For nodes, validation also decides whether the vectors are averaged over the neighborhood."""
        limit = _MAX_EMBEDDED_PAIRS if self._kind == RELATION else None
        num_embedded = max(compute_embedding_limit(self._examples.queries[:limit]), 1)

        def compute_vectors(neighborhood: NeighborhoodFeatures) -> np.ndarray:
            roles = neighborhood.roles
            if neighborhood.kind == RELATION:
                return np.hstack([*(role.subject_vectors for role in roles), *_average_aligned_edges(neighborhood)])
            if neighborhood.kind == NODE:
                return normalize_rows(self._average_vectors(neighborhood, num_embedded))
            question_vectors = self._encoder.encode([query.text for query in neighborhood.queries])
            return np.hstack([roles[0].subject_vectors + roles[0].neighbor_vectors, question_vectors])

        functions = [compute_vectors, *[_normalize_subject_vectors] * (self._kind == NODE)]
        builders = [partial(self._build_dense_rows, function, num_embedded) for function in functions]
        return self._fit_linear(LinearModel.fit_logistic, builders, _VECTOR_C, limit)

    def _score_vectors_zero_shot(self, queries: Sequence[Query]) -> Scores:
        def compute_cosines(neighborhood: NeighborhoodFeatures) -> Scores:
            choices = ChoiceTable(neighborhood)
            if neighborhood.kind == NODE:
                vectors, choice_vectors = self._average_vectors(neighborhood, NUM_EMBEDDED), choices.vectors
            else:
                subject_vectors = [role.subject_vectors for role in neighborhood.roles]
                vectors = np.sum([*subject_vectors, *_average_aligned_edges(neighborhood)], axis=0)
                choice_vectors = embed_relation_names(neighborhood, choices.names)
            return neighborhood.split_by_query(choices.compute_cosines(vectors, choice_vectors))

        cosines = map_query_batches(compute_cosines, self._encoder, queries)
        return [softmax(_INVERSE_TEMPERATURE * row.astype(np.float64)) for row in cosines]

    @cached_property
    def _score_common_neighbours(self) -> ScoreFunction:
        def build_rows(queries: Sequence[Query]) -> np.ndarray:
            return np.log1p([[len(find_common_neighbors(query))] for query in queries])

        return self._fit_linear(LinearModel.fit_logistic, [build_rows], _LINK_C)

    @cached_property
    def _score_text_similarity(self) -> ScoreFunction:
        def compute_cosines(neighborhood: NeighborhoodFeatures) -> np.ndarray:
            source, target = (normalize_rows(role.subject_vectors) for role in neighborhood.roles)
            return (source * target).sum(axis=1, keepdims=True)

        build_rows = partial(self._build_dense_rows, compute_cosines, NUM_EMBEDDED)
        return self._fit_linear(LinearModel.fit_logistic, [build_rows], _LINK_C)


def _count_correct(scores: Scores, answers: Sequence[int]) -> int:
    return sum(int(row.argmax()) == answer for row, answer in zip(scores, answers, strict=True))


def _normalize_symmetrically(adjacency: csr_array) -> csr_array:
    scales = diags_array(adjacency.sum(axis=1).clip(1) ** -0.5)
    return csr_array(scales @ adjacency @ scales)


def _normalize_subject_vectors(neighborhood: NeighborhoodFeatures) -> np.ndarray:
    return normalize_rows(neighborhood.roles[0].subject_vectors)


def _average_aligned_edges(neighborhood: NeighborhoodFeatures) -> list[np.ndarray]:
    """Return the mean of the source's outgoing edge texts, and of the target's incoming ones."""
    shares = [role.relation_shares["0", bool(is_target)] for is_target, role in enumerate(neighborhood.roles)]
    return [average_relation_vectors(neighborhood, role_shares) for role_shares in shares]
