"""Index arithmetic for edges, and for consecutive segments of rows."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Edges:
    """Parallel arrays, sorted by target."""

    source: np.ndarray
    target: np.ndarray
    text: np.ndarray

    def select_by_target(self, num_targets: int) -> "Edges":
        """Return the edges whose target index is below `num_targets`."""
        count = np.searchsorted(self.target, num_targets)
        return Edges(self.source[:count], self.target[:count], self.text[:count])


def compute_offsets(lengths: np.ndarray) -> np.ndarray:
    """Return each segment's start, followed by the last segment's end."""
    return np.concatenate(([0], np.cumsum(lengths, dtype=np.int64)))


def concatenate_ranges(starts: np.ndarray | int, lengths: np.ndarray) -> np.ndarray:
    """Return the concatenation of `arange(start, start + length)` for each pair."""
    bounds = compute_offsets(lengths)
    return np.arange(bounds[-1]) + np.repeat(starts - bounds[:-1], lengths)


def interleave_rows(first_lengths: np.ndarray, second_lengths: np.ndarray) -> np.ndarray:
    """Rows of `cat(first runs, second runs)` in the order first 0, second 0, first 1, second 1, ..."""
    starts = compute_offsets(np.concatenate((first_lengths, second_lengths)))[:-1].reshape(2, -1)
    return concatenate_ranges(starts.T.ravel(), np.stack((first_lengths, second_lengths), axis=1).ravel())
