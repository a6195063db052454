"""One rank's forward and backward passes for a step, within the device's memory."""

import gc
import logging
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from gofa.api.gofa import Gofa
from gofa.data.sample import Sample, Target
from gofa.kernels.devices import get_free_bytes, upload
from gofa.model.batching.plans import Batch
from gofa.model.batching.tokenized import TokenizedSample
from gofa.model.distillation import compute_distillation_losses
from gofa.training.recipe import Recipe
from gofa.training.step_dataset import StepInput, plan_batches

logger = logging.getLogger(__name__)

# The GPU limit is in tokens times hidden size: a narrow backbone needs more tokens to amortize kernel launches.
MAX_CPU_TOKEN_BUDGET, MAX_GPU_ACTIVATION_BUDGET = 8192, 32768 * 4096
ACTIVATION_MEMORY_FRACTION, CACHE_MEMORY_FRACTION = 0.6, 0.25
RECOMPUTED_FRACTION = 0.15  # layer inputs, and one layer's activations at a time
GRADIENT_BYTES = 8  # a float32 gradient here, and one in the engine
PROBE_SAMPLES = [Sample(["a"], [], [Target(0, "a", "a " * length)]) for length in (8, 72)]


def measure_saved_bytes(model: Gofa, sample: TokenizedSample) -> int:
    """Run a forward and backward pass on `sample`. Return the bytes saved for backward, weights included."""
    saved: dict[int, Tensor] = {}

    def record_tensor(tensor: Tensor) -> Tensor:
        saved[tensor.untyped_storage().data_ptr()] = detached = tensor.detach()
        return detached

    with torch.autograd.graph.saved_tensors_hooks(record_tensor, lambda tensor: tensor):
        loss = model(Batch.from_samples([sample])).sum()
    num_bytes = sum(tensor.untyped_storage().nbytes() for tensor in saved.values())
    torch.autograd.grad(loss, [weight for weight in model.parameters() if weight.requires_grad], allow_unused=True)
    return num_bytes


class GradientAccumulator:
    def __init__(self, model: Gofa, recipe: Recipe, samples: Sequence[TokenizedSample]) -> None:
        """Derive `token_budget`, `recompute` and the cache size from `samples`, unless `recipe` sets them."""
        self.model, self.loss_per, self.distill = model, recipe.loss_per, recipe.distill
        self.weights = [weight for weight in model.parameters() if weight.requires_grad]
        device, model.backbone.recompute = model.backbone.device, False
        # Weights cancel out of the difference. The probes also make the merged and transposed copies of weights.
        short, long = map(model.tokenize, PROBE_SAMPLES)
        token_bytes = (measure_saved_bytes(model, long) - measure_saved_bytes(model, short)) / (
            long.num_tokens - short.num_tokens
        )
        free_bytes = max(0, get_free_bytes(device) - GRADIENT_BYTES * sum(weight.numel() for weight in self.weights))
        model.cache.device_bytes = int(
            CACHE_MEMORY_FRACTION * free_bytes if recipe.cache_gib is None else recipe.cache_gib * 2**30
        )
        if not model.cache.device_bytes:
            model.cache.clear()  # calibration has filled it
        if recipe.host_cache_gib is not None:
            model.cache.host_bytes = int(recipe.host_cache_gib * 2**30) if device.type == "cuda" else 0
        token_capacity = ACTIVATION_MEMORY_FRACTION * free_bytes / token_bytes
        needs_recompute = (
            model.backbone.quantization == "4bit" or max(map(self._estimate_saved_tokens, samples)) > token_capacity
        )
        model.backbone.recompute = recompute = needs_recompute if recipe.recompute is None else recipe.recompute
        density = max(self._estimate_saved_tokens(sample) / sample.num_tokens for sample in samples)
        memory_limit = int(token_capacity / density / (RECOMPUTED_FRACTION if recompute else 1))
        speed_limit = (
            MAX_GPU_ACTIVATION_BUDGET // model.backbone.width if device.type == "cuda" else MAX_CPU_TOKEN_BUDGET
        )
        self.token_budget = recipe.token_budget or max(1, min(memory_limit, speed_limit))

    def _estimate_saved_tokens(self, sample: TokenizedSample) -> float:
        """Return the saved activations of `sample`, in units of one token's pass through the whole backbone."""
        config = self.model.config
        num_layer_visits = sum(config.num_graph_layers - distance for distance in sample.distances)
        graph_stage = 2 * config.num_memory_tokens * num_layer_visits / self.model.backbone.num_layers
        text_stage = 0 if self.model.compressor.is_frozen and not sample.summaries else sample.num_encoder_tokens
        return sample.num_decoder_tokens + graph_stage + text_stage

    def accumulate_gradients(self, step: StepInput, scale: float) -> Tensor | None:
        """Accumulate the gradient of `scale` x the summed loss, and return each task's loss sum, `[tasks]`.

        An out-of-memory error restarts this rank's batches with less memory. Returns None if no option is left.
        """
        batches, samples = step.batches, [sample for batch in step.batches for sample in batch.samples]
        while True:
            if any(len(batch.samples) > 1 and batch.num_tokens > self.token_budget for batch in batches):
                batches = plan_batches(samples, self.token_budget)
            try:
                return self._run_batches(batches, list(step.answer_tokens_by_task), scale)
            except RuntimeError as error:
                if not isinstance(error, torch.OutOfMemoryError) and "can't allocate memory" not in str(error):
                    raise
            for weight in self.weights:
                weight.grad = None
            if not self._reduce_memory_usage(batches):
                return None
            gc.collect()
            torch.cuda.empty_cache()

    def _run_batches(self, batches: list[Batch], tasks: list[str], scale: float) -> Tensor:
        totals = torch.zeros(len(tasks), device=self.model.backbone.device)
        for batch in batches:
            losses = compute_distillation_losses(self.model, batch) if self.distill else self.model(batch)
            targets = [target for sample in batch.samples for target in sample.targets]
            lengths = np.array([len(target.answers[0]) for target in targets])
            divisors = np.repeat(lengths if self.loss_per == "answer" else np.ones_like(lengths), lengths)
            ((losses / upload(divisors, losses.device)).sum() * scale).backward()
            task_indices = np.repeat([tasks.index(target.task) for target in targets], lengths)
            totals.index_add_(0, upload(task_indices, totals.device), losses.detach())
        return totals

    def _reduce_memory_usage(self, batches: list[Batch]) -> bool:
        model = self.model
        if splittable_sizes := [batch.num_tokens for batch in batches if len(batch.samples) > 1]:
            self.token_budget = max(splittable_sizes) // 2
            change = f"a token budget of {self.token_budget}"
        elif not model.backbone.recompute:
            model.backbone.recompute, change = True, "recomputed activations"
        elif model.cache.device_bytes:
            model.cache.clear()
            model.cache.device_bytes, change = 0, "no text-state cache"
        else:
            return False
        logger.warning("Out of memory: redoing the step with %s", change)
        return True
