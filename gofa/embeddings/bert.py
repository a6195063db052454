"""BERT sentence encoders on ONNX Runtime without importing torch or transformers.

The ONNX graph is built from `model.safetensors` and cached, so it needs no export and no second download. Long
texts, which take nearly all the time, use int8 matrix products. Short ones, such as names and questions, use float32:
quantization changes their vectors more and saves less. A text's vector never depends on the other texts of a call.
"""

import hashlib
import json
import os
import sys
import zlib
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from gofa.errors import GofaError
from gofa.files import get_cache_directory, write_file_atomically

_POOLING_MODES = {"pooling_mode_mean_tokens": "mean", "pooling_mode_cls_token": "cls"}
# AVX2's 8-bit multiplication saturates at 16 bits. With 7-bit weights it cannot, so all CPUs compute equal products.
_MAX_QUANTIZED_WEIGHT = 64
_MAX_FLOAT_TOKENS, _BATCH_TOKENS = 32, 256
_CONTRIB_DOMAIN = "com.microsoft"


def read_json_file(path: Path) -> Any:
    """Return the parsed file, or an empty dict if it does not exist."""
    return json.loads(path.read_bytes()) if path.is_file() else {}


def read_pooling_mode(directory: Path) -> str | None:
    """Return "mean" or "cls" if `directory` holds a sentence encoder that `BertEngine` implements, else None."""
    config, modules = read_json_file(directory / "config.json"), read_json_file(directory / "modules.json")
    is_supported = (
        (config.get("model_type"), config.get("hidden_act")) == ("bert", "gelu")
        and config.get("position_embedding_type", "absolute") == "absolute"
        and config.get("dtype", config.get("torch_dtype")) != "bfloat16"
        and "auto_map" not in config
        and all((directory / name).is_file() for name in ("model.safetensors", "tokenizer.json"))
        and [module["type"].rpartition(".")[2] for module in modules]
        in (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"])
    )
    if not is_supported:
        return None
    pooling = read_json_file(directory / modules[1]["path"] / "config.json")
    modes = [
        _POOLING_MODES.get(key, value) for key, value in pooling.items() if key.startswith("pooling_mode") and value
    ]
    return modes[0] if modes in (["mean"], ["cls"]) and pooling.get("include_prompt", True) else None


class BertEngine:
    """Thread-safe and fork-safe: the sessions have no thread pool, and `encode` runs batches in temporary threads."""

    name = f"onnxruntime, int8 above {_MAX_FLOAT_TOKENS} tokens"

    def __init__(self, directory: Path, prefixes: tuple[str, str]) -> None:
        from tokenizers import Tokenizer

        self._config = config = read_json_file(directory / "config.json")
        self._pooling, self.prefixes = read_pooling_mode(directory), prefixes
        settings = read_json_file(directory / "sentence_bert_config.json")
        tokenizer_limit = read_json_file(directory / "tokenizer_config.json").get("model_max_length", np.inf)
        self.max_tokens = int(min(settings.get("max_seq_length") or tokenizer_limit, config["max_position_embeddings"]))
        self.width, self._is_lowercased = config["hidden_size"], settings.get("do_lower_case", False)
        self._tokenizer = Tokenizer.from_file(str(directory / "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        weights = _load_weights(directory)
        self.content_hash = hash_content(weights.values(), self._tokenizer.get_vocab(), self._pooling)
        self._word_embeddings = weights["embeddings.word_embeddings.weight"]
        self._position_embeddings = (
            weights["embeddings.position_embeddings.weight"] + weights["embeddings.token_type_embeddings.weight"][0]
        )
        self._directory = directory
        self._sessions: dict[bool, Any] = {}

    def has_token(self, word: str) -> bool:
        return any(self._tokenizer.token_to_id(token) is not None for token in (word, f"\u2581{word}"))

    def compute_version_1_fingerprint(self, max_tokens: int) -> str | None:
        return None

    def encode(self, texts: list[str], max_tokens: int) -> np.ndarray:
        """Return pooled vectors `[len(texts), width]` of `texts`, truncated to `max_tokens`."""
        token_ids = [self._tokenize(text, max_tokens) for text in texts]
        rows_by_length = defaultdict(list)
        for row, ids in enumerate(token_ids):
            rows_by_length[len(ids)].append(row)
        batches, vectors = [], np.empty((len(texts), self.width), np.float32)
        for length, rows in rows_by_length.items():
            # Equal lengths need no padding. An int8 batch would share its activation scales, so it holds one text.
            is_quantized = length > _MAX_FLOAT_TOKENS
            session, size = self._get_session(is_quantized), 1 if is_quantized else _BATCH_TOKENS // length
            batches += [(session, rows[start : start + size]) for start in range(0, len(rows), size)]

        def encode_batch(session: Any, rows: list[int]) -> None:
            ids = np.array([token_ids[row] for row in rows])
            embeddings = self._word_embeddings[ids] + self._position_embeddings[: ids.shape[1]]
            (states,) = session.run(None, {"embeddings": embeddings})
            vectors[rows] = states.mean(axis=1) if self._pooling == "mean" else states[:, 0]

        if (num_threads := min(_get_thread_count(), len(batches))) > 1:
            with ThreadPoolExecutor(num_threads) as pool:
                list(pool.map(encode_batch, *zip(*batches, strict=True)))
        else:
            for batch in batches:
                encode_batch(*batch)
        return vectors

    def _tokenize(self, text: str, max_tokens: int) -> list[int]:
        ids = self._tokenizer.encode((text.lower() if self._is_lowercased else text).strip()).ids
        return ids if len(ids) <= max_tokens else [*ids[: max_tokens - 1], ids[-1]]  # keeps [SEP]

    def _get_session(self, is_quantized: bool) -> Any:
        if is_quantized not in self._sessions:
            import onnxruntime

            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = options.inter_op_num_threads = 1
            options.enable_mem_pattern = False  # it would keep a memory plan for every length
            # The graph is fused already, and the optimizer's SkipLayerNormalization is slower than its two parts.
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
            model = self._get_model(is_quantized)
            self._sessions[is_quantized] = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        return self._sessions[is_quantized]

    def _get_model(self, is_quantized: bool) -> bytes:
        """Build the ONNX model once per machine, because importing `onnx` takes longer than all the rest."""
        key = repr((self.content_hash, self._config, is_quantized, Path(__file__).read_bytes()))
        path = get_cache_directory() / "encoders" / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.bin"
        with suppress(OSError):
            stored = path.read_bytes()
            if zlib.crc32(memoryview(stored)[4:]).to_bytes(4) == stored[:4]:
                return stored[4:]
        model = _build_model(_load_weights(self._directory), self._config, is_quantized)
        with suppress(OSError, GofaError), write_file_atomically(path, replace=True) as staging:
            staging.write_bytes(zlib.crc32(model).to_bytes(4) + model)
        return model


def _load_weights(directory: Path) -> dict[str, np.ndarray]:
    from safetensors.numpy import load_file

    weights = {
        name.removeprefix("bert.").replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias"): values
        for name, values in load_file(directory / "model.safetensors").items()
    }
    return {
        name: values.astype(np.float32, copy=False)
        for name, values in weights.items()
        if name.startswith(("embeddings.", "encoder.")) and values.dtype.kind == "f"
    }


def hash_content(weights: Iterable[np.ndarray], vocabulary: dict[str, int], pooling: object) -> str:
    """Hash an encoder's float32 `weights` in any order, so that saving it again does not change the result."""
    digests = sorted(hashlib.sha256(np.ascontiguousarray(values).data).hexdigest() for values in weights)
    return hashlib.sha256(
        json.dumps([digests, sorted(vocabulary, key=vocabulary.__getitem__), pooling]).encode()
    ).hexdigest()


def _get_thread_count() -> int:
    """Follow torch's setting if it is imported, since data loader workers and launchers lower it."""
    if torch := sys.modules.get("torch"):
        return torch.get_num_threads()
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return int(limit) if limit.isdigit() else psutil.cpu_count(logical=False) or 1


def _build_model(weights: dict[str, np.ndarray], config: dict[str, Any], is_quantized: bool) -> bytes:
    """Serialize an ONNX model from summed embeddings to final states, both of shape `[batch, num_tokens, width]`."""
    from onnx import TensorProto, helper

    model = helper.make_model(
        helper.make_graph([], "bert", [], []),
        opset_imports=[helper.make_opsetid("", 17), helper.make_opsetid(_CONTRIB_DOMAIN, 1)],
        ir_version=8,
    )
    graph, epsilon = model.graph, config.get("layer_norm_eps", 1e-12)

    def add_constant(values: np.ndarray) -> str:
        name, data_type = f"constant{len(graph.initializer)}", helper.np_dtype_to_tensor_dtype(values.dtype)
        graph.initializer.add(name=name, data_type=data_type, dims=values.shape, raw_data=values.tobytes())
        return name

    def add_node(operator: str, *inputs: str | np.ndarray, domain: str = _CONTRIB_DOMAIN, **attributes: Any) -> str:
        names = [value if isinstance(value, str) else add_constant(value) for value in inputs]
        graph.node.append(
            helper.make_node(operator, names, [output := f"value{len(graph.node)}"], domain=domain, **attributes)
        )
        return output

    def add_linear(states: str, name: str) -> str:
        weight, bias = weights[f"{name}.weight"], weights[f"{name}.bias"]  # [outputs, inputs], [outputs]
        if not is_quantized:
            return add_node("Add", add_node("FusedMatMul", states, weight, transB=1), bias, domain="")
        scales = np.maximum(np.abs(weight).max(axis=1), 1e-12) / np.float32(_MAX_QUANTIZED_WEIGHT)
        quantized = np.rint(weight / scales[:, None]).astype(np.int8)
        return add_node("DynamicQuantizeMatMul", states, quantized.T, scales, "", bias)

    def add_norm(states: str, name: str) -> str:
        parameters = (weights[f"{name}.LayerNorm.{part}"] for part in ("weight", "bias"))
        return add_node("LayerNormalization", states, *parameters, domain="", epsilon=epsilon)

    def add_residual_block(states: str, residual: str, name: str) -> str:
        return add_norm(add_node("Add", add_linear(states, f"{name}.dense"), residual, domain=""), name)

    states = add_norm("embeddings", "embeddings")
    for layer in (f"encoder.layer.{index}" for index in range(config["num_hidden_layers"])):
        projections = [add_linear(states, f"{layer}.attention.self.{name}") for name in ("query", "key", "value")]
        context = add_node("MultiHeadAttention", *projections, num_heads=config["num_attention_heads"])
        states = add_residual_block(context, states, f"{layer}.attention.output")
        hidden = add_node("Gelu", add_linear(states, f"{layer}.intermediate.dense"))
        states = add_residual_block(hidden, states, f"{layer}.output")
    for values, name in ((graph.input, "embeddings"), (graph.output, states)):
        values.append(
            helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", "tokens", config["hidden_size"]])
        )
    return model.SerializeToString()
