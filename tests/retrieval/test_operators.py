"""Computed answers and refusals on the tiny encoder, which matches spellings only."""

from dataclasses import replace

import networkx as nx
import numpy as np
import pytest

from gofa.embeddings.encoders import TINY_ENCODER
from gofa.graphs import Graph, Hidden
from gofa.retrieval.calibration import fit_weights, predict_probability
from gofa.retrieval.result import Status
from gofa.retrieval.retriever import Retriever
from tests.retrieval.office import build_graph, build_office_graph, build_shop_graph

RETRIEVER = Retriever.shipped(TINY_ENCODER)
OFFICE, SHOP = build_office_graph(), build_shop_graph()


@pytest.mark.parametrize(
    ("graph", "question", "expected"),
    [
        (OFFICE, "Does Alice Chen manage Bob Okafor?", "yes"),
        (OFFICE, "Does Bob Okafor manage Alice Chen?", "no"),
        (OFFICE, "Tell me if Carla Diaz works at Nimbus Labs", "no"),
        (OFFICE, "How many people work at Nimbus Labs?", "2"),
        (OFFICE, "Who manages Dev Patel?", "not in the graph"),
        (OFFICE, "How are Dev Patel and MIT related?", "Dev Patel → Alice Chen → MIT"),
        (OFFICE, "What do Alice Chen and Carla Diaz have in common?", "MIT"),
        (SHOP, "What is the price of Mission: Mars?", "9.5"),
        (SHOP, "What is the city of the customer that placed Order 7?", "Leeds"),
        (SHOP, "Which customers bought Green Tea?", "Smith, Jane"),
        (SHOP, "Which suppliers bought Green Tea?", "Tea Traders"),
        (SHOP, "How many customers are there?", "2"),
        (SHOP, "List all products", "Green Tea; Mission: Mars"),
        (SHOP, "Is Tea Traders a customer?", "no"),
    ],
)
def test_find_operator_question_computes_answer(graph, question, expected):
    assert RETRIEVER.find(graph, question).text == expected


@pytest.mark.parametrize(
    "question",
    [
        "Who does not work at Nimbus Labs?",
        "Who is the oldest person who works at Nimbus Labs?",
        "Who works at Nimbus Labs or Helix Bio?",
        "Who worked at Nimbus Labs in 2019?",
        "Is Helix Bio based in Oslo and who works there?",
        "Is Nimbus Labs based in Portugal?",
    ],
)
def test_find_unexplained_condition_is_unsupported(question):
    assert RETRIEVER.find(OFFICE, question).status is Status.UNSUPPORTED


def test_find_probability_below_threshold_is_declined():
    strict = Retriever.shipped(TINY_ENCODER)
    probability = RETRIEVER.find(OFFICE, "Where did Carla Diaz study?").probability
    strict.config = replace(strict.config, answer_threshold=(1 + probability) / 2)
    refusal, alternative = strict.find(OFFICE, "Where did Carla Diaz study?").candidates
    assert (refusal.status, alternative.text, alternative.probability) == (Status.UNSUPPORTED, "MIT", probability)


def test_find_long_answer_evidence_counts_omitted_results():
    graph = build_graph([(f"Person {number}", "works at", "Acme") for number in range(40)])
    result = RETRIEVER.find(graph, "Who works at Acme?")
    assert len(result.candidates[0].ids) == 40
    assert result.evidence[-2:] == ("Person 10 works at Acme.", "(11 of 40 results are shown.)")


@pytest.mark.parametrize("seed", range(3))
def test_find_structural_question_equals_networkx(seed):
    reference = nx.gnm_random_graph(30, 45, seed=seed)
    nodes = [{"id": f"n{node}", "text": f"Site{node}"} for node in reference]
    graph = Graph.from_records(
        nodes, [{"source": f"n{left}", "target": f"n{right}"} for left, right in reference.edges]
    )
    for left, right in np.random.default_rng(seed).permutation(30).reshape(-1, 2)[:6].tolist():
        path = RETRIEVER.find(graph, f"What is the shortest path between Site{left} and Site{right}?").text
        if nx.has_path(reference, left, right):
            route = [int(name.removeprefix("Site")) for name in path.split(" → ")]
            assert route in nx.all_shortest_paths(reference, left, right)
        else:
            assert path == "not in the graph"
        common = RETRIEVER.find(graph, f"What are the common neighbors of Site{left} and Site{right}?").candidates[0]
        assert set(common.ids) == {f"n{node}" for node in nx.common_neighbors(reference, left, right)}
        assert RETRIEVER.find(graph, f"How many neighbors does Site{left} have?").text == str(reference.degree[left])


def test_find_shortest_path_avoids_hidden_edge():
    pair = tuple(OFFICE.node_indices(["e:Alice Chen", "e:MIT"]).tolist())
    result = RETRIEVER.find(OFFICE, "How many hops from Alice Chen to MIT?", hidden=Hidden(pairs=(pair,)))
    assert result.text == "4"


def test_fit_weights_recovers_generating_probabilities():
    rng = np.random.default_rng(0)
    rows = [{"x": value} for value in rng.normal(size=4000)]
    labels = [rng.random() < predict_probability({"bias": -1, "x": 2}, row) for row in rows]
    assert fit_weights(rows, labels, {}) == pytest.approx({"bias": -1, "x": 2}, abs=0.15)
    assert fit_weights([], [], {"bias": 3, "x": -1}) == {"bias": 3, "x": -1}
