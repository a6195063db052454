"""Training a GOFA network: the compressor, the graph layers and the decoder's LoRA.

The model's other components are fitted by separate stages that `Trainer.run` calls in order: `retriever_stage`,
`classifier_stage` and `copy_stage` before the first step, and `ensemble_weights` at each validation and at the end.
"""

from collections.abc import Generator, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from gofa.api.gofa import Gofa
from gofa.checkpoints.format import Checkpoint
from gofa.errors import GofaError
from gofa.evaluation.memory_quality import compute_compression_metrics
from gofa.model.batching.tokenized import TokenizedSample
from gofa.model.calibration import calibrate_standardizers
from gofa.model.compilation import compile_model
from gofa.model.weights import COPY_ATTENTION, get_weight_group, is_statistic
from gofa.provenance.record import append_run, draw_unseen_samples
from gofa.resumable import Record
from gofa.tasks.mixture import Mixture
from gofa.training.accumulation import GradientAccumulator
from gofa.training.base_trainer import BaseTrainer, RankStepOutput
from gofa.training.classifier_stage import fit_classifiers
from gofa.training.copy_stage import count_copy_steps, train_copy_attention
from gofa.training.engine import check_launch_settings
from gofa.training.ensemble_weights import refit_ensemble_weights, set_fallback_weights, validate_ensemble
from gofa.training.initialization import build_initial_model, fetch_initial_checkpoint, select_trained_parts
from gofa.training.long_samples import check_row_lengths, tokenize_sample
from gofa.training.recipe import Recipe
from gofa.training.retriever_stage import load_initial_retriever, select_retriever_samplers, train_retriever
from gofa.training.step_dataset import StepDataset, StepInput

NUM_CALIBRATION_SAMPLES = 32  # they also determine the token budget


class Trainer(BaseTrainer):
    """Trains the network as `recipe` says. `stage` is `compressor`, `pretrain` or `finetune`.

    `model` replaces the recipe's model, unless the output directory holds a checkpoint to resume from.
    The constructor raises `GofaError` for an invalid recipe, before `run` starts any long work.
    """

    def __init__(self, recipe: Recipe, stage: str, model: Gofa | None = None) -> None:
        super().__init__(recipe, stage)
        resumed = self.resume_directory
        mixture = Mixture(recipe.data, recipe.seed, recipe.locality)
        initial = model.to_checkpoint() if model else fetch_initial_checkpoint(recipe, is_required=not resumed)
        self.check_identity(mixture.protocols, initial.digest if initial else None)
        stored_weights: dict[str, Tensor] = {}
        if resumed or model is None:
            graph_layer = model.config.graph_layer if model else recipe.model.get("graph_layer")
            model, stored_weights = build_initial_model(recipe, stage, initial, resumed, self.ranks.device, graph_layer)
        if not resumed:
            load_initial_retriever(model, recipe.retriever)
        self.model, model.record, model.stage = model, append_run(model.record, mixture, stage), stage
        self._set_mixture(mixture)
        self._retriever_samplers = select_retriever_samplers(self.mixture, recipe.retriever)
        self._num_copy_steps = count_copy_steps(model, recipe, self.mixture)
        self.has_validation = bool(self.validation_sets)
        trained_parts = select_trained_parts(model, recipe, stage)
        check_row_lengths(self.mixture, model.sample_tokenizer)
        for sample in (sample for samples in self.validation_sets.values() for sample in samples):
            tokenize_sample(sample, model.sample_tokenizer)
        calibration_samples = self._calibrate_model(is_new=initial is None and not resumed)
        weights = model.set_trainable(trained_parts)
        self.start_engine(weights, stored_weights)
        check_launch_settings(self.accelerator, recipe)
        self._frozen_weights = {
            name: weight for name, weight in stored_weights.items() if name not in weights and not is_statistic(name)
        }
        if self.ranks.device.type == "cuda" if recipe.compile is None else recipe.compile:
            compile_model(model)
        self._create_accumulator(calibration_samples)
        self._is_ensemble_current = False

    def _set_mixture(self, mixture: Mixture) -> None:
        """Samples hold the retriever's evidence, so call this again whenever the retriever changes."""
        self.mixture = mixture.with_retriever(None if self.recipe.method == "decoder" else self.model.retriever)
        self.validation_sets = draw_unseen_samples(
            self.mixture, "val", self.recipe.validation_samples, self.model.record
        )

    def _calibrate_model(self, is_new: bool) -> list[TokenizedSample]:
        """Calibrate the standardizers if this run uses the network. Return the calibration samples, tokenized."""
        model, was_plain = self.model, self.model.is_plain
        samples = [self.mixture.get_sample(index) for index in range(NUM_CALIBRATION_SAMPLES)]
        tokenized_samples = [tokenize_sample(sample, model.sample_tokenizer) for sample in samples]
        uses_network = self.recipe.max_steps != 0 or self.has_validation or self._num_copy_steps > 0
        if uses_network and (was_plain or not self.resume_directory):
            calibrate_standardizers(model, samples)
        # A plain model answers without memory tokens, which would only add noise while they are untrained.
        model.is_plain = (was_plain or (is_new and model.retriever is not None)) and not uses_network
        return tokenized_samples

    def _create_accumulator(self, samples: Sequence[TokenizedSample]) -> None:
        """All ranks plan their batches with the smallest token budget among them."""
        self.accumulator = GradientAccumulator(self.model, self.recipe, samples)
        budgets = self.accelerator.gather(torch.tensor([self.accumulator.token_budget], device=self.ranks.device))
        self.accumulator.token_budget = int(budgets.min())

    def run(self) -> dict[str, Any]:
        if not self.resume_directory or self.resumption.has_new_data:
            if self._retriever_samplers:
                self.model.retriever = train_retriever(self.model, self.recipe, self._retriever_samplers)
                self._set_mixture(self.mixture)
            fit_classifiers(self.model, self.mixture)
        if self._num_copy_steps and not self.resume_directory:
            train_copy_attention(self.model, self.recipe, self.mixture, self._num_copy_steps)
            self._frozen_weights = {
                name: weight
                for name, weight in self._frozen_weights.items()
                if get_weight_group(name) != COPY_ATTENTION
            }
        try:
            return super().run()
        finally:
            self.model.eval()

    def describe_launch(self) -> Record:
        return {
            "dtype": str(self.model.backbone.dtype).removeprefix("torch."),
            "device": self.model.backbone.device.type,
            "quantize": self.model.backbone.quantization,
            "token_budget": self.accumulator.token_budget,
            "recompute": self.model.backbone.recompute,
        }

    def load_steps(self, steps: range) -> Generator[StepInput, None, None]:
        sizes = self.recipe.samples_per_step, self.accumulator.token_budget
        ranks = self.ranks.process_index, self.ranks.num_processes
        dataset = StepDataset(self.mixture, self.model.sample_tokenizer, *sizes, *ranks)
        return dataset.load_steps(steps, self.recipe.num_workers)

    def accumulate_gradients(self, step: StepInput) -> RankStepOutput:
        self.model.train()
        self._is_ensemble_current = False
        losses = self.accumulator.accumulate_gradients(step, 1.0)
        if losses is None:
            raise GofaError(f"one sample alone does not fit in memory; the largest is {step.largest_sample}")
        metrics = {"cache_hit_rate": self.model.cache.hit_rate}
        num_averaged = step.num_answers if self.recipe.loss_per == "answer" else None
        return RankStepOutput(
            losses, step.answer_tokens_by_task, step.num_skipped, step.num_cut_texts, metrics, num_averaged
        )

    def validate(self) -> dict[str, float]:
        self._is_ensemble_current = True
        metrics = validate_ensemble(self.model, self.validation_sets)
        return metrics | compute_compression_metrics(self.model, self.validation_sets)

    def finalize_checkpoint(self, checkpoint: Checkpoint) -> Checkpoint:
        """A checkpoint is saved before its validation, so its ensemble weights are one validation out of date."""
        if (self.progress.step or self.has_validation) and (self.recipe.keep_best or not self._is_ensemble_current):
            refit_ensemble_weights(self.model, self.mixture, self.validation_sets)
        if self.progress.step:
            set_fallback_weights(self.model, self.mixture)
        return replace(checkpoint, choice_scorer=self.model.choice_scorer)

    def to_checkpoint(self, master_weights: dict[str, Tensor]) -> Checkpoint:
        return self.model.to_checkpoint(self._frozen_weights | master_weights)
