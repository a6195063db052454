"""Splicing changed node pairs into the CSR adjacency, without sorting the other edges again."""

from collections.abc import Iterator

import numpy as np

from gofa.graphs.building.csr import build_entries, sort_entries
from gofa.graphs.building.edge_writer import EdgeColumns
from gofa.graphs.storage import SPLITS, Arrays
from gofa.graphs.tables import encode_pairs

_NUM_RUNS = len(SPLITS)
# Large arrays are processed in chunks, which reuse their memory. Page faults would otherwise take most of the time.
CHUNK_SIZE = 1 << 20


def find_edges_between(edges: EdgeColumns, sources: np.ndarray, targets: np.ndarray, num_nodes: int) -> np.ndarray:
    """Return the ascending indices of the `edges` that join a source to its target, in either direction."""
    is_endpoint = np.zeros(num_nodes, bool)
    is_endpoint[sources] = is_endpoint[targets] = True
    candidates = np.flatnonzero(is_endpoint[edges.sources])
    candidates = candidates[is_endpoint[edges.targets[candidates]]]
    pairs = encode_pairs(edges.sources[candidates], edges.targets[candidates])
    return candidates[np.isin(pairs, encode_pairs(sources, targets))]


class AdjacencySplice:
    """The adjacency of `arrays`, with the entries of the node pairs of `changed` replaced by those of `current`.

    `current` are all the edges that now join those pairs. `run_sizes` has shape `[num_nodes, len(SPLITS)]`.
    """

    def __init__(
        self, arrays: Arrays, changed: EdgeColumns, current: EdgeColumns, num_nodes: int, directed: bool
    ) -> None:
        offsets, neighbors = arrays["adjacency_offsets"], arrays["adjacency_nodes"]
        self._columns = (neighbors, arrays["adjacency_relations"])
        offsets = np.pad(offsets, (0, _NUM_RUNS * num_nodes + 1 - len(offsets)), "edge")
        run_sizes, endpoints = np.diff(offsets), (changed.sources, changed.targets)
        pairs = np.unique(encode_pairs(np.concatenate(endpoints), np.concatenate(endpoints[::-1]), directed=True))

        # A pair's entries are in one of its node's runs, depending on the splits of its edges.
        runs = (_NUM_RUNS * (pairs >> 32)[:, None] + np.arange(_NUM_RUNS)).ravel()
        others = (pairs & 0xFFFFFFFF).repeat(_NUM_RUNS)
        starts = _bisect_runs(neighbors, offsets, runs, others)
        counts = _bisect_runs(neighbors, offsets, runs, others + 1) - starts
        self._stale_entries = np.sort(np.arange(counts.sum()) + np.repeat(starts - (counts.cumsum() - counts), counts))
        np.subtract.at(run_sizes, runs, counts)

        runs = new_neighbors = new_steps = np.empty(0, np.int64)
        if len(current.sources):
            entries = np.concatenate([entries for _, entries in build_entries(current, 0, directed)])
            runs, new_neighbors, new_steps, _ = sort_entries(entries, 0, directed)
        self._new_columns = (new_neighbors, new_steps)
        self._positions = _bisect_runs(neighbors, offsets, runs, new_neighbors)
        np.add.at(run_sizes, runs, 1)
        self.run_sizes = run_sizes.reshape(-1, _NUM_RUNS)

    def iter_chunks(self) -> Iterator[list[np.ndarray]]:
        """Yield consecutive chunks of the neighbors and the steps."""
        for start in range(0, len(self._columns[0]) + 1, CHUNK_SIZE):
            bounds = [start, start + CHUNK_SIZE]
            stale = self._stale_entries[slice(*self._stale_entries.searchsorted(bounds))] - start
            new = slice(*self._positions.searchsorted(bounds))
            positions = self._positions[new] - start
            positions -= stale.searchsorted(positions)
            chunks = (column[slice(*bounds)] for column in self._columns)
            yield [
                np.insert(np.delete(chunk, stale) if len(stale) else chunk, positions, new_values[new])
                for chunk, new_values in zip(chunks, self._new_columns, strict=True)
            ]


def _bisect_runs(neighbors: np.ndarray, offsets: np.ndarray, runs: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Vectorized `bisect_left` of each value in its run of `neighbors`."""
    low, high = offsets[runs], offsets[runs + 1]
    active = np.flatnonzero(low < high)
    while len(active):
        middle = (low[active] + high[active]) >> 1
        is_less = neighbors[middle] < values[active]
        low[active[is_less]], high[active[~is_less]] = middle[is_less] + 1, middle[~is_less]
        active = active[low[active] < high[active]]
    return low
