"""Edges that state a node's label are detected before they can inflate a score."""

import numpy as np
import pytest

from gofa import Graph
from gofa.classifiers.label_edges import find_label_edges

CLASSES = ("art", "bio", "chem", "dance")
SPLITS = ("train", "train", "train", "val", "test")


def build_graph(get_target, relation="has category", labels=CLASSES, citation="cites"):
    """Labels are random. `get_target` maps a node and its label's index to the id of an extra neighbor, or to None."""
    rng = np.random.default_rng(0)
    indices = rng.integers(4, size=200).tolist()
    nodes = [{"id": f"n{n}", "text": "note", "label": labels[i], "split": SPLITS[n % 5]} for n, i in enumerate(indices)]
    edges = [{"source": f"n{n}", "target": f"n{rng.integers(200)}", "text": citation} for n in range(200)]
    targets = {f"n{n}": target for n, index in enumerate(indices) if (target := get_target(n, index))}
    nodes += [{"id": target, "text": target, "label": "", "split": ""} for target in sorted({*targets.values()})]
    edges += [{"source": source, "target": target, "text": relation} for source, target in targets.items()]
    return Graph.from_records(nodes, edges, directed=True)


@pytest.mark.parametrize(
    ("get_target", "labels"),
    [
        (lambda node, index: CLASSES[index], CLASSES),
        (lambda node, index: f"code-{index}", CLASSES),
        (lambda node, index: CLASSES[index] if node % 3 == 0 else None, CLASSES),
        (lambda node, index: CLASSES[index], [f"{name}|all" for name in CLASSES]),
        (lambda node, index: f"{index}.5", ["0.5", "1.5", "2.5", "3.5"]),
    ],
)
def test_find_label_edges_names_the_relation(get_target, labels):
    assert "the relation 'has category' state" in find_label_edges(build_graph(get_target, labels=labels), "test")


def test_find_label_edges_detects_class_nodes_among_plain_edges():
    graph = build_graph(lambda node, index: f"code-{index}", relation="", citation="")
    assert find_label_edges(graph, "test").startswith("some edges state their nodes' labels")


@pytest.mark.parametrize(
    "get_target",
    [
        lambda node, index: None,
        lambda node, index: f"venue-{index}-{node % 3}",  # several venues per class
        lambda node, index: f"venue-{(index + (node % 7 == 0)) % 4}",  # predictive, but not the label
        lambda node, index: CLASSES[index] if SPLITS[node % 5] == "train" else None,
        lambda node, index: "hub",
    ],
)
def test_find_label_edges_accepts_edges_that_do_not_state_scored_labels(get_target):
    assert find_label_edges(build_graph(get_target), "test") is None


def test_fit_refuses_label_edges_before_training(gofa_command, tmp_path):
    build_graph(lambda node, index: CLASSES[index]).save(tmp_path / "graph")
    with pytest.raises(SystemExit, match="edges of the relation 'has category' state their nodes' labels"):
        gofa_command("fit", tmp_path / "graph", "--model", "random:tiny", "--out", tmp_path / "fitted")
    assert not (tmp_path / "fitted/gofa.json").exists()
