"""Generation for short prompts after a long prefix, such as questions after a database schema.

Unlike in `generation.KVCache`, the rows do not copy the prefix: they attend to its one cached `kv`. Each token's
log-probability is returned. B is the number of rows, T a row's new tokens in a pass, and L its tokens after the prefix.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from gofa.kernels.attention import ScoreRule
from gofa.kernels.devices import upload
from gofa.model.batching.tokenized import Tokens
from gofa.model.decoding.prefix_cache import PrefixCache

MAX_PREFILL_TOKENS = 1024
_CAPACITY_STEP = 32


@dataclass
class Continuation:
    """The `tokens` generated after `prefix + prompt`. A stop token has a log-probability but is not among them."""

    prefix: Tokens
    prompt: Tokens
    tokens: list[int] = field(default_factory=list)
    log_probabilities: list[float] = field(default_factory=list)
    is_finished: bool = False


def generate_continuations(
    prefix_cache: PrefixCache,
    rows: Sequence[Continuation],
    max_new_tokens: int,
    stop_tokens: Collection[int],
    is_complete: Callable[[list[int]], bool],
    temperature: float = 0.0,
    seed: int = 0,
) -> None:
    """Extend `rows` in place, as one batch, until a stop token, `is_complete(tokens)` or `max_new_tokens`.

    Decoding is greedy if `temperature` is 0. The backbone's lock is released between steps.
    """
    rows = sorted(rows, key=lambda row: row.prefix)
    batch = _SharedPrefixBatch(prefix_cache, [row.prefix for row in rows])
    pending = {index: row.prompt for index, row in enumerate(rows)}
    generator = torch.Generator().manual_seed(seed)
    for _ in range(max_new_tokens):
        logits = batch.advance(pending)
        if temperature:
            tokens = torch.multinomial((logits / temperature).softmax(-1).cpu(), 1, generator=generator).to(
                logits.device
            )
        else:
            tokens = logits.argmax(-1, keepdim=True)
        scores = logits.gather(1, tokens)[:, 0] - logits.logsumexp(-1)
        for index, token, score in zip(pending, tokens[:, 0].tolist(), scores.tolist(), strict=True):
            row = rows[index]
            row.log_probabilities.append(score)
            row.tokens += [] if token in stop_tokens else [token]
            row.is_finished = token in stop_tokens or is_complete(row.tokens)
        pending = {index: (rows[index].tokens[-1],) for index in pending if not rows[index].is_finished}
        if not pending:
            return


class _SharedPrefixBatch:
    """The KV cache of rows whose `prefixes` are sorted, so that rows with equal prefixes are adjacent."""

    def __init__(self, prefix_cache: PrefixCache, prefixes: Sequence[Tokens]) -> None:
        self.backbone, self.adapter = prefix_cache.backbone, prefix_cache.adapter
        self._groups: list[tuple[int, int, Tensor]] = []  # first row, end row, kv [layers, 2 * Hkv, P, d]
        start = 0
        for prefix, members in groupby(prefixes):
            with self.backbone.lock, torch.no_grad():
                kv = prefix_cache.get(prefix)
            assert kv is not None
            self._groups.append((start, start := start + len([*members]), kv.transpose(1, 2)))
        self._prefix_lengths = np.array([*map(len, prefixes)])
        self._lengths = np.zeros(len(prefixes), np.int64)
        self._kv = [layer.new_zeros(len(prefixes), len(layer), 0, layer.shape[-1]) for layer in self._groups[0][2]]

    def advance(self, new_tokens: dict[int, Tokens]) -> Tensor:
        """Append `new_tokens[row]` to those rows, and return their next-token logits [len(new_tokens), V]."""
        indices = [*new_tokens]
        size = max(1, MAX_PREFILL_TOKENS // max(map(len, new_tokens.values())))
        chunks = (
            {row: new_tokens[row] for row in indices[start : start + size]} for start in range(0, len(indices), size)
        )
        return torch.cat([*map(self._run_pass, chunks)])

    @torch.no_grad()
    def _run_pass(self, new_tokens: dict[int, Tokens]) -> Tensor:
        backbone, counts = self.backbone, np.array([*map(len, new_tokens.values())])
        rows = np.repeat([*new_tokens], counts)
        steps = np.concatenate([*map(np.arange, counts)])
        offsets = self._lengths[rows] + steps
        self._lengths[[*new_tokens]] += counts
        if (missing := int(offsets.max()) + 1 - self._kv[0].shape[2]) > 0:
            for layer, kv in enumerate(self._kv):
                self._kv[layer] = torch.nn.functional.pad(kv, (0, 0, 0, missing + _CAPACITY_STEP))
        # Queries are padded to [B, T]. A padding query sees the row's first token, and its output is dropped.
        padded_offsets = np.zeros((len(self._lengths), counts.max()), np.int64)
        padded_offsets[rows, steps] = offsets
        spans = []
        for first, end, prefix_kv in self._groups:
            if len(active := rows[(rows >= first) & (rows < end)]):
                span = slice(int(active.min()), int(active.max()) + 1)
                spans.append(
                    (
                        span,
                        prefix_kv,
                        upload(padded_offsets[span], backbone.device),
                        int(padded_offsets[span].max()) + 1,
                    )
                )
        tokens = np.concatenate([*new_tokens.values()])
        tokens_, positions, rows_, steps_, offsets_, lasts = (
            upload(array, backbone.device)
            for array in (tokens, self._prefix_lengths[rows] + offsets, rows, steps, offsets, np.cumsum(counts) - 1)
        )

        def attend(layer: int, query: Tensor, kv: Tensor, rule: ScoreRule) -> Tensor:
            self._kv[layer][rows_, :, offsets_] = kv
            padded = query.new_zeros(*padded_offsets.shape, *query.shape[1:])
            padded[rows_, steps_] = query
            for span, prefix_kv, span_offsets, length in spans:
                row_kv = self._kv[layer][span, :, :length]
                padded[span] = _attend_to_prefix_and_row(padded[span], prefix_kv[layer], row_kv, span_offsets, rule)
            return padded[rows_, steps_]

        with backbone.lock:
            hidden, calls = backbone.prepare_layer_calls(backbone.embeddings(tokens_), positions, self.adapter)
            for call in calls:
                hidden = backbone.run(call, hidden, partial(attend, call.index))
            return backbone.logits(backbone.final_norm(hidden[lasts]))


def _attend_to_prefix_and_row(
    query: Tensor, prefix_kv: Tensor, row_kv: Tensor, offsets: Tensor, rule: ScoreRule
) -> Tensor:
    """`query` is [B, T, H, d] at `offsets` [B, T], `prefix_kv` [2 * Hkv, P, d] and `row_kv` [B, 2 * Hkv, L, d]."""
    (prefix_keys, prefix_values), (row_keys, row_values) = prefix_kv.chunk(2, 0), row_kv.chunk(2, 1)
    prefix_length, row_length = prefix_keys.shape[1], row_keys.shape[2]
    query = query.unflatten(2, (len(prefix_keys), -1)) * rule.scale
    scores = torch.cat(
        (torch.einsum("bthgd,hpd->bthgp", query, prefix_keys), torch.einsum("bthgd,bhld->bthgl", query, row_keys)), -1
    ).float()
    if rule.softcap:
        scores = torch.tanh(scores / rule.softcap) * rule.softcap
    distances = offsets[:, :, None, None, None] - torch.arange(-prefix_length, row_length, device=query.device)
    is_masked = (distances < 0) | (distances >= rule.window) if rule.window else distances < 0
    weights = scores.masked_fill_(is_masked, -torch.inf).softmax(-1).to(query.dtype)
    prefix_weights, row_weights = weights.split((prefix_length, row_length), -1)
    output = torch.einsum("bthgp,hpd->bthgd", prefix_weights, prefix_values)
    return (output + torch.einsum("bthgl,bhld->bthgd", row_weights, row_values)).flatten(2, 3)
