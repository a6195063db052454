"""Losses, choice scores and generation for lists of samples, shared by GOFA and the plain backbone."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from gofa.data.sample import Sample
from gofa.errors import GofaError
from gofa.kernels.devices import get_free_bytes
from gofa.model.backbone.layers import Backbone
from gofa.model.batching.plans import Batch, split_by_budget
from gofa.model.batching.tokenized import TokenizedSample, Tokens
from gofa.model.batching.tokenizing import SampleTokenizer, ScoringMode
from gofa.model.decoding import decoder
from gofa.model.decoding.generation import KVCache, PromptState, prefill_prompts
from gofa.model.decoding.prefix_cache import PrefixCache

BATCH_TOKENS = {"cuda": 32768, "cpu": 4096}
ENCODER_TOKENS_PER_DECODER_TOKEN = 6  # ratio of the decoder's memory per token to a text state's
MAX_KV_CACHE_ROWS = 64
MAX_KV_CACHE_TOKENS = 32768
MAX_RETAINED_KV_CACHE_TOKENS = 2048

Item = TypeVar("Item")


@dataclass(frozen=True)
class AnswerLoss:
    """The negative log-likelihood of each token of an answer. The last is EOS unless the answer was cut."""

    token_nll: np.ndarray
    has_eos: bool


class BaseDecoder(ABC):
    """The methods that take `samples` batch them, and return for each sample a list with one item per target."""

    backbone: Backbone
    sample_tokenizer: SampleTokenizer
    prefix_cache: PrefixCache
    _retained_kv_cache: tuple[tuple[int, ...], KVCache] | None = None

    @abstractmethod
    def tokenize(self, sample: Sample, scored: ScoringMode = "answer") -> TokenizedSample: ...

    @abstractmethod
    def build_decoder_input(self, batch: Batch) -> decoder.DecoderInput: ...

    def compute_answer_losses(self, batch: Batch) -> Tensor:
        """Return the negative log-likelihood [answer tokens] of every answer token in `batch`."""
        with self.backbone.lock:
            return decoder.compute_label_losses(self.prefix_cache, batch.decoder, self.build_decoder_input(batch))

    def token_losses(self, samples: Sequence[Sample]) -> list[list[AnswerLoss]]:
        """Return the token losses of each target's `answer`."""
        return [[answers[0] for answers in targets] for targets in self._score_samples(samples, "answer")]

    def score_choices(self, samples: Sequence[Sample]) -> list[list[list[AnswerLoss]]]:
        """Return the token losses of each of a target's `choices`, from one pass over its question."""
        return self._score_samples(samples, "choices")

    def generate(self, samples: Sequence[Sample], max_new_tokens: int = 128) -> list[list[str]]:
        """Return each target's greedy text, of at most `max_new_tokens` tokens."""
        return [list(map(self.decode_tokens, targets)) for targets in self.generate_tokens(samples, max_new_tokens)]

    def decode_tokens(self, tokens: list[int]) -> str:
        return self.sample_tokenizer.decode_tokens(tokens).strip()

    def generate_tokens(self, samples: Sequence[Sample], max_new_tokens: int = 128) -> list[list[list[int]]]:
        """Return greedy token ids up to a stop token, which is excluded, or to the backbone's last position."""
        if max_new_tokens < 1:
            raise GofaError(f"max_new_tokens must be at least 1, not {max_new_tokens}")
        tokenized = [self.tokenize(sample, "nothing") for sample in samples]
        lengths = [len(target.opening) + len(target.context) for sample in tokenized for target in sample.targets]
        if not lengths:
            return []
        with self.inference_mode():
            kv_cache = self._get_kv_cache(len(lengths), max(lengths) + max_new_tokens)
            return group_by_sample(
                kv_cache.generate(self.prefill_prompts(tokenized), max_new_tokens, self.stop_tokens), tokenized
            )

    def prefill_prompts(self, samples: Sequence[TokenizedSample]) -> Iterator[PromptState]:
        """Yield the state from which each target's generation starts. Consume the iterator within `inference_mode`."""
        for batch in self._build_batches(samples):
            yield from prefill_prompts(self.prefix_cache, batch.decoder, self.build_decoder_input(batch))

    @property
    def stop_tokens(self) -> set[int]:
        configured_stops = self.backbone.language_model.generation_config.eos_token_id
        return {
            self.sample_tokenizer.format.eos,
            self.backbone.tokenizer.eos_token_id,
            *np.ravel(configured_stops or []).tolist(),
        }

    @property
    def max_kv_cache_tokens(self) -> int:
        """The number of tokens, over all rows, that a KV cache may hold in the memory that is free now."""
        return self._fit_tokens_to_memory(MAX_KV_CACHE_TOKENS)

    def count_tokens(self, texts: Iterable[str]) -> list[int]:
        return [len(tokens) for tokens in self.sample_tokenizer.encode_texts(texts)]

    @property
    def max_prompt_tokens(self) -> int:
        """The tokens left for a context and a question, after the template, the memory and a `max_length` answer."""
        config, prompt_format = self.sample_tokenizer.config, self.sample_tokenizer.format
        num_fixed_tokens = (
            len(prompt_format.before_question) + len(prompt_format.after_question) + config.num_memory_tokens + 1
        )
        return self.backbone.max_positions - num_fixed_tokens - config.max_length

    def _score_samples(self, samples: Sequence[Sample], scored: ScoringMode) -> list[list[list[AnswerLoss]]]:
        tokenized = [self.tokenize(sample, scored) for sample in samples]
        if not tokenized:
            return []
        with self.inference_mode():
            losses = iter(
                torch.cat([self.compute_answer_losses(batch) for batch in self._build_batches(tokenized)]).tolist()
            )
        eos = self.sample_tokenizer.format.eos
        scores = (
            [AnswerLoss(np.fromiter(losses, float, len(answer)), answer[-1] == eos) for answer in target.answers]
            for sample in tokenized
            for target in sample.targets
        )
        return group_by_sample(scores, tokenized)

    def _fit_tokens_to_memory(self, limit: int) -> int:
        backbone = self.backbone
        kv_bytes = 2 * backbone.num_layers * backbone.width * backbone.dtype.itemsize
        return max(1, min(limit, get_free_bytes(backbone.device) // kv_bytes))

    def _build_batches(self, samples: Sequence[TokenizedSample]) -> Iterator[Batch]:
        budget = self._fit_tokens_to_memory(BATCH_TOKENS.get(self.backbone.device.type, BATCH_TOKENS["cpu"]))
        for chunk in split_by_budget(_estimate_inference_costs(samples), budget):
            yield Batch.from_samples(samples[chunk])

    def _get_kv_cache(self, num_targets: int, length: int) -> KVCache:
        """A small cache is retained across calls, so that a series of single questions replays one CUDA graph."""
        capacity = min(-(-length // 32) * 32, self.backbone.max_positions)
        num_rows = max(1, min(num_targets, MAX_KV_CACHE_ROWS, self.max_kv_cache_tokens // capacity))
        key = (num_rows, capacity, self.backbone.embeddings.weight.data_ptr())
        if self._retained_kv_cache and self._retained_kv_cache[0] == key:
            return self._retained_kv_cache[1]
        kv_cache = KVCache(self.backbone, self.prefix_cache.adapter, num_rows, capacity)
        self._retained_kv_cache = (key, kv_cache) if num_rows * capacity <= MAX_RETAINED_KV_CACHE_TOKENS else None
        return kv_cache

    @contextmanager
    def inference_mode(self) -> Iterator[None]:
        """Disable gradients and dropout, and hold the backbone's lock."""
        with self.backbone.lock, torch.no_grad():
            had_dropout = self.backbone.adapters.has_dropout
            self.backbone.adapters.set_dropout(False)
            try:
                yield
            finally:
                self.backbone.adapters.set_dropout(had_dropout)


class PlainBackbone(BaseDecoder):
    """The backbone without memory or adapters. It reads a target's `context` and `prompt`, and no node."""

    def __init__(self, backbone: Backbone, sample_tokenizer: SampleTokenizer) -> None:
        self.backbone = backbone
        self.sample_tokenizer = sample_tokenizer
        self.prefix_cache = PrefixCache(backbone, None)

    def tokenize(self, sample: Sample, scored: ScoringMode = "answer") -> TokenizedSample:
        return self.sample_tokenizer.tokenize_without_graph(sample, scored)

    def build_decoder_input(self, batch: Batch) -> decoder.DecoderInput:
        return decoder.DecoderInput(decoder.embed_plan(self.backbone, batch.decoder, None, None))


def _estimate_inference_costs(samples: Sequence[TokenizedSample]) -> Iterator[int]:
    """Yield each sample's memory in decoder tokens. An opening that the previous sample has is shared."""
    previous_openings: set[Tokens] = set()
    for sample in samples:
        openings = {target.opening for target in sample.targets}
        texts = sample.num_encoder_tokens // (1 if sample.summaries else ENCODER_TOKENS_PER_DECODER_TOKEN)
        yield texts + sample.num_decoder_tokens - sum(map(len, openings & previous_openings))
        previous_openings = openings


def group_by_sample(items: Iterable[Item], samples: Sequence[TokenizedSample]) -> list[list[Item]]:
    remaining = iter(items)
    return [list(islice(remaining, len(sample.targets))) for sample in samples]
