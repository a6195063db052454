"""A stored regressor is used only for the quantity or the classes that it was fitted to."""

import pytest

from gofa import Gofa, GofaError, Graph
from gofa.data.source import Source
from tests.shops import fit_classifier_model

FILMS, HOUSES = ("bad film", "fine film", "great film"), ("small house", "medium house", "large house")
ITEMS = ("red item", "green item", "blue item")


def build_graph(texts, labels, num_labeled=54, has_edges=True):
    """Node n has the text and label at index n % 3, as its neighbors do. Nodes from `num_labeled` on have no label."""
    nodes = [
        {"id": n, "text": texts[n % 3], "label": str(labels[n % 3]) if n < num_labeled else "", "split": "train"}
        for n in range(60)
    ]
    return Graph.from_records(nodes, [{"source": n, "target": (n + 3) % 60} for n in range(60 * has_edges)])


def predict_last_nodes(model, graph):
    return [row["prediction"] for row in model.predict(graph, ["57", "58", "59"])]


@pytest.fixture(scope="module")
def rating_model(tmp_path_factory):
    return fit_classifier_model(tmp_path_factory.mktemp("ratings"), Source(build_graph(FILMS, (1.5, 2.5, 3.5)), "node"))


@pytest.mark.parametrize(
    ("texts", "labels"),
    [(HOUSES, (200000.5, 300000.5, 400000.5)), (FILMS, (3.6, 2.5, 1.5)), (HOUSES, (0.015, 0.025, 0.035))],
)
def test_other_quantity_is_estimated_from_the_labels_of_its_graph(rating_model, texts, labels):
    graph = build_graph(texts, labels, has_edges=texts is HOUSES)
    assert predict_last_nodes(rating_model, graph) == pytest.approx(labels, rel=0.05)


@pytest.mark.parametrize("num_labeled", [0, 2, 6])
def test_same_quantity_on_another_graph_uses_the_stored_regressor(rating_model, monkeypatch, num_labeled):
    monkeypatch.setattr("gofa.classifiers.label_regressor.LabelRegressor.fit", None)
    graph = build_graph(FILMS, (1.5, 2.5, 3.5), num_labeled)
    assert predict_last_nodes(rating_model, graph) == pytest.approx([1.5, 2.5, 3.5], abs=0.25)


def test_other_quantity_with_too_few_labels_is_refused(rating_model):
    with pytest.raises(GofaError, match="label"):
        predict_last_nodes(rating_model, build_graph(HOUSES, (200000.5, 300000.5, 400000.5), num_labeled=2))


def test_renamed_class_is_predicted_by_its_new_name(tmp_path):
    model = fit_classifier_model(tmp_path, Source(build_graph(ITEMS, ("a|b", "b|c", "c|d")), "node"))
    rows = model.predict(build_graph(ITEMS, ("zoo|b", "b|c", "c|d")), ["57", "58", "59"])
    assert [set(row["prediction"]) for row in rows] == [{"zoo", "b"}, {"b", "c"}, {"c", "d"}]
    assert set(rows[0]["probabilities"]) == {"zoo", "b", "c", "d"}


def test_untuned_model_estimates_sets_and_numbers_from_known_labels():
    model = Gofa.from_pretrained("random:tiny")
    assert predict_last_nodes(model, build_graph(FILMS, (1.5, 2.5, 3.5))) == pytest.approx([1.5, 2.5, 3.5], abs=0.05)
    sets = predict_last_nodes(model, build_graph(ITEMS, ("a|b", "b|c", "c|d")))
    assert [*map(set, sets)] == [{"a", "b"}, {"b", "c"}, {"c", "d"}]
