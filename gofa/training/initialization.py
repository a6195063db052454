"""The model that a training stage starts from, and the parts of it that the stage trains."""

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from gofa.api.gofa import Gofa
from gofa.checkpoints import hub, published
from gofa.checkpoints.format import Checkpoint
from gofa.embeddings.encoders import strip_token_limit
from gofa.errors import GofaError
from gofa.model.config import COMPRESSOR, DECODER, GofaConfig, GraphSettings, Lora, get_unused_defaults
from gofa.model.weights import find_trained_groups
from gofa.settings import parse_settings
from gofa.training.recipe import Recipe

LAUNCHER_DTYPES = {"bf16": "bfloat16", "fp16": "float16", "fp8": "float8"}
# Keys that a recipe may override in `init_from`. `GRAPH_SETTINGS` require that the graph layers are untrained.
OVERRIDABLE_SETTINGS = {"backbone", "backbone_revision", "max_length", "read_targets", "fan_outs", "read_all_summaries"}
OVERRIDABLE_SETTINGS |= {"question_first", "evidence_tokens", "copy_tokens"}
DEFAULT_COPY_HEADS = 3
GRAPH_SETTINGS = {"encoder", *asdict(GraphSettings())}


@dataclass(frozen=True)
class NetworkStage:
    """The `parts` that a stage trains. It adds the adapter `lora`, of `lora_rank`, to a model without one."""

    parts: tuple[str, ...]
    lora: str | None = None
    lora_rank: int = 16


STAGES = {
    "compressor": NetworkStage(("compressor",), COMPRESSOR),
    "pretrain": NetworkStage(("graph", "decoder")),
    "finetune": NetworkStage(("graph", "decoder"), DECODER),
}


def fetch_initial_checkpoint(recipe: Recipe, is_required: bool) -> Checkpoint | None:
    """Fetch `recipe.init_from`. Returns None if that is unset, or is missing and not `is_required`."""
    if recipe.init_from is None:
        return None
    backbone = recipe.model.get("backbone")
    try:
        if recipe.init_from == published.COMPRESSOR_REPO and recipe.init_variant is None:
            return hub.fetch_published(None, None, backbone)
        return hub.fetch_checkpoint(recipe.init_from, None, recipe.init_variant, backbone)
    except hub.ModelNotFoundError:
        if is_required:
            raise
        return None


def build_initial_model(
    recipe: Recipe,
    stage: str,
    initial: Checkpoint | None,
    resume_directory: Path | None,
    device: torch.device,
    allow_graph_layer: str | None,
) -> tuple[Gofa, dict[str, Tensor]]:
    """Return the model to train, and its stored weights, which may be more precise than the model's dtype."""
    options: dict[str, Any] = {"dtype": _resolve_dtype(recipe), "device": device}
    if recipe.quantize:
        options["quantize"] = recipe.quantize
    if resume_directory:
        stored = Checkpoint.read(resume_directory)
        return Gofa.from_checkpoint(stored, allow_graph_layer=allow_graph_layer, **options), dict(stored.weights)
    if initial is None:
        has_graph_encoder = recipe.model.get("encoder", GofaConfig.encoder) == "graph"
        num_copy_heads = DEFAULT_COPY_HEADS if stage == "pretrain" and has_graph_encoder else 0
        fields = {"keyword_slots": stage == "compressor", "num_copy_heads": num_copy_heads, **recipe.model}
        config = _add_stage_lora(parse_settings(GofaConfig, fields, "model"), recipe, stage)
        return Gofa.create(config, seed=recipe.seed, **options), {}
    config = _add_stage_lora(_override_config(initial, recipe), recipe, stage)
    torch.manual_seed(recipe.seed)
    model = Gofa.from_checkpoint(initial, config=config, allow_graph_layer=allow_graph_layer, **options)
    return model, initial.select_weights(config)


def select_trained_parts(model: Gofa, recipe: Recipe, stage: str) -> Sequence[str]:
    """Return `recipe.train`, or else the default parts of `stage`. Raises `GofaError` if `model` lacks them."""
    parts = STAGES[stage].parts if recipe.train is None else recipe.train
    if recipe.distill and (stage != "compressor" or model.config.encoder != "graph"):
        raise GofaError("distill applies only to train-compressor, with encoder: graph")
    if not parts:
        raise GofaError("train names no part of the model")
    for part in recipe.train or (() if model.get_part_parameters(parts) else parts):
        if not model.get_part_parameters([part]):
            reason = f"model.{part}_lora has rank 0"
            if part == "graph":
                reason = f"this model, with encoder: {model.config.encoder}, has no graph layers and no readout"
            raise GofaError(f"{'train names' if recipe.train else f'{stage} trains'} the {part}, but {reason}")
    return parts


def _resolve_dtype(recipe: Recipe) -> str:
    launcher_dtype = LAUNCHER_DTYPES.get(os.environ.get("ACCELERATE_MIXED_PRECISION", "no"))
    if launcher_dtype and recipe.dtype not in ("auto", launcher_dtype):
        raise GofaError(f"the recipe's dtype is {recipe.dtype}, but the launcher asks for {launcher_dtype}")
    return launcher_dtype or recipe.dtype


def _add_stage_lora(config: GofaConfig, recipe: Recipe, stage: str) -> GofaConfig:
    name = STAGES[stage].lora
    if name is None or getattr(config, name).rank or "rank" in recipe.model.get(name, {}):
        return config
    lora: Lora = replace(getattr(config, name), rank=STAGES[stage].lora_rank)
    return replace(config, **{name: lora})  # type: ignore[arg-type]


def _override_config(stored: Checkpoint, recipe: Recipe) -> GofaConfig:
    fields: dict[str, Any] = asdict(stored.config) | get_unused_defaults(
        recipe.model.get("encoder", stored.config.encoder)
    )
    for key, value in recipe.model.items():
        fields[key] = fields[key] | value if isinstance(fields.get(key), dict) and isinstance(value, dict) else value
    if stored.choice_scorer and fields["sentence_encoder"] == "auto":
        fields["sentence_encoder"] = stored.config.sentence_encoder
    config = parse_settings(GofaConfig, fields, "model")
    is_same_encoder = strip_token_limit(config.sentence_encoder or "") == strip_token_limit(
        stored.config.sentence_encoder or ""
    )
    overridable_keys = OVERRIDABLE_SETTINGS | (
        {"sentence_encoder"} if is_same_encoder or not stored.choice_scorer else set()
    )
    is_fixed = stored.has_trained_graph_layers or DECODER in find_trained_groups(stored.weights, stored.initial_digests)
    if not stored.config.num_copy_heads:
        overridable_keys |= {"num_copy_heads"}
    for key in recipe.model.keys() - overridable_keys - (set() if is_fixed else GRAPH_SETTINGS):
        old, new = getattr(stored.config, key), getattr(config, key)
        if isinstance(old, Lora):
            old = replace(old, dropout=new.dropout) if old.rank else new
        if new != old:
            raise GofaError(f"model.{key} is {new}, but {recipe.init_from} has {old}")
    return config
