"""Whether a model is ahead of its best baseline, by their difference on the same questions."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from gofa.data.formats import NO, YES
from gofa.evaluation.metrics import Z_95, Prediction, compute_auc
from gofa.evaluation.recipe_keys import CHEAP_BASELINES, PLAIN_BACKBONES, ZERO_SHOT

Answers = Mapping[Any, Prediction]  # one system's predictions, by question
Comparison = dict[str, Any]

_NUM_RESAMPLES, _MIN_BOOTSTRAP_QUESTIONS = 1000, 20
_SUPERVISED_BASELINES = set(CHEAP_BASELINES) - {"vectors-zero-shot"}
_LOWER_IS_BETTER = ("rmse", "perplexity")
_CONTROL = "gofa-sn"


def _get_link_probability(prediction: Prediction) -> tuple[float, float] | None:
    is_link = prediction.probabilities and prediction.probabilities.keys() == {YES, NO}
    return (prediction.truth == YES, prediction.probabilities[YES]) if prediction.probabilities and is_link else None


def _count_overlap(prediction: Prediction) -> tuple[int, int] | None:
    truth = prediction.answers or ()
    return (
        None
        if prediction.classes is None
        else (len({*prediction.classes} & {*truth}), len(prediction.classes) + len(truth))
    )


def _compute_link_auc(values: np.ndarray) -> float:
    return compute_auc(values[:, 0] > 0, values[:, 1]) if 0 < values[:, 0].sum() < len(values) else math.nan


# For each metric, in order of preference: its value in one prediction, and the aggregate of those values.
_METRICS: dict[str, tuple[Callable[[Prediction], Any], Callable[[np.ndarray], float]]] = {
    "auc": (
        lambda prediction: _get_link_probability(prediction) if prediction.task == "link" else None,
        _compute_link_auc,
    ),
    "micro_f1": (_count_overlap, lambda values: 2 * values[:, 0].sum() / values[:, 1].sum()),
    "accuracy": (lambda prediction: prediction.correct, lambda values: values.mean()),
    "rmse": (lambda prediction: prediction.error, lambda values: math.sqrt((values**2).mean())),
    "perplexity": (
        lambda prediction: (prediction.nll, prediction.num_tokens) if prediction.num_tokens else None,
        lambda values: math.exp(min(values[:, 0].sum() / values[:, 1].sum(), 700)),
    ),
}


def compute_paired_difference(ours: Answers, other: Answers) -> Comparison | None:
    """Return `ours` minus `other` in the first metric that both have, with a 95% interval given enough questions."""
    for metric, (get_value, aggregate) in _METRICS.items():
        pairs = [(get_value(ours[question]), get_value(other[question])) for question in ours if question in other]
        if not (pairs := [pair for pair in pairs if None not in pair]):
            continue
        our_values, other_values = (np.array(values, np.float64) for values in zip(*pairs, strict=True))
        if math.isnan(difference := float(aggregate(our_values) - aggregate(other_values))):
            continue
        comparison = {"figure": metric, "questions": len(pairs), "difference": difference}
        if metric == "accuracy":
            comparison["low"], comparison["high"] = _compute_agresti_min_interval(our_values - other_values)
        elif len(pairs) >= _MIN_BOOTSTRAP_QUESTIONS:
            rng = np.random.default_rng(0)
            resamples = (rng.integers(len(pairs), size=len(pairs)) for _ in range(_NUM_RESAMPLES))
            differences = [aggregate(our_values[rows]) - aggregate(other_values[rows]) for rows in resamples]
            comparison["low"], comparison["high"] = np.nanquantile(differences, [0.025, 0.975]).tolist()
        return comparison | {"verdict": _get_verdict(comparison)}
    return None


def _compute_agresti_min_interval(differences: np.ndarray) -> tuple[float, float]:
    """Wald's interval for paired proportions with half a question added to each of the four outcomes."""
    wins, losses, count = (differences > 0).sum() + 0.5, (differences < 0).sum() + 0.5, len(differences) + 2
    center, radius = (wins - losses) / count, Z_95 * math.sqrt(wins + losses - (wins - losses) ** 2 / count) / count
    return max(float(center - radius), -1.0), min(float(center + radius), 1.0)


def _get_verdict(comparison: Comparison) -> str:
    if comparison.get("low", 0) <= 0 <= comparison.get("high", 0):
        return "level"
    return "ahead" if _get_lead(comparison) > 0 else "behind"


def _get_lead(comparison: Comparison) -> float:
    return -comparison["difference"] if comparison["figure"] in _LOWER_IS_BETTER else comparison["difference"]


def compare_with_best(ours: Answers, baselines: Mapping[str, Answers]) -> Comparison | None:
    """Compare with the best baseline. One that was scored on a subset counts only if it is significantly ahead."""
    comparisons = [
        {"baseline": name, **difference}
        for name, answers in baselines.items()
        if (difference := compute_paired_difference(ours, answers))
    ]
    max_count = max((len(baselines[c["baseline"]]) for c in comparisons), default=0)
    eligible = [c for c in comparisons if len(baselines[c["baseline"]]) == max_count or c["verdict"] == "behind"]
    return min(eligible, key=lambda c: (list(_METRICS).index(c["figure"]), _get_lead(c)), default=None)


def compare_systems(
    predictions: Mapping[str, Sequence[Prediction]], is_zero_shot: bool
) -> dict[str, dict[str, Comparison]]:
    """Return the comparisons by system. An untuned model is also compared with the zero-shot baselines alone."""
    answers = {system: _index_by_question(of_system) for system, of_system in predictions.items()}
    pairings = {"versus_best": ("gofa", (*CHEAP_BASELINES, *PLAIN_BACKBONES))}
    if ZERO_SHOT in answers or (is_zero_shot and predictions["gofa"][0].task == "relation"):
        pairings["versus_best_zero_shot"] = (
            ZERO_SHOT if ZERO_SHOT in answers else "gofa",
            ("vectors-zero-shot", *PLAIN_BACKBONES),
        )
    comparisons: dict[str, dict[str, Comparison]] = {}
    for key, (system, names) in pairings.items():
        comparison = compare_with_best(answers[system], {name: answers[name] for name in names if name in answers})
        if comparison and comparison["figure"] == "perplexity" and comparison["verdict"] != "behind":
            # Any tuning on a corpus lowers its perplexity, so only the same model without neighbors is a fair control.
            controls = {name: answers[name] for name in answers.keys() & {_CONTROL}}
            comparison = compare_with_best(answers[system], controls) or comparison
        if comparison:
            sentence = _format_comparison(comparison, zero_shot=key != "versus_best")
            if comparison["figure"] == "perplexity" and comparison["baseline"] in PLAIN_BACKBONES:
                sentence += f" This includes the effect of tuning; the baseline {_CONTROL} isolates that of the graph."
            if key == "versus_best" and predictions[system][0].is_choice and not answers.keys() & _SUPERVISED_BASELINES:
                sentence += " No baseline that learns from training examples was run."
            comparisons.setdefault(system, {})[key] = comparison | {"sentence": sentence}
    return comparisons


def _index_by_question(predictions: Sequence[Prediction]) -> Answers:
    seen, answers = Counter[int | None](), {}
    for prediction in predictions:
        answers[prediction.root, seen[prediction.root]] = prediction
        seen[prediction.root] += 1
    return answers


def _format_comparison(comparison: Comparison, zero_shot: bool) -> str:
    scale, form, unit = {
        "accuracy": (100, "+.1f", "points of accuracy"),
        "micro_f1": (100, "+.1f", "points of micro-F1"),
        "auc": (1, "+.3f", "in AUC"),
        "rmse": (1, "+.3f", "in RMSE"),
        "perplexity": (1, "+.2f", "in perplexity"),
    }[comparison["figure"]]
    standing = {"ahead": "is ahead of", "behind": "is behind", "level": "is not clearly ahead of or behind"}
    interval = "too few for an interval"
    if "low" in comparison:
        interval = f"95% interval {scale * comparison['low']:{form}} to {scale * comparison['high']:{form}}"
    subject, rival = "The model", "the best baseline"
    if zero_shot:
        subject, rival = "Zero-shot, the model", "the best zero-shot baseline"
    elif comparison["baseline"] == _CONTROL:
        rival = "the same model without neighbors"
    elif comparison["baseline"] in PLAIN_BACKBONES:
        rival = "its untuned backbone"
    return (
        f"{subject} {standing[comparison['verdict']]} {rival}, {comparison['baseline']}: "
        f"{scale * comparison['difference']:{form}} {unit} on {comparison['questions']} questions ({interval})."
    )
