"""Detection of trained weights by hashing.

A group is the first component of a parameter name, such as `graph_layers`. A model records each group's digest at
initialization; a group whose digest differs later has been trained.
"""

import hashlib
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

GRAPH_LAYERS, COPY_ATTENTION = "graph_layers", "copy_attention"
GRAPH_GROUPS = {GRAPH_LAYERS, COPY_ATTENTION}  # their shapes depend on `GraphSettings`
VALUES_PER_WEIGHT = 4096


def get_weight_group(name: str) -> str:
    return name.partition(".")[0]


def is_statistic(name: str) -> bool:
    """Whether the weight is set by calibration instead of by gradients."""
    return ".standardizer." in name


def get_raw_bytes(weight: Tensor) -> memoryview:
    """Return the exact bytes of `weight`, in any dtype, for hashing."""
    return weight.detach().cpu().flatten().view(torch.uint8).numpy().data


def compute_group_digests(weights: Mapping[str, Tensor]) -> dict[str, str]:
    """Hash a strided sample of each group's values, rounded to bfloat16 so that the dtype does not matter."""
    hashes: dict[str, Any] = defaultdict(hashlib.sha256)
    for name in sorted(name for name in weights if not is_statistic(name)):
        values = weights[name].detach().flatten()
        sampled = values[:: len(values) // VALUES_PER_WEIGHT | 1]
        hashes[get_weight_group(name)].update(sampled.bfloat16().float().cpu().numpy().tobytes())
    return {group: digest.hexdigest()[:16] for group, digest in hashes.items()}


def find_trained_groups(weights: Mapping[str, Tensor], initial_digests: Mapping[str, str]) -> set[str]:
    return {group for group, digest in compute_group_digests(weights).items() if digest != initial_digests.get(group)}
