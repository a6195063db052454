"""Regression of labels that are sets of classes or numbers.

A label is a row of values: a 0 or 1 per class, or one number. Ridge regressions on sentence vectors, on words and on
numbers in the text each estimate that row, as do the known labels at each distance. A linear model, fitted on
out-of-fold estimates, combines them.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit, logit

from gofa.classifiers.feature_tables import FeatureTables, build_feature_tables
from gofa.classifiers.learner_ensemble import Arrays, ColumnVocabulary, select_arrays
from gofa.classifiers.learners import fit_ridge
from gofa.classifiers.neighborhood_features import NeighborhoodFeatures, group_queries, map_query_batches
from gofa.classifiers.queries import NODE, NUMBER, SET, LabelQuery
from gofa.classifiers.task_classifier import compute_embedding_limit
from gofa.classifiers.walks import drop_empty_columns
from gofa.embeddings.encoders import SentenceEncoder
from gofa.errors import GofaError
from gofa.graphs import SPLITS, Graph
from gofa.progress import show_progress

MAX_CLASSES, MIN_EXAMPLES = 2000, 4
_MAX_EXAMPLES, _MIN_EXAMPLE_LIMIT, _MAX_VALUES = 8000, 1000, 400_000
_NUM_FOLDS, _PENALTIES, _NUM_PROBED_COLUMNS = 4, (0.1, 1.0, 10.0), 4
_LABEL_SMOOTHING = 0.05  # a ring with this much labeled mass counts half
_MAX_QUANTITIES, _MAX_CHARACTERS, _MAX_DEVIATIONS = 32, 4000, 5.0
_TOKEN = re.compile(r"(?P<amount>(?<![\w.])-?\d{1,12}(?:\.\d+)?)|[^\W\d_]+")


class LabelExamples(NamedTuple):
    """Queries of one kind, and their true `values`, `[queries, values]`."""

    queries: list[LabelQuery]
    values: np.ndarray


def get_label_example_limit(num_classes: int) -> int:
    return min(_MAX_EXAMPLES, max(_MIN_EXAMPLE_LIMIT, _MAX_VALUES // max(num_classes, 1)))


def sum_known_labels(graph: Graph, ring: csr_array, classes: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return the `ring`-weighted sum of training labels, `[queries, values]`, and its total weight, `[queries, 1]`.

    Labels are numbers if `classes` is empty.
    """
    weights, nodes = drop_empty_columns(ring)
    is_known = graph.is_labelled[nodes] & (graph.node_splits[nodes] == SPLITS.index("train"))
    is_known &= (graph.label_kind == NUMBER) == (not classes)
    weights, nodes = weights[:, np.flatnonzero(is_known)], nodes[is_known]
    if not classes:
        return weights @ graph.label_numbers(nodes)[:, None], weights.sum(axis=1)[:, None]
    class_indices = {name: index for index, name in enumerate(classes)}
    columns = [class_indices.get(name, -1) for name in graph.label_names]
    pairs = [
        (row, columns[label])
        for row, labels in enumerate(graph.label_sets(nodes))
        for label in labels
        if columns[label] >= 0
    ]
    members = csr_array((np.ones(len(pairs)), np.array(pairs, int).reshape(-1, 2).T), (len(nodes), len(classes)))
    return (weights @ members).toarray(), weights.sum(axis=1)[:, None]


def select_classes(probabilities: np.ndarray, threshold: float) -> np.ndarray:
    """Return a mask of the classes at or above `threshold`. Each row includes at least its most probable class."""
    return (probabilities >= threshold) | (np.arange(probabilities.shape[1]) == probabilities.argmax(axis=1)[:, None])


def fit_threshold(probabilities: np.ndarray, values: np.ndarray) -> float:
    """Return the threshold with the best micro-F1 against `values`; on a tie, the one nearest to 0.5."""

    def compute_rank(threshold: float) -> tuple[float, float]:
        is_selected = select_classes(probabilities, threshold)
        return (is_selected * values).sum() / (is_selected.sum() + values.sum()), -abs(threshold - 0.5)

    return max((step / 20 for step in range(2, 15)), key=compute_rank)


class LabelEstimate(NamedTuple):
    """`value` is the number, or the selected classes in order of decreasing probability."""

    value: float | list[str]
    probabilities: dict[str, float]

    @staticmethod
    def from_rows(rows: np.ndarray, classes: Sequence[str], threshold: float) -> list["LabelEstimate"]:
        if not classes:
            return [LabelEstimate(number, {}) for number in rows[:, 0].tolist()]
        return [
            LabelEstimate(
                [classes[index] for index in np.argsort(-row, kind="stable") if is_selected[index]],
                dict(zip(classes, row.tolist(), strict=True)),
            )
            for row, is_selected in zip(rows, select_classes(rows, threshold), strict=True)
        ]


@dataclass
class LabelRegressor:
    """Predicts labels of one `kind` for one `subject` kind, a node or a whole graph. Fields are stored by name.

    Targets are centered on `means` and divided by `scale`. `amounts` are the keys of `extract_quantities` that it uses.
    """

    kind: str
    subject: str
    classes: list[str]
    num_embedded: int
    means: list[float]
    scale: float
    amounts: dict[str, tuple[float, float]] = field(default_factory=dict)  # mean and standard deviation
    threshold: float = 0.5
    arrays: Arrays = field(default_factory=dict, repr=False)

    def is_applicable(self, query: LabelQuery) -> bool:
        has_classes = self.kind == NUMBER or 2 * len({*self.classes} & {*query.classes}) > len(query.classes)
        return (query.kind, query.base_query.kind) == (self.kind, self.subject) and has_classes

    def estimate_labels(self, encoder: SentenceEncoder, queries: Sequence[LabelQuery]) -> list[LabelEstimate]:
        rows = map_query_batches(
            self._predict_values, encoder, [query.base_query for query in queries], self.num_embedded
        )
        return LabelEstimate.from_rows(np.stack(rows), self.classes, self.threshold)

    def _predict_values(self, neighborhood: NeighborhoodFeatures) -> np.ndarray:
        tables = self._build_inputs(build_feature_tables(neighborhood, {}), _extract_subject_quantities(neighborhood))
        learned = [_apply_linear(select_arrays(self.arrays, name), rows) for name, rows in tables.items()]
        return self._combine_estimates(self._stack_estimates(learned, self._compute_label_features(neighborhood)))

    def _build_inputs(self, tables: FeatureTables, quantities: Sequence[dict[str, float]]) -> dict[str, Any]:
        vocabulary = ColumnVocabulary(select_arrays(self.arrays, "columns"), select_arrays(self.arrays, "rarities"))
        amounts = np.zeros((len(quantities), len(self.amounts) + 1), np.float32)  # a regression needs a column
        for column, (word, (mean, deviation)) in enumerate(sorted(self.amounts.items())):
            amounts[:, column] = [
                (text_quantities.get(word, mean) - mean) / deviation for text_quantities in quantities
            ]
        amounts = amounts.clip(-_MAX_DEVIATIONS, _MAX_DEVIATIONS)
        return {"vectors": tables.vectors, "words": vocabulary.build_sparse_rows(tables), "amounts": amounts}

    def _compute_label_features(self, neighborhood: NeighborhoodFeatures) -> list[np.ndarray]:
        """Return the known labels' standardized mean at each distance, then a measure of label sparsity."""
        if self.subject != NODE:
            return [np.zeros((len(neighborhood.queries), 1))]
        (role,) = neighborhood.roles
        sums = [
            sum_known_labels(neighborhood.graph, ring, self.classes) for ring in (*role.rings[1:], role.similar_nodes)
        ]
        shifts = [(total - weight * self.means) / (weight + _LABEL_SMOOTHING) / self.scale for total, weight in sums]
        return [*shifts, _LABEL_SMOOTHING / (_LABEL_SMOOTHING + np.sum([weight for _, weight in sums[:-1]], axis=0))]

    def _stack_estimates(self, learned: Sequence[np.ndarray], label_features: Sequence[np.ndarray]) -> np.ndarray:
        """Return `[queries, values, features]`. Interaction terms let texts count more where few labels are near."""
        estimates = [*learned, *label_features[:-1], *(estimate * label_features[-1] for estimate in learned)]
        prior_logits = [np.broadcast_to(logit(np.clip(self.means, 1e-4, 1 - 1e-4)), estimates[0].shape)] * (
            self.kind == SET
        )
        return np.stack([*estimates, *prior_logits], axis=2)

    def _combine_estimates(self, features: np.ndarray) -> np.ndarray:
        total = features @ self.arrays["mix.weights"] + self.arrays["mix.biases"]
        return expit(total) if self.kind == SET else total * self.scale + self.means

    @staticmethod
    def fit(examples: LabelExamples, encoder: SentenceEncoder, seed: int = 0) -> "LabelRegressor":
        """Fit a regressor to `examples`. Raises `GofaError` if there are fewer than `MIN_EXAMPLES`."""
        (first, *_), queries = examples.queries, [query.base_query for query in examples.queries]
        if len(queries) < MIN_EXAMPLES:
            raise GofaError(f"learning {first.kind}s needs {MIN_EXAMPLES} training labels, not {len(queries)}")
        scale = (float(examples.values.std()) or 1.0) if first.kind == NUMBER else 1.0
        means, num_embedded = examples.values.mean(axis=0).tolist(), max(compute_embedding_limit(queries), 1)
        regressor = LabelRegressor(first.kind, first.base_query.kind, [*first.classes], num_embedded, means, scale)
        order, tables, quantities, label_features = list[int](), [], list[dict[str, float]](), []
        with show_progress("Computing features of the training labels", len(queries), "labels") as meter:
            for batch in group_queries(queries):
                neighborhood = NeighborhoodFeatures(encoder, [queries[index] for index in batch], num_embedded)
                tables.append(build_feature_tables(neighborhood, {}))
                label_features.append(regressor._compute_label_features(neighborhood))
                order, quantities = order + batch, quantities + _extract_subject_quantities(neighborhood)
                meter.update(len(batch))
        with show_progress(f"Fitting the {first.kind}s"):
            joined_label_features = [*map(np.concatenate, zip(*label_features, strict=True))]
            regressor._fit_arrays(
                FeatureTables.concatenate(tables), quantities, joined_label_features, examples.values[order], seed
            )
        return regressor

    def _fit_arrays(
        self,
        tables: FeatureTables,
        quantities: list[dict[str, float]],
        label_features: list[np.ndarray],
        values: np.ndarray,
        seed: int,
    ) -> None:
        from sklearn.linear_model import LogisticRegression, Ridge

        vocabulary, self.amounts = (
            ColumnVocabulary.from_tables(tables, values.shape[1]),
            _fit_quantity_statistics(quantities),
        )
        self._store_arrays("columns", vocabulary.columns)
        self._store_arrays("rarities", vocabulary.idf)
        centered = (values - self.means) / self.scale
        folds, out_of_fold = np.random.default_rng(seed).permutation(len(values)) % _NUM_FOLDS, []
        for name, rows in self._build_inputs(tables, quantities).items():
            probed = centered[:, np.argsort(-centered.std(axis=0), kind="stable")[:_NUM_PROBED_COLUMNS]]
            penalty = min(
                _PENALTIES,
                key=lambda candidate: np.square(
                    _predict_held_out(rows, probed, folds == 0, candidate) - probed[folds == 0]
                ).sum(),
            )
            out_of_fold.append(np.zeros_like(centered))
            for fold in range(_NUM_FOLDS):
                out_of_fold[-1][folds == fold] = _predict_held_out(rows, centered, folds == fold, penalty)
            self._store_arrays(name, vars(fit_ridge(rows, centered, penalty)))
        features = self._stack_estimates(out_of_fold, label_features)
        # Each example is repeated without its label features, so that the weights also suit nodes far from any label.
        blank_features = [*map(np.zeros_like, label_features[:-1]), np.ones_like(label_features[-1])]
        variants = [features, *[self._stack_estimates(out_of_fold, blank_features)] * (self.subject == NODE)]
        flat = np.concatenate(variants).reshape(len(variants) * values.size, -1)
        if self.kind == NUMBER:
            combiner = Ridge(0.1, positive=True).fit(flat, np.tile(centered.ravel(), len(variants)))
        else:  # Two rows of zeros give it both outcomes, also where every node has every class.
            targets = [*np.tile(values.ravel(), len(variants)), 0, 1]
            combiner = LogisticRegression(C=100, max_iter=200).fit(np.pad(flat, ((0, 2), (0, 0))), targets)
        self._store_arrays("mix", {"weights": combiner.coef_.ravel(), "biases": np.ravel(combiner.intercept_)})
        self.threshold = (
            fit_threshold(self._combine_estimates(features), values) if self.kind == SET else self.threshold
        )

    def _store_arrays(self, prefix: str, arrays: Arrays) -> None:
        self.arrays |= {f"{prefix}.{name}": values for name, values in arrays.items()}


def _apply_linear(arrays: Arrays, rows: Any) -> np.ndarray:
    return rows @ arrays["weights"] + arrays["biases"]


def _predict_held_out(rows: Any, values: np.ndarray, is_held_out: np.ndarray, penalty: float) -> np.ndarray:
    return _apply_linear(vars(fit_ridge(rows[~is_held_out], values[~is_held_out], penalty)), rows[is_held_out])


def _extract_subject_quantities(neighborhood: NeighborhoodFeatures) -> list[dict[str, float]]:
    texts = (" ".join(neighborhood.graph.node_texts(query.roles[0])) for query in neighborhood.queries)
    return [extract_quantities(text[:_MAX_CHARACTERS]) for text in texts]


def extract_quantities(text: str) -> dict[str, float]:
    """Map `"<previous word> #"` and `"# <next word>"` to each number in `text`. A key's first occurrence counts."""
    tokens, quantities = [*_TOKEN.finditer(text.casefold())], dict[str, float]()
    words = ["", *("" if token["amount"] else token[0] for token in tokens), ""]
    for index, token in enumerate(tokens):
        for key in (f"{words[index]} #", f"# {words[index + 2]}") if token["amount"] else ():
            quantities.setdefault(key, float(token[0]))
    return quantities


def _fit_quantity_statistics(quantities: Sequence[dict[str, float]]) -> dict[str, tuple[float, float]]:
    counts = Counter(key for text_quantities in quantities for key in text_quantities).most_common(_MAX_QUANTITIES)
    columns = {
        key: np.array([text_quantities[key] for text_quantities in quantities if key in text_quantities])
        for key, count in counts
        if count >= MIN_EXAMPLES
    }
    return {key: (float(values.mean()), float(values.std())) for key, values in columns.items() if values.std()}
