"""Logistic regression from a reading's features to the probability that an answer or "not in the graph" is right."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

BIAS = "bias"
_NEWTON_STEPS = 25


def predict_probability(weights: Mapping[str, float], features: Mapping[str, float]) -> float:
    logit = weights.get(BIAS, 0.0) + sum(weights.get(name, 0.0) * value for name, value in features.items())
    return 0.5 + math.tanh(logit / 2) / 2


def fit_weights(
    rows: Sequence[Mapping[str, float]],
    labels: Sequence[bool],
    prior: Mapping[str, float],
    regularization: float = 1.0,
) -> dict[str, float]:
    """Fit by Newton's method, with an L2 penalty of `regularization` on the distance from the `prior` weights."""
    names = sorted({BIAS, *prior, *(name for row in rows for name in row)})
    inputs = np.array([[row.get(name, float(name == BIAS)) for name in names] for row in rows]).reshape(-1, len(names))
    prior_weights = np.array([prior.get(name, 0.0) for name in names], float)
    weights = prior_weights.copy()
    for _ in range(_NEWTON_STEPS):
        probabilities = 0.5 + np.tanh(inputs @ weights / 2) / 2
        gradient = inputs.T @ (probabilities - np.array(labels, float)) + regularization * (weights - prior_weights)
        hessian = (inputs.T * probabilities * (1 - probabilities)) @ inputs + regularization * np.eye(len(names))
        step = np.linalg.solve(hessian, gradient)
        weights -= step / max(float(np.abs(step).max()), 1)  # a full step overshoots from a confident prior
    return {name: round(float(weight), 3) for name, weight in zip(names, weights, strict=True)}
