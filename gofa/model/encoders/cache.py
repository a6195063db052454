"""An LRU cache of text states, which spills from device memory to host memory."""

from collections import OrderedDict
from collections.abc import Hashable

import torch
from torch import Tensor

from gofa.kernels.devices import HOST, get_free_bytes

TextState = tuple[Tensor, ...]
DEVICE_MEMORY_FRACTION = 0.4
HOST_MEMORY_FRACTION = 0.2
ENTRY_OVERHEAD = 2048  # bytes of Python objects and key tokens, which matter when states are small


class _CacheTier:
    def __init__(self, is_pinned: bool) -> None:
        self.is_pinned = is_pinned
        self.states: OrderedDict[Hashable, TextState] = OrderedDict()
        self.num_bytes = 0

    def _count_bytes(self, state: TextState) -> int:
        """torch rounds each pinned block up to a power of two."""
        sizes = (1 << (part.nbytes - 1).bit_length() if self.is_pinned else part.nbytes for part in state)
        return ENTRY_OVERHEAD + sum(sizes)

    def pop_state(self, key: Hashable) -> TextState | None:
        state = self.states.pop(key, None)
        self.num_bytes -= self._count_bytes(state) if state else 0
        return state

    def add_state(self, key: Hashable, state: TextState, budget: int) -> list[tuple[Hashable, TextState]]:
        """Store `state`, and return the least recently used entries that were evicted to stay within `budget` bytes."""
        self.states[key] = state
        self.num_bytes += self._count_bytes(state)
        evicted = []
        while self.num_bytes > budget:
            evicted.append(self.states.popitem(last=False))
            self.num_bytes -= self._count_bytes(evicted[-1][1])
        return evicted


class StateCache:
    """`device_bytes` and `host_bytes` are the budgets. None takes a fraction of the memory free at the first `put`."""

    def __init__(self, device_bytes: int | None = None, host_bytes: int | None = None) -> None:
        self.device_bytes = device_bytes
        self.host_bytes = host_bytes
        self.num_hits = self.num_misses = 0
        self.clear()

    def clear(self) -> None:
        self._device, self._host = _CacheTier(is_pinned=False), _CacheTier(is_pinned=True)

    @property
    def num_bytes(self) -> int:
        return self._device.num_bytes + self._host.num_bytes

    @property
    def hit_rate(self) -> float:
        return self.num_hits / max(1, self.num_hits + self.num_misses)

    def get(self, key: Hashable, device: torch.device) -> TextState | None:
        state = self._device.states.get(key)
        if state:
            self._device.states.move_to_end(key)
        elif state := self._host.pop_state(key):
            state = tuple(part.to(device, non_blocking=True) for part in state)
            self._store_state(key, state)
        self.num_hits += state is not None
        self.num_misses += state is None
        return state

    def put(self, key: Hashable, state: TextState) -> None:
        if self.device_bytes != 0:
            # A view would keep its whole batch alive.
            self._store_state(key, tuple(part.clone() for part in state))

    def _store_state(self, key: Hashable, state: TextState) -> None:
        device = state[0].device
        if self.device_bytes is None:
            self.device_bytes = int(DEVICE_MEMORY_FRACTION * get_free_bytes(device))
        if self.host_bytes is None:
            self.host_bytes = 0 if device.type != "cuda" else int(HOST_MEMORY_FRACTION * get_free_bytes(HOST))
        for evicted_key, evicted_state in self._device.add_state(key, state, self.device_bytes):
            if self.host_bytes:
                self._host.add_state(
                    evicted_key, tuple(part.to(HOST, non_blocking=True) for part in evicted_state), self.host_bytes
                )
