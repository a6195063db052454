"""Generation that targets may join and leave between any two steps, as a server needs it."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Generic, TypeVar

import torch

from gofa.kernels.invariance import enable_batch_invariance
from gofa.model.backbone.layers import Backbone
from gofa.model.decoding.generation import KVCache, PromptState

Key = TypeVar("Key", bound=Hashable)
TokenSelector = Callable[[torch.Tensor], int]
HEADROOM = 64  # tokens that every row can add before the KV cache has to grow


@dataclass
class _ActiveRow:
    """`length` includes the next input token. `prefix` is held until the row has an `index` in the KV cache."""

    length: int
    prefix: PromptState | None
    select_token: TokenSelector | None
    index: int = -1


def round_up_row_count(num_targets: int) -> int:
    """A power of two, so that a KV cache is seldom rebuilt."""
    return 1 << (num_targets - 1).bit_length()


class ContinuousBatcher(Generic[Key]):
    """A step's cost depends on the KV cache's size, so the cache is rebuilt when it is too small or too large."""

    def __init__(self, backbone: Backbone, adapter: str | None) -> None:
        self.backbone, self.adapter = backbone, adapter
        self._rows: dict[Key, _ActiveRow] = {}
        self._kv_cache = KVCache(backbone, adapter, 1, 1)

    def add(self, key: Key, prefix: PromptState, select_token: TokenSelector | None = None) -> None:
        """`select_token` maps the row's float32 logits [vocabulary] to its next token. The default is greedy."""
        self._rows[key] = _ActiveRow(prefix.kv.shape[1], prefix, select_token)

    def remove(self, key: Key) -> None:
        del self._rows[key]
        if not self._rows and self._kv_cache.num_rows > 1:  # a burst's memory is given back
            self._kv_cache = KVCache(self.backbone, self.adapter, 1, 1)

    @torch.no_grad()
    def step(self) -> dict[Key, int]:
        """The next token of each target. Remove one before it outgrows the backbone's positions."""
        with self.backbone.lock, enable_batch_invariance():
            self._resize()
            free = sorted(set(range(self._kv_cache.num_rows)) - {row.index for row in self._rows.values()})
            for row in self._rows.values():
                if row.prefix:
                    row.index = free.pop()
                    self._kv_cache.admit(row.index, row.prefix)
                row.length, row.prefix = row.length + 1, None
            tokens = self._kv_cache.step()
            for row in self._rows.values():
                if row.select_token:
                    tokens[row.index] = row.select_token(self._kv_cache.logits[row.index])
                    self._kv_cache.replace_token(row.index, tokens[row.index])
        return {key: tokens[row.index] for key, row in self._rows.items()}

    def _resize(self) -> None:
        old, count, longest = self._kv_cache, len(self._rows), max(row.length for row in self._rows.values())
        capacity = min((longest // HEADROOM + 2) * HEADROOM, self.backbone.max_positions)
        # One position stays spare: a row's prefix ends with its next input, which `export_row` must find room for.
        has_room = longest < old.capacity or old.capacity == capacity
        if count <= old.num_rows < 4 * count and has_room and old.capacity < 2 * capacity:
            return
        for row in self._rows.values():
            row.prefix, row.index = row.prefix or old.export_row(row.index, row.length), -1
        self._kv_cache = KVCache(self.backbone, self.adapter, round_up_row_count(count), capacity)
