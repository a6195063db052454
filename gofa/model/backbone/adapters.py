"""The compressor's and the decoder's LoRA on one backbone, switched layer by layer."""

import copy
import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear
from transformers.pytorch_utils import Conv1D

from gofa.errors import GofaError
from gofa.kernels.invariance import compute_invariant_linear, is_batch_invariant
from gofa.model.backbone.quantized import EightBitLinear, FourBitLinear, is_projection
from gofa.model.config import Lora

ATTENTION_PROJECTIONS = ["q_proj", "v_proj", "qkv_proj", "query_key_value", "c_attn"]


class LowRankUpdate(nn.Module):
    """`B @ A`, scaled by alpha / rank (LoRA, arXiv:2106.09685).

    peft's layers are not used: injecting them imports bitsandbytes, and switching them changes `requires_grad`.
    """

    def __init__(self, num_inputs: int, num_outputs: int, config: Lora) -> None:
        super().__init__()
        self.scale, self.dropout = config.alpha / config.rank, nn.Dropout(config.dropout).eval()
        self.lora_A = nn.Linear(num_inputs, config.rank, bias=False)
        self.lora_B = nn.Linear(config.rank, num_outputs, bias=False)
        nn.init.kaiming_uniform_(self.lora_A.weight, a=math.sqrt(5))  # as in peft, so that a seed gives its values
        nn.init.zeros_(self.lora_B.weight)

    def forward(self, hidden: Tensor) -> Tensor:
        multiply = compute_invariant_linear if is_batch_invariant(hidden) else linear
        return multiply(multiply(self.dropout(hidden), self.lora_A.weight) * self.scale, self.lora_B.weight)


class Projection(nn.Module):
    """A backbone projection that applies the LoRA named by `adapter`, or none."""

    def __init__(self, base: Any) -> None:
        super().__init__()
        self.base, self.updates = base, nn.ModuleDict()
        self.adapter: str | None = None
        self.merged: dict[str | None, nn.Module] = {}

    def forward(self, hidden: Tensor) -> Tensor:
        output, update = self.get_frozen_linear(self.adapter)(hidden), self.get_unmerged_update(self.adapter)
        return output if update is None else output + update(hidden)

    def add_adapter(self, adapter: str, config: Lora, dtype: torch.dtype) -> None:
        base = self.base
        sizes = base.weight.shape if isinstance(base, Conv1D) else (base.in_features, base.out_features)
        self.updates[adapter] = LowRankUpdate(sizes[0], sizes[1], config).to(base.weight.device, dtype)

    def get_frozen_linear(self, adapter: str | None) -> nn.Module:
        """Return the projection with `adapter` merged into it if there is one, else the backbone's."""
        return self.merged.get(adapter) or self.base

    def get_unmerged_update(self, adapter: str | None) -> Any:
        return self.updates[adapter] if adapter and adapter in self.updates and adapter not in self.merged else None

    @torch.no_grad()
    def merge(self, adapter: str) -> None:
        """Merge a frozen `adapter` into a copy of the weight. 4-bit weights stay unmerged: rounding would erase it."""
        base, lora = self.base, self.get_unmerged_update(adapter)
        if lora is None or isinstance(base, FourBitLinear):
            return
        update = lora.scale * (lora.lora_B.weight.float() @ lora.lora_A.weight.float())
        if isinstance(base, EightBitLinear):
            self.merged[adapter] = base.add_update(update)
        else:
            self.merged[adapter] = merged = copy.deepcopy(base)
            merged.weight.copy_(base.weight + (update.T if isinstance(base, Conv1D) else update))


class Adapters:
    def __init__(self, layers: nn.ModuleList, model_type: str, settings: dict[str, Lora], dtype: torch.dtype) -> None:
        """Inject the adapters into `layers`, and write the resolved projection names into `settings`."""
        configs = {adapter: config for adapter, config in settings.items() if config.rank}
        for config in configs.values():
            config.modules = _resolve_modules(config.modules, layers, model_type)
        adapted_names = {name for config in configs.values() for name in config.modules or ()}
        self.has_dropout = False
        self.projections: dict[str, Projection] = {}
        self._by_layer: list[list[Projection]] = [[] for _ in layers]
        for path, module in list(layers.named_modules()):
            if is_projection(module) and path.split(".")[-1] in adapted_names:
                self.projections[path] = Projection(module)
                layers.set_submodule(path, self.projections[path])
                self._by_layer[int(path.split(".")[0])].append(self.projections[path])
        for adapter, config in configs.items():
            for path, projection in self.projections.items():
                if path.split(".")[-1] in (config.modules or ()):
                    projection.add_adapter(adapter, config, dtype)

    def select(self, layer: int, adapter: str | None) -> None:
        for projection in self._by_layer[layer]:
            projection.adapter = adapter

    def parameters(self, adapter: str) -> dict[str, nn.Parameter]:
        return {
            f"{adapter}.{path}.{factor}": projection.updates[adapter].get_parameter(f"lora_{factor}.weight")
            for path, projection in self.projections.items()
            for factor in "AB"
            if adapter in projection.updates
        }

    def set_merged(self, adapter: str, merged: bool) -> None:
        for projection in self.projections.values():
            projection.merged.pop(adapter, None)
            if merged:
                projection.merge(adapter)

    def set_dropout(self, enabled: bool) -> None:
        self.has_dropout = enabled
        for projection in self.projections.values():
            projection.updates.train(enabled)


def _resolve_modules(requested: list[str] | None, layers: nn.ModuleList, model_type: str) -> list[str]:
    available = {path.split(".")[-1] for path, module in layers.named_modules() if is_projection(module)}
    if requested is None:
        from peft.utils import TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING  # a checkpoint needs no import

        default = TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING.get(model_type, ATTENTION_PROJECTIONS)
        requested = [name for name in default if name in available]
    if not requested or not available.issuperset(requested):
        raise GofaError(f"LoRA modules {requested} do not fit a {model_type} backbone, which has {sorted(available)}")
    return list(requested)
