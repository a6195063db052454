"""The file layouts of the published ICAE compressor and GOFA weights. Foreign weight names live only here."""

import pickle
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from gofa.checkpoints.format import Checkpoint, read_tensors
from gofa.errors import GofaError
from gofa.model.batching.prompt_format import PromptFormat
from gofa.model.config import COMPRESSOR, DECODER, GofaConfig, Lora

BACKBONE = "mistralai/Mistral-7B-Instruct-v0.2"
COMPRESSOR_REPO, COMPRESSOR_FILE = "sggetao/icae", "mistral_7b_ft_icae.safetensors"
REPO = "WFRaain/GOFA"
DEFAULT_VARIANT = "instruct_1"
# Each variant's file names, the current one first.
VARIANTS = {
    "instruct_1": ("instruct_1_ckpt.pth", "nb_instruct.pth"),
    "instruct_2": ("instruct_2_ckpt.pth",),
    "pretrained": ("best_ckpt_3.pth", "mistral_qamag03_best_ckpt.pth"),
}

# Constants of the layout, which the files don't store.
LORA_ALPHA, DECODER_DROPOUT, NUM_MARKERS = 32.0, 0.05, 3
PRETRAINED_LENGTH, TUNED_LENGTH, NUM_GRAPH_LAYERS = 128, 1024, 6
PROMPT_FORMAT = PromptFormat([1], [1, 733, 16289, 28793], [733, 28748, 16289, 28793], 2)
PUBLISHED_SETTINGS: dict[str, Any] = {
    "scale_updates": False,
    "map_output": False,
    "sentence_encoder": None,
    "standardize": False,
    "identity_init": False,
    "direct_readout": False,
    "keyword_slots": False,
    "read_targets": False,
    "question_first": False,
    "evidence_tokens": 0,
}

EMBEDDINGS_KEY = "memory_token_embed.weight"
LORA_KEY = re.compile(r"(?:.+\.)?layers\.(\d+\.self_attn\.[qv]_proj)\.lora_([AB])\.(?:default|decadapt)\.weight")
GRAPH_KEY = re.compile(r"(?:.+\.g_layers\.)?(\d{1,3})\.(.+)")
GRAPH_NAMES = {
    "attn_gate": "attention_gate",
    "ff_gate": "feed_forward_gate",
    "x_norm.weight": "node_norm.weight",
    "xe_norm.weight": "edge_norm.weight",
    "e_proj.weight": "edge_kv.weight",
    "o_proj.weight": "output.weight",
    "post_gnn_norm.weight": "feed_forward_norm.weight",
    "ff.lins.0.weight": "up.weight",
    "ff.lins.0.bias": "up.bias",
    "ff.norms.0.weight": "inner_norm.weight",
    "ff.lins.1.weight": "down.weight",
    "ff.lins.1.bias": "down.bias",
}
UNUSED_WEIGHTS = {"layer_norm_ek.weight", "layer_norm_ev.weight"}


def read_published(backbone: str, compressor_file: Path, weights_file: Path | None) -> Checkpoint:
    """Convert the published files. Sizes and the decoder LoRA are inferred; an unknown key raises GofaError."""
    compressor = _read_weights_file(compressor_file)
    embeddings = compressor.pop(EMBEDDINGS_KEY, None)
    if embeddings is None or embeddings.ndim != 2 or len(embeddings) <= NUM_MARKERS:
        raise GofaError(f"{compressor_file} is not an ICAE compressor: it lacks the matrix {EMBEDDINGS_KEY}")
    weights = {
        "embeddings.memory": embeddings[:-NUM_MARKERS].clone(),
        "embeddings.markers": embeddings[-NUM_MARKERS:].clone(),
    }
    files = [(compressor_file, compressor, COMPRESSOR)]
    if weights_file:
        files.append((weights_file, _read_weights_file(weights_file), DECODER))
    for path, tensors, adapter in files:
        for key, tensor in tensors.items():
            for name, weight in convert_weight(key, tensor, adapter, path):
                if name in weights:
                    raise GofaError(f"{path} holds the weight {name} twice, the second time as {key}")
                weights[name] = weight
    layers = {int(name.split(".")[1]) for name in weights if name.startswith("graph_layers.")}
    if weights_file and not layers:
        raise GofaError(f"{weights_file} holds no graph layers")
    decoder_lora, width = _find_lora(weights, DECODER, DECODER_DROPOUT), embeddings.shape[1]
    config = GofaConfig(
        backbone=backbone,
        num_memory_tokens=len(embeddings) - NUM_MARKERS,
        num_graph_layers=max(layers) + 1 if layers else NUM_GRAPH_LAYERS,
        num_graph_heads=width,  # a softmax for every channel, although the published configuration says 32 heads
        max_length=TUNED_LENGTH if decoder_lora.rank else PRETRAINED_LENGTH,
        compressor_lora=_find_lora(weights, COMPRESSOR, 0.0),
        decoder_lora=decoder_lora,
        memory_phrase=None,
        gate_init=0.0,
        **PUBLISHED_SETTINGS,
    )
    stage = "finetune" if decoder_lora.rank else "pretrain" if layers else "compressor"
    identity = {"architecture": "mistral", "width": width}
    origin = " with ".join(str(path) for path, _, _ in files)
    return Checkpoint(
        config=config,
        prompt_format=PROMPT_FORMAT,
        stage=stage,
        backbone_identity=identity,
        weights=weights,
        origin=origin,
    )


def convert_weight(key: str, tensor: Tensor, adapter: str, path: Path) -> Iterator[tuple[str, Tensor]]:
    """Yield the name and value of each GOFA weight that the published tensor `key` holds."""
    if lora := LORA_KEY.fullmatch(key):
        yield f"{adapter}.{lora[1]}.{lora[2]}", tensor
        return
    match = GRAPH_KEY.fullmatch(key)
    layer, name = (f"graph_layers.{match[1]}", match[2]) if match else ("", "")
    if name == "lin_qkv.weight" and tensor.ndim == 2:
        yield f"{layer}.query.weight", tensor[: len(tensor) // 3].clone()
        yield f"{layer}.node_kv.weight", tensor[len(tensor) // 3 :].clone()
    elif name in GRAPH_NAMES:
        yield f"{layer}.{GRAPH_NAMES[name]}", torch.atleast_1d(tensor)
    elif name not in UNUSED_WEIGHTS:
        raise GofaError(f"{path} has the unexpected weight {key}")


def _find_lora(weights: dict[str, Tensor], adapter: str, dropout: float) -> Lora:
    ranks = [len(weight) for name, weight in weights.items() if name.startswith(adapter) and name.endswith(".A")]
    return Lora(ranks[0], LORA_ALPHA, dropout, ["q_proj", "v_proj"]) if ranks else Lora()


def _read_weights_file(path: Path) -> dict[str, Tensor]:
    if not path.is_file():
        raise GofaError(f"{path} does not exist")
    if path.suffix == ".safetensors":
        return read_tensors(path)
    try:
        tensors = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError, ValueError) as error:
        raise GofaError(f"{path} is damaged, or holds more than tensors; no code in it was run") from error
    if not isinstance(tensors, dict) or not all(
        isinstance(k, str) and isinstance(t, Tensor) for k, t in tensors.items()
    ):
        raise GofaError(f"{path} does not hold a dictionary of tensors")
    return tensors
