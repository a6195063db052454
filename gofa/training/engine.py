"""Float32 master weights and their optimizer, under one process, DDP or DeepSpeed ZeRO.

The distributed engine does not wrap the model. Each rank accumulates a step's gradients in its working weights and
transfers them in one forward and backward call that uses every master weight once. The collectives are therefore
the same on all ranks, regardless of cache hits, graphs without edges, split batches and idle ranks.
"""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator, DistributedType
from accelerate.tracking import LOGGER_TYPE_TO_CLASS
from accelerate.utils import DistributedDataParallelKwargs
from torch import Tensor, nn

from gofa.distributed import is_deepspeed_enabled
from gofa.errors import GofaError
from gofa.training.recipe import Recipe

MOMENTS = ("exp_avg", "exp_avg_sq")
_TRACKERS_IN_EXTRA = ("tensorboard", "wandb")


class _TransferGradient(torch.autograd.Function):
    """Returns zero. Its gradient with respect to `master` is the gradient accumulated in `working`."""

    @staticmethod
    def forward(ctx: Any, master: Tensor, working: list[nn.Parameter]) -> Tensor:
        (ctx.working,) = working
        return master.new_zeros(())

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        gradient, ctx.working.grad = ctx.working.grad, None
        return torch.zeros_like(ctx.working, dtype=torch.float32) if gradient is None else gradient.mul_(upstream), None


class _MasterWeight(nn.Module):
    """One module per weight, so that ZeRO-3 gathers one weight at a time."""

    def __init__(self, working: nn.Parameter, initial: Tensor) -> None:
        super().__init__()
        self.weight = nn.Parameter(initial.detach().to(working.device, torch.float32, copy=True))
        self.working = [working]  # in a list, so that it is not registered as a parameter

    def forward(self, total: Tensor) -> Tensor:
        return total + _TransferGradient.apply(self.weight, self.working)


def create_accelerator(recipe: Recipe, device: torch.device) -> Accelerator:
    """Create the accelerator and `recipe.trackers`. Raises `GofaError` for an unsupported tracker or launch file."""
    if unknown := set(recipe.trackers) - set(LOGGER_TYPE_TO_CLASS):
        raise GofaError(f"accelerate has no tracker {min(unknown)}; it has {', '.join(LOGGER_TYPE_TO_CLASS)}")
    accelerator = Accelerator(
        cpu=device.type == "cpu" and not is_deepspeed_enabled(),
        mixed_precision="no",  # the working weights carry the low precision
        log_with=recipe.trackers or None,
        project_dir=Path(recipe.output_dir).expanduser(),
        kwargs_handlers=[DistributedDataParallelKwargs(gradient_as_bucket_view=True)],
    )
    if missing := min(set(recipe.trackers) - {str(tracker) for tracker in accelerator.log_with}, default=None):
        requirement = "'gofa[trackers]'" if missing in _TRACKERS_IN_EXTRA else missing
        raise GofaError(f"the tracker {missing} is not installed: pip install {requirement}")
    if accelerator.distributed_type in (DistributedType.FSDP, DistributedType.MEGATRON_LM):
        raise GofaError(f"{accelerator.distributed_type.value} is not supported; use DDP or DeepSpeed")
    if accelerator.gradient_accumulation_steps != 1:
        raise GofaError("set samples_per_step in the recipe, not gradient accumulation in the launch file")
    if plugin := accelerator.state.deepspeed_plugin:
        config = plugin.deepspeed_config
        if config.get("gradient_accumulation_steps", 1) not in (1, "auto"):
            raise GofaError("set samples_per_step in the recipe, not gradient accumulation in the DeepSpeed config")
        config.update(train_micro_batch_size_per_gpu=1)
        config.update(zero_force_ds_cpu_optimizer=False)  # torch's fused AdamW needs no compiler
    return accelerator


def check_launch_settings(accelerator: Accelerator, recipe: Recipe) -> None:
    """Raise `GofaError` if the launch file's `gradient_clipping` contradicts the user's `recipe`."""
    plugin = accelerator.state.deepspeed_plugin
    if plugin and plugin.deepspeed_config.get("gradient_clipping", "auto") not in ("auto", recipe.max_grad_norm):
        raise GofaError("set max_grad_norm in the recipe, not gradient_clipping in the launch file")


def get_zero_stage(accelerator: Accelerator) -> int:
    plugin = accelerator.state.deepspeed_plugin
    return plugin.deepspeed_config["zero_optimization"]["stage"] if plugin else 0


class OptimizerEngine:
    def __init__(
        self,
        accelerator: Accelerator,
        recipe: Recipe,
        working_weights: dict[str, nn.Parameter],
        initial_weights: Mapping[str, Tensor],
    ) -> None:
        """`initial_weights`, which may be more precise, override `working_weights` as the masters' initial values.

        Weight decay applies to matrices only, not to gates, norms or biases.
        """
        self.accelerator, self.working_weights, self.max_grad_norm = accelerator, working_weights, recipe.max_grad_norm
        self._zero_stage = get_zero_stage(accelerator)
        modules = {
            name: _MasterWeight(weight, initial_weights.get(name, weight)) for name, weight in working_weights.items()
        }
        self._masters = {name: module.weight for name, module in modules.items()}
        for weight in working_weights.values():
            weight.grad_dtype = torch.float32
        groups = defaultdict(list)
        for name, master in self._masters.items():
            is_matrix = master.ndim > 1 and not name.endswith("bias")
            groups[recipe.weight_decay if is_matrix else 0.0].append(master)
        self._adam = torch.optim.AdamW(
            [{"params": masters, "weight_decay": decay} for decay, masters in groups.items()],
            betas=(recipe.betas[0], recipe.betas[1]),
            eps=recipe.adam_epsilon,
            fused=True,
        )
        plugin = accelerator.state.deepspeed_plugin
        config = plugin.deepspeed_config if plugin else {}
        # All engines of the process share this config, so the launch file's value is restored for the next one.
        launch_clipping, config["gradient_clipping"] = config.get("gradient_clipping", "auto"), recipe.max_grad_norm
        self._module, self._optimizer = accelerator.prepare(nn.Sequential(*modules.values()), self._adam)
        config["gradient_clipping"] = launch_clipping
        # An empty step allocates the optimizer's state, which can then be measured or overwritten.
        self.step(0.0)
        self._set_step_count(0)
        if self._zero_stage in (1, 2):
            # They expose the state that exists after the first group's update, not the second's (DeepSpeed 0.20).
            self._module.optimizer._relink_hp_params_optimizer_state()

    def step(self, learning_rate: float, scale: float = 1.0) -> float:
        """Average `scale` x the working gradients over the ranks, clip, update. Returns the norm before clipping."""
        for group in self._adam.param_groups:
            group["lr"] = learning_rate
        self.accelerator.backward(scale * self._module(torch.zeros((), device=self.accelerator.device)))
        norm = self.accelerator.clip_grad_norm_(self._masters.values(), self.max_grad_norm)
        self._optimizer.step()
        self._optimizer.zero_grad()
        with torch.no_grad():
            for name, master in self._masters.items():
                self.working_weights[name].copy_(self._gather_tensor(master))
        return float(norm)

    @torch.no_grad()
    def load_working_weights(self, weights: Mapping[str, Tensor]) -> None:
        """Overwrite the working weights, but not the masters, with `weights`. Call it only after the last step."""
        for name, working in self.working_weights.items():
            working.copy_(weights[name])

    def gather_state(self) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """Return the unsharded weights and Adam moments by name, on the main rank only. Call it on every rank."""
        weights: dict[str, Tensor] = {}
        moments: dict[str, Tensor] = {}
        for name, master in self._masters.items():
            for moment in (None, *MOMENTS):
                tensor = self._gather_tensor(master, moment)
                if self.accelerator.is_main_process:
                    (moments if moment else weights)[f"{name}.{moment}" if moment else name] = tensor.detach().cpu()
        return weights, moments

    def load_moments(self, moments: Mapping[str, Tensor], num_steps: int) -> None:
        """Restore Adam's state after `num_steps` updates from unsharded `moments`, named as in `gather_state`."""
        for name, master in self._masters.items():
            for moment in MOMENTS:
                self._set_moment(master, moment, moments[f"{name}.{moment}"].to(self.accelerator.device))
        self._set_step_count(num_steps)

    def _set_moment(self, master: nn.Parameter, moment: str, value: Tensor) -> None:
        if not self._zero_stage:
            self._adam.state[master][moment].copy_(value)
            return
        from deepspeed.utils import safe_set_full_optimizer_state, safe_set_local_optimizer_state

        if self._zero_stage < 3:
            safe_set_full_optimizer_state(master, value, moment)
            return
        # Under ZeRO-3 the call above fails on a weight that the ranks don't divide evenly (DeepSpeed 0.20).
        num_ranks = self.accelerator.num_processes
        shards = nn.functional.pad(value.flatten(), (0, -value.numel() % num_ranks)).view(num_ranks, -1)
        safe_set_local_optimizer_state(master, shards[self.accelerator.process_index], moment)

    def _gather_tensor(self, master: nn.Parameter, moment: str | None = None) -> Tensor:
        if not self._zero_stage:
            return self._adam.state[master][moment] if moment else master
        from deepspeed.utils import safe_get_full_fp32_param, safe_get_full_optimizer_state

        if moment:
            return safe_get_full_optimizer_state(master, moment)
        return safe_get_full_fp32_param(master) if self._zero_stage == 3 else master

    def _set_step_count(self, num_steps: int) -> None:
        for state in self._adam.state.values():
            state["step"].fill_(num_steps)
