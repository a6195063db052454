"""Planning work within a time budget, from speeds measured on this machine and on the user's data."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gofa.embeddings.encoders import TINY_ENCODER, add_token_limit, get_sentence_encoder
from gofa.embeddings.vectors import GraphVectors
from gofa.graphs import Graph

EMBEDDING_FRACTION = 0.55  # of the time that is left; the learners and the baselines come after it
_TOKEN_LIMITS, _FULL_TOKEN_LIMIT, _CHARACTERS_PER_TOKEN = (192, 128, 96, 64, 48, 32, 24, 16), 256, 4.8
_MAX_EMBEDDED, _NUM_PROBED_TEXTS = 30_000, 32

SAMPLES_PER_STEP, MAX_EPOCHS = 8, 8
MIN_TRAINED, MIN_VALIDATED, _MAX_VALIDATED = 512, 32, 256
MAX_EVALUATED, _MIN_EVALUATED = 2000, 64
_EVALUATION_FRACTION, _VALIDATION_FRACTION, _NUM_VALIDATIONS = 0.25, 0.2, 6
# In forward passes over one sample:
_TRAINING_COST, _CALIBRATION_COST, _EVALUATION_COST, _PLAIN_BACKBONES_COST = 2.5, 40, 3, 64


@dataclass
class TimeBudget:
    minutes: float
    start_time: float = field(default_factory=time.monotonic)

    @property
    def seconds_spent(self) -> float:
        return time.monotonic() - self.start_time

    @property
    def seconds_left(self) -> float:
        return 60 * self.minutes - self.seconds_spent


def measure_seconds_per_item(function: Callable[[Sequence[Any]], Any], items: Sequence[Any]) -> float:
    """Time `function` on `items`. The first item is only a warm-up."""
    function(items[:1])
    start, timed_items = time.monotonic(), items[1:] or items
    function(timed_items)
    return (time.monotonic() - start) / len(timed_items)


def select_encoder_truncation(graph: Graph, name: str, time_budget: TimeBudget) -> tuple[str, float]:
    """Return the encoder's `name`, with a token limit if `time_budget` needs one, and its seconds for `graph`."""
    if name == TINY_ENCODER:
        return name, 0.0
    encoder = get_sentence_encoder(name)
    num_missing = (~GraphVectors.from_graph(graph, encoder).has_node_vectors(np.arange(graph.num_nodes))).sum()
    if not num_missing:
        return name, 0.0
    texts = graph.node_texts(np.unique(np.linspace(0, graph.num_nodes - 1, _NUM_PROBED_TEXTS + 1).astype(int)))
    probe_seconds = min(num_missing, _MAX_EMBEDDED) * measure_seconds_per_item(encoder.encode, texts)
    tokens = np.minimum(np.array([len(text) for text in texts]) / _CHARACTERS_PER_TOKEN + 2, _FULL_TOKEN_LIMIT)
    seconds_per_token, limits = probe_seconds / tokens.mean(), (_FULL_TOKEN_LIMIT, *_TOKEN_LIMITS)
    seconds = {limit: float(seconds_per_token * np.minimum(tokens, limit).mean()) for limit in limits}
    limit = next(
        (limit for limit, cost in seconds.items() if cost <= EMBEDDING_FRACTION * time_budget.seconds_left),
        _TOKEN_LIMITS[-1],
    )
    return (name if limit >= tokens.max() else add_token_limit(name, limit)), seconds[limit]


def plan_decoder_training(seconds: float, sample_seconds: float, num_train: int, num_val: int) -> dict[str, Any] | None:
    """Return recipe keys that tune and evaluate the decoder within `seconds`, or None if too few samples would fit.

    `sample_seconds` is the time of one forward pass.
    """
    passes = (1 - _EVALUATION_FRACTION) * seconds / sample_seconds
    num_validated = min(num_val, _MAX_VALIDATED, max(MIN_VALIDATED, _VALIDATION_FRACTION * passes / _NUM_VALIDATIONS))
    num_trained = (passes - _CALIBRATION_COST - _NUM_VALIDATIONS * num_validated) / _TRAINING_COST
    if num_trained < min(MIN_TRAINED, MAX_EPOCHS * num_train):
        return None
    max_steps = math.ceil(MAX_EPOCHS * num_train / SAMPLES_PER_STEP)
    interval = max(1, int(min(num_trained / SAMPLES_PER_STEP, max_steps) / (_NUM_VALIDATIONS - 2)))
    settings: dict[str, Any] = {
        "max_steps": max_steps,
        "samples_per_step": SAMPLES_PER_STEP,
        "warmup_steps": min(10, max_steps // 4),
    }
    settings |= {"learning_rate": 3e-4, "save_every": interval, "validation_samples": int(num_validated)}
    return settings | ({"validate_every": interval, "keep_best": True, "patience": 2} if num_val else {})


def compute_training_minutes(time_budget: TimeBudget) -> float:
    return round(max((1 - _EVALUATION_FRACTION) * time_budget.seconds_left / 60, 0.01), 2)


def plan_evaluation(
    seconds: float, drawing_seconds: float, sample_seconds: float, runs_decoder: bool
) -> tuple[int, bool]:
    """Return the number of test samples to score in `seconds`, and whether the plain backbones fit too.

    A sample takes `drawing_seconds` to build, which includes retrieval, and `sample_seconds` to decode.
    """
    usable_seconds, backbone_seconds = (
        max((1 - _EVALUATION_FRACTION) * seconds, 1.0),
        _PLAIN_BACKBONES_COST * sample_seconds,
    )
    has_time = usable_seconds > 2 * backbone_seconds
    size = (usable_seconds - has_time * backbone_seconds) / (
        drawing_seconds + runs_decoder * _EVALUATION_COST * sample_seconds + 1e-9
    )
    return int(np.clip(size, _MIN_EVALUATED, MAX_EVALUATED)), has_time
