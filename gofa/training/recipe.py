"""A training run's settings. docs/training.md describes each key."""

import math
from dataclasses import dataclass, field
from typing import Any

from gofa.data.source import Source
from gofa.errors import GofaError
from gofa.inference.defaults import METHOD_OPTIONS

MAX_SAMPLES_PER_STEP = 65_536


@dataclass
class Resources:
    """Settings that do not affect the trained weights, so a resumed run may change them."""

    output_dir: str
    save_every: int = 500
    keep_checkpoints: int = 2
    validate_every: int = 500
    validate_at_start: bool = True
    validation_samples: int = 64
    token_budget: int | None = None
    recompute: bool | None = None
    compile: bool | None = None
    cache_gib: float | None = None
    host_cache_gib: float | None = None
    num_workers: int = 1
    trackers: list[str] = field(default_factory=list)


@dataclass(kw_only=True)
class Length:
    """The run ends at the first of these limits. Raising them continues a finished run."""

    max_steps: int | None = None
    max_minutes: float | None = None
    patience: int | None = None


@dataclass(kw_only=True)
class RetrieverSettings:
    """Settings of the retriever stage. Without `max_steps`, the step count follows from the number of questions."""

    init_from: str | None = None
    max_steps: int | None = None
    learning_rate: float = 2e-3

    def __post_init__(self) -> None:
        if (self.max_steps or 0) < 0 or not 0 < self.learning_rate < math.inf:
            raise GofaError(f"retriever.max_steps must be 0 or more, and its learning_rate above 0, not as in {self}")


@dataclass(kw_only=True)
class CopySettings:
    """Settings of the copy attention stage. Without `max_steps`, the step count follows from the recipe's."""

    max_steps: int | None = None
    learning_rate: float = 4e-3

    def __post_init__(self) -> None:
        if (self.max_steps or 0) < 0 or not 0 < self.learning_rate < math.inf:
            raise GofaError(f"copy.max_steps must be 0 or more, and its learning_rate above 0, not as in {self}")


@dataclass(kw_only=True)
class Recipe(Resources, Length):
    data: list[Source]
    model: dict[str, Any] = field(default_factory=dict)
    init_from: str | None = None
    init_variant: str | None = None
    train: list[str] | None = None
    retriever: RetrieverSettings = field(default_factory=RetrieverSettings)
    copy: CopySettings = field(default_factory=CopySettings)
    method: str = "auto"
    distill: bool = False
    samples_per_step: int = 16
    loss_per: str = "token"
    locality: int = 1
    seed: int = 0
    dtype: str = "auto"
    quantize: str | None = None
    learning_rate: float = 5e-4
    warmup_steps: int = 0
    final_rate_fraction: float = 0.1
    weight_decay: float = 0.1
    betas: list[float] = field(default_factory=lambda: [0.9, 0.95])
    adam_epsilon: float = 1e-6
    max_grad_norm: float = 0.5
    keep_best: bool = False
    best_by: str = "loss"

    def __post_init__(self) -> None:
        positive_keys = ["samples_per_step", "keep_checkpoints", "token_budget", "locality", "max_grad_norm"]
        positive_keys += ["adam_epsilon", "max_minutes", "patience"]
        non_negative_keys = ["save_every", "validate_every", "validation_samples", "cache_gib", "num_workers", "seed"]
        non_negative_keys += ["host_cache_gib"]
        non_negative_keys += ["max_steps", "learning_rate", "warmup_steps", "final_rate_fraction", "weight_decay"]
        for key in positive_keys + non_negative_keys:
            value = getattr(self, key)
            if value is not None and not (0 <= value < math.inf and (value or key in non_negative_keys)):
                raise GofaError(f"{key} must be {'0 or more' if key in non_negative_keys else 'above 0'}, not {value}")
        if self.max_steps is None and self.max_minutes is None:
            raise GofaError("a recipe needs max_steps or max_minutes")
        if self.best_by != Recipe.best_by and not (self.keep_best or self.patience):
            raise GofaError("best_by has no effect without keep_best or patience")
        if self.patience and not self.validate_every:
            raise GofaError("patience counts validations, so validate_every must be above 0")
        if self.method not in METHOD_OPTIONS:
            raise GofaError(f"method must be {' or '.join(METHOD_OPTIONS)}, not {self.method!r}")
        if self.loss_per not in ("token", "answer"):
            raise GofaError(f"loss_per must be token or answer, not {self.loss_per!r}")
        if self.samples_per_step > MAX_SAMPLES_PER_STEP:
            raise GofaError(f"samples_per_step is {self.samples_per_step:,}; the limit is {MAX_SAMPLES_PER_STEP:,}")
        if len(self.betas) != 2 or not all(0 <= beta < 1 for beta in self.betas):
            raise GofaError(f"betas must be two numbers in [0, 1), not {self.betas}")
        if self.init_from is None and "backbone" not in self.model:
            raise GofaError("a recipe needs init_from (a checkpoint) or model.backbone")
        if self.init_from is None and self.init_variant is not None:
            raise GofaError("init_variant has no effect without init_from")
