"""Sampling orders as pure functions of a seed and a position, so that a run resumes without sampler state."""

import random
from collections.abc import Sequence
from fractions import Fraction
from functools import lru_cache

import numpy as np

_MASK_64 = (1 << 64) - 1


@lru_cache(maxsize=256)
def _get_round_keys(seed: str) -> tuple[int, ...]:
    generator = random.Random(seed)
    return tuple(generator.getrandbits(64) for _ in range(6))


def permute_index(position: int, size: int, seed: str) -> int:
    """Item `position` of a seeded permutation of `range(size)`: a Feistel network with cycle walking."""
    half = max(2, (size.bit_length() + 1) // 2)
    low_bits = (1 << half) - 1
    while True:
        left, right = position >> half, position & low_bits
        for key in _get_round_keys(seed):
            mixed = (right + key) * 0x9E3779B97F4A7C15 & _MASK_64
            mixed = (mixed ^ mixed >> 32) * 0xBF58476D1CE4E5B9 & _MASK_64
            left, right = right, left ^ mixed >> 64 - half
        position = left << half | right
        if position < size:
            return position


def get_shuffled_index(position: int, size: int, seed: str, block: int = 1) -> int:
    """Return the index at `position` of an endless sequence of seeded permutations of `range(size)`.

    Blocks of `block` consecutive indices stay together. The block boundaries shift from epoch to epoch.
    """
    epoch, position = divmod(position, size)
    seed = f"{seed}/{epoch}"
    block = min(block, size)
    block_index, offset = divmod(position, block)
    if block_index < size // block:
        position = permute_index(block_index, size // block, seed) * block + offset
    return (position + _get_round_keys(seed)[0]) % size


class Interleaving:
    """Assigns sample indices to sources by weight, so that every contiguous range has each source's proportion."""

    def __init__(self, weights: Sequence[float]) -> None:
        exact = [Fraction(weight) for weight in weights]
        self._shares = [
            (source, *(weight / sum(exact[source:])).as_integer_ratio())
            for source, weight in enumerate(exact)
            if weight
        ]

    def __call__(self, index: int) -> tuple[int, int]:
        """Return the source of `index`, and the number of earlier indices assigned to that source."""
        for source, numerator, denominator in self._shares:
            before = (index * numerator + denominator // 2) // denominator
            if ((index + 1) * numerator + denominator // 2) // denominator > before:
                return source, before
            index -= before
        raise AssertionError("the last source has proportion 1")


def compute_locality_ranks(offsets: np.ndarray, neighbors: np.ndarray) -> np.ndarray:
    """Rank the nodes of a CSR graph so that nodes of close rank tend to share neighbors. Runs in O(nodes).

    Each node points to the highest-degree node among itself and its first 8 neighbors. Nodes are then sorted by the
    ancestors that those pointers lead to.
    """
    degrees = np.diff(offsets)
    parents = np.arange(len(degrees))
    for step in range(8):
        nodes = np.flatnonzero(degrees > step)
        candidates, current = neighbors[offsets[nodes] + step], parents[nodes]
        gain = degrees[candidates].astype(np.int64) - degrees[current]
        better = (gain > 0) | ((gain == 0) & (candidates < current))
        parents[nodes[better]] = candidates[better]
    ancestors = [parents]
    for _ in range(3):
        ancestors.append(ancestors[-1][ancestors[-1]])
    ranks = np.empty_like(parents)
    ranks[np.lexsort(ancestors)] = np.arange(len(parents))
    return ranks
