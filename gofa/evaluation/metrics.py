"""Aggregating predictions into metrics."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from statistics import NormalDist, fmean, pstdev

import numpy as np

from gofa.data.formats import NO, YES

Z_95 = NormalDist().inv_cdf(0.975)


@dataclass
class Prediction:
    """One system's marked answer to one target. Fields that the task lacks are None.

    `nll` sums the answer's `num_tokens` token losses, without that of EOS, which is `eos_nll`. `error` is the predicted
    number minus `true_number`. `routes` has the choices' log-probabilities by each component of the ensemble. `root`
    is the sample's index in its set. With several correct `answers`, `correct` marks the first predicted item and `f1`
    all of them. `ids` are the predicted nodes, and `is_refusal` marks the answer "not in the graph". For a set label,
    `classes` are the predicted classes and `answers` the true ones. `method`, `status`, `query` and `is_quotation` are
    as in `Answer`.
    """

    task: str
    about: list[str]
    name: str
    truth: str
    predicted: str | None = None
    generated: str | None = None
    parsed: bool | None = None
    correct: bool | None = None
    probabilities: dict[str, float] | None = None
    is_choice: bool = False
    error: float | None = None
    true_number: float | None = None
    nll: float | None = None
    num_tokens: int = 0
    eos_nll: float | None = None
    shortened: bool = False
    routes: dict[str, list[float]] | None = None
    root: int | None = None
    cut_texts: int | None = None
    answers: list[str] | None = None
    f1: float | None = None
    ids: list[str] | None = None
    is_refusal: bool | None = None
    classes: list[str] | None = None
    method: str | None = None
    status: str | None = None
    query: str | None = None
    is_quotation: bool | None = None


def summarize_predictions(predictions: Sequence[Prediction]) -> dict[str, float]:
    """Return every metric that is defined on `predictions`."""
    metrics: dict[str, float] = {}
    if marks := [p.correct for p in predictions if p.correct is not None]:
        metrics["accuracy"] = fmean(marks)
        metrics["accuracy_low"], metrics["accuracy_high"] = compute_wilson_interval(sum(marks), len(marks))
    if any(p.f1 is not None for p in predictions):
        # A question with a single answer may have no F1 of its own, and then scores 0 or 1.
        listed = [p for p in predictions if p.f1 is not None or p.correct is not None]
        metrics["hits_at_1"] = fmean(bool(p.correct) for p in listed)
        metrics["f1"] = fmean(bool(p.correct) if p.f1 is None else p.f1 for p in listed)
        if any(p.is_refusal is not None for p in listed):
            metrics["not_in_graph"] = fmean(bool(p.is_refusal) for p in listed)
    if any(p.status for p in predictions) and (marked := [p for p in predictions if p.correct is not None]):
        num_declined = sum(
            not p.correct and (p.status not in (None, "answered") or bool(p.is_quotation)) for p in marked
        )
        metrics["right"], metrics["declined"] = metrics["accuracy"], num_declined / len(marked)
        metrics["wrong"] = (sum(not p.correct for p in marked) - num_declined) / len(marked)
    if choices := [p for p in predictions if p.is_choice]:
        metrics |= compute_class_metrics([p.truth for p in choices], [p.predicted for p in choices])
    links = [
        (p.truth == YES, p.probabilities[YES]) for p in choices if p.probabilities and {*p.probabilities} == {YES, NO}
    ]
    if len({linked for linked, _ in links}) == 2:
        metrics["auc"] = compute_auc(*map(np.array, zip(*links, strict=True)))
    if sets := [p for p in predictions if p.classes is not None]:
        metrics |= compute_set_metrics([p.answers or [] for p in sets], [p.classes or [] for p in sets])
    if errors := [p.error for p in predictions if p.error is not None]:
        metrics["rmse"] = math.sqrt(fmean(error**2 for error in errors))
        metrics["mae"] = fmean(map(abs, errors))
    if numbers := [p.true_number for p in predictions if p.true_number is not None]:
        metrics["rmse_of_mean"] = pstdev(numbers)
        if metrics["rmse_of_mean"]:
            metrics["r2"] = 1 - (metrics["rmse"] / metrics["rmse_of_mean"]) ** 2
    if parsed := [p.parsed for p in predictions if p.parsed is not None]:
        metrics["unparsed"] = parsed.count(False)
    if shortened := sum(p.shortened for p in predictions):
        metrics["shortened"] = shortened
    if num_tokens := sum(p.num_tokens for p in predictions):
        nll = math.fsum(p.nll for p in predictions if p.nll is not None)
        endings = [p.eos_nll for p in predictions if p.eos_nll is not None]
        metrics["loss"] = (nll + math.fsum(endings)) / (num_tokens + len(endings))
        metrics["perplexity"] = math.exp(min(nll / num_tokens, 700))
    return metrics


def compute_wilson_interval(successes: int, count: int) -> tuple[float, float]:
    """The 95% interval of a proportion, which stays sound for few samples and near 0 or 1."""
    center = (successes + Z_95**2 / 2) / (count + Z_95**2)
    radius = Z_95 * math.sqrt(successes * (count - successes) / count + Z_95**2 / 4) / (count + Z_95**2)
    return max(0.0, center - radius), min(1.0, center + radius)


def compute_class_metrics(truths: Sequence[str], predicted: Sequence[str | None]) -> dict[str, float]:
    """Macro-F1 over the classes that are true or predicted, and mean recall over the true ones. None is a miss."""
    true_counts, predicted_counts = Counter(truths), Counter(label for label in predicted if label is not None)
    hits = Counter(truth for truth, label in zip(truths, predicted, strict=True) if truth == label)
    return {
        "macro_f1": fmean(2 * hits[label] / count for label, count in (true_counts + predicted_counts).items()),
        "balanced_accuracy": fmean(hits[label] / count for label, count in true_counts.items()),
    }


def compute_set_metrics(truths: Sequence[Sequence[str]], predicted: Sequence[Sequence[str]]) -> dict[str, float]:
    """F1 over all pairs of a node and a class, and its mean over the classes that are true or predicted."""
    counts = Counter(chain(*truths, *predicted))
    hits = Counter(name for truth, names in zip(truths, predicted, strict=True) for name in names if name in truth)
    return {
        "micro_f1": 2 * hits.total() / counts.total(),
        "macro_f1": fmean(2 * hits[name] / count for name, count in counts.items()),
    }


def compute_auc(positive: np.ndarray, scores: np.ndarray) -> float:
    """The probability that a positive outscores a negative, with ties counted as half."""
    negatives = np.sort(scores[~positive])
    below, not_above = (np.searchsorted(negatives, scores[positive], side) for side in ("left", "right"))
    return float(np.mean(below + not_above) / (2 * len(negatives)))
