"""What `Gofa.predict` gives for nodes, small graphs, pairs, new links and questions."""

from dataclasses import replace

import numpy as np
import pytest

from gofa import Gofa, GofaError, Graph
from gofa.data.source import Source
from tests.retrieval.office import build_office_graph
from tests.shops import TRADES, build_shop_rows, fit_classifier_model, write_csv
from tests.tiny import build_tiny_model


def test_predict_unlabelled_nodes_equals_ask(fitted):
    rows = fitted.model.predict(fitted.graph)
    assert {row["id"]: row["prediction"] for row in rows} == {f"s{n}": fitted.truth[f"s{n}"] for n in range(0, 240, 6)}
    answers = fitted.model.ask(fitted.graph, about=[[row["id"]] for row in rows[:5]])
    for row, answer in zip(rows, answers, strict=False):
        assert row["probabilities"] == pytest.approx(answer.probabilities, abs=1e-6)
        assert row["probability"] == row["probabilities"][row["prediction"]]
        assert row["evidence_ids"] == answer.nodes[1:4]


def test_predict_evidence_shows_only_training_labels(fitted):
    for row in fitted.model.predict(fitted.graph, "test"):
        for node, line in zip(row["evidence_ids"], row["evidence"], strict=True):
            label = f" ({fitted.truth[node]})" if int(node[1:]) % 6 > 2 else ""
            assert line == f"{node}{label}: {fitted.graph.node_texts([int(node[1:])])[0]}"


@pytest.mark.parametrize(
    "text", ["id\ns7\ns2\n", "s7\ns2\n", "Wanted\n\nNote;ID\nx;s7\n\ny;s2\n", "\ufeffNode\r\ns7\r\ns2"]
)
def test_predict_nodes_from_file_or_list_are_equal(fitted, tmp_path, text):
    (path := tmp_path / "selected.csv").write_text(text)
    for named in (path, str(path), "s7, s2", ["s7", "s2"]):
        assert [row["id"] for row in fitted.model.predict(fitted.graph, named)] == ["s7", "s2"]


def test_predict_unlabelled_graph_uses_model_classes(fitted):
    nodes, edges, truth = build_shop_rows(seed=1, count=36)
    rows = fitted.model.predict(Graph.from_records([{"id": n["id"], "text": n["text"]} for n in nodes], edges))
    assert [*rows[0]["probabilities"]] == sorted(TRADES)
    assert sum(row["prediction"] == truth[row["id"]] for row in rows) >= 30


def test_predict_without_any_labels_raises():
    with pytest.raises(GofaError, match="--links-of"):
        build_tiny_model().predict(build_office_graph())


def test_predict_typed_graph_skips_types_without_labels(fitted):
    nodes = [{"id": "a", "text": "bread", "label": "bakery"}, {"id": "b", "text": "tyres", "label": "garage"}]
    nodes = [node | {"type": "shop"} for node in [*nodes, {"id": "c", "text": "roses"}]]
    graph = Graph.from_records([*nodes, {"id": "d", "text": "Lyon", "type": "town"}])
    assert [row["id"] for row in fitted.model.predict(graph)] == graph.node_ids([2])


def test_predict_sure_skips_decoder_above_threshold(fitted):
    model = Gofa.from_pretrained(fitted.paths[0])
    model.choice_scorer = replace(
        model.choice_scorer, classifiers=[replace(model.choice_scorer.classifiers[0], decoder_weight=1.0)]
    )
    alone, both = (model.predict(fitted.graph, sure=sure) for sure in (0, 1))
    assert alone == fitted.model.predict(fitted.graph)
    assert model.predict(fitted.graph) == both  # the default is what `ask` and `eval` compute
    sure = sorted(row["probability"] for row in alone)[8] * (1 + 1e-9)
    for row, by_match, by_both in zip(model.predict(fitted.graph, sure=sure), alone, both, strict=True):
        expected = by_match if by_match["probability"] > sure else by_both
        assert row["probabilities"] == pytest.approx(expected["probabilities"], rel=1e-3)
        assert by_both["probabilities"] != pytest.approx(by_match["probabilities"], rel=1e-3)


def test_predict_without_classifier_uses_decoder(fitted):
    model = build_tiny_model(sentence_encoder=None)
    (row,) = model.predict(fitted.graph, "s0")
    answer = model.ask(fitted.graph, "Which category does the target node belong to?", "s0", wording="default")
    assert row["probabilities"] == pytest.approx(answer.probabilities)


def test_predict_pairs_returns_link_or_relation(fitted, tmp_path):
    path = write_csv(tmp_path / "pairs.csv", [{"Source": "s1", "Target": target} for target in ("s21", "s13")])
    near, far = fitted.model.predict(fitted.graph, pairs=path)
    assert [near, far] == fitted.model.predict(fitted.graph, pairs=[("s1", "s21"), ("s1", "s13")])
    assert (near["target"], near["prediction"], far["target"], far["prediction"]) == ("s21", "Yes", "s13", "No")
    (row,) = fitted.model.predict(build_office_graph(), pairs=[("e:Dev Patel", "e:Helix Bio")], task="relation")
    assert {*row["probabilities"]} == {relation.name for relation in build_office_graph().relations}


@pytest.mark.slow
def test_predict_links_of_ranks_all_unlinked_pairs(fitted):
    graph = fitted.graph
    rows = fitted.model.predict(graph, links_of=["s1", "s8"], top=3)
    for node in (1, 8):
        others = [
            (f"s{node}", f"s{other}") for other in range(240) if other != node and not graph.has_edge(node, other)
        ]
        best = sorted(fitted.model.predict(graph, pairs=others), key=lambda row: -row["probabilities"]["Yes"])[:3]
        ranked = [(row["rank"], row["target"], row["probability"]) for row in rows if row["source"] == f"s{node}"]
        assert ranked == [(n, row["target"], pytest.approx(row["probability"])) for n, row in enumerate(best, 1)]


def test_predict_links_of_knowledge_graph_adds_relation(fitted):
    (row,) = fitted.model.predict(build_office_graph(), links_of="e:Bob Okafor", top=1)
    (pair,) = fitted.model.predict(build_office_graph(), pairs=[(row["source"], row["target"])], task="relation")
    assert (row["relation"], row["relation_probability"]) == (pair["prediction"], pair["probability"])


def test_predict_questions_without_answers_equals_ask(fitted, tmp_path):
    asked = [{"id": "q1", "question": "Who manages Bob Okafor?", "choices": ""}]
    asked += [{"id": "", "question": "Where is Helix Bio based?", "choices": "Oslo|Lisbon"}]
    rows = fitted.model.predict(build_office_graph(), questions=write_csv(tmp_path / "asked.csv", asked))
    answers = fitted.model.ask(
        build_office_graph(), [row["question"] for row in asked], choices=[[], ["Oslo", "Lisbon"]]
    )
    assert [row["id"] for row in rows] == ["q1", "question 2"]
    for row, answer in zip(rows, answers, strict=True):
        assert (row["prediction"], row["ids"], row["evidence"]) == (answer, answer.ids, answer.evidence)
    assert rows[1]["probabilities"] == answers[1].probabilities


def test_predict_unmatched_question_does_not_stop_job(fitted, tmp_path):
    path = write_csv(tmp_path / "asked.csv", [{"question": "Xylophones?"}, {"question": "Who sells roses?"}])
    unmatched, matched = build_tiny_model(sentence_encoder=None).predict(fitted.graph, questions=path, max_new_tokens=2)
    assert unmatched["prediction"] is None and matched["prediction"] is not None and matched["evidence_ids"]


@pytest.mark.parametrize("kind", ["class", "set", "number"])
def test_predict_collection_labels_its_graphs(tmp_path, kind):
    shops, _, truth = build_shop_rows(kind)
    shops = [shop for shop in shops if "things" not in shop["text"]]
    nodes = [{"id": shop["id"], "text": shop["text"], "part": shop["id"]} for shop in shops]
    labels = [{"part": shop["id"], "label": shop["label"], "split": shop["split"]} for shop in shops if shop["label"]]
    graph = Graph.from_records(nodes, questions=labels)
    rows = fit_classifier_model(tmp_path, Source(graph, "questions")).predict(graph)
    assert [row["id"] for row in rows] == [shop["id"] for shop in shops if not shop["label"]]
    predicted, expected = [row["prediction"] for row in rows], [truth[row["id"]] for row in rows]
    if kind == "number":
        assert np.abs(np.subtract(predicted, expected)).mean() < 0.25 * np.std(expected)
    else:
        assert [{*np.ravel(label)} for label in predicted] == [{*label.split("|")} for label in expected]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"nodes": "s1,nobody"}, "no node 'nobody'"),
        ({"nodes": []}, "no selected nodes"),
        ({"nodes": "all", "pairs": []}, "either nodes or pairs"),
        ({"pairs": [("s1", "s1")]}, "'s1' is paired with itself"),
        ({"pairs": ["s1", "s2"]}, "a pair is two ids"),
        ({"pairs": [("s1", "s2")], "task": "relation"}, "nothing to choose from"),
        ({"task": "link"}, "for pairs"),
        ({"top": 3}, "links_of"),
        ({"links_of": "s1", "top": 0}, "from 1 to"),
        ({"sure": 2}, "from 0 to 1"),
    ],
)
def test_predict_invalid_arguments_raise(fitted, arguments, cause):
    with pytest.raises(GofaError, match=cause):
        fitted.model.predict(fitted.graph, **arguments)


def test_predict_overlong_question_is_named_and_does_not_stop_job(fitted, tmp_path, caplog):
    model = build_tiny_model(shape={"max_position_embeddings": 256}, sentence_encoder=None)
    questions = [{"question": text, "about": "s1"} for text in ("Why?", "Why, " * 100, "How?")]
    rows = model.predict(fitted.graph, questions=write_csv(tmp_path / "q.csv", questions), max_new_tokens=1)
    assert [row["status"] for row in rows] == ["answered", "unsupported", "answered"]
    assert rows[1]["prediction"] is None and "the backbone reads at most 256" in rows[1]["hint"]
    assert "question 2 gets no answer" in caplog.text


@pytest.mark.parametrize("labels", [("1.5", "2.5"), ("a|b", "b")])
@pytest.mark.parametrize("encoder", [None, "auto"])
def test_predict_set_or_number_without_fitted_regressor_raises(labels, encoder):
    nodes = [{"id": name, "text": "shop", "label": label} for name, label in zip("xyz", (*labels, ""), strict=True)]
    with pytest.raises(GofaError, match=r"could only guess\. Run gofa fit"):
        build_tiny_model(sentence_encoder=encoder).predict(Graph.from_records(nodes))
