import networkx
import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch_geometric.data import Batch, Data, HeteroData

from gofa.errors import GofaError
from gofa.graphs import SPLITS, Graph

NODES = [{"id": f"0{n}", "text": f"t{n}", "label": [None, "a", "b"][n % 3], "split": SPLITS[n % 2]} for n in range(5)]
IDS = st.sampled_from([node["id"] for node in NODES])
EDGES = st.lists(
    st.fixed_dictionaries(
        {"source": IDS, "target": IDS, "text": st.sampled_from("xy"), "split": st.sampled_from(SPLITS)}
    )
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(EDGES, st.sampled_from([{}, {"directed": True}, {"directed": True, "inverse": True}]))
def test_export_round_trip_preserves_graph(edges_of, texts_of, edges, options):
    graph = Graph.from_records(NODES, edges, **options)
    for copy in (Graph.from_networkx(graph.to_networkx()), Graph.from_pyg(graph.to_pyg())):
        assert (texts_of(copy), edges_of(copy), copy.directed) == (texts_of(graph), edges_of(graph), graph.directed)
        assert (copy.labels.tolist(), copy.label_names) == (graph.labels.tolist(), graph.label_names)
        for split in SPLITS:
            assert copy.get_split_nodes(split).tolist() == graph.get_split_nodes(split).tolist()
            assert len(copy.get_split_edges(split)) == len(graph.get_split_edges(split))


def test_from_pyg_data_reads_texts_labels_and_masks():
    data = Data(
        edge_index=torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]]),
        raw_texts=["a", "b", "c"],
        y=torch.tensor([[1], [0], [-1]]),
        label_names=["z", "k"],
        train_mask=torch.tensor([True, False, False]),
        test_mask=torch.tensor([False, True, False]),
    )
    graph = Graph.from_pyg(data)
    assert (graph.directed, graph.num_edges, graph.labels.tolist(), graph.label_names) == (
        False,
        2,
        [1, 0, -1],
        ["z", "k"],
    )
    assert [graph.get_split_nodes(split).tolist() for split in SPLITS] == [[0], [], [1]]
    data.edge_index = data.edge_index[:, :3]
    graph = Graph.from_pyg(data, texts="ABC", edge_texts="xyz")
    assert (graph.node_texts([2]), graph.get_subgraph([1, 2]).edges) == (["C"], [(0, 1, "z")])


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"text": None}, "no node texts"),
        ({"num_nodes": 1}, "2 texts for 1 nodes"),
        ({"edge_index": torch.zeros(3, 2, dtype=int)}, "transpose it"),
        ({"test_idx": [2]}, "test_idx must hold indices"),
        ({"edge_index": torch.tensor([[0], [2]])}, "there are 2 nodes"),
        ({"y": torch.tensor([[0.5, 1], [2, 3]])}, "several numbers"),
        ({"edge_text": ["a", "b"]}, "2 values of text for 1 edges"),
        ({"train_mask": torch.ones(3, dtype=bool)}, "train_mask"),
    ],
)
def test_from_pyg_invalid_field_raises(fields, message):
    with pytest.raises(GofaError, match=message):
        Graph.from_pyg(Data(**{"text": ["a", "b"], "edge_index": torch.tensor([[0], [1]]), **fields}))


def test_from_objects_list_gives_collection():
    members = [
        Data(text=["a", "b"], edge_index=torch.tensor([[0], [1]]), y=torch.tensor([y]), num_nodes=2) for y in (1, 0)
    ]
    paths = [networkx.DiGraph([(0, 1)], label=label) for label in "10"]
    for graph in (Graph.from_pyg(members), Graph.from_pyg(Batch.from_data_list(members)), Graph.from_networkx(paths)):
        assert graph.node_ids(graph.part(1).nodes) == ["1/0", "1/1"]
        assert graph.questions["label"].to_pylist() == ["1", "0"]
        assert Graph.from_networkx(graph.to_networkx()).part(1).edges == graph.part(1).edges


def test_from_networkx_colliding_string_ids_raise():
    with pytest.raises(GofaError, match="'7' is repeated"):
        Graph.from_networkx(networkx.Graph([(7, "7")]))


@pytest.mark.parametrize(
    "fields",
    [
        {"train_idx": torch.tensor([0]), "valid_idx": [2], "test_idx": np.array([1])},
        {
            f"{split}_masks": [torch.eye(4, dtype=bool)[n], torch.ones(4, dtype=bool)]
            for split, n in zip(SPLITS, (0, 2, 1), strict=True)
        },
        {f"{split}_mask": torch.eye(4, dtype=bool)[n] for split, n in (("train", 0), ("valid", 2), ("test", 1))},
        {"split_idx": {"train": torch.tensor([0]), "valid": torch.tensor([2]), "test": torch.tensor([1])}},
    ],
)
def test_from_pyg_split_field_variants_give_same_splits(fields):
    assert Graph.from_pyg(Data(text=list("abcd"), **fields)).node_splits.tolist() == [0, 2, 1, -1]


def test_from_pyg_edge_types_become_relations():
    data = Data(x=torch.ones(2, 3), y=torch.tensor([1, 0]), label_names=np.array(["z", "k"]), text=["a", "b"])
    data.edge_index, data.edge_type = torch.tensor([[0, 1], [1, 0]]), torch.tensor([1, 0])
    graph = Graph.from_pyg(data)
    assert (graph.label_names, graph.labels.tolist()) == (["z", "k"], [1, 0])
    assert graph.get_subgraph([0, 1]).edges == [(0, 1, "relation 1"), (1, 0, "relation 0")]
    assert graph.read_as[0] == "not used: the attributes x"
    named = Graph.from_pyg(data, relation_names=["owns", "rents"])
    assert named.get_subgraph([0, 1]).edges == [(0, 1, "rents"), (1, 0, "owns")]


@pytest.mark.parametrize("labels", [[["a", "b"], None, ["b"]], [0.25, None, 2]])
def test_export_round_trip_preserves_label_kinds_and_types(labels):
    graph = Graph.from_records([{"id": n, "label": label, "type": "xyx"[n]} for n, label in enumerate(labels)])
    for copy in (Graph.from_networkx(graph.to_networkx()), Graph.from_pyg(graph.to_pyg())):
        assert (copy.label_kind, copy.label_sets(range(3))) == (graph.label_kind, graph.label_sets(range(3)))
        np.testing.assert_array_equal(copy.label_numbers(range(3)), graph.label_numbers(range(3)))
        assert (copy.type_names, copy.node_types(range(3)).tolist()) == (["x", "y"], [0, 1, 0])


def test_from_pyg_hetero_data_gives_typed_graph(texts_of, edges_of):
    data = HeteroData()
    data["film"].y, data["film"].test_mask = torch.tensor([1, 0]), torch.tensor([False, True])
    data["viewer"].num_nodes = 2
    data["viewer", "rated", "film"].edge_index = torch.tensor([[0], [1]])
    data["film", "rev_rated", "viewer"].edge_index = torch.tensor([[1], [0]])
    graph = Graph.from_pyg(data, texts={"film": ["Tide", "Ferry"]}, label_names=["sad", "glad"])
    assert texts_of(graph) == {"film/0": "Tide", "film/1": "Ferry", "viewer/0": "viewer 0", "viewer/1": "viewer 1"}
    assert edges_of(graph) == {("viewer/0", "film/1", "rated"), ("film/1", "viewer/0", "The inverse relation of rated")}
    assert (graph.labels.tolist(), graph.get_split_nodes("test").tolist()) == ([1, 0, -1, -1], [1])
    assert (graph.label_names, graph.type_names) == (["sad", "glad"], ["film", "viewer"])
