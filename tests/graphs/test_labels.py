import numpy as np
import pyarrow as pa
import pytest

from gofa.errors import GofaError
from gofa.graphs import Graph, build_graph


def build_labeled_graph(labels, /, **options):
    return build_graph(pa.table({"id": [f"n{n}" for n in range(len(labels))], "label": labels}), **options)


@pytest.mark.parametrize(
    ("labels", "options"),
    [
        (["b|a", "", "b"], {}),
        ([["a", "b"], [], ["b"]], {}),
        (["['b', 'a']", "[]", "['b']"], {}),
        (["['b' 'a']", None, "b"], {}),
        (["a; b", "", "b"], {"label_separator": ";"}),
    ],
)
def test_labels_with_lists_are_sets(tmp_path, labels, options):
    build_labeled_graph(labels, **options).save(tmp_path / "graph")
    graph = Graph.open(tmp_path / "graph", check_all=True)
    assert (graph.label_kind, graph.label_names, graph.label_sets(range(3))) == ("set", ["a", "b"], [[0, 1], [], [1]])
    assert (graph.labels.tolist(), graph.is_labelled.tolist()) == ([-1, -1, -1], [True, False, True])


def test_labels_with_fractions_are_numbers():
    graph = build_labeled_graph(["1.5", "NaN", "-2e1", ""])
    assert (graph.label_kind, graph.label_names, graph.labels.tolist()) == ("number", [], [-1] * 4)
    np.testing.assert_array_equal(graph.label_numbers(range(4)), [1.5, np.nan, -20, np.nan])
    assert build_labeled_graph(["1", "1.0", "2"], label_kind="number").label_numbers(range(3)).tolist() == [1, 1, 2]


@pytest.mark.parametrize(
    ("labels", "options", "names"),
    [
        (["1", "1.0", "2"], {}, ["1", "2"]),
        (["007", "7"], {}, ["007", "7"]),
        (["1.5", "2"], {"label_kind": "class"}, ["1.5", "2"]),
        (["a|b", "a"], {"label_kind": "class"}, ["a", "a|b"]),
        (["a|b", "a"], {"labels": pa.table({"name": ["a|b", "a"]})}, ["a|b", "a"]),
        (["Home, Garden", "Toys"], {}, ["Home, Garden", "Toys"]),
    ],
)
def test_labels_with_one_value_are_classes(labels, options, names):
    graph = build_labeled_graph(labels, **options)
    assert (graph.label_kind, graph.label_names, graph.is_labelled.all()) == ("class", names, True)


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (["a", "a;b"], {}, "row 2: label 'a;b' may be several classes or one: pass --label-separator ';'"),
        ([f"{1900 + n}" for n in range(30)], {}, "30 labels have 30 different values.*--label-kind number"),
        (["1", "high"], {"label_kind": "number"}, "row 2: label 'high' is not a number"),
        ([["0", "1", "0"]], {}, "row 1: .* holds a class twice"),
        (["a", "a|c"], {"labels": pa.table({"name": ["a", "b"]})}, "row 2: .* is not in the table of labels"),
    ],
)
def test_labels_ambiguous_values_raise(labels, options, message):
    with pytest.raises(GofaError, match=message):
        build_labeled_graph(labels, **options)


@pytest.mark.parametrize(
    ("labels", "kind", "stored"), [(["b|a", "b"], "set", ["a|b", "b"]), (["0.50", "1.0"], "number", ["0.5", "1"])]
)
def test_labels_of_parts_are_canonicalized(labels, kind, stored):
    questions = [{"part": part, "label": label} for part, label in zip("pq", labels, strict=True)]
    graph = Graph.from_records([{"id": part, "part": part} for part in "pq"], questions=questions)
    assert (graph.label_kind, graph.questions["label"].to_pylist()) == (kind, stored)
