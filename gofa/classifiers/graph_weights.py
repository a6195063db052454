"""Adapting the general weights of node features to one graph, by fitting them to its known labels."""

from weakref import WeakKeyDictionary

import numpy as np

from gofa.classifiers.choice_features import compute_choice_features
from gofa.classifiers.neighborhood_features import NUM_EMBEDDED, GraphStatistics, NeighborhoodFeatures
from gofa.classifiers.queries import NODE, Query
from gofa.classifiers.score_weights import fit_score_weights
from gofa.graphs import Hidden

_PENALTY = 10.0
_MAX_SCORES, _MAX_NEW_TEXTS = 100_000, 1024
_WEIGHT_CACHE: WeakKeyDictionary[GraphStatistics, dict[tuple, np.ndarray]] = WeakKeyDictionary()


def fit_graph_weights(neighborhood: NeighborhoodFeatures, general_weights: dict[str, float]) -> np.ndarray:
    """Return weights in the order of `general_weights`, regularized toward them. They are cached per graph."""
    cache = _WEIGHT_CACHE.setdefault(neighborhood.statistics, {})
    key = (frozenset(neighborhood.queries[0].hidden.splits), *general_weights.items())
    if key not in cache:
        cache[key] = _fit_weights(neighborhood, general_weights)
    return cache[key]


def _fit_weights(neighborhood: NeighborhoodFeatures, general_weights: dict[str, float]) -> np.ndarray:
    """Query the label regression's training nodes. A node's features never include its label."""
    graph, nodes = neighborhood.graph, neighborhood.statistics.label_regression.nodes
    prior = np.array([*general_weights.values()])
    choices, hidden = tuple(graph.label_names), Hidden(neighborhood.queries[0].hidden.splits)
    count = min(len(nodes), _MAX_SCORES // max(len(choices), 1))
    if not count:
        return prior
    nodes = nodes[np.arange(count) * len(nodes) // count]
    queries = [Query(graph, NODE, choices, (node,), hidden=hidden) for node in nodes.tolist()]
    batch = NeighborhoodFeatures(neighborhood.encoder, queries, min(1 + _MAX_NEW_TEXTS // count, NUM_EMBEDDED))
    features = compute_choice_features(batch, general_weights)
    scores = np.stack([features[name] for name in general_weights], axis=1)
    return fit_score_weights(scores, np.full(count, len(choices)), graph.labels[nodes], prior, _PENALTY)
