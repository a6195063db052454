"""Labels that are sets of classes or numbers: learning, asking and scoring them."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score, mean_absolute_error, r2_score
from sklearn.preprocessing import MultiLabelBinarizer

from gofa import Graph
from gofa.classifiers.label_regressor import extract_quantities
from gofa.classifiers.queries import LabelQuery
from gofa.data.source import Source
from gofa.evaluation.metrics import compute_set_metrics
from gofa.tasks.labels import parse_label
from tests.shops import build_shop_rows, fit_classifier_model, fit_shop_model


@pytest.fixture(scope="module")
def sets(tmp_path_factory):
    return fit_shop_model(tmp_path_factory.mktemp("sets"), "set")


@pytest.fixture(scope="module")
def numbers(tmp_path_factory):
    return fit_shop_model(tmp_path_factory.mktemp("numbers"), "number")


def run_eval(gofa_command, fitted, directory, *options):
    report = json.loads(gofa_command("eval", *fitted.paths, "--out", directory, "--json", *options))
    return {row["system"]: row for row in report["results"]}


def test_predict_and_ask_return_true_sets(sets):
    rows = sets.model.predict(sets.graph)
    assert [{*row["prediction"]} for row in rows] == [{*sets.truth[row["id"]].split("|")} for row in rows]
    answer = sets.model.ask(sets.graph, about="s0")
    assert (answer.value, answer) == (rows[0]["prediction"], "; ".join(rows[0]["prediction"]))
    assert answer.probabilities == pytest.approx(rows[0]["probabilities"])


@pytest.mark.slow
def test_eval_of_sets_ranks_model_above_baselines(sets, gofa_command, tmp_path):
    rows = run_eval(gofa_command, sets, tmp_path)
    assert [*rows] == ["gofa", "gofa-sn", "majority", "tfidf", "propagation", "vectors"]
    assert rows["gofa"]["micro_f1"] == 1 > rows["tfidf"]["micro_f1"] > 0.8 > rows["majority"]["micro_f1"]
    assert rows["gofa"]["versus_best"]["figure"] == "micro_f1"


@pytest.mark.slow
def test_eval_of_numbers_matches_scikit_learn_metrics(numbers, gofa_command, tmp_path):
    rows = run_eval(gofa_command, numbers, tmp_path)
    assert [*rows] == ["gofa", "gofa-sn", "mean", "tfidf", "propagation", "vectors"]
    predicted = {row["id"]: row["prediction"] for row in numbers.model.predict(numbers.graph, "test")}
    both = [numbers.truth[node] for node in predicted], [*predicted.values()]
    assert (rows["gofa"]["mae"], rows["gofa"]["r2"]) == pytest.approx((mean_absolute_error(*both), r2_score(*both)))
    mean = np.mean([numbers.truth[f"s{node}"] for node in range(240) if node % 6 > 2])
    assert rows["mean"]["mae"] == pytest.approx(np.abs(np.subtract(both[0], mean)).mean())
    assert rows["gofa"]["rmse"] < 1 and rows["gofa"]["versus_best"]["verdict"] == "ahead"


@pytest.mark.parametrize("kind", ["sets", "numbers"])
def test_plain_backbone_unparsed_labels_are_counted(kind, request, gofa_command, tmp_path):
    options = ("--baselines", "llm", "--limit", 3, "--max-new-tokens", 1)
    assert run_eval(gofa_command, request.getfixturevalue(kind), tmp_path, *options)["llm"]["unparsed"] == 3


@pytest.mark.parametrize("kind", ["sets", "numbers"])
def test_prediction_ignores_held_out_labels_and_subject_label(kind, request):
    fitted = request.getfixturevalue(kind)
    nodes, edges, _ = build_shop_rows(kind[:-1])
    for node in nodes:
        if node["split"] in ("val", "test") or node["id"] == "s3":
            node["label"] = nodes[9]["label"]
    changed = Graph.from_records(nodes, edges)
    assert fitted.model.predict(changed, "s3") == fitted.model.predict(fitted.graph, "s3")


def test_unlabeled_graph_gets_label_kind_of_model(numbers):
    graph = Graph.from_records([{"id": "new", "text": "Sells bread in 2 rooms"}])
    assert isinstance(numbers.model.predict(graph)[0]["prediction"], float)


@pytest.mark.parametrize(("label", "expected"), [("2.5", 2.5), ("a|b", ["a", "b"])])
def test_constant_labels_are_predicted(tmp_path, label, expected):
    nodes = [{"id": str(n), "text": "", "label": label if n else "", "split": "train"} for n in range(5)]
    graph = Graph.from_records(nodes)
    assert fit_classifier_model(tmp_path, Source(graph, "node")).predict(graph)[0]["prediction"] == expected


@given(st.lists(st.tuples(st.sets(st.sampled_from("abcd"), min_size=2), st.sets(st.sampled_from("abcde"))), min_size=1))
def test_set_metrics_equal_scikit_learn(pairs):
    truths, predicted = ([sorted(labels) for labels in side] for side in zip(*pairs, strict=True))
    tables = [*map(MultiLabelBinarizer().fit(truths + predicted).transform, (truths, predicted))]
    expected = {f"{average}_f1": f1_score(*tables, average=average) for average in ("micro", "macro")}
    assert compute_set_metrics(truths, predicted) == pytest.approx(expected)


def test_extract_quantities_and_parse_label_read_stated_values():
    assert extract_quantities("Area: 85.5 m, -3 degrees, B52") == {
        "area #": 85.5,
        "# m": 85.5,
        "m #": -3,
        "# degrees": -3,
    }
    assert parse_label("About -1.5e2.", LabelQuery("number", (), None)) == -150
    assert parse_label("C++ and art", LabelQuery("set", ("Art", "C++", "an"), None)) == ["Art", "C++"]
