"""Node classification where the known labels cover only some of the classes.

Label features are evidence only among the classes that have labels. If the others are unlabeled rather than rare,
their probabilities come from a reference classifier that reads no label.
"""

from collections.abc import Collection, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from scipy.special import log_softmax, logsumexp

from gofa.classifiers.known_labels import find_known_nodes
from gofa.classifiers.neighborhood_features import GraphStatistics, NeighborhoodFeatures
from gofa.classifiers.queries import NODE, Query
from gofa.classifiers.task_classifier import TaskClassifier
from gofa.graphs import Hidden

_NUM_PROBED_NODES, _NUM_PROBED_TEXTS = 128, 5
_MIN_UNLABELED_FRACTION = 0.1
# Each entry holds its reference classifier, so that the id in the key stays unique.
_CACHE: WeakKeyDictionary[GraphStatistics, dict[Any, tuple[TaskClassifier, set[str]]]] = WeakKeyDictionary()


def find_unlabeled_classes(
    neighborhood: NeighborhoodFeatures, classes: Sequence[str], reference: TaskClassifier
) -> set[str]:
    """Return the `classes` without a known label, or none if `reference` finds that few nodes have any of them."""
    cache, key = _CACHE.setdefault(neighborhood.statistics, {}), (id(reference), *classes)
    if key not in cache:
        graph, known_nodes = neighborhood.graph, find_known_nodes(neighborhood.graph)
        missing = set(classes) - {graph.label_names[label] for label in np.unique(graph.labels[known_nodes])}
        num_labeled = len(classes) - len(missing)
        if missing and num_labeled > 1:
            samples = np.random.RandomState(0).permutation(known_nodes), neighborhood.statistics.landmarks
            false_rate, rate = (
                _predict_fraction(neighborhood, nodes, classes, missing, reference) for nodes in samples
            )
            # The mixture proportion: predictions of a missing class among all nodes, beyond those among labeled ones.
            if rate - false_rate <= _MIN_UNLABELED_FRACTION * (1 - false_rate):
                missing = set()
        cache[key] = reference, missing if len(known_nodes) else set()
    return cache[key][1]


def _predict_fraction(
    neighborhood: NeighborhoodFeatures,
    nodes: np.ndarray,
    classes: Sequence[str],
    counted_classes: Collection[str],
    reference: TaskClassifier,
) -> float:
    """Return the fraction of the first `nodes` that `reference` assigns to one of `counted_classes`."""
    choices, hidden = tuple(classes), Hidden(neighborhood.queries[0].hidden.splits)
    queries = [Query(neighborhood.graph, NODE, choices, (node,), hidden=hidden) for node in nodes[:_NUM_PROBED_NODES]]
    probe = NeighborhoodFeatures(neighborhood.encoder, queries, min(reference.num_embedded, _NUM_PROBED_TEXTS))
    scores = reference.compute_scores(probe, use_labels=False)
    return float(np.mean([choices[row.argmax()] in counted_classes for row in scores]))


def merge_scores(scores: np.ndarray, reference_scores: np.ndarray, is_unlabeled: np.ndarray) -> np.ndarray:
    """Return `reference_scores`, with the labeled classes' mass redistributed by `scores`. All are `[choices]`."""
    merged = reference_scores.copy()
    if not is_unlabeled.all():
        merged[~is_unlabeled] = logsumexp(reference_scores[~is_unlabeled]) + log_softmax(scores[~is_unlabeled])
    return merged
