"""The learning rate schedule, and selection of the best validation."""

import math
from collections.abc import Sequence
from statistics import fmean

from gofa.errors import GofaError
from gofa.resumable import Record
from gofa.training.recipe import Recipe

MAX_WARMUP_FRACTION = 0.1  # of `max_minutes`, which may allow fewer steps than `warmup_steps`
_LOWER_IS_BETTER = ("loss", "perplexity", "rmse", "unparsed")


def compute_learning_rate(recipe: Recipe, step: int, time_fraction: float = 0.0) -> float:
    """Return the rate after `step` updates and `time_fraction` of `max_minutes`: linear warm-up, then cosine decay."""
    warmup = min(1.0, max((step + 1) / max(1, recipe.warmup_steps), time_fraction / MAX_WARMUP_FRACTION))
    fraction = time_fraction
    if recipe.max_steps is not None and step >= recipe.warmup_steps:
        fraction = max(fraction, (step - recipe.warmup_steps) / (recipe.max_steps - recipe.warmup_steps))
    decay = (1 + math.cos(math.pi * fraction)) / 2
    return recipe.learning_rate * warmup * (recipe.final_rate_fraction + (1 - recipe.final_rate_fraction) * decay)


def select_best_validation(validations: Sequence[Record], metric: str) -> Record:
    """Rank by a task's `metric`, such as `node/accuracy`, or by the mean over tasks of one such as `loss`.

    The mean loss breaks ties. Raises `GofaError` if no validation reports `metric`.
    """

    def get_values(record: Record, suffix: str) -> list[float]:
        return [value for name, value in record.items() if "/" in name and f"/{name}".endswith(f"/{suffix}")]

    def compute_sort_key(record: Record) -> list[float]:
        sign = 1 if metric.rpartition("/")[2].startswith(_LOWER_IS_BETTER) else -1
        means = sign * fmean(get_values(record, metric) or [math.nan]), fmean(get_values(record, "loss") or [0])
        return [mean if math.isfinite(mean) else math.inf for mean in means]

    # `rmse` is missing until the model generates a number.
    if not metric.endswith("rmse") and not any(get_values(record, metric) for record in validations):
        available = ", ".join(name for name in validations[-1] if name != "step")
        raise GofaError(f"best_by is {metric!r}, but validation gives {available}")
    return min(validations, key=compute_sort_key)
