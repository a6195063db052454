"""Causal attention over packed sequences and token trees: flash attention on CUDA, length buckets elsewhere.

Queries are [T, H, d]. Keys and values travel as one tensor `kv` of [T, 2 * Hkv, d], the keys' heads first.
"""

import inspect
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.varlen import varlen_attn
from torch.nn.functional import pad, scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint

from gofa.kernels import checks
from gofa.kernels.devices import upload
from gofa.kernels.indexing import compute_offsets, concatenate_ranges

# torch 2.11 has no such keyword, and accepts grouped key heads without it.
GROUPED_HEADS = {"enable_gqa": True} if "enable_gqa" in inspect.signature(varlen_attn).parameters else {}
MAX_KEYS_FOR_PRODUCTS = 512  # up to here, two bfloat16 products beat the CPU's fused kernel, 5 times over in backward
MAX_PADDING = 1.2
MAX_CACHED_MASK_SCORES = (
    1 << 24
)  # past this, masks and shared keys are made a bucket at a time, in memory linear in length
MAX_FLASH_KEYS = 1 << 18  # flash attention needs a copy of the keys that each branch of a tree shares
MAX_TREE_QUERIES = 512
# cuDNN attention builds a plan for every new shape, and shapes here seldom repeat.
BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


@dataclass(frozen=True)
class _BucketSizes:
    """Buckets are small enough for a CPU's cache, or large enough for few GPU launches."""

    bucket_scores: int
    scores_worth_a_call: int
    tree_queries: int


CPU_SIZES, GPU_SIZES = _BucketSizes(1 << 18, 2048, 64), _BucketSizes(1 << 22, 1 << 18, 128)


@dataclass(frozen=True)
class ScoreRule:
    """How a backbone layer turns queries and keys into scores."""

    scale: float
    window: int | None
    softcap: float | None


@dataclass(frozen=True)
class TokenTree:
    """Rows in depth-first order. Row i sees row j if j <= i < subtree_ends[j]. A row's position is its depth."""

    positions: np.ndarray
    subtree_ends: np.ndarray

    def find_ancestors(self, row: int) -> np.ndarray:
        return np.flatnonzero(self.subtree_ends[:row] > row)


def compute_padded_attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, rule: ScoreRule) -> Tensor:
    """Attention on [B, heads, length, d] with an additive mask [B, 1, queries, keys]. No mask means causal."""
    short_on_cpu = query.is_cpu and query.dtype == torch.bfloat16 and key.shape[2] <= MAX_KEYS_FOR_PRODUCTS
    if mask is None or not (rule.softcap or short_on_cpu):
        group = query.shape[1] // key.shape[1]
        if group > 1 and not query.is_cpu:  # the memory-efficient kernel takes no grouped heads
            key, value, group = key.repeat_interleave(group, 1), value.repeat_interleave(group, 1), 1
        with nullcontext() if query.is_cpu else sdpa_kernel(BACKENDS):
            return scaled_dot_product_attention(
                query, key, value, mask, is_causal=mask is None, scale=rule.scale, enable_gqa=group > 1
            )
    scores = (query * rule.scale).reshape(*key.shape[:2], -1, key.shape[-1]) @ key.mT
    if rule.softcap:
        scores = torch.tanh(scores / rule.softcap) * rule.softcap
    weights = scores.view(*query.shape[:3], -1).add_(mask).softmax(-1)
    return (weights.view_as(scores) @ value).view(query.shape)


def build_causal_mask(
    query_indices: Tensor, num_keys: int, window: int | None, dtype: torch.dtype, branches: Tensor | None = None
) -> Tensor:
    """The additive [B, 1, Q, num_keys] mask for queries whose own keys are at `query_indices` [B, Q].

    Where the keys are not one sequence, `branches` [2, B, num_keys] has each one's position and the index at which its
    subtree ends.
    """
    keys, queries = torch.arange(num_keys, device=query_indices.device), query_indices[:, None, :, None]
    is_masked = keys > queries
    if branches is not None:
        keys, ends = branches[:, :, None, None]
        is_masked |= ends <= queries
        queries = branches[0].gather(1, query_indices)[:, None, :, None]
    if window is not None:
        is_masked |= keys <= queries - window
    return torch.zeros_like(is_masked, dtype=dtype).masked_fill_(is_masked, -torch.inf)


class _Bucket:
    """Segments of similar lengths, each padded by repeating its last row."""

    def __init__(self, packed: "Segments", segments: np.ndarray) -> None:
        query_lengths, key_lengths = packed.query_lengths[segments, None], packed.key_lengths[segments, None]
        queries = np.minimum(np.arange(query_lengths.max()), query_lengths - 1)
        keys = np.minimum(np.arange(key_lengths.max()), key_lengths - 1) + packed.key_offsets[segments, None]
        self.query_rows = queries + packed.query_offsets[segments, None]
        self.key_rows = keys if packed.key_rows is None else packed.key_rows[keys]
        self.is_real = np.arange(queries.shape[1]) < query_lengths
        self.is_plain = packed.tree is None and bool((key_lengths == query_lengths).all())
        self.query_indices = upload(queries + key_lengths - query_lengths, packed.device)
        self.num_shared_keys = int((key_lengths - query_lengths).min())
        self.branches = None
        if packed.tree is not None:
            # A block may run on into another branch, which shares only the rows above their fork.
            query_key_rows = np.take_along_axis(self.key_rows, queries + key_lengths - query_lengths, 1)
            self.num_shared_keys = int(packed.tree.positions[query_key_rows].min())
            ends = packed.tree.subtree_ends[self.key_rows] - self.key_rows[:, -1:] + key_lengths - 1
            self.branches = upload(np.stack((packed.tree.positions[self.key_rows], ends)), packed.device)
        self.masks: dict[int | None, Tensor] = {}

    def attend(self, query: Tensor, kv: Tensor, rule: ScoreRule, caches_mask: bool) -> Tensor:
        num_keys, mask = self.key_rows.shape[1], self.masks.get(rule.window)
        if mask is None and (not self.is_plain or rule.window or rule.softcap or num_keys <= MAX_KEYS_FOR_PRODUCTS):
            num_shared = 0 if rule.window else self.num_shared_keys
            branches = None if self.branches is None else self.branches[..., num_shared:] - num_shared
            mask = pad(
                build_causal_mask(
                    self.query_indices - num_shared, num_keys - num_shared, rule.window, query.dtype, branches
                ),
                (num_shared, 0),
            )
            if caches_mask:
                self.masks[rule.window] = mask
        key, value = kv.unflatten(0, self.key_rows.shape).transpose(1, 2).chunk(2, dim=1)
        query = query.unflatten(0, self.query_rows.shape).transpose(1, 2)
        return compute_padded_attention(query, key, value, mask, rule).transpose(1, 2).flatten(0, 1)


class Segments:
    """Which keys the packed queries see.

    Segment s has `query_lengths[s]` consecutive queries, whose own keys are the last of its `key_lengths[s]`.
    `key_rows` lists the segments' keys as rows of `kv`, so that segments can share a prefix; without it they lie end
    to end. If they are rows of a `tree`, a query sees only its ancestors among them. No segment is empty.
    Without `may_pad`, a segment's rounding on a CPU does not depend on the others.
    """

    def __init__(
        self,
        device: torch.device,
        query_lengths: np.ndarray,
        key_lengths: np.ndarray | None = None,
        key_rows: np.ndarray | None = None,
        may_pad: bool = True,
        tree: TokenTree | None = None,
    ) -> None:
        self.device, self.key_rows, self.tree = device, key_rows, tree
        self.may_pad = may_pad or device.type != "cpu"
        self.query_lengths = query_lengths
        self.key_lengths = query_lengths if key_lengths is None else key_lengths
        self.query_offsets = compute_offsets(self.query_lengths)
        self.key_offsets = compute_offsets(self.key_lengths)

    def __call__(self, query: Tensor, kv: Tensor, rule: ScoreRule) -> Tensor:
        return (
            self.attend_flash(query, kv, rule) if has_flash(query, kv, rule) else self.attend_portable(query, kv, rule)
        )

    def attend_portable(self, query: Tensor, kv: Tensor, rule: ScoreRule) -> Tensor:
        rule = self._drop_unused_window(rule)
        buckets, query_rows, key_rows, output_rows = self._buckets
        queries = query.index_select(0, query_rows).split([bucket.query_rows.size for bucket in buckets])
        key_counts = [bucket.key_rows.size for bucket in buckets]
        if self.query_lengths @ self.key_lengths <= MAX_CACHED_MASK_SCORES:
            inputs = zip(buckets, queries, kv.index_select(0, key_rows).split(key_counts), strict=True)
            outputs = [bucket.attend(q, keys, rule, caches_mask=True) for bucket, q, keys in inputs]
        else:

            def attend(bucket: _Bucket, query: Tensor, kv: Tensor, rows: Tensor) -> Tensor:
                return bucket.attend(query, kv.index_select(0, rows), rule, caches_mask=False)

            # The largest comes first, so that each later one fits in the memory that it frees.
            largest_first = zip(buckets[::-1], queries[::-1], key_rows.split(key_counts)[::-1], strict=True)
            outputs = [checkpoint(attend, b, q, kv, rows, use_reentrant=False) for b, q, rows in largest_first][::-1]
        return torch.cat(outputs).index_select(0, output_rows)

    def attend_flash(self, query: Tensor, kv: Tensor, rule: ScoreRule) -> Tensor:
        assert self.tree is None
        rule = self._drop_unused_window(rule)
        query_offsets, key_offsets, key_rows = self._flash_indices
        kv = kv if key_rows is None else kv.index_select(0, key_rows)
        key, value = kv.chunk(2, dim=1)
        output = varlen_attn(
            query.contiguous(),
            key,
            value,
            query_offsets,
            key_offsets,
            int(self.query_lengths.max()),
            int(self.key_lengths.max()),
            scale=rule.scale,
            window_size=(rule.window - 1 if rule.window else -1, 0),
            **GROUPED_HEADS,  # type: ignore[arg-type]
        )
        assert isinstance(output, Tensor)
        return output

    def _drop_unused_window(self, rule: ScoreRule) -> ScoreRule:
        return replace(rule, window=None) if rule.window and rule.window >= self.key_lengths.max() else rule

    @cached_property
    def _flash_indices(self) -> tuple[Tensor, Tensor, Tensor | None]:
        return (
            upload(self.query_offsets.astype(np.int32), self.device),
            upload(self.key_offsets.astype(np.int32), self.device),
            None if self.key_rows is None else upload(self.key_rows, self.device),
        )

    @cached_property
    def _buckets(self) -> tuple[list[_Bucket], Tensor, Tensor, Tensor]:
        buckets = [_Bucket(self, np.array(segments)) for segments in self._group_segments()]
        query_rows = np.concatenate([bucket.query_rows.ravel() for bucket in buckets])
        key_rows = np.concatenate([bucket.key_rows.ravel() for bucket in buckets])
        real = np.flatnonzero(np.concatenate([bucket.is_real.ravel() for bucket in buckets]))
        output_rows = real[np.argsort(query_rows[real])]
        return buckets, upload(query_rows, self.device), upload(key_rows, self.device), upload(output_rows, self.device)

    def _group_segments(self) -> list[list[int]]:
        sizes = _get_bucket_sizes(self.device)
        groups: list[list[int]] = []
        num_queries = num_keys = num_scores = 0
        for segment in np.lexsort((self.key_lengths, self.query_lengths)).tolist():
            queries, keys = int(self.query_lengths[segment]), int(self.key_lengths[segment])
            num_queries, num_keys, num_scores = queries, max(num_keys, keys), num_scores + queries * keys
            allowed = MAX_PADDING * num_scores + sizes.scores_worth_a_call if self.may_pad else num_scores
            if not groups or (len(groups[-1]) + 1) * num_queries * num_keys > min(allowed, sizes.bucket_scores):
                groups.append([])
                num_keys, num_scores = keys, queries * keys
            groups[-1].append(segment)
        return groups


class TreeAttention:
    """Attention of a tree's rows from `first` on, where `kv` holds all of its rows."""

    def __init__(self, device: torch.device, tree: TokenTree, first: int = 0) -> None:
        self.device, self.tree, self.first = device, tree, first

    def __call__(self, query: Tensor, kv: Tensor, rule: ScoreRule) -> Tensor:
        if has_flash(query, kv, rule) and self._branches:
            return self._branches.attend_flash(query, kv, rule)
        return self._blocks.attend_portable(query, kv, rule)

    @cached_property
    def _branches(self) -> Segments | None:
        """A segment for each unbranched run of rows, unless their keys would be too many."""
        positions = self.tree.positions
        starts = self.first + np.flatnonzero(np.diff(positions[self.first :], prepend=-2) != 1)
        return self._build_segments(starts, None) if positions[starts].sum() <= MAX_FLASH_KEYS else None

    @cached_property
    def _blocks(self) -> Segments:
        """Blocks of consecutive rows, however they branch. Deeper ones are longer, so that few copy the same keys."""
        starts, start = [], self.first
        while start < len(self.tree.positions):
            starts.append(start)
            start += int(
                np.clip(self.tree.positions[start] // 4, _get_bucket_sizes(self.device).tree_queries, MAX_TREE_QUERIES)
            )
        return self._build_segments(np.array(starts), self.tree)

    def _build_segments(self, starts: np.ndarray, tree: TokenTree | None) -> Segments:
        """In depth-first order, all that a block's rows see before it are the ancestors of its first row."""
        lengths = np.diff(starts, append=len(self.tree.positions))
        pairs = zip(starts.tolist(), lengths.tolist(), strict=True)
        keys = [
            rows
            for start, length in pairs
            for rows in (self.tree.find_ancestors(start), np.arange(start, start + length))
        ]
        return Segments(self.device, lengths, self.tree.positions[starts] + lengths, np.concatenate(keys), tree=tree)


def _get_bucket_sizes(device: torch.device) -> _BucketSizes:
    return CPU_SIZES if device.type == "cpu" else GPU_SIZES


def has_flash(query: Tensor, kv: Tensor, rule: ScoreRule) -> bool:
    fits = query.dtype == torch.bfloat16 and query.shape[-1] % 8 == 0 and query.shape[-1] <= 256
    if not (query.is_cuda and fits and rule.softcap is None) or torch.cuda.get_device_capability(query.device)[0] < 8:
        return False

    def compare() -> float:
        queries, keys = np.array([5, 1, 9]), np.array([5, 7, 20])
        segments = Segments(query.device, queries, keys, concatenate_ranges(0, keys))
        test_rule = replace(rule, scale=query.shape[-1] ** -0.5, window=rule.window and 6)
        inputs = checks.generate_random_tensors(query, (queries.sum(), *query.shape[1:]), (keys.max(), *kv.shape[1:]))
        return checks.compute_max_error(
            partial(segments.attend_flash, rule=test_rule), partial(segments.attend_portable, rule=test_rule), inputs
        )

    case = query.device, query.shape[1:], kv.shape[1:], rule.window is None
    return checks.verify_kernel("flash attention", case, compare, checks.TOLERANCES[query.dtype])
