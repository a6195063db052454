"""The stage that trains copy attention by the likelihood of the answers, before the network's first step.

It runs neither the decoder nor any other backbone layer. Copy attention stays frozen afterwards, while the decoder
learns to read the tokens that it selects.
"""

from collections import Counter
from collections.abc import Generator
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gofa.api.gofa import Gofa
from gofa.checkpoints.format import Checkpoint
from gofa.data.hashing import hash_value
from gofa.errors import GofaError
from gofa.kernels.devices import upload
from gofa.model.copying.plan import CopyGraph, CopyLabels, CopyPlan
from gofa.model.weights import COPY_ATTENTION, is_statistic
from gofa.tasks.mixture import Mixture
from gofa.training.base_trainer import BaseTrainer, RankStepOutput
from gofa.training.recipe import CopySettings, Recipe

STAGE = "copy"
SAMPLES_PER_STEP, MAX_DEFAULT_STEPS = 32, 1000
STEPS_PER_NETWORK_STEP = 4
MAX_TIME_FRACTION = 0.2  # of the recipe's max_minutes
_NUM_PROBED_SAMPLES = 32


class CopyTrainer(BaseTrainer):
    """Trains a copy of `model.copy_attention` on `mixture`. Its checkpoints hold only that module's weights."""

    has_validation = False

    def __init__(self, recipe: Recipe, model: Gofa, mixture: Mixture) -> None:
        super().__init__(recipe, STAGE)
        assert model.copy_attention is not None
        self.model, self.mixture, self.attention = model, mixture, deepcopy(model.copy_attention).requires_grad_()
        self._template = model.to_checkpoint()
        self.check_identity(mixture.protocols, model.fingerprint)
        self.attention.standardizer.requires_grad_(False)
        parameters = self.attention.named_parameters(COPY_ATTENTION)
        weights = {name: weight for name, weight in parameters if not is_statistic(name)}
        self.start_engine(weights, Checkpoint.read(self.resume_directory).weights if self.resume_directory else {})

    def load_steps(self, steps: range) -> Generator[list[tuple[str, CopyGraph]], None, None]:
        size, tokenize = self.recipe.samples_per_step, self.model.sample_tokenizer.tokenize_for_copy_loss
        for step in steps:
            indices = range(step * size + self.ranks.process_index, (step + 1) * size, self.ranks.num_processes)
            yield [target for index in indices for target in tokenize(self.mixture.get_sample(index))]

    def accumulate_gradients(self, step: list[tuple[str, CopyGraph]]) -> RankStepOutput:
        counts = Counter(task for task, _ in step)
        task_losses = torch.zeros(len(counts), device=self.ranks.device)
        if step:
            graphs = [graph for _, graph in step]
            distribution = self.attention(self.model.backbone.embeddings.weight, CopyPlan.from_graphs(graphs))
            losses = distribution.compute_losses(CopyLabels.from_graphs(graphs, self.attention.num_heads))
            losses.sum().backward()
            task_indices = np.array([list(counts).index(task) for task, _ in step])
            task_losses.index_add_(0, upload(task_indices, losses.device), losses.detach())
        return RankStepOutput(task_losses, dict(counts))

    def validate(self) -> dict[str, float]:
        return {}

    def to_checkpoint(self, master_weights: dict[str, Tensor]) -> Checkpoint:
        return replace(self._template, weights=master_weights)


def count_copy_steps(model: Gofa, recipe: Recipe, mixture: Mixture) -> int:
    """Return the length of the stage, or 0 to skip it. Raises `GofaError` if `recipe.copy` has no effect."""
    samples = map(mixture.get_sample, range(_NUM_PROBED_SAMPLES))
    if not (model.copy_attention and any(map(model.sample_tokenizer.tokenize_for_copy_loss, samples))):
        if recipe.copy != CopySettings() and recipe.copy.max_steps != 0:
            raise GofaError("the settings under copy need model.num_copy_heads above 0 and questions without choices")
        return 0
    if recipe.copy.max_steps is not None:
        return recipe.copy.max_steps
    if recipe.train is not None and "graph" not in recipe.train:
        return 0
    network_steps = MAX_DEFAULT_STEPS if recipe.max_steps is None else recipe.max_steps
    return min(MAX_DEFAULT_STEPS, STEPS_PER_NETWORK_STEP * network_steps)


def train_copy_attention(model: Gofa, recipe: Recipe, mixture: Mixture, num_steps: int) -> None:
    """Train `model.copy_attention` in place, as a resumable run in a subdirectory. Call it on every rank."""
    settings: dict[str, Any] = {
        "max_steps": num_steps,
        "max_minutes": recipe.max_minutes and MAX_TIME_FRACTION * recipe.max_minutes,
        "learning_rate": recipe.copy.learning_rate,
        "seed": recipe.seed,
    }
    run_name = f"{STAGE}-{hash_value([settings, mixture.protocols, model.fingerprint])[:8]}"
    stage_recipe = Recipe(
        data=[], model={"backbone": model.config.backbone}, output_dir=str(Path(recipe.output_dir, run_name)),
        samples_per_step=SAMPLES_PER_STEP, warmup_steps=min(10, num_steps // 2), final_rate_fraction=0.02,
        max_grad_norm=recipe.max_grad_norm, validate_every=0, keep_checkpoints=1, **settings,
    )  # fmt: skip
    trainer = CopyTrainer(stage_recipe, model, mixture)
    trainer.run()
    assert model.copy_attention is not None
    model.copy_attention.load_state_dict(trainer.attention.state_dict())
