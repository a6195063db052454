"""Migrations of older checkpoint headers to the current format."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from gofa.model.config import get_unused_defaults
from gofa.model.weights import GRAPH_LAYERS, compute_group_digests, get_weight_group

VERSION_3_SETTINGS = {"graph_layer": None, "num_copy_heads": 0, "copy_tokens": 224}


def migrate_version_1(fields: dict[str, Any], weights: Mapping[str, Tensor]) -> dict[str, Any]:
    config = fields.get("config")
    if not isinstance(config, dict):
        return fields  # damaged, which the caller reports
    untrained = _infer_untrained_groups(fields.get("stage"), config.get("gate_init"), weights)
    return fields | {
        "config": config
        | {"question_first": False, "evidence_tokens": 0, "sentence_encoder": None, "mark_subjects": False}
        | get_unused_defaults(config.get("encoder", "graph")),
        "initial_digests": {
            group: digest for group, digest in compute_group_digests(weights).items() if group in untrained
        },
    }


def migrate_version_2(fields: dict[str, Any]) -> dict[str, Any]:
    """Add the settings that version 3 introduced, with the values that reproduce a version 2 model."""
    config = fields.get("config")
    return fields | {"config": config | VERSION_3_SETTINGS} if isinstance(config, dict) else fields


def _infer_untrained_groups(stage: Any, gate_init: Any, weights: Mapping[str, Tensor]) -> set[str]:
    """Version 1 stored only the last training command's name, which a user's own training loop did not update.

    So a group counts as untrained only if its weights with a known initial value still have it.
    """
    if stage not in ("untrained", "compressor") or not isinstance(gate_init, int | float):
        return set()
    initial_values = {"_gate": gate_init, "_norm.weight": 1, ".B": 0, "output_map.bias": 0, "direct_readout.weight": 0}
    changed_groups = {
        get_weight_group(name)
        for name, weight in weights.items()
        for suffix, initial_value in initial_values.items()
        if name.endswith(suffix) and not torch.equal(weight, torch.full_like(weight, initial_value))
    }
    groups = {get_weight_group(name) for name in weights}
    return groups if stage == "untrained" and not changed_groups else {GRAPH_LAYERS, "decoder_lora"} - changed_groups
