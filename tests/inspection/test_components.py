"""The report measures the model as it really answers, and agrees with `gofa eval`."""

import json

import pytest

from gofa import Gofa, GofaConfig, Graph
from gofa.data.graph_sample import GraphSample
from gofa.evaluation.recipe import EvalRecipe, EvalSource
from gofa.evaluation.run import evaluate
from gofa.evaluation.scorer import ScoringConfig
from gofa.inspection.influence import explain_sample
from gofa.inspection.measuring import measure
from gofa.inspection.page import render_report
from gofa.inspection.questions import open_questions
from tests.browser import PHONE, has_horizontal_overflow, launch_browser
from tests.model.test_copy_attention import build_copying_model

pytestmark = pytest.mark.slow
PEOPLE = ["Ada Moss", "Ben Ortiz", "Cleo Park", "Dev Quinn", "Eva Rossi", "Finn Shaw", "Gus Tran", "Hana Ueda"]
CITIES = ["Lisbon", "Oslo", "Quito", "Riga", "Sapporo", "Turin", "Umea", "Varna"]


@pytest.fixture(scope="module")
def model():
    config = GofaConfig("random:tiny", max_length=16, num_memory_tokens=2, num_graph_layers=2)
    return Gofa.create(config, dtype="float32", device="cpu")


def measure_and_evaluate(model, source, baselines, directory):
    recipe = EvalRecipe([source], baselines=baselines, max_new_tokens=3)
    rows = {row["system"]: row for row in evaluate(model, recipe, directory / "scores")["results"]}
    metrics = measure(model, open_questions(recipe))
    assert metrics["score"]["accuracy"] == rows["gofa"]["accuracy"]
    used_components = [row for row in metrics["components"] if row["is_used"]]
    assert {row["baseline"]: row["without"]["accuracy"] for row in used_components} == {
        name: rows[name]["accuracy"] for name in baselines
    }
    return json.loads(json.dumps(metrics)) | {"name": "model"}


@pytest.fixture(scope="module")
def retrieval_metrics(model, tmp_path_factory):
    directory, births = tmp_path_factory.mktemp("retrieval"), list(zip(PEOPLE, CITIES, strict=True))
    edges = [{"source": person, "target": city, "text": "born in"} for person, city in births]
    graph = Graph.from_records([{"id": name, "text": name} for name in PEOPLE + CITIES], edges, directed=True)
    lines = [f"Where was {person} born?,{city},test" for person, city in births]
    (directory / "q.csv").write_text("\n".join(["question,answer,split", *lines]))
    source = EvalSource(graph, questions=str(directory / "q.csv"))
    return measure_and_evaluate(model, source, ["gofa-sn", "no-evidence"], directory)


def test_report_on_questions_that_only_graph_answers_says_graph_helps(retrieval_metrics):
    text = " ".join(render_report(retrieval_metrics).split())
    assert retrieval_metrics["methods"] == {"retriever": 8}
    assert "The graph helps." in text and "is 100.0% with the graph, and 0.0% without it" in text
    assert "do not use the graph layers" in text
    sample = retrieval_metrics["samples"][0]
    assert [node["id"] for node in sample["nodes"] if node["is_answer"]] == [sample["answer"]] == [sample["truth"]]


def test_report_on_classifier_gives_its_score_and_neighbor_effects(model, tmp_path):
    """A test node's text says nothing, and its one neighbor has its label."""
    labels = ["bakery", "garage"] * 16
    nodes = [{"id": f"known-{n}", "text": label, "label": label, "split": "train"} for n, label in enumerate(labels)]
    nodes += [{"id": f"new-{n}", "text": "shop", "label": label, "split": "test"} for n, label in enumerate(labels)]
    edges = [{"source": f"known-{n}", "target": f"{kind}-{(n + step) % 32}", "split": "train"}
             for n in range(32) for kind, step in (("new", 0), ("known", 2))]  # fmt: skip
    source = EvalSource(Graph.from_records(nodes, edges), "node", instruction=False, hops=1, limit=20)
    metrics = measure_and_evaluate(model, source, ["gofa-sn", "decoder"], tmp_path)
    assert (metrics["score"]["accuracy"], metrics["methods"]) == (1, {"classifier": 20})
    assert [row["gain"]["verdict"] for row in metrics["components"] if row["is_used"]] == ["ahead", "ahead"]
    subject, neighbor = metrics["samples"][0]["nodes"]
    assert (subject["effect"], neighbor["id"]) == (None, subject["id"].replace("new", "known"))
    assert neighbor["effect"] > 0.5


def test_explain_sample_with_copy_attention_shows_attended_nodes():
    model = build_copying_model(sentence_encoder=None)
    (sample,) = open_questions(EvalRecipe([EvalSource("generated:citations", "completion", limit=1, hops=1)])).samples
    explanation = explain_sample(model, GraphSample.from_sample(sample), ScoringConfig(max_new_tokens=2))
    expected = {sample.node_ids[node]: value for node, value in model.find_attended_nodes([sample])[0][0].items()}
    attention = {node["id"]: node["attention"] for node in explanation["nodes"] if node["attention"] is not None}
    assert attention and attention == pytest.approx(expected)


def test_report_at_phone_width_keeps_words_whole(retrieval_metrics):
    count_broken_words = """() => {
        let count = 0;
        for (const cell of document.querySelectorAll("td, th")) {
            const walker = document.createTreeWalker(cell, NodeFilter.SHOW_TEXT), range = new Range();
            while (walker.nextNode()) for (const word of walker.currentNode.data.matchAll(/[a-z]+/gi)) {
                range.setStart(walker.currentNode, word.index);
                range.setEnd(walker.currentNode, word.index + word[0].length);
                count += range.getClientRects().length > 1;
            }
        }
        return count;
    }"""
    with launch_browser() as browser:
        page = browser.new_page(viewport=PHONE)
        page.set_content(render_report(retrieval_metrics))
        assert page.locator("td").count() > 20
        assert page.evaluate(count_broken_words) == 0 and not has_horizontal_overflow(page)
