"""Frozen sentence encoders: any that sentence-transformers loads, and a tiny random one that needs no download."""

import hashlib
import re
import zlib
from collections.abc import Sequence
from functools import cache, cached_property, lru_cache
from typing import Any

import numpy as np

from gofa.embeddings.engines import EncoderEngine, find_local_files, load_engine
from gofa.errors import GofaError

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
TINY_ENCODER = "random:tiny"
_MIN_REAL_BACKBONE_WIDTH = 128
_TOKEN_LIMIT = re.compile(r"@([1-9][0-9]{1,5})$")
_MAX_CACHED_PHRASES, _PHRASE_CHARACTERS = 50_000, 64
_MAX_CHARACTERS_PER_TOKEN = 16  # longer texts are truncated before they are tokenized


class SentenceEncoder:
    """A frozen, thread-safe text encoder, which loads on first use. Pickling stores no weights.

    It runs on the CPU, since samples are drawn in forked loader workers, which cannot use CUDA.
    """

    def __init__(self, name: str, expected_hash: str | None = None) -> None:
        self.name, self._expected_hash = name, expected_hash
        self._phrases: dict[str, np.ndarray] = {}

    @cached_property
    def _engine(self) -> EncoderEngine:
        name = strip_token_limit(self.name)
        engine = _TinyEngine() if name == TINY_ENCODER else load_engine(name)
        if self._expected_hash not in (None, engine.content_hash):
            raise GofaError(
                f"the sentence encoder {name} is not the one that this model was trained with: its content hash is "
                f"{engine.content_hash[:12]}, not {self._expected_hash:.12}. Restore that encoder, or train again"
            )
        return engine

    @cached_property
    def _max_tokens(self) -> int:
        limit = _TOKEN_LIMIT.search(self.name)
        return min(int(limit[1]), self._engine.max_tokens) if limit else self._engine.max_tokens

    @property
    def is_local(self) -> bool:
        """Whether the encoder is known to load without a download."""
        name = strip_token_limit(self.name)
        return "_engine" in vars(self) or name == TINY_ENCODER or find_local_files(name) is not None

    @property
    def width(self) -> int:
        return self._engine.width

    @property
    def content_hash(self) -> str:
        """Identifies the weights, vocabulary and pooling, whatever the name, location, engine and token limit."""
        return self._engine.content_hash

    @cached_property
    def fingerprint(self) -> str:
        """Identifies all that the vectors depend on: content, engine, precision, prefix and token limit."""
        engine = self._engine
        return hashlib.sha256(
            repr((engine.content_hash, engine.name, engine.prefixes, self._max_tokens)).encode()
        ).hexdigest()

    @property
    def version_1_fingerprint(self) -> str | None:
        """The fingerprint in version 1 of the vector cache, or None if another engine or prefix was used there."""
        return None if any(self._engine.prefixes) else self._engine.compute_version_1_fingerprint(self._max_tokens)

    def has_word(self, word: str) -> bool:
        """Return whether `word`, in lower case or capitalized, is a single token of the vocabulary."""
        return self._engine.has_token(word.lower()) or self._engine.has_token(word.capitalize())

    def encode(self, texts: Sequence[str], cache_phrases: bool = True, *, is_query: bool = False) -> np.ndarray:
        """Return float32 unit vectors `[len(texts), width]`.

        Each text gets the model's prefix for documents, or for questions if `is_query`. `cache_phrases` caches the
        vectors of short texts in memory.
        """
        if len(self._phrases) > _MAX_CACHED_PHRASES:
            self._phrases = {}
        if prefix := self._engine.prefixes[is_query]:
            texts = [prefix + text for text in texts]
        phrases, rows = self._phrases, {}
        if new := [text for text in dict.fromkeys(texts) if text not in phrases]:
            max_characters = _MAX_CHARACTERS_PER_TOKEN * self._max_tokens
            inputs = [text[:max_characters].encode(errors="replace").decode() for text in new]
            vectors = self._engine.encode(inputs, self._max_tokens).astype(np.float32, copy=False)
            rows = dict(zip(new, normalize_rows(vectors), strict=True))
            if cache_phrases:
                phrases.update({text: row.copy() for text, row in rows.items() if len(text) <= _PHRASE_CHARACTERS})
        ordered_rows = [rows[text] if text in rows else phrases[text] for text in texts]
        return np.stack(ordered_rows) if ordered_rows else np.empty((0, self.width), np.float32)

    def __reduce__(self) -> tuple[Any, ...]:
        return get_sentence_encoder, (self.name, self._expected_hash)


def normalize_rows(vectors: np.ndarray) -> np.ndarray:
    """Scale each row to unit L2 norm. Zero rows are unchanged."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def get_sentence_encoder(name: str = DEFAULT_ENCODER, content_hash: str | None = None) -> SentenceEncoder:
    """Return the process-wide encoder for a Hub name, a directory or `random:tiny`. `NAME@64` truncates to 64 tokens.

    With a `content_hash`, its first use raises `GofaError` unless the encoder has that hash.
    """
    return _create_encoder(name, content_hash)


_create_encoder = cache(SentenceEncoder)


def strip_token_limit(name: str) -> str:
    return _TOKEN_LIMIT.sub("", name)


def add_token_limit(name: str, num_tokens: int) -> str:
    return f"{strip_token_limit(name)}@{num_tokens}"


def select_default_encoder_name(backbone_width: int) -> str:
    """Return the tiny encoder for a test-sized backbone, which must need no download, and the default otherwise."""
    return TINY_ENCODER if backbone_width < _MIN_REAL_BACKBONE_WIDTH else DEFAULT_ENCODER


class _TinyEngine:
    """Sums a random vector per character trigram, so that similar spellings have similar vectors."""

    name = content_hash = TINY_ENCODER
    width, max_tokens, prefixes = 64, 1 << 16, ("", "")

    def has_token(self, word: str) -> bool:
        return False

    def compute_version_1_fingerprint(self, max_tokens: int) -> str | None:
        return TINY_ENCODER if max_tokens == self.max_tokens else None

    def encode(self, texts: list[str], max_tokens: int) -> np.ndarray:
        words = [re.findall(r"[^\W_]+", text.casefold())[: min(max_tokens, 256)] or [""] for text in texts]
        return np.stack([np.sum([_embed_word(word) for word in text], axis=0) for text in words])


@lru_cache(1 << 13)
def _embed_word(word: str) -> np.ndarray:
    marked = f"<{word}>"
    return normalize_rows(
        np.sum([_embed_trigram(marked[start : start + 3]) for start in range(max(len(word), 1))], axis=0)
    )


@lru_cache(1 << 16)
def _embed_trigram(trigram: str) -> np.ndarray:
    # RandomState's stream is frozen, so checkpoints on this encoder outlive library upgrades.
    return np.random.RandomState(zlib.crc32(trigram.encode())).normal(size=_TinyEngine.width)
