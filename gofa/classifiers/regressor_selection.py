"""Choosing the regressor for a graph's set or number labels: a stored one that fits them, or a newly fitted one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from gofa.classifiers.label_regressor import MIN_EXAMPLES, LabelExamples, LabelRegressor
from gofa.classifiers.queries import NODE, NUMBER, LabelQuery
from gofa.embeddings.encoders import SentenceEncoder
from gofa.graphs import Graph, Hidden

_MAX_FITTED_EXAMPLES, _NUM_CHECKED_EXAMPLES = 512, 48
_MAX_MEAN_SHIFT, _MAX_SCALE_RATIO, _MAX_T_STATISTIC = 3.0, 4.0, 2.0
# Each entry holds its candidates, so that their ids in the key stay unique.
_CACHE: WeakKeyDictionary[Graph, dict[Any, tuple[Any, LabelRegressor | None]]] = WeakKeyDictionary()


def select_regressor(
    stored: Sequence[LabelRegressor], encoder: SentenceEncoder, query: LabelQuery
) -> LabelRegressor | None:
    """Return the last of `stored` that agrees with the graph's training labels, or else one fitted to those labels.

    Returns None if neither exists. The result is cached per graph.
    """
    base = query.base_query
    candidates = [regressor for regressor in reversed(stored) if regressor.is_applicable(query)]
    cache = _CACHE.setdefault(base.graph, {})
    key = (encoder, query.kind, query.classes, base.kind, base.isolated, *base.hidden.splits, *map(id, candidates))
    if key not in cache:
        examples = _collect_known_examples(query)
        regressor = next((candidate for candidate in candidates if _is_consistent(candidate, examples, encoder)), None)
        if regressor is None and len(examples.queries) >= MIN_EXAMPLES:
            count = _MAX_FITTED_EXAMPLES
            regressor = LabelRegressor.fit(LabelExamples(examples.queries[:count], examples.values[:count]), encoder)
        cache[key] = candidates, regressor
    return cache[key][1]


def _collect_known_examples(query: LabelQuery) -> LabelExamples:
    """Return queries like `query` about a fixed sample of the labeled training nodes or graphs, with their labels."""
    base, graph = query.base_query, query.base_query.graph
    items = graph.get_split_nodes("train") if base.kind == NODE else graph.get_split_parts("train")
    nodes = items if base.kind == NODE else graph.get_first_nodes(items)
    (labeled,) = np.nonzero(graph.is_labelled[nodes] & ((graph.label_kind == NUMBER) == (query.kind == NUMBER)))
    # RandomState's stream is frozen, so the sample is the same after a NumPy upgrade.
    selected = np.random.RandomState(0).permutation(labeled)[: 2 * _MAX_FITTED_EXAMPLES]
    queries = []
    for item in items[selected].tolist():
        subject: Any = (
            {"subjects": (item,)} if base.kind == NODE else {"members": (*graph.get_part_nodes(item).tolist(),)}
        )
        queries.append(replace(query, base_query=replace(base, hidden=Hidden(base.hidden.splits), **subject)))
    if query.kind == NUMBER:
        return LabelExamples(queries, graph.label_numbers(nodes[selected])[:, None])
    names = [{graph.label_names[label] for label in labels} for labels in graph.label_sets(nodes[selected])]
    values = np.array([[name in node_names for name in query.classes] for node_names in names], np.float64)
    return LabelExamples(queries, values.reshape(len(queries), len(query.classes)))


def _is_consistent(regressor: LabelRegressor, examples: LabelExamples, encoder: SentenceEncoder) -> bool:
    """Whether `examples` have only classes that `regressor` knows, or numbers of the quantity that it predicts."""
    if not examples.queries:
        return True
    if regressor.kind != NUMBER:
        classes = np.array(examples.queries[0].classes)[examples.values.any(axis=0)]
        return set(classes.tolist()) <= set(regressor.classes)
    values, scale = examples.values[:, 0], regressor.scale
    if np.isclose(values.mean(), regressor.means[0], rtol=1e-9, atol=0) and np.isclose(values.std() or 1, scale):
        return True  # its training labels
    if abs(values.mean() - regressor.means[0]) > _MAX_MEAN_SHIFT * scale or values.std() > _MAX_SCALE_RATIO * scale:
        return False
    if len(values) < MIN_EXAMPLES:
        return True
    # Another quantity may have the same range. Then the regressor's errors are significantly above the mean's.
    checked = values[:_NUM_CHECKED_EXAMPLES]
    estimates = regressor.estimate_labels(encoder, examples.queries[:_NUM_CHECKED_EXAMPLES])
    other_means = (values.sum() - checked) / (len(values) - 1)
    excess = np.square(np.array([estimate.value for estimate in estimates]) - checked) - np.square(
        other_means - checked
    )
    return bool(excess.mean() <= _MAX_T_STATISTIC * excess.std(ddof=1) / np.sqrt(len(excess)))
