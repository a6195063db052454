from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gofa.errors import GofaError
from gofa.graphs import SPLITS, Graph, Hidden, adjacency
from gofa.graphs.building import csr, rows


def build_test_graph(num_nodes, edges, **options):
    records = [dict(zip(("source", "target", "text", "split"), edge, strict=False)) for edge in edges]
    return Graph.from_records([{"id": node} for node in range(num_nodes)], records, **options)


def generate_edges(seed, num_nodes, num_edges):
    """With loops, repeats and hubs."""
    rng = np.random.default_rng(seed)
    ends = (rng.random((num_edges, 2)) ** 3 * num_nodes).astype(int).tolist()
    return [(*pair, f"r{rng.integers(3)}", rng.choice(SPLITS, p=[0.9, 0.05, 0.05])) for pair in ends]


@settings(max_examples=60)
@given(
    seed=st.integers(0, 10**6),
    num_nodes=st.integers(1, 80),
    num_edges=st.sampled_from([0, 1, 10, 100, 800]),
    reverse=st.sampled_from(["same", "none", "inverse"]),
    splits=st.sampled_from([(), ("test",), ("val", "test")]),
)
@pytest.mark.slow
def test_adjacency_random_graph_matches_edge_list(seed, num_nodes, num_edges, reverse, splits):
    edges = generate_edges(seed, num_nodes, num_edges)
    graph = build_test_graph(num_nodes, edges, directed=reverse != "same", inverse=reverse == "inverse")
    hidden = Hidden(splits, [edge[:2] for edge in edges[:2]])
    hidden_pairs = {frozenset(edge[:2]) for edge in edges if edge[3] in splits} | {*map(frozenset, hidden.pairs)}
    visible = [edge[:3] for edge in edges if frozenset(edge[:2]) not in hidden_pairs]
    expected_edges = set(visible)
    if reverse != "none":
        expected_edges |= {
            (v, u, text if reverse == "same" else f"The inverse relation of {text}") for u, v, text in visible
        }

    rng = np.random.default_rng(seed)
    for root in range(min(num_nodes, 6)):
        neighbors = {v for u, v, _ in visible if u == root} | {u for u, v, _ in visible if v == root}
        assert graph.get_neighbors(root, hidden).tolist() == sorted(neighbors)
        assert [graph.has_edge(root, other, hidden) for other in range(num_nodes)] == [
            other in neighbors for other in range(num_nodes)
        ]
        assert set(graph.sample_subgraph([root], rng, 1, 3, hidden).nodes) <= neighbors | {root}
        assert set(graph.sample_subgraph([root], rng, 1, 100, hidden).nodes) == neighbors | {root}
        for hops in (0, 1, 3):
            subgraph = graph.sample_subgraph([root], rng, hops, 3, hidden)
            nodes = subgraph.nodes.tolist()
            assert root in nodes and nodes == sorted(set(nodes)) and len(nodes) <= 1 + 3 * hops
            expected = [
                (nodes.index(u), nodes.index(v), text) for u, v, text in expected_edges if u in nodes and v in nodes
            ]
            assert subgraph.edges == sorted(expected)


def test_sample_subgraph_overlapping_hubs_is_uniform():
    edges = [(0, node, "a") for node in range(3, 103)] + [(1, node, "a") for node in range(53, 153)]
    edges += [(0, 3, f"parallel {n}") for n in range(60)] + [(2, node, "a") for node in (60, 61, 153)] + [(0, 1, "a")]
    graph, rng = build_test_graph(154, edges), np.random.default_rng(0)
    counts = Counter(node for _ in range(4000) for node in graph.sample_subgraph([0, 1, 2], rng, 1, 5).nodes)
    expected = 4000 * 5 / 154
    assert all(abs(counts[node] - expected) < 4 * expected**0.5 for node in range(3, 154))


def test_sample_subgraph_hub_reads_few_entries():
    graph, read = build_test_graph(5001, [(0, node) for node in range(1, 5001)]), []

    class Counting(list):
        def __getitem__(self, index):
            value = super().__getitem__(index)
            read.append(len(value) if isinstance(index, slice) else 1)
            return np.array(value) if isinstance(index, slice) else value

    graph._adjacency._nodes = Counting(graph.arrays["adjacency_nodes"].tolist())
    assert len(graph.sample_subgraph([0], np.random.default_rng(0)).nodes) > 5
    assert sum(read) < 500


def test_sample_subgraph_parallel_edges_returns_all_neighbors():
    graph = build_test_graph(3, [(0, 1, f"r{n}") for n in range(adjacency._MAX_SCANNED_DEGREE + 1)] + [(0, 2, "r")])
    assert graph.sample_subgraph([0], np.random.default_rng(0), 1, 5).nodes.tolist() == [0, 1, 2]


def test_sample_subgraph_hidden_pair_equals_absent_edge():
    edges = generate_edges(1, 60, 300)
    others = [edge for edge in edges if {*edge[:2]} != {0, 1}]
    assert len(others) < len(edges)
    linked, unlinked, hidden = build_test_graph(60, edges), build_test_graph(60, others), Hidden(pairs=[(0, 1)])
    for seed in range(20):
        first, second = (
            graph.sample_subgraph([0, 1], np.random.default_rng(seed), hidden=hidden) for graph in (linked, unlinked)
        )
        assert (first.nodes.tolist(), first.edges) == (second.nodes.tolist(), second.edges)


def test_build_graph_small_batches_keeps_fingerprint(monkeypatch):
    edges = generate_edges(2, 70, 400)
    expected_graph = build_test_graph(40, edges, directed=True, unknown_nodes="add")
    monkeypatch.setattr(rows, "BATCH_ROWS", 37)
    monkeypatch.setattr(csr, "_READ_EDGES", 53)
    monkeypatch.setattr(csr, "_BUCKET_ENTRIES", 41)
    assert build_test_graph(40, edges, directed=True, unknown_nodes="add").fingerprint == expected_graph.fingerprint


def test_get_pair_split_mixed_splits_returns_most_held_out():
    graph = build_test_graph(4, [(0, 1, "a", "train"), (1, 0, "b", "test"), (1, 2, "a", "valid"), (2, 3, "a", "train")])
    assert [graph.get_pair_split(node, node + 1) for node in range(3)] == ["test", "val", "train"]


def test_graph_invalid_arguments_raise():
    graph, rng = build_test_graph(2, [(0, 1)]), np.random.default_rng(0)
    with pytest.raises(GofaError, match="no node -1"):
        graph.sample_subgraph([-1], rng)
    with pytest.raises(GofaError, match="hidden edge splits"):
        graph.sample_subgraph([0], rng, hidden=Hidden(["train"]))
    with pytest.raises(GofaError, match="no split 'dev'"):
        graph.get_split_nodes("dev")


def test_get_incident_edges_hidden_split_returns_visible_edges():
    rng = np.random.default_rng(0)
    pairs = {tuple(pair) for pair in rng.integers(12, size=(50, 2)).tolist()}
    edges = [{"source": a, "target": b, "text": f"r{a % 3}", "split": "test" if a == 5 else "train"} for a, b in pairs]
    graph = Graph.from_records([{"id": node, "text": "t"} for node in range(12)], edges, directed=True)
    nodes = np.array([7, 5, 7, 0])
    ends = graph.get_incident_edges(nodes, ("test",))
    visible = [
        graph.get_edge(edge)
        for edge in range(graph.num_edges)
        if graph.get_pair_split(*graph.get_edge(edge)[:2]) != "test"
    ]
    expected = [(position, b, r, False) for position, node in enumerate(nodes) for a, b, r in visible if a == node]
    expected += [(position, a, r, True) for position, node in enumerate(nodes) for a, b, r in visible if b == node]
    assert sorted(zip(*(column.tolist() for column in ends), strict=True)) == sorted(expected)
    limited = graph.get_incident_edges(nodes, ("test",), limit=2)
    assert np.array_equal(np.bincount(limited.owners), np.bincount(ends.owners).clip(max=2))
    assert set(zip(*(column.tolist() for column in limited), strict=True)) <= set(expected)
