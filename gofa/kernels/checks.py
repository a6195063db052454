"""Verification of each tuned kernel against the portable path, per device and size, before its first use."""

import logging
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

logger = logging.getLogger(__name__)

TOLERANCES = {torch.float32: 1e-3, torch.bfloat16: 3e-2}


@dataclass(frozen=True)
class KernelCheckResult:
    kernel: str
    passed: bool
    detail: str


check_results: dict[Hashable, KernelCheckResult] = {}


def verify_kernel(
    kernel: str, case: Hashable, compare: Callable[[], float], tolerance: float, again_if_passed: bool = False
) -> bool:
    """Return whether `compare()`, the kernel's relative error, is within `tolerance`. It is cached by `case`."""
    if (kernel, case) not in check_results or (again_if_passed and check_results[kernel, case].passed):
        # The first use may lie inside a recomputed layer, whose hooks must not see these tensors.
        with torch.inference_mode(False), torch.autograd.graph.saved_tensors_hooks(Tensor.detach, Tensor.detach):
            result = check_results[kernel, case] = _run_check(kernel, compare, tolerance)
        if not result.passed:
            logger.warning("Using the portable path instead of %s, since %s", kernel, result.detail)
    return check_results[kernel, case].passed


def _run_check(kernel: str, compare: Callable[[], float], tolerance: float) -> KernelCheckResult:
    try:
        error = compare()
    except torch.OutOfMemoryError:
        raise
    except Exception as exception:  # compilers and drivers raise arbitrary exception types
        cause = (str(exception).strip().splitlines() or [type(exception).__name__])[0]
        return KernelCheckResult(kernel, False, f"it cannot be built or run: {cause}")
    return KernelCheckResult(kernel, error <= tolerance, f"its relative error is {error:.1e}")


def generate_random_tensors(like: Tensor, *shapes: Sequence[int], seed: int = 0) -> list[Tensor]:
    """Return seeded normal tensors of `like`'s dtype and device, without using the global generator."""
    generator = torch.Generator().manual_seed(seed)
    return [torch.randn(*shape, generator=generator, device="cpu").to(like.device, like.dtype) for shape in shapes]


def compute_max_error(
    tuned: Callable[..., Tensor], portable: Callable[..., Tensor], inputs: Sequence[Tensor], with_gradients: bool = True
) -> float:
    """Return the largest relative error of `tuned`'s output and input gradients. NaN counts as infinite."""
    results = []
    with torch.set_grad_enabled(with_gradients):
        for function in (tuned, portable):
            leaves = [tensor.detach().requires_grad_(with_gradients) for tensor in inputs]
            output = function(*leaves)
            # Along its own input, a norm's gradient is zero, and all that is left to compare is rounding.
            upstream = generate_random_tensors(output, output.shape, seed=1)
            gradients = torch.autograd.grad(output, leaves, upstream) if with_gradients else ()
            results.append([part.detach().float() for part in (output, *gradients)])
    errors = torch.stack(
        [(actual - expected).norm() / expected.norm() for actual, expected in zip(*results, strict=True)]
    )
    return float(errors.nan_to_num(torch.inf).max())
