"""Loading a backbone, and rejecting architectures that packed layer calls would compute wrongly."""

import copy
import pickle
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from safetensors import SafetensorError
from tokenizers import pre_tokenizers
from torch import Tensor

from gofa.errors import GofaError
from gofa.kernels.attention import ScoreRule, Segments
from gofa.kernels.devices import upload
from gofa.kernels.indexing import concatenate_ranges
from gofa.model.backbone.fused_layer import FUSED_ARCHITECTURES
from gofa.model.backbone.layers import ATTENTION, Backbone, build_unsupported_error, find_layer_stack
from gofa.model.backbone.quantized import import_bitsandbytes, select_quantization
from gofa.model.backbone.random_tiny import build_tiny_backbone
from gofa.model.config import RANDOM_TINY

# The tests compare these with the stock model. Any other architecture is compared when it is loaded.
TESTED_ARCHITECTURES = {"mistral", "llama", "qwen2", "qwen3", "gemma", "gemma2", "gemma3_text", "gpt2", "smollm3"}
ATTENTION_LAYERS = {"full_attention", "sliding_attention"}


def load_backbone(
    name: str, revision: str | None, dtype: torch.dtype, device: torch.device, quantize: str = "none"
) -> Backbone:
    """Load the Hub id or directory `name`. Neither remote code nor code in a pickle is ever run.

    Raises GofaError if the files are missing or damaged, or the architecture is unsupported.
    """
    if name == RANDOM_TINY:
        return wrap_backbone(*build_tiny_backbone(dtype), device, quantize)
    name = str(Path(name).expanduser()) if name.startswith("~") else name
    if name.startswith(("/", ".")) and not Path(name).is_dir():
        raise GofaError(f"the backbone directory {name} does not exist; pass its new path as the backbone option")
    transformers.utils.logging.disable_progress_bar()
    options: dict[str, Any] = {"revision": revision, "trust_remote_code": False}
    try:
        config = transformers.AutoConfig.from_pretrained(name, **options)
        _check_config(config)
        mode = select_quantization(quantize, config.get_text_config().hidden_size, dtype, device)
        if stored_bits := _get_stored_bits(name, config):
            import_bitsandbytes()
            mode, options["device_map"] = "4bit" if (stored_bits, quantize) == (4, "auto") else mode, device
        tokenizer = load_tokenizer(name, revision)
        # In the dtype of its files a backbone is only memory-mapped, and is then quantized one layer at a time.
        is_mapped = mode == "4bit" or (mode != "none" and config.model_type in FUSED_ARCHITECTURES)
        model, report = transformers.AutoModelForCausalLM.from_pretrained(
            name, dtype="auto" if is_mapped else dtype, output_loading_info=True, **options
        )
    except (OSError, ValueError, RuntimeError, SafetensorError, pickle.UnpicklingError) as error:
        raise GofaError(f"cannot load the backbone {name}: {error}") from error
    if report["missing_keys"]:
        raise GofaError(f"the backbone {name} lacks the weight {min(report['missing_keys'])}")
    return wrap_backbone(model, tokenizer, device, mode, dtype)


def _check_config(config: Any) -> None:
    """Reject an unsupported architecture before its weights are downloaded, on a copy without storage."""
    if config.is_encoder_decoder or type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        raise GofaError(f"the {config.model_type} architecture is not a decoder-only language model")
    if not _is_tested(config.get_text_config()):
        with torch.device("meta"):
            _check_structure(transformers.AutoModelForCausalLM.from_config(copy.deepcopy(config)))


def _is_tested(config: Any) -> bool:
    return config.model_type in TESTED_ARCHITECTURES and not getattr(config, "use_bidirectional_attention", False)


def _check_structure(language_model: Any) -> None:
    """Raise GofaError if the modules or the config have a feature that packed layer calls cannot compute."""
    config, modules = language_model.config.get_text_config(), [*find_layer_stack(language_model)[0].modules()]
    other_layers = set(getattr(config, "layer_types", None) or ()) - ATTENTION_LAYERS
    head_shapes = {
        (module.head_dim, getattr(module, "num_key_value_groups", 1))
        for module in modules
        if hasattr(module, "head_dim")
    }
    reasons = {
        f"it has {min(other_layers, default='')} layers": other_layers,
        "transformers does not let its attention be replaced": not language_model.is_backend_compatible(),
        "its embeddings and its layers differ in width": language_model.get_input_embeddings().embedding_dim
        != config.hidden_size,
        "its layers differ in head size or number of key heads": len(head_shapes) > 1,
        "its layers share keys and values": getattr(config, "num_kv_shared_layers", 0),
        "its layers have their own input embeddings": getattr(config, "hidden_size_per_layer_input", 0),
        "its attention has sinks": any(hasattr(module, "sinks") for module in modules),
        "its attention is not causal": any(getattr(module, "is_causal", True) is False for module in modules),
    }
    for reason, applies in reasons.items():
        if applies:
            raise build_unsupported_error(config, reason)


def _get_stored_bits(name: str, config: Any) -> int | None:
    """Return 4 or 8 for files that bitsandbytes has quantized. Raise GofaError for any other quantization."""
    stored = getattr(config, "quantization_config", None) or getattr(
        config.get_text_config(), "quantization_config", None
    )
    if not stored:
        return None
    if not (stored.get("load_in_4bit") or stored.get("load_in_8bit")):
        raise GofaError(
            f"the backbone {name} is pre-quantized with {stored.get('quant_method')}, which gofa cannot read; "
            "use the original model, with quantize: int8 or 4bit"
        )
    if not find_spec("bitsandbytes"):
        raise GofaError(f"the backbone {name} is pre-quantized with bitsandbytes, which the extra `4bit` installs")
    return 4 if stored.get("load_in_4bit") else 8


def load_tokenizer(name: str, revision: str | None = None) -> Any:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, revision=revision, trust_remote_code=False)
    backend = getattr(tokenizer, "backend_tokenizer", None)
    pieces = tokenizer.tokenize("a a")
    if backend and tokenizer.init_kwargs.get("add_prefix_space") and pieces == ["a", "▁a"]:
        # transformers 5.17 drops SentencePiece's leading space when a model has no tokenizer.json.
        backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    return tokenizer


def wrap_backbone(
    language_model: Any, tokenizer: Any, device: torch.device, quantize: str = "none", dtype: torch.dtype | None = None
) -> Backbone:
    """Validate and quantize `language_model`. `dtype` is that of the unquantized weights; by default, the model's."""
    _check_structure(language_model)
    backbone = Backbone(language_model, tokenizer)
    config, dtype = backbone.config, dtype or backbone.dtype
    mode = select_quantization(quantize, backbone.width, dtype, device)
    is_prequantized = getattr(language_model, "is_quantized", False)
    if mode == "none" and not is_prequantized:
        backbone.to(device)
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":
        # Past this length the rotary table changes for the whole batch, short sequences included.
        backbone.max_positions = rope["original_max_position_embeddings"]
    if _is_tested(config):
        language_model.set_attn_implementation(ATTENTION)
    else:
        _compare_with_stock(backbone)
    if mode != "none" or is_prequantized:
        backbone.quantize(mode, device, dtype)
    return backbone


@torch.no_grad()
def _compare_with_stock(backbone: Backbone) -> None:
    lengths = np.array([5, 9])
    tokens = upload(np.arange(lengths.sum()) * 7 % 90 + 10, backbone.device)
    positions = upload(concatenate_ranges(0, lengths), backbone.device)
    segments = Segments(backbone.device, lengths)
    windows, kv_shapes = [], set()

    def attend(query: Tensor, kv: Tensor, rule: ScoreRule) -> Tensor:
        windows.append(rule.window)
        kv_shapes.add(kv.shape)
        return segments(query, kv, rule)

    try:
        backbone.language_model.set_attn_implementation("eager")
        parts = tokens.split(lengths.tolist())
        expected = torch.cat([backbone.language_model(part[None]).logits[0] for part in parts]).float()
        backbone.language_model.set_attn_implementation(ATTENTION)
        hidden, _ = backbone.prepare_layer_calls(backbone.embeddings(tokens), positions, None)
        for call in backbone.get_layer_calls(positions, None):
            hidden = backbone.run(call, hidden, attend)
        error = float((backbone.logits(backbone.final_norm(hidden)) - expected).norm() / expected.norm())
    except (TypeError, ValueError, RuntimeError, NotImplementedError, AttributeError, IndexError) as exception:
        raise build_unsupported_error(
            backbone.config, f"its layers cannot be called on packed sequences ({exception})"
        ) from exception
    if len(windows) != backbone.num_layers:
        raise build_unsupported_error(backbone.config, "it does not have one attention in each layer")
    if len(kv_shapes) > 1:
        raise build_unsupported_error(backbone.config, "its layers differ in the shape of their keys")
    if not error < (1e-4 if backbone.dtype == torch.float32 else 5e-2):
        raise build_unsupported_error(backbone.config, f"packed sequences change its logits by {error:.1e}")
    if (window := getattr(backbone.config, "sliding_window", None)) and not any(windows):
        # It applies its window through a mask, which packed attention does not build.
        backbone.max_positions = min(backbone.max_positions, window)
