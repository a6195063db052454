"""Retrieval of a connected subgraph for a question: BM25 search for seed nodes, then personalized PageRank.

Every step visits a bounded number of nodes and neighbors, so the time does not depend on node degree.
"""

import heapq
from collections import defaultdict, deque
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from gofa.errors import GofaError
from gofa.graphs.adjacency import Adjacency, Hidden
from gofa.graphs.graph import NOTHING_HIDDEN, Graph
from gofa.graphs.header import make_corruption_error

MAX_NODES = 30
_NUM_HITS = 200
_NUM_NEIGHBORS = 64
_PUSHES_PER_NODE = 10
_MIN_RESIDUAL = 1e-5
_MIN_WEIGHT_TO_CONNECT = 0.1
_MAX_PATH_VISITS = 300


@dataclass(frozen=True)
class PageRankConfig:
    """The top `num_starts` hits are the seeds, each weighted by `(score / best_score) ** sharpness`.

    `restart` is the teleport probability. Paths between seeds may use the fraction `path_share` of `max_nodes`.
    """

    num_starts: int = 10
    sharpness: float = 8
    restart: float = 0.3
    path_share: float = 0.5


DEFAULT_PAGE_RANK_CONFIG = PageRankConfig()


def retrieve(
    graph: Graph,
    question: str,
    max_nodes: int = MAX_NODES,
    hidden: Hidden = NOTHING_HIDDEN,
    config: PageRankConfig = DEFAULT_PAGE_RANK_CONFIG,
) -> list[int]:
    """Return up to `max_nodes` node indices: the best match, then nodes with a visible edge to an earlier one.

    A graph of at most `max_nodes` nodes is returned whole. Otherwise the result is empty if no node text contains a
    term of `question`. Raises `GofaError` if `max_nodes` is below 1.
    """
    if max_nodes < 1:
        raise GofaError(f"max_nodes must be 1 or more, not {max_nodes}")
    if graph.num_nodes <= max_nodes:
        return list(range(graph.num_nodes))
    from gofa.graphs.search import TextIndex  # training without retrieval runs without the search library

    hits = TextIndex.from_graph(graph).search(question, _NUM_HITS)
    if not hits:
        return []
    view, best = _LocalView(graph, hidden, list(hits), _NUM_NEIGHBORS), max(hits.values())
    weights = {node: (hits[node] / best) ** config.sharpness for node in list(hits)[: config.num_starts]}
    try:
        ranks = _compute_page_rank(view, weights, config.restart, _PUSHES_PER_NODE * max_nodes)
        members = _expand_subgraph(
            view, _connect_seeds(view, weights, int(config.path_share * max_nodes)), ranks, max_nodes
        )
        if len(members) < max_nodes:  # only the hub neighbors that were not sampled remain
            members = _expand_subgraph(
                _LocalView(graph, hidden, [], _NUM_NEIGHBORS * max_nodes), members, ranks, max_nodes
            )
        return members
    except IndexError as error:
        raise make_corruption_error(graph.directory or "the graph", error) from error


class _LocalView(Adjacency):
    """Adjacency in which a hub's neighbors are limited to search hits plus an evenly spaced sample."""

    def __init__(self, graph: Graph, hidden: Hidden, hits: list[int], limit: int) -> None:
        super().__init__(graph.arrays)
        self._hidden, self._hits, self._limit = hidden, np.array(hits, np.int32), limit
        self._cache: dict[int, list[int]] = {}

    def sample_adjacent(self, node: int) -> list[int]:
        if node not in self._cache:
            neighbors: list[int] = []
            for start, stop in self._get_runs(node, self._hidden):
                if stop - start > self._limit:
                    run = np.asarray(self._nodes[start:stop])
                    is_linked = run.take(run.searchsorted(self._hits), mode="clip") == self._hits
                    neighbors += self._hits[is_linked][: self._limit].tolist()
                neighbors += self._nodes[start : stop : -((start - stop) // self._limit)]
            self._cache[node] = [other for other in dict.fromkeys(neighbors) if other != node]
        return self._cache[node]


def _compute_page_rank(
    view: _LocalView, weights: dict[int, float], restart: float, num_pushes: int
) -> dict[int, float]:
    """Compute unnormalized ranks by forward push (Andersen, Chung and Lang 2006), largest residual first."""
    ranks, residuals = defaultdict[int, float](float), defaultdict(float, weights)
    queue = sorted((-weight, node) for node, weight in weights.items())
    while queue and num_pushes:
        negated_residual, node = heapq.heappop(queue)
        if residuals[node] != -negated_residual:
            continue
        num_pushes -= 1
        mass, others = residuals.pop(node), view.sample_adjacent(node)
        ranks[node] += mass
        for other in others:
            residuals[other] += (1 - restart) * mass / len(others)
            if residuals[other] > _MIN_RESIDUAL:
                heapq.heappush(queue, (-residuals[other], other))
    for node, mass in residuals.items():
        ranks[node] += mass
    return ranks


def _connect_seeds(view: _LocalView, weights: dict[int, float], max_nodes: int) -> list[int]:
    """Return the best seed, plus each high-weight seed and its connecting path while they fit in `max_nodes`."""
    best, *others = weights
    connected = [best]
    for start in others:
        if weights[start] >= _MIN_WEIGHT_TO_CONNECT and start not in connected and len(connected) < max_nodes:
            path = _find_path(view, connected, start)
            connected += path if len(connected) + len(path) <= max_nodes else []
    return connected


def _find_path(view: _LocalView, members: Collection[int], goal: int) -> list[int]:
    """Find a path from `members` to `goal` by bidirectional BFS. Returns [] after `_MAX_PATH_VISITS` visits."""
    parents: list[dict[int, int | None]] = [dict.fromkeys(members), {goal: None}]
    queues = [deque(side) for side in parents]

    def trace_back(side: int, node: int | None) -> list[int]:
        return [] if node is None else [node, *trace_back(side, parents[side][node])]

    for _ in range(_MAX_PATH_VISITS):
        side = int(len(parents[1]) <= len(parents[0]))
        if not queues[side]:
            break
        node = queues[side].popleft()
        for other in view.sample_adjacent(node):
            if other not in parents[side]:
                parents[side][other] = node
                queues[side].append(other)
                if other in parents[1 - side]:
                    return (trace_back(0, other)[::-1] + trace_back(1, other)[1:])[1:]
    return []


def _expand_subgraph(view: _LocalView, members: list[int], ranks: dict[int, float], max_nodes: int) -> list[int]:
    """Greedily add the highest-ranked neighbor of `members` until there are `max_nodes`."""
    members, seen = list(members), set(members)
    frontier: list[tuple[float, int, int]] = []
    for position in range(max_nodes):
        for other in view.sample_adjacent(members[position]):
            if other not in seen:
                seen.add(other)
                heapq.heappush(frontier, (-ranks.get(other, 0.0), len(seen), other))
        if position + 1 == len(members):
            if not frontier or len(members) == max_nodes:
                break
            members.append(heapq.heappop(frontier)[-1])
    return members
