"""String columns stored as the two buffers of an Arrow `large_string` array, with lookup by a stable hash."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gofa.errors import GofaError
from gofa.graphs.storage import Arrays, append_array, map_array

STRING = pa.large_string()
_MAX_EQUAL_HASHES = 16
_CACHED_ROWS = 1 << 13  # small enough for intermediate arrays to fit in the CPU cache
_STEP = 0x9E3779B97F4A7C15
_BYTE_MASKS = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)


def mix_bits(values: np.ndarray) -> np.ndarray:
    """Apply the SplitMix64 finalizer in place."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values ^= values >> np.uint64(shift)
        values *= np.uint64(factor)
    values ^= values >> np.uint64(31)
    return values


def stable_argsort(values: np.ndarray) -> np.ndarray:
    """Stable argsort of integers below 2**31. Sorting packed values is several times faster than `np.argsort`."""
    packed = values.astype(np.int64)
    packed <<= 32
    packed |= np.arange(len(values))
    packed.sort()
    packed &= 0xFFFFFFFF
    return packed


def _get_buffers(strings: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The offsets, from 0, and the bytes of a `large_string` array without nulls."""
    if not len(strings):
        return np.zeros(1, np.int64), np.empty(0, np.uint8)
    _, offsets, data = strings.buffers()
    ends = np.frombuffer(offsets, np.int64, len(strings) + 1, 8 * strings.offset)
    return ends - ends[0], np.frombuffer(data or b"", np.uint8)[ends[0] : ends[-1]]


def hash_strings(strings: pa.Array) -> np.ndarray:
    """Return uint64 hashes. Default splits derive from them, so this function is part of the storage format."""
    chunks = [_hash_chunk(strings[start : start + _CACHED_ROWS]) for start in range(0, len(strings), _CACHED_ROWS)]
    return np.concatenate([np.empty(0, np.uint64), *chunks])


def _hash_chunk(strings: pa.Array) -> np.ndarray:
    ends, data = _get_buffers(strings)
    lengths = np.diff(ends)
    padded = np.concatenate([data, np.zeros(8, np.uint8)])
    word_at = np.ndarray(len(data) + 1, "<u8", padded, strides=(1,))
    counts = np.maximum((lengths + 7) >> 3, 1)
    if (counts == counts[0]).all() and counts[0] <= 8:  # the same sum, without a list of all words
        total = lengths.astype(np.uint64)
        for offset in range(0, 8 * int(counts[0]), 8):
            words = word_at[ends[:-1] + offset] & _BYTE_MASKS[np.minimum(lengths - offset, 8)]
            total += mix_bits(words + np.uint64((offset + 1) * _STEP % 2**64))
        return mix_bits(total)
    firsts = np.cumsum(counts) - counts
    offsets = 8 * (np.arange(counts.sum()) - np.repeat(firsts, counts))
    words = word_at[np.repeat(ends[:-1], counts) + offsets]
    words[firsts + counts - 1] &= _BYTE_MASKS[lengths - 8 * (counts - 1)]
    words += (offsets + 1).view(np.uint64) * np.uint64(_STEP)
    return mix_bits(np.add.reduceat(mix_bits(words), firsts) + lengths.view(np.uint64))


class Strings:
    def __init__(self, arrays: Arrays, name: str) -> None:
        self.ends, self.data = arrays[f"{name}_ends"], arrays[f"{name}_bytes"]
        self._ends, self._data = self.ends.data, self.data.data

    def __len__(self) -> int:
        return len(self.ends) - 1

    def __getitem__(self, index: int) -> str:
        return self.get_many([index])[0]

    def get_many(self, indices: Iterable[int]) -> list[str]:
        ends, data = self._ends, self._data
        return [str(data[ends[index] : ends[index + 1]], "utf-8") for index in indices]

    def take(self, indices: np.ndarray) -> pa.Array:
        self._check_offsets(self.ends[indices], self.ends[indices + 1])
        return self._wrap_buffers().take(indices)

    def select(self, indices: np.ndarray) -> pa.Array:
        """`take`, without a copy if `indices` are consecutive."""
        if not len(indices) or (np.diff(indices) != 1).any():
            return self.take(indices)
        ends = self.ends[indices[0] : indices[-1] + 2]
        self._check_offsets(ends[:-1], ends[1:])
        return self._wrap_buffers().slice(int(indices[0]), len(indices))

    def to_arrow(self) -> pa.Array:
        self._check_offsets(self.ends[:-1], self.ends[1:])
        return self._wrap_buffers()

    def _check_offsets(self, starts: np.ndarray, stops: np.ndarray) -> None:
        """Arrow trusts offsets, and these come from a file."""
        if np.any((starts < 0) | (stops < starts) | (stops > len(self.data))):
            raise IndexError("a text lies outside its file")

    def _wrap_buffers(self) -> pa.Array:
        return pa.Array.from_buffers(STRING, len(self), [None, pa.py_buffer(self.ends), pa.py_buffer(self.data)])


def find_strings(queries: pa.Array, strings: Strings, hashes: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Return the index in `strings` of each of `queries`, or -1. `hashes` are the sorted hashes of `strings[order]`."""
    indices = np.full(len(queries), -1, np.int64)
    keys = hash_strings(queries)
    pending = stable_argsort(keys >> np.uint64(33))  # ascending keys keep the binary search in cache
    keys = keys[pending]
    slots = np.searchsorted(hashes, keys)
    for _ in range(_MAX_EQUAL_HASHES):
        hit = (slots < len(hashes)) & (hashes.take(slots, mode="clip") == keys)
        if not hit.any():
            return indices
        if not hit.all():
            pending, keys, slots = pending[hit], keys[hit], slots[hit]
        indices[pending] = order[slots]
        # Fast path: every query matched, so they can be compared without reordering.
        if len(pending) == len(queries) and not pc.equal(strings.take(indices), queries).false_count:
            return indices
        is_equal = pc.equal(strings.take(indices[pending]), queries.take(pending)).to_numpy(zero_copy_only=False)
        indices[pending[~is_equal]] = -1
        pending, keys, slots = pending[~is_equal], keys[~is_equal], slots[~is_equal] + 1
    raise GofaError(f"more than {_MAX_EQUAL_HASHES} different ids have the same hash, which only crafted ones do")


class StringWriter:
    def __init__(self, directory: Path, name: str) -> None:
        self.directory, self.name = directory, name
        self.count = self._num_bytes = 0
        self._strings: Strings | None = None
        append_array(directory, f"{name}_ends", [0])

    def append(self, strings: pa.Array) -> None:
        ends, data = _get_buffers(strings)
        append_array(self.directory, f"{self.name}_ends", ends[1:] + self._num_bytes)
        append_array(self.directory, f"{self.name}_bytes", data)
        self.count += len(strings)
        self._num_bytes += len(data)
        self._strings = None

    @property
    def strings(self) -> Strings:
        if self._strings is None:
            names = (f"{self.name}_ends", f"{self.name}_bytes")
            self._strings = Strings({name: map_array(self.directory, name) for name in names}, self.name)
        return self._strings


class Vocabulary(StringWriter):
    """An append-only column of distinct strings, indexed in insertion order. Uses 20 bytes of memory per string."""

    def __init__(self, directory: Path, name: str) -> None:
        super().__init__(directory, name)
        self.hashes = np.empty(0, np.uint64)
        self.sorted_hashes, self.order = np.empty(0, np.uint64), np.empty(0, np.int32)

    def append(self, strings: pa.Array) -> None:
        hashes = hash_strings(strings)
        order = np.argsort(hashes, kind="stable")
        slots = np.searchsorted(self.sorted_hashes, hashes[order], side="right")
        self.sorted_hashes = np.insert(self.sorted_hashes, slots, hashes[order])
        self.order = np.insert(self.order, slots, order + self.count)
        self.hashes = np.concatenate([self.hashes, hashes])
        super().append(strings)

    def find(self, queries: pa.Array) -> np.ndarray:
        if not self.count:
            return np.full(len(queries), -1, np.int64)
        return find_strings(queries, self.strings, self.sorted_hashes, self.order)

    def intern(self, strings: pa.Array) -> tuple[np.ndarray, np.ndarray]:
        """Add the new `strings`. Returns every string's index, and the row of each new string's first occurrence."""
        encoded = strings.dictionary_encode()
        codes, indices = encoded.indices.to_numpy(), self.find(encoded.dictionary)
        new = np.flatnonzero(indices < 0)
        if len(new):
            indices[new] = self.count + np.arange(len(new))
            self.append(encoded.dictionary.take(new))
        # Codes are given out in order of first appearance.
        return indices[codes], np.searchsorted(np.maximum.accumulate(codes), new) if len(new) else new
