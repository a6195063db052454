"""Graph traversal by relation. A step is `2 * relation`, plus 1 if it follows the edge backward."""

from functools import lru_cache

import numpy as np

from gofa.graphs.adjacency import Hidden
from gofa.graphs.graph import Graph
from gofa.graphs.storage import SPLITS

_MIN_HUB_DEGREE = 1024
_CACHE_SIZE = 512
_MAX_ORIENTED_EDGES = 2_000_000

StepGroups = dict[int, np.ndarray]


def sort_unique(nodes: np.ndarray) -> np.ndarray:
    """Return the sorted distinct values. Several times faster than `np.unique` on nearly sorted input."""
    nodes = np.sort(nodes, kind="stable")
    return nodes[_mark_first_occurrences(nodes)]


def _mark_first_occurrences(sorted_values: np.ndarray) -> np.ndarray:
    is_first = np.empty(len(sorted_values), bool)
    is_first[:1], is_first[1:] = True, sorted_values[1:] != sorted_values[:-1]
    return is_first


def is_in_sorted(nodes: np.ndarray, sorted_values: np.ndarray) -> np.ndarray:
    """Return whether each of `nodes` is in `sorted_values`, by binary search."""
    if not len(sorted_values):
        return np.zeros(len(nodes), bool)
    return sorted_values.take(sorted_values.searchsorted(nodes.astype(sorted_values.dtype)), mode="clip") == nodes


def subsample_evenly(nodes: np.ndarray, limit: int) -> np.ndarray:
    """Return at most `limit` evenly spaced elements of `nodes`."""
    return nodes[:: -(-len(nodes) // limit)] if len(nodes) > limit else nodes


class RelationWalker:
    """The visible edges of a graph, grouped by step. Each hub's groups are computed once and cached.

    An undirected graph with several relations is traversed in the orientation of its input rows, because
    "Ann, manages, Bob" has a direction whether or not the graph was declared directed.
    """

    def __init__(self, graph: Graph, hidden: Hidden) -> None:
        self._arrays, self._hidden, self._num_nodes = graph.arrays, hidden, graph.num_nodes
        self._step_type = np.min_scalar_type(2 * graph.num_relations)  # 16 bits or fewer are sorted by radix
        self._get_hub_groups, self._get_non_hub_groups = (
            lru_cache(_CACHE_SIZE)(self._read_hub_groups),
            lru_cache(_CACHE_SIZE)(self._read_non_hub_groups),
        )
        self._oriented_keys: np.ndarray | None = None
        if not graph.directed and graph.num_relations > 1 and graph.num_edges <= _MAX_ORIENTED_EDGES:
            self._oriented_keys = np.sort(
                self._encode_edges(*(self._arrays[f"edge_{n}"] for n in ("sources", "targets", "relations")))
            )
        self.is_directed = graph.directed or self._oriented_keys is not None

    def get_step_groups(self, nodes: np.ndarray, max_hubs: int | None = None) -> list[StepGroups]:
        """Return the sorted neighbors by step: one dict for all non-hub `nodes`, then one for each hub."""
        groups, hubs = self._get_non_hub_groups(tuple(nodes.tolist()))
        return [groups, *map(self._get_hub_groups, hubs[:max_hubs])]

    def get_steps(self, nodes: np.ndarray) -> dict[int, list[np.ndarray]]:
        """Return the neighbors of `nodes` by step, as arrays that may overlap."""
        neighbors_by_step: dict[int, list[np.ndarray]] = {}
        for groups in self.get_step_groups(nodes):
            for step, ends in groups.items():
                neighbors_by_step.setdefault(step, []).append(ends)
        return neighbors_by_step

    def follow_steps(self, nodes: np.ndarray, steps: tuple[int, ...]) -> np.ndarray:
        """Return the sorted distinct nodes reached from `nodes` by any one of `steps`."""
        is_hub = self._is_hub(nodes)
        neighbors, codes = self._get_edges(nodes[~is_hub])
        pieces = [neighbors[codes == step] for step in steps]
        for groups in map(self._get_hub_groups, nodes[is_hub].tolist()):
            pieces += [groups[step] for step in steps if step in groups]
        return sort_unique(np.concatenate(pieces))

    def _is_hub(self, nodes: np.ndarray) -> np.ndarray:
        starts, stops = self._get_ranges(nodes)
        return stops - starts > _MIN_HUB_DEGREE

    def _get_ranges(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        offsets, firsts = self._arrays["adjacency_offsets"], len(SPLITS) * nodes.astype(np.int64)
        return offsets[firsts], offsets[firsts + self._hidden.num_visible_runs]

    def _get_edges(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the neighbor and the step of each visible edge at `nodes`."""
        starts, stops = self._get_ranges(nodes)
        counts = stops - starts
        slots: slice | np.ndarray
        if len(nodes) == 1:
            slots = slice(starts[0], stops[0])
        else:
            slots = np.arange(counts.sum()) + np.repeat(stops - counts.cumsum(), counts)
        neighbors, steps = self._arrays["adjacency_nodes"][slots], self._arrays["adjacency_relations"][slots]
        if self._oriented_keys is None and not self._hidden.pairs:
            return neighbors, steps
        owners = np.repeat(nodes, counts)
        is_visible = np.ones(len(neighbors), bool)
        for node in self._hidden.hidden_neighbors.keys() & set(nodes.tolist()):
            is_visible &= (owners != node) | ~np.isin(neighbors, list(self._hidden.hidden_neighbors[node]))
        owners, neighbors, steps = owners[is_visible], neighbors[is_visible], steps[is_visible]
        if self._oriented_keys is None:
            return neighbors, steps
        is_forward = is_in_sorted(self._encode_edges(owners, neighbors, steps >> 1), self._oriented_keys)
        is_backward = is_in_sorted(self._encode_edges(neighbors, owners, steps >> 1), self._oriented_keys)
        return np.concatenate([neighbors[is_forward], neighbors[is_backward]]), np.concatenate(
            [steps[is_forward], steps[is_backward] | 1]
        )

    def _encode_edges(self, sources: np.ndarray, targets: np.ndarray, relations: np.ndarray) -> np.ndarray:
        count = np.uint64(self._num_nodes)
        return (relations.astype(np.uint64) * count + sources.astype(np.uint64)) * count + targets.astype(np.uint64)

    def _read_non_hub_groups(self, node_tuple: tuple[int, ...]) -> tuple[StepGroups, list[int]]:
        """Return the step groups of the non-hub nodes, and the list of hubs."""
        nodes = np.array(node_tuple, np.int32)
        is_hub = self._is_hub(nodes)
        neighbors, steps = self._get_edges(nodes[~is_hub])
        keys = sort_unique(steps.astype(np.int64) << 32 | neighbors)
        return _group_by_step(keys >> 32, keys.astype(np.int32)), nodes[is_hub].tolist()

    def _read_hub_groups(self, node: int) -> StepGroups:
        neighbors, steps = self._get_edges(np.array([node]))
        order = np.argsort(steps.astype(self._step_type), kind="stable")
        groups = _group_by_step(steps[order], neighbors[order])
        return {step: np.sort(ends, kind="stable") for step, ends in groups.items()}


def _group_by_step(steps: np.ndarray, ends: np.ndarray) -> StepGroups:
    starts = _mark_first_occurrences(steps).nonzero()[0]
    bounds = [*starts.tolist(), len(steps)]
    return {step: ends[bounds[position] : bounds[position + 1]] for position, step in enumerate(steps[starts].tolist())}
