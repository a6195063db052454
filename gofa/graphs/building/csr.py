"""Bucketed external sort of the edge list into CSR adjacency arrays.

Every edge has an entry at both endpoints: the neighbor, and `2 * relation + 1` if the edge is incoming, else
`2 * relation`. A node's entries form three runs, each sorted by neighbor: pairs without a held-out edge, pairs
with a val edge but no test edge, and pairs with a test edge. Hiding splits therefore only shortens the list.
"""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np

from gofa.graphs.storage import SPLITS, append_array, read_slice
from gofa.graphs.strings import stable_argsort

_READ_EDGES = 1 << 20
_BUCKET_ENTRIES = 1 << 20
# An entry keeps its split in the top bits of its node, which the bucket makes redundant.
_SPLIT_SHIFT, _NODE_MASK = 30, (1 << 30) - 1


def write_adjacency(directory: Path, num_nodes: int, num_edges: int, directed: bool) -> tuple[np.ndarray, np.ndarray]:
    """Write the adjacency arrays. Returns the degrees `[num_nodes]` and a duplicate-edge mask `[num_edges]`."""
    sizes = np.ones(num_nodes, np.int64)
    for start in range(0, num_edges, _READ_EDGES):
        for name in ("edge_sources", "edge_targets"):
            np.add.at(sizes, read_slice(directory, name, start, _READ_EDGES), 1)
    node_buckets = ((np.cumsum(sizes) - sizes) // _BUCKET_ENTRIES).astype(np.uint16)
    del sizes
    bounds = np.searchsorted(node_buckets, np.arange(int(node_buckets[-1]) + 2, dtype=np.uint16))
    paths = [directory / f"bucket-{bucket}" for bucket in range(len(bounds) - 1)]
    for path in paths:
        path.touch()
    for nodes, entries in _iter_entries(directory, num_edges, directed):
        buckets = node_buckets[nodes]
        pieces = np.split(entries.take(np.argsort(buckets, kind="stable"), axis=0), np.cumsum(np.bincount(buckets)))
        for path, piece in zip(paths, pieces, strict=False):
            with path.open("ab") as file:
                file.write(piece.data)

    degrees, num_written, is_repeat = [], 0, np.zeros(num_edges, bool)
    append_array(directory, "adjacency_offsets", [0])
    for path, (first, stop) in zip(paths, pairwise(bounds.tolist()), strict=True):
        runs, neighbors, relations, repeats = sort_entries(np.fromfile(path, np.uint32).reshape(-1, 4), first, directed)
        path.unlink()
        is_repeat[repeats] = True
        run_sizes = np.bincount(runs, minlength=len(SPLITS) * (stop - first))
        append_array(directory, "adjacency_offsets", num_written + np.cumsum(run_sizes))
        append_array(directory, "adjacency_nodes", neighbors)
        append_array(directory, "adjacency_relations", relations)
        num_written += len(runs)
        degrees.append(run_sizes.reshape(-1, len(SPLITS)).sum(axis=1, dtype=np.int32))
    return np.concatenate(degrees), is_repeat


def _iter_entries(directory: Path, num_edges: int, directed: bool) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for start in range(0, num_edges, _READ_EDGES):
        names = ("sources", "targets", "relations", "splits")
        yield from build_entries(
            [read_slice(directory, f"edge_{name}", start, _READ_EDGES) for name in names], start, directed
        )


def build_entries(
    columns: Iterable[np.ndarray], first_edge: int, directed: bool
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """From an edge list's `columns`, yield each endpoint's nodes and rows `(node and split, neighbor, step, edge)`."""
    sources, targets, relations, splits = (column.clip(0).astype(np.uint32) for column in columns)
    edges = np.arange(first_edge, first_edge + len(sources), dtype=np.uint32)
    splits <<= np.uint32(_SPLIT_SHIFT)
    yield sources, np.stack([sources & _NODE_MASK | splits, targets, 2 * relations, edges], axis=1)
    yield targets, np.stack([targets & _NODE_MASK | splits, sources, 2 * relations + directed, edges], axis=1)


def sort_entries(entries: np.ndarray, first_node: int, directed: bool) -> tuple[np.ndarray, ...]:
    """Return the run, neighbor and step of each distinct entry in storage order, and the duplicate edges."""
    order = stable_argsort(entries[:, 1])
    order = order[stable_argsort(((entries[:, 0] - np.uint32(first_node)) & _NODE_MASK)[order])]
    entries = entries.take(order, axis=0)
    nodes = (entries[:, 0] - np.uint32(first_node)) & _NODE_MASK
    keys = nodes.astype(np.int64) << 32 | entries[:, 1]
    is_first = np.diff(keys, prepend=-1) != 0
    pairs, splits = keys[is_first], entries[:, 0] >> _SPLIT_SHIFT
    pair_runs = len(SPLITS) * (pairs >> 32) + np.maximum.reduceat(splits, np.flatnonzero(is_first))

    order = np.argsort(pair_runs, kind="stable")
    rank = np.empty_like(order)
    rank[order] = np.arange(len(order))
    keys = rank[np.cumsum(is_first) - 1] << 32 | entries[:, 2]
    shared = np.flatnonzero(~(is_first & np.roll(is_first, -1)))
    shared = shared[entries[shared, 2] % 2 == 0 if directed else nodes[shared] + first_node <= entries[shared, 1]]
    repeats = _find_duplicates(keys[shared], splits[shared], entries[shared, 3])
    keys.sort()
    keys = keys[np.diff(keys, prepend=-1) != 0]
    entry_pairs = order[keys >> 32]
    return pair_runs[entry_pairs], pairs[entry_pairs] & 0xFFFFFFFF, keys & 0xFFFFFFFF, repeats


def _find_duplicates(keys: np.ndarray, splits: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return the edges of each key except the first one in its most held-out split. A self-loop occurs twice."""
    order = np.argsort(keys, kind="stable")
    is_first = np.diff(keys[order], prepend=-1) != 0
    ranks = ((len(SPLITS) - splits.astype(np.int64)) << 32 | edges)[order]
    best_ranks = np.minimum.reduceat(ranks, np.flatnonzero(is_first))[np.cumsum(is_first) - 1]
    return ranks[ranks != best_ranks] & 0xFFFFFFFF
