"""Neighbor lookup, seeded sampling and induced edges over the CSR arrays that `building/csr.py` describes.

A sample reads a few hundred integers, too few to amortize NumPy calls, so this is plain Python on memory views.
Short adjacency lists are scanned; long ones are only indexed and bisected.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from gofa.errors import GofaError
from gofa.graphs.storage import SPLITS, Arrays

_NUM_RUNS = len(SPLITS)
_MAX_SCANNED_DEGREE = 64
_MAX_REJECTION_ROUNDS = 32


@dataclass(frozen=True)
class Hidden:
    """Edges to exclude from traversal and from subgraphs.

    `splits` is `()`, `("test",)` or `("val", "test")`: if one edge between two nodes is in such a split, all edges
    between them are hidden, in both directions. All edges between each of the node `pairs` are hidden too.
    """

    splits: Collection[str] = ()
    pairs: Collection[tuple[int, int]] = ()

    @cached_property
    def num_visible_runs(self) -> int:
        count = _NUM_RUNS - len(set(self.splits))
        if count < 1 or set(self.splits) != set(SPLITS[count:]):
            raise GofaError(f"the hidden edge splits can be test, or val and test, not {sorted(self.splits)}")
        return count

    @cached_property
    def hidden_neighbors(self) -> dict[int, set[int]]:
        others: dict[int, set[int]] = {}
        for node, other in self.pairs:
            others.setdefault(int(node), set()).add(int(other))
            others.setdefault(int(other), set()).add(int(node))
        return others


class IncidentEdges(NamedTuple):
    """Arrays of shape `[num_edges]`, sorted by `owners`: positions in the queried nodes.

    `incoming` is False for every undirected edge.
    """

    owners: np.ndarray
    neighbors: np.ndarray
    relations: np.ndarray
    incoming: np.ndarray


class Adjacency:
    """Queries on the adjacency arrays. Node indices are not validated."""

    def __init__(self, arrays: Arrays) -> None:
        self._offsets = arrays["adjacency_offsets"].data
        self._nodes = arrays["adjacency_nodes"].data
        self._relations = arrays["adjacency_relations"].data

    def _get_runs(self, node: int, hidden: Hidden) -> list[tuple[int, int]]:
        """Return the ranges of the node's visible adjacency entries, each sorted by neighbor."""
        runs = list(pairwise(self._offsets[_NUM_RUNS * node : _NUM_RUNS * node + hidden.num_visible_runs + 1]))
        for other in hidden.hidden_neighbors.get(node, ()):
            uncut_runs, runs = runs, []
            for start, stop in uncut_runs:
                runs.append((start, bisect_left(self._nodes, other, start, stop)))
                runs.append((bisect_right(self._nodes, other, start, stop), stop))
        return [(start, stop) for start, stop in runs if start < stop]

    def _has_neighbor(self, runs: list[tuple[int, int]], node: int) -> bool:
        nodes = self._nodes
        return any(
            (slot := bisect_left(nodes, node, start, stop)) < stop and nodes[slot] == node for start, stop in runs
        )

    def has_edge(self, node: int, other: int, hidden: Hidden) -> bool:
        return self._has_neighbor(self._get_runs(node, hidden), other)

    def get_pair_run(self, node: int, other: int) -> int | None:
        runs = pairwise(self._offsets[_NUM_RUNS * node : _NUM_RUNS * (node + 1) + 1])
        return next((position for position, run in enumerate(runs) if self._has_neighbor([run], other)), None)

    def get_degree(self, node: int, hidden: Hidden) -> int:
        return sum(stop - start for start, stop in self._get_runs(node, hidden))

    def get_neighbors(self, node: int, hidden: Hidden) -> np.ndarray:
        runs = [np.asarray(self._nodes[start:stop]) for start, stop in self._get_runs(node, hidden)]
        return np.unique(np.concatenate([np.empty(0, np.int64), *runs]))

    def get_incident_edges(self, nodes: np.ndarray, hidden: Hidden, limit: int | None) -> IncidentEdges:
        offsets = np.asarray(self._offsets)
        starts = offsets[_NUM_RUNS * nodes]
        degrees = offsets[_NUM_RUNS * nodes + hidden.num_visible_runs] - starts
        counts = degrees if limit is None else np.minimum(degrees, limit)
        owners = np.repeat(np.arange(len(nodes)), counts)
        ranks = np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]
        slots = starts[owners] + ranks * degrees[owners] // counts[owners]
        neighbors, codes = (np.asarray(values)[slots].astype(np.int64) for values in (self._nodes, self._relations))
        return IncidentEdges(owners, neighbors, codes >> 1, (codes & 1).astype(bool))

    def sample_neighbors(self, frontier: list[int], count: int, rng: np.random.Generator, hidden: Hidden) -> list[int]:
        """Sample up to `count` nodes from `frontier` and its neighbors, uniformly and without replacement."""
        offsets, nodes, num_runs = self._offsets, self._nodes, hidden.num_visible_runs
        max_scanned, pool, long_runs = max(_MAX_SCANNED_DEGREE, 4 * count), set(frontier), []
        for node in frontier:
            start, stop = offsets[_NUM_RUNS * node], offsets[_NUM_RUNS * node + num_runs]
            if stop - start <= max_scanned and node not in hidden.hidden_neighbors:
                pool.update(nodes[start:stop])
                continue
            for start, stop in self._get_runs(node, hidden):
                if stop - start <= max_scanned:
                    pool.update(nodes[start:stop])
                else:
                    long_runs.append((start, stop))
        if long_runs and (sampled := self._sample_by_rejection(pool, long_runs, count, rng)):
            return sampled
        for start, stop in long_runs:
            pool.update(nodes[start:stop])
        candidates = sorted(pool)
        if len(candidates) <= count:
            return candidates
        return [candidates.pop(int(uniform * len(candidates))) for uniform in rng.random(count).tolist()]

    def _sample_by_rejection(
        self, pool: set[int], runs: list[tuple[int, int]], count: int, rng: np.random.Generator
    ) -> list[int]:
        """Sample entries, accepting a node only at its first entry. Returns [] if nearly all are rejected."""
        nodes, candidates = self._nodes, sorted(pool)
        ends = list(accumulate((stop - start for start, stop in runs), initial=len(candidates)))
        sampled: dict[int, None] = {}
        for _ in range(_MAX_REJECTION_ROUNDS):
            for uniform in rng.random(2 * count).tolist():
                offset = int(uniform * ends[-1])
                if offset < len(candidates):
                    node = candidates[offset]
                else:
                    run = bisect_right(ends, offset) - 1
                    slot = runs[run][0] + offset - ends[run]
                    node = nodes[slot]
                    if (
                        node in pool
                        or (offset > ends[run] and nodes[slot - 1] == node)
                        or self._has_neighbor(runs[:run], node)
                    ):
                        continue
                sampled[node] = None
                if len(sampled) == count:
                    return list(sampled)
        return []

    def iter_induced_edges(self, members: list[int], hidden: Hidden) -> Iterator[tuple[int, int, int]]:
        """Yield `(source, target, relation)` for each distinct visible edge between the sorted `members`."""
        offsets, nodes, relations, num_runs = self._offsets, self._nodes, self._relations, hidden.num_visible_runs
        max_scanned, unvisited, hubs = 16 * len(members), set(members), []
        # Each pair is read from one endpoint: short lists are scanned first, then hub pairs are found by bisection.
        for node in members:
            start, stop = offsets[_NUM_RUNS * node], offsets[_NUM_RUNS * node + num_runs]
            if stop - start > max_scanned:
                hubs.append(node)
                continue
            row = nodes[start:stop].tolist()
            if matches := unvisited.intersection(row):
                matches.difference_update(hidden.hidden_neighbors.get(node, ()))
                for slot in [slot for slot, other in enumerate(row) if other in matches]:
                    yield _orient_edge(node, row[slot], relations[start + slot])
            unvisited.remove(node)
        for position, node in enumerate(hubs):
            for start, stop in self._get_runs(node, hidden):
                for other in hubs[position:]:
                    start = bisect_left(nodes, other, start, stop)
                    while start < stop and nodes[start] == other:
                        yield _orient_edge(node, other, relations[start])
                        start += 1


def _orient_edge(node: int, other: int, code: int) -> tuple[int, int, int]:
    return (other, node, code >> 1) if code & 1 else (node, other, code >> 1)
