"""The shipped weights, on the tiny encoder: it knows spellings alone, so these questions use the edges' own words."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from gofa.embeddings.encoders import TINY_ENCODER
from gofa.graphs import Graph, Hidden
from gofa.retrieval.examples import RIGHT, compute_loss_sum, encode_example
from gofa.retrieval.features import PathBatch
from gofa.retrieval.result import NOT_IN_GRAPH, RetrieverExample
from gofa.retrieval.retriever import Retriever
from gofa.synthetic.domain_graphs import SyntheticGraph, read_domains
from tests.retrieval.office import build_graph, build_office_graph

RETRIEVER = Retriever.shipped(TINY_ENCODER)
OFFICE = build_office_graph()


def find_best_candidate(graph, question, **options):
    return RETRIEVER.find(graph, question, **options).candidates[0]


@pytest.mark.parametrize("graph", [OFFICE, build_office_graph(directed=False)])
@pytest.mark.parametrize(
    ("question", "text"),
    [
        ("Who manages Alice Chen?", "Dev Patel"),
        ("Who does Alice Chen manage?", "Bob Okafor"),
        ("Who works at Nimbus Labs?", "Alice Chen; Bob Okafor"),
        ("Where is the company that Carla Diaz works at based?", "Oslo"),
        ("What is the country of Carla Diaz's birthplace?", "Portugal"),
        ("hey, what's carla diaz's birthplace's country", "Portugal"),
        ("Where did Carla study?", "MIT"),
        ("Who studied at MIT and works at Helix Bio?", "Carla Diaz"),
        ("What is Bob Okafor's birthplace?", NOT_IN_GRAPH),
        ("Where does Albert Zweistein work?", NOT_IN_GRAPH),
    ],
)
def test_find_path_question_returns_answer(graph, question, text):
    assert find_best_candidate(graph, question).text == text


def test_find_evidence_verbalizes_path():
    result = RETRIEVER.find(OFFICE, "Where is the company that Carla Diaz works at based?")
    assert result.evidence[0] == "Carla Diaz works at Helix Bio. Helix Bio is based in Oslo."
    assert OFFICE.node_ids(result.nodes[:3]) == ["e:Carla Diaz", "e:Helix Bio", "e:Oslo"]
    assert result.candidates[0].ids == ("e:Oslo",)


def test_find_about_node_resolves_pronoun():
    assert (
        find_best_candidate(OFFICE, "Who manages her?", about=OFFICE.node_indices(["e:Alice Chen"]).tolist()).text
        == "Dev Patel"
    )


def test_find_hidden_edge_is_not_used():
    graph = build_office_graph(held_out=[("Helix Bio", "based in", "Oslo")])
    for question in ("Where is Helix Bio based?", "Tell me about Helix Bio"):
        assert "Oslo" in str(RETRIEVER.find(graph, question))
        assert "Oslo" not in str(RETRIEVER.find(graph, question, hidden=Hidden(("val", "test"))))


def test_find_open_question_returns_evidence_only():
    result = RETRIEVER.find(OFFICE, "Tell me about Helix Bio")
    assert result.candidates == ()
    assert "Helix Bio is based in Oslo." in result.evidence


def test_find_fact_in_node_text_is_not_absent():
    graph = build_office_graph(texts={"Bob Okafor": "Bob Okafor, whose salary is 40,000"})
    result = RETRIEVER.find(graph, "What is Bob Okafor's salary?")
    assert (result.status, result.evidence[0]) == ("unsupported", "Bob Okafor, whose salary is 40,000")
    assert find_best_candidate(graph, "What is Bob Okafor's birthplace?").text == NOT_IN_GRAPH


def test_find_at_hub_selects_relevant_edges():
    rows = [(f"citizen{number}", "born in", "Atlantis") for number in range(3000)]
    graph = build_graph(
        [*rows, ("Atlantis", "mayor", "Ann Ames"), ("citizen2718", "plays", "oboe"), ("Zed", "plays", "oboe")]
    )
    assert find_best_candidate(graph, "Who is the mayor of Atlantis?").text == "Ann Ames"
    assert find_best_candidate(graph, "Who was born in Atlantis and plays oboe?").text == "citizen2718"
    everyone = find_best_candidate(graph, "Who was born in Atlantis?")
    assert (len(everyone.ids), everyone.num_more) == (100, 2900)


def test_find_unlabeled_edges_filters_neighbors_by_text():
    topics = {"a": "gardening with roses", "b": "fast database joins", "c": "sailing boats"}
    nodes = [{"id": key, "text": f"Report {key}{key}. It is on {topic}."} for key, topic in topics.items()]
    edges = [{"source": "survey", "target": key} for key in topics]
    graph = Graph.from_records([*nodes, {"id": "survey", "text": "Survey. A list of reports."}], edges)
    assert find_best_candidate(graph, "Which neighbour of Survey is about databases?").ids == ("b",)
    assert sorted(find_best_candidate(graph, "What is linked to Survey?").ids) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("question", "topic"),
    [("Alice Chen", "e:Alice Chen"), ("\ud800 Oslo", "e:Oslo"), ("who " * 5000 + "manages Alice Chen", "e:Alice Chen")],
    ids=["name only", "lone surrogate", "over the word limit"],
)
def test_find_unusual_text_returns_topic_first_within_max_nodes(question, topic):
    all_nodes = RETRIEVER.find(OFFICE, question).nodes
    assert OFFICE.node_ids(all_nodes[:1]) == [topic]
    assert len(all_nodes) > 1
    assert RETRIEVER.find(OFFICE, question, max_nodes=1).nodes == all_nodes[:1]


@pytest.mark.parametrize("question", ["", "?", "'s"])
@pytest.mark.parametrize("graph", [OFFICE, Graph.from_records([{"id": "Oslo", "text": ""}])])
def test_find_question_without_words_returns_no_answer_node(graph, question):
    assert [candidate.ids for candidate in RETRIEVER.find(graph, question).candidates if candidate.ids] == []


def test_find_threads_and_pickled_copy_agree():
    graph, questions = (
        build_office_graph(),
        [f"Who manages {name}?" for name in ("Alice Chen", "Bob Okafor", "Dev Patel")] * 4,
    )
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda question: RETRIEVER.find(graph, question), questions))
    copy = pickle.loads(pickle.dumps(RETRIEVER))
    assert results == [copy.find(OFFICE, question) for question in questions]


@pytest.fixture(scope="module")
def examples():
    rng, raw_examples = np.random.default_rng(0), []
    for world in (
        SyntheticGraph(field, rng, realistic=bool(index % 2)) for index, field in enumerate([*read_domains()][::4])
    ):
        written = [world.draw_question(rng) for _ in range(12)]
        raw_examples += [
            RetrieverExample(world.graph, item.text, item.answers, num_steps=item.num_steps) for item in written
        ]
    return [(raw_example, encode_example(raw_example, RETRIEVER, rng)) for raw_example in raw_examples]


def test_encode_example_synthetic_questions_have_gold_path(examples):
    answerable = [example for raw_example, example in examples if raw_example.answers]
    assert len(answerable) > 40
    assert np.mean([bool(example) and RIGHT in example.grades for example in answerable]) > 0.9


def test_scorer_padding_does_not_change_scores(examples):
    views = [view for _, example in examples[:24] if example for view in example.views]
    with torch.no_grad():
        alone = [RETRIEVER.scorer(PathBatch.from_views([view], "cpu"))[:2] for view in views]
        for together, item in zip(
            RETRIEVER.scorer(PathBatch.from_views(views, "cpu"))[:2], zip(*alone, strict=True), strict=True
        ):
            torch.testing.assert_close(together, torch.cat(item), atol=1e-3, rtol=1e-4)


def test_loss_backward_reaches_every_weight(examples):
    scorer = Retriever(TINY_ENCODER, 64).scorer
    for weight in scorer.lexicon.parameters():
        torch.nn.init.normal_(weight, std=0.1)
    compute_loss_sum(scorer, [example for _, example in examples if example]).backward()
    assert [name for name, weight in scorer.named_parameters() if not weight.grad.abs().sum() > 0] == []


@pytest.mark.parametrize(
    ("question", "ids"),
    [
        ("Which field is this paper in?", None),
        ("What is this paper about?", None),
        ("What papers are about databases?", None),
        ("Which papers are linked to it?", {"joins", "recovery", "views"}),
    ],
)
def test_find_unlabeled_edges_answers_only_neighbor_questions(question, ids):
    papers = Graph.load("gofa-mini")
    result = RETRIEVER.find(papers, question, papers.node_indices(["draft-1"]).tolist())
    assert next(({*candidate.ids} for candidate in result.candidates), None) == ids
    assert any(line.startswith("Faster joins") for line in result.evidence)
