from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from gofa.errors import GofaError
from gofa.graphs import Graph, Hidden, build_graph, properties
from gofa.graphs.summary import summarize_graph


def read_back(*columns):
    """Each `(prefix, values)` is one batch of nodes."""
    batches = [
        pa.table({"id": [f"{number}-{row}" for row in range(len(values))], f"{prefix}:x": values})
        for number, (prefix, values) in enumerate(columns)
    ]
    graph = build_graph(batches)
    return [record.get("x") for record in graph.node_properties(range(graph.num_nodes))]


def assert_identical(actual, expected):
    assert [(type(value), value) for value in actual] == [(type(value), value) for value in expected]


@pytest.mark.parametrize(
    ("strings", "expected"),
    [
        (["1", "", "-20", "N/A"], [1, None, -20, None]),
        (["1", "2.50", "1e-3", ".5"], [1.0, 2.5, 0.001, 0.5]),
        (["TRUE", "false"], [True, False]),
        (["2020-02-29", ""], [date(2020, 2, 29), None]),
        (["2020-01-02", "2020-01-02 03:04:05.5"], [datetime(2020, 1, 2), datetime(2020, 1, 2, 3, 4, 5, 500_000)]),
        (["2020-01-02T03:00:00+01:00", "2020-01-02T03:00Z"], [datetime(2020, 1, 2, 2), datetime(2020, 1, 2, 3)]),
        (["NA", "EU", ""], ["NA", "EU", None]),
        *(([text, "1"], [text, "1"]) for text in ("007", "+49", "2E10", "1" * 20)),
        (["2021-02-29"], ["2021-02-29"]),
    ],
)
def test_raw_property_type_is_inferred_across_batches(strings, expected):
    assert_identical(read_back(*(("raw-property", [text]) for text in strings)), expected)


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ([["1"]], ["1"]),
        ([pa.array([1], pa.int8()), pa.array([0.1, np.nan], pa.float32())], [1.0, 0.1, None]),
        ([[Decimal("1.10")], [None]], [1.1, None]),
        ([[2**60 + 1], [0.5]], [str(2**60 + 1), "0.5"]),
        ([pa.array([2**63], pa.uint64())], [str(2**63)]),
        ([[date(2020, 1, 2)], [datetime(2020, 1, 2, 3)]], [datetime(2020, 1, 2), datetime(2020, 1, 2, 3)]),
        ([[True], [2]], ["true", "2"]),
        ([[["a", "b"]], [{"k": 1}]], ["a, b", "{'k': 1}"]),
    ],
)
def test_typed_property_is_widened_without_loss(columns, expected):
    assert_identical(read_back(*(("property", values) for values in columns)), expected)


@pytest.fixture
def shop(tmp_path):
    nodes = {
        "id": ["p1", "g1", "p2", "note"],
        "text": ["A buyer. Likes tea.", "Tea", "Another buyer", ""],
        "type": ["person", "good", "person", ""],
        "display_name": ["Smith, John", "", "Smith, Jane", ""],
        "raw-property:size": ["XL", "250", "S", ""],
        "raw-property:price": ["", "2.5", "", ""],
    }
    edges = {
        "source": ["p1", "p1", "p1", "p2", "g1", "p1"],
        "target": ["g1", "g1", "g1", "g1", "p2", "p2"],
        "text": ["bought", "bought", "bought", "bought", "suits", "knows"],
        "split": ["train", "train", "train", "train", "test", "train"],
        "raw-property:count": ["1", "1", "3", "2", "", ""],
    }
    return build_graph(pa.table(nodes), pa.table(edges), directed=True, out=tmp_path / "shop")


def test_node_table_mixed_types_has_own_columns(shop):
    assert {name: schema.names for name, schema in shop.node_schemas.items()} == {
        "": [],
        "person": ["size"],
        "good": ["size", "price"],
    }
    assert shop.get_node_table("good").to_pylist() == [
        {"#node": 1, "#id": "g1", "#name": "Tea", "#text": "Tea", "size": 250, "price": 2.5}
    ]
    assert shop.get_node_table("person")["size"].to_pylist() == ["XL", "S"]
    assert shop.node_names(range(4)) == ["Smith, John", "Tea", "Smith, Jane", "note"]
    assert shop.node_properties([3, 2, 1]) == [{}, {"size": "S"}, {"size": 250, "price": 2.5}]
    assert summarize_graph(shop)["edge_properties"] == {"bought.count": "integer"}
    with pytest.raises(GofaError, match="no node type 'shop', only '', 'person', 'good'"):
        shop.get_node_table("shop")


def test_edge_table_parallel_edges_stay_if_properties_differ(shop):
    assert shop.header.left_out == {"repeats of an edge": 1}
    table = shop.get_edge_table("bought")
    assert table.to_pydict() == {"#edge": [0, 1, 2], "#source": [0, 0, 2], "#target": [1, 1, 1], "count": [1, 3, 2]}
    assert shop.edge_properties([4, 1]) == [{}, {"count": 3}]


def test_edge_table_hidden_pair_loses_all_edges(shop):
    assert shop.get_edge_table("bought", Hidden(("test",)))["count"].to_pylist() == [1, 3]
    assert shop.get_edge_table("bought", Hidden(pairs=[(1, 0)]))["count"].to_pylist() == [2]
    assert shop.get_visible_edges(Hidden(("test",), [(0, 2)])).tolist() == [0, 1]


def test_edge_table_many_relations_share_one_table(monkeypatch):
    monkeypatch.setattr(properties, "MAX_TABLES", 2)
    edges = pa.table({"source": list("abc"), "target": list("bca"), "text": list("xyz"), "property:weight": [1, 2, 3]})
    graph = build_graph(None, edges, unknown_nodes="add")
    assert graph.get_edge_table("y").to_pylist() == [{"#edge": 1, "#source": 1, "#target": 2, "weight": 2}]


def test_fingerprint_covers_names_and_properties():
    columns = [{}, {"display_name": ["a"]}, {"display_name": ["b"]}, {"property:x": [1]}, {"property:x": [2]}]
    plain, *others = (build_graph(pa.table({"id": ["a"], **extra})).fingerprint for extra in columns)
    assert others[0] == plain and len(set(others)) == 4


def test_property_reserved_name_raises():
    with pytest.raises(GofaError, match="start with '#'"):
        build_graph(pa.table({"id": ["a"], "property:#id": [1]}))


@pytest.mark.parametrize("size", [9, -20])
def test_property_truncated_table_raises(shop, size):
    graph = Graph(shop.header, shop.arrays | {"node_properties": shop.arrays["node_properties"][:size]})
    with pytest.raises(GofaError, match="damaged"):
        graph.node_properties([0])
