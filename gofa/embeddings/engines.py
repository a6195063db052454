"""Locating a pretrained sentence encoder's files, and selecting the engine that runs it."""

import hashlib
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Protocol

import numpy as np

from gofa.embeddings.bert import BertEngine, hash_content, read_json_file, read_pooling_mode
from gofa.errors import GofaError

_BERT_FILES = ("modules.json", "config.json", "tokenizer.json", "model.safetensors", "1_Pooling/config.json")
_DOWNLOADED_FILES = [*_BERT_FILES, "sentence_bert_config.json", "tokenizer_config.json"]
_DOWNLOADED_FILES += ["config_sentence_transformers.json", "README.md"]
_E5_NAME, _E5_PREFIX = re.compile(r"\be5-(small|base|large)(?!-instruct)"), "query: "
_LOAD_LOCK = threading.Lock()


class EncoderEngine(Protocol):
    name: str  # differs between engines or precisions, whose vectors must not be mixed
    content_hash: str
    width: int
    max_tokens: int
    prefixes: tuple[str, str]  # of documents and of queries

    def has_token(self, word: str) -> bool: ...

    def compute_version_1_fingerprint(self, max_tokens: int) -> str | None: ...

    def encode(self, texts: list[str], max_tokens: int) -> np.ndarray:
        """Return unnormalized vectors `[len(texts), width]`."""


def load_engine(name: str) -> EncoderEngine:
    """Return the process-wide engine of a Hub name or a directory. Raises `GofaError` if it cannot be loaded."""
    with _LOAD_LOCK:
        try:
            return _create_engine(name)
        except Exception as error:  # tokenizers and safetensors raise subclasses of nothing more specific
            raise GofaError(f"cannot load the sentence encoder {name}: {error}") from error


@cache
def _create_engine(name: str) -> EncoderEngine:
    directory = find_local_files(name) or _download_files(name)
    prefixes = _read_prefixes(name, directory)
    return BertEngine(directory, prefixes) if read_pooling_mode(directory) else _TorchEngine(name, prefixes)


def find_local_files(name: str) -> Path | None:
    """Return the encoder's directory or its snapshot in the Hub cache, or None if it would have to be downloaded."""
    if (path := Path(name).expanduser()).is_dir():
        return path
    from huggingface_hub import try_to_load_from_cache

    for repository in _list_repositories(name):
        with suppress(ValueError):  # not a valid repository name
            paths = [try_to_load_from_cache(repository, file) for file in _BERT_FILES]
            if all(isinstance(cached, str) for cached in paths):
                return Path(str(paths[0])).parent
    return None


def _list_repositories(name: str) -> list[str]:
    """sentence-transformers lets the names of its own models omit the owner."""
    return [name] if "/" in name else [f"sentence-transformers/{name}", name]


def _download_files(name: str) -> Path:
    from huggingface_hub import snapshot_download

    *preferred, last = _list_repositories(name)
    for repository in preferred:
        with suppress(OSError):
            return Path(snapshot_download(repository, allow_patterns=_DOWNLOADED_FILES))
    return Path(snapshot_download(last, allow_patterns=_DOWNLOADED_FILES))


def _read_prefixes(name: str, directory: Path) -> tuple[str, str]:
    """Return the prefixes of documents and of queries.

    E5 declares none in its configuration. Its model card prescribes `query: ` on both sides for similarity and for
    features, and identifies a copy under another name.
    """
    config = read_json_file(directory / "config_sentence_transformers.json")
    prompts = config.get("prompts") or {}
    if any(prompts.values()):
        default = prompts.get(config.get("default_prompt_name"), "")
        return prompts.get("document") or prompts.get("passage") or default, prompts.get("query") or default
    card = (directory / "README.md").read_bytes() if (directory / "README.md").is_file() else b""
    is_e5 = _E5_NAME.search(Path(name).name) or b'should start with "query: " or "passage: "' in card
    return (_E5_PREFIX, _E5_PREFIX) if is_e5 else ("", "")


class _TorchEngine:
    """Any model that sentence-transformers loads, in float32."""

    name = "sentence-transformers, float32"

    def __init__(self, name: str, prefixes: tuple[str, str]) -> None:
        import torch
        from sentence_transformers import SentenceTransformer

        with torch.random.fork_rng(devices=[]), _disable_zero_init():
            self._model = SentenceTransformer(name, device="cpu").float().eval()
        self._lock = threading.Lock()  # a fast tokenizer fails if two threads set its truncation
        self._vocabulary = self._model.tokenizer.get_vocab()
        limit = self._model.max_seq_length
        self.max_tokens, self.prefixes = limit if limit and limit < 1 << 20 else 512, prefixes
        # A pooler is initialized randomly if the checkpoint lacks it, and no sentence encoder uses it.
        weights = (values.detach().numpy() for key, values in self._model.named_parameters() if ".pooler." not in key)
        poolings = [module.pooling_mode for module in self._model if hasattr(module, "pooling_mode")]
        self.content_hash = hash_content(weights, self._vocabulary, poolings[0] if poolings else None)
        self.width = self.encode([""], self.max_tokens).shape[1]

    def has_token(self, word: str) -> bool:
        return word in self._vocabulary or f"\u2581{word}" in self._vocabulary or f"\u0120{word}" in self._vocabulary

    def compute_version_1_fingerprint(self, max_tokens: int) -> str | None:
        digest = hashlib.sha256(str(max_tokens).encode())
        for values in (weight.detach().flatten() for weight in self._model.parameters()):
            digest.update(values[:: max(len(values) // 1024, 1)].numpy().tobytes())
        return digest.hexdigest()

    def encode(self, texts: list[str], max_tokens: int) -> np.ndarray:
        import torch

        with self._lock, torch.autocast("cpu", enabled=False):
            if self._model.max_seq_length != max_tokens:
                with suppress(AttributeError):  # static embeddings have no limit
                    self._model.max_seq_length = max_tokens
            return self._model.encode(texts, prompt="", batch_size=32, show_progress_bar=False)


@contextmanager
def _disable_zero_init() -> Iterator[None]:
    """Under ZeRO-3, `from_pretrained` shards weights in a collective, which hangs when one rank loads alone."""
    from transformers.integrations import deepspeed

    reference = deepspeed._hf_deepspeed_config_weak_ref
    deepspeed.unset_hf_deepspeed_config()
    try:
        yield
    finally:
        deepspeed._hf_deepspeed_config_weak_ref = reference
