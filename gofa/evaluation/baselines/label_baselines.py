"""Cheap baselines for labels that are sets of classes or numbers."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from gofa.classifiers.label_regressor import MIN_EXAMPLES, LabelEstimate, LabelExamples, fit_threshold, sum_known_labels
from gofa.classifiers.learners import fit_ridge
from gofa.classifiers.neighborhood_features import NeighborhoodFeatures, map_query_batches
from gofa.classifiers.queries import NODE, SET, LabelQuery
from gofa.classifiers.task_classifier import compute_embedding_limit
from gofa.embeddings.encoders import SentenceEncoder
from gofa.graphs import SPLITS
from gofa.tasks.classifier_examples import collect_label_examples
from gofa.tasks.sampler import Sampler

Estimator = Callable[[Sequence[LabelQuery]], np.ndarray]

# Hyperparameter grids. The validation error selects a value, and the earlier value wins a tie.
_RIDGE_PENALTIES, _DECAYS = (1.0, 0.1, 10.0, 0.01), (0.3, 0.05, 1.0)
_MAX_WEIGHTS, _MAX_VALIDATION_EXAMPLES, _HOLDOUT_DIVISOR = 4_000_000, 1000, 4


class LabelBaselines:
    """Each is fitted on the training split. Its hyperparameter and, for sets, its threshold are selected on `val`.

    If `val` is empty or is itself being scored, a quarter of the training examples is used instead.
    """

    def __init__(self, sampler: Sampler, first: LabelQuery, encoder: SentenceEncoder) -> None:
        self._sampler, self._first, self._encoder = sampler, first, encoder
        self._fitted: dict[str, tuple[Estimator, float]] = {}

    @cached_property
    def _examples(self) -> LabelExamples:
        return collect_label_examples(self._sampler, "train")

    @cached_property
    def _selection_splits(self) -> tuple[LabelExamples, LabelExamples]:
        """The examples to fit each candidate on, and those to compare the candidates on."""
        if self._sampler.split == "test" and (validation := collect_label_examples(self._sampler, "val")).queries:
            return self._examples, _slice_examples(validation, slice(_MAX_VALIDATION_EXAMPLES))
        count = len(self._examples.queries) // _HOLDOUT_DIVISOR
        return _slice_examples(self._examples, slice(count, None)), _slice_examples(self._examples, slice(count))

    @property
    def applicable_names(self) -> list[str]:
        if self._sampler.split not in SPLITS[1:] or len(self._examples.queries) < MIN_EXAMPLES:
            return []
        constant = "majority" if self._first.kind == SET else "mean"
        return [constant, "tfidf", *["propagation"] * (self._first.base_query.kind == NODE), "vectors"]

    def estimate_labels(self, name: str, queries: Sequence[LabelQuery]) -> list[LabelEstimate]:
        """Return the baseline `name`'s estimate for each of `queries`."""
        if name not in self._fitted:
            self._fitted[name] = self._fit_baseline(name)
        estimate, threshold = self._fitted[name]
        rows = estimate(queries).clip(0, 1) if self._first.kind == SET else estimate(queries)
        return LabelEstimate.from_rows(rows, self._first.classes, threshold)

    def _fit_baseline(self, name: str) -> tuple[Estimator, float]:
        fits = {"tfidf": self._fit_tfidf, "propagation": self._fit_propagation, "vectors": self._fit_vectors}
        fit, (train, validation) = fits.get(name, _fit_mean), self._selection_splits
        candidates = fit(train)
        estimates = [estimate(validation.queries) for estimate in candidates]
        best = int(np.argmin([np.square(rows - validation.values).sum() for rows in estimates]))
        threshold = fit_threshold(estimates[best], validation.values) if self._first.kind == SET else 0.5
        return (candidates if train is self._examples else fit(self._examples))[best], threshold

    def _fit_tfidf(self, examples: LabelExamples) -> list[Estimator]:
        from sklearn.feature_extraction.text import TfidfVectorizer

        def get_texts(queries: Sequence[LabelQuery]) -> list[str]:
            return [" ".join(self._sampler.graph.node_texts(query.base_query.roles[0])) for query in queries]

        max_features = _MAX_WEIGHTS // examples.values.shape[1]
        vectorizer = TfidfVectorizer(sublinear_tf=True, max_features=max_features, dtype=np.float32)
        vectorizer.fit([*get_texts(examples.queries), "text"])  # the added word keeps the vocabulary from being empty
        return _fit_regressions(lambda queries: vectorizer.transform(get_texts(queries)), examples)

    def _build_rows(self, compute_rows: Callable[..., np.ndarray], queries: Sequence[LabelQuery]) -> np.ndarray:
        base_queries = [query.base_query for query in queries]
        return np.stack(map_query_batches(compute_rows, self._encoder, base_queries, self._num_embedded))

    @cached_property
    def _num_embedded(self) -> int:
        return max(compute_embedding_limit([query.base_query for query in self._examples.queries]), 1)

    def _fit_vectors(self, examples: LabelExamples) -> list[Estimator]:
        def compute_vectors(neighborhood: NeighborhoodFeatures) -> np.ndarray:
            return neighborhood.roles[0].subject_vectors + neighborhood.roles[0].neighbor_vectors

        return _fit_regressions(partial(self._build_rows, compute_vectors), examples)

    def _fit_propagation(self, examples: LabelExamples) -> list[Estimator]:
        """Predict the mean of the known labels that a random walk reaches, with weights that decay with distance."""

        def propagate_labels(decay: float, neighborhood: NeighborhoodFeatures) -> np.ndarray:
            ring = sum(decay**distance * hop_ring for distance, hop_ring in enumerate(neighborhood.roles[0].rings[1:]))
            total, weight = sum_known_labels(neighborhood.graph, ring, self._first.classes)
            return (total + 1e-6 * examples.values.mean(axis=0)) / (weight + 1e-6)

        return [partial(self._build_rows, partial(propagate_labels, decay)) for decay in _DECAYS]


def _slice_examples(examples: LabelExamples, rows: slice) -> LabelExamples:
    return LabelExamples(examples.queries[rows], examples.values[rows])


def _fit_mean(examples: LabelExamples) -> list[Estimator]:
    return [lambda queries: np.tile(examples.values.mean(axis=0), (len(queries), 1))]


def _fit_regressions(build_rows: Callable[[Sequence[LabelQuery]], Any], examples: LabelExamples) -> list[Estimator]:
    rows, means = build_rows(examples.queries), examples.values.mean(axis=0)

    def fit_regression(penalty: float) -> Estimator:
        model = fit_ridge(rows, examples.values - means, penalty)
        return lambda queries: build_rows(queries) @ model.weights + model.biases + means

    return [*map(fit_regression, _RIDGE_PENALTIES)]
