"""A prototype vector for each class, from its name and its description. No label is read."""

from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

from gofa.classifiers.neighborhood_features import NeighborhoodFeatures
from gofa.embeddings.encoders import normalize_rows
from gofa.graphs.text import humanize_relation

_TEMPLATES = ("This is about {}.", "Category: {}", "a kind of {}")
_DESCRIPTION_WEIGHT = 0.75
_NUM_ROUNDS, _INVERSE_TEMPERATURE, _NAME_WEIGHT, _MAX_REFINED = 4, 5.0, 0.3, 1024
_SENTENCE_CHARACTERS = 50


def embed_classes(neighborhood: NeighborhoodFeatures, names: Sequence[str]) -> np.ndarray:
    """Return the prototypes of the classes `names`, `[names, width]`."""
    embed = neighborhood.statistics.embed_names
    vectors = normalize_rows(
        np.sum([embed([template.format(humanize_relation(name)) for name in names]) for template in _TEMPLATES], axis=0)
    )
    descriptions = dict(zip(neighborhood.graph.label_names, neighborhood.graph.label_descriptions, strict=True))
    rows = [row for row, name in enumerate(names) if descriptions.get(name)]
    vectors[rows] += _DESCRIPTION_WEIGHT * (embed([descriptions[names[row]] for row in rows]) - vectors[rows])
    return vectors


def self_train_prototypes(neighborhood: NeighborhoodFeatures, classes: Sequence[str]) -> dict[str, np.ndarray]:
    """Refine the prototypes of `classes` by fitting a regression on the landmarks to its own soft predictions.

    Only classifiers stored by release 0.2.0 use it. Each round normalizes the prototypes, which pushes the classes
    toward equal sizes and so loses accuracy on imbalanced graphs.
    """
    if not 1 < len(classes) <= _MAX_REFINED:
        return {}
    statistics, initial = neighborhood.statistics, embed_classes(neighborhood, classes)
    texts, center = statistics.landmark_vectors, initial.mean(axis=0)

    def compute_logit_std(prototypes: np.ndarray) -> float:
        return max(float((texts @ (prototypes - prototypes.mean(axis=0)).T).std()), 1e-9)

    def standardize_prototypes(prototypes: np.ndarray) -> np.ndarray:
        return prototypes / compute_logit_std(prototypes)

    prototypes = anchors = standardize_prototypes(normalize_rows(initial - center))
    for _ in range(_NUM_ROUNDS):
        soft_labels = softmax(_INVERSE_TEMPERATURE * texts @ prototypes.T, axis=1)
        learned = standardize_prototypes(
            normalize_rows((soft_labels - soft_labels.mean(axis=0)).T @ statistics.landmark_regression)
        )
        prototypes = standardize_prototypes(_NAME_WEIGHT * anchors + (1 - _NAME_WEIGHT) * learned)
    refined_weight = min(statistics.median_text_length / _SENTENCE_CHARACTERS, 1.0)
    prototypes = (1 - refined_weight) * initial + refined_weight * (center + compute_logit_std(initial) * prototypes)
    return dict(zip(classes, prototypes, strict=True))
