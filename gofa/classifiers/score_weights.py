"""Fitting the weights of a linear combination of choice scores (a conditional logit model)."""

from collections.abc import Sequence

import numpy as np


def compute_segment_log_softmax(scores: np.ndarray, sizes: Sequence[int] | np.ndarray) -> np.ndarray:
    """Return the log-softmax of each consecutive segment of `scores`. `sizes` are the segments' lengths."""
    starts = np.cumsum(sizes) - sizes
    shifted = scores - np.repeat(np.maximum.reduceat(scores, starts), sizes)
    return shifted - np.repeat(np.log(np.add.reduceat(np.exp(shifted), starts)), sizes)


def fit_score_weights(
    scores: np.ndarray,
    sizes: np.ndarray,
    answers: np.ndarray,
    prior: np.ndarray,
    penalty: float | np.ndarray = 2.0,
    signed: bool = True,
    offsets: np.ndarray | float = 0.0,
) -> np.ndarray:
    """Return maximum-likelihood weights for the columns of `scores`, `[choices, columns]`, plus fixed `offsets`.

    `sizes` and `answers` hold each query's number of choices and its correct index. The L2 `penalty` applies to the
    distance from `prior`, in units of each column's standard deviation. Without `signed`, weights are non-negative.
    """
    from scipy.optimize import minimize

    starts = np.cumsum(sizes) - sizes
    centered = scores - np.repeat(np.add.reduceat(scores, starts) / sizes[:, None], sizes, axis=0)
    deviations = np.where(centered.std(axis=0) > 1e-9, centered.std(axis=0), 1.0)
    scaled, scaled_prior, answer_rows = centered / deviations, prior * deviations, starts + answers

    def compute_loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        log_probabilities, shift = (
            compute_segment_log_softmax(scaled @ weights + offsets, sizes),
            weights - scaled_prior,
        )
        gradient = np.exp(log_probabilities) @ scaled - scaled[answer_rows].sum(axis=0) + 2 * penalty * shift
        return penalty * shift @ shift - log_probabilities[answer_rows].sum(), gradient

    bounds = None if signed else [(0, None)] * len(prior)
    return minimize(compute_loss, scaled_prior, jac=True, method="L-BFGS-B", bounds=bounds).x / deviations
