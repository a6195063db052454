"""`torch.compile` for the operations between a model's matrix products."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from gofa.kernels import checks
from gofa.model.backbone.quantized import EIGHT_BIT_FORMATS
from gofa.model.network import Network

NUM_CHECKED_ROWS = 11
ROUNDED_TOLERANCE = 5e-2  # fused operations round differently, which int8 quantization amplifies


def compile_model(model: Network, **options: Any) -> None:
    """Compile the norms and feed-forwards, once for all numbers of tokens. `options` go to `torch.compile`.

    Fused 8-bit layers have their own kernels and are skipped. The compiled modules are first compared with the eager
    ones, including their gradients if those are enabled.
    """
    backbone, with_gradients = model.backbone, torch.is_grad_enabled()
    if backbone.is_compiled:
        return
    backbone.is_compiled = True
    rows = (1, NUM_CHECKED_ROWS, backbone.width)
    memories = (NUM_CHECKED_ROWS, model.config.num_memory_tokens, backbone.width)
    layers = [layer for index, layer in enumerate(backbone.layers) if index not in backbone.fused_layers]
    groups = [[(child, "forward", rows) for child in _list_compilable_modules(layer)] for layer in layers]
    graph_groups = [[(layer, "feed_forward", memories)] for layer in model.graph_layers]

    def compile_method(module: nn.Module, method: str) -> Callable[..., Tensor]:
        return torch.compile(getattr(module, method), dynamic=True, **options)

    def compare() -> float:
        errors = []
        for module, method, shape in (entry for group in groups[:1] + graph_groups[:1] for entry in group):
            inputs = checks.generate_random_tensors(backbone.embeddings.weight, shape)
            errors.append(
                checks.compute_max_error(
                    compile_method(module, method), getattr(module, method), inputs, with_gradients
                )
            )
        return max(errors, default=0.0)

    is_exact = backbone.dtype == torch.float32 and backbone.quantization not in EIGHT_BIT_FORMATS
    tolerance = checks.TOLERANCES[torch.float32] if is_exact else ROUNDED_TOLERANCE
    with backbone.lock:
        if checks.verify_kernel(
            "torch.compile", backbone.identity["weights"], compare, tolerance, again_if_passed=True
        ):
            for module, method, _ in (entry for group in groups + graph_groups for entry in group):
                vars(module)[method] = compile_method(module, method)


def _list_compilable_modules(layer: nn.Module) -> Iterator[nn.Module]:
    return (child for name, child in layer.named_children() if name == "mlp" or "norm" in name)
