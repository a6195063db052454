"""Answers and refusals through `ask`, on the real sentence encoder, for which the shipped thresholds are set."""

import csv
from functools import cache
from pathlib import Path

import pytest

from gofa.graphs import Graph
from gofa.retrieval.result import NOT_IN_GRAPH
from tests.retrieval.office import build_office_graph, build_shop_graph

pytestmark = pytest.mark.slow
CASES = Path(__file__).with_name("cases")


@cache
def load_graph(name):
    builders = {"office": build_office_graph, "shop": build_shop_graph}
    return builders[name]() if name in builders else Graph.load(name if name.startswith("gofa") else CASES / name)


@pytest.mark.parametrize(
    ("graph", "question", "expected"),
    [
        ("no-edge-that-way/staff.csv", "Who does Orla Venn report to?", NOT_IN_GRAPH),
        ("no-edge-that-way/staff.csv", "Who reports to Jun Pell?", NOT_IN_GRAPH),
        ("no-edge-that-way/staff.csv", "Who does Jun Pell report to?", "Tavi Roe"),
        ("edge-direction/facts.csv", "Who received money from Account Bay?", "Account Cove"),
        ("edge-direction/facts.csv", "Who transferred money to Account Dell?", NOT_IN_GRAPH),
        ("absent-entity/facts.csv", "Who paid Invoice 1043?", NOT_IN_GRAPH),
        ("absent-entity/facts.csv", "Who paid Invoice 1042?", "Cedar Mills"),
        ("same-name", "Where did Lin Roe, CFO of Alder Bank, study?", "Ostmere College"),
        ("spelling-variants/facts.csv", "What does the system admin manage?", "Backups; Accounts"),
        ("spelling-variants/facts.csv", "Who does the System Admin report to?", "Orla Venn"),
        ("number-facts/facts.csv", "How many apples does Orla have?", "15"),
        ("count-and-connect/facts.csv", "How many people work at Alder Bank?", "7"),
        ("namesakes/two", "Where was John Smith of Globex born?", "Lima"),
        ("namesakes/two", "Who is the mayor of Springfield, Missouri?", "Ann Wu"),
        ("namesakes/two", "What is Bob Lee the mayor of?", "Springfield, Illinois"),
        ("gofa-films", "Was Tom Okada born in Oslo?", "no"),
        ("gofa-films", "Was Tom Okada born in Osaka?", "yes"),
        ("gofa-films", "Did Kofi Adjei direct The Glass Harbour?", "no"),
        ("gofa-films", "Is Lena Brandt married to Tom Okada?", "no"),
        ("gofa-films", "Is Kofi Adjei married to Lena Brandt?", "yes"),
        ("gofa-films", "Does Priya Raman star in Paper Moons?", "no"),
        ("gofa-films", "Is Paper Moons a western?", "no"),
        ("gofa-films", "Is Baobab Films based in Oslo?", "no"),
        ("gofa-films", "How many films did Mara Lindqvist direct?", "2"),
        ("gofa-films", "Which comedies star Lena Brandt?", "Paper Moons"),
        ("gofa-films", "Who composed the music for Paper Moons?", NOT_IN_GRAPH),
        ("gofa-films", "When was Tom Okada born?", NOT_IN_GRAPH),
        ("gofa-films", "Where was the director of Paper Moons born?", "Kumasi"),
        ("gofa-films", "What do Tom Okada and Lena Brandt have in common?", "The Glass Harbour"),
        ("office", "Who is Carla Diaz's employer?", "Helix Bio"),
        ("office", "Where was Carla Diaz born?", "Lisbon"),
        ("office", "Who supervises Bob Okafor?", "Alice Chen"),
        ("office", "who is the manager of the manager of bob okafor", "Dev Patel"),
        ("office", "What is Carla Diaz's shoe size?", NOT_IN_GRAPH),
        ("shop", "How much does Green Tea cost?", "18"),
        ("shop", "When was Order 7 placed?", "2023-01-05"),
        ("shop", "What is Nora Quill's job title?", "Buyer"),
        ("shop", "Which clients bought Green Tea?", "Smith, Jane"),
    ],
)
def test_ask_factual_question_returns_expected_text(real_model, graph, question, expected):
    answer = real_model.ask(load_graph(graph), question)
    assert (answer, answer.status) == (expected, "not_in_graph" if expected == NOT_IN_GRAPH else "answered")


@pytest.mark.parametrize(
    ("graph", "question", "hint"),
    [
        ("count-and-connect/facts.csv", "Who does not work at Alder Bank?", 'negation in "not"'),
        ("chinese-question/facts.csv", "林小舟出生在哪里\uff1f", "only English"),
        ("gofa-films", "Wo wurde Tom Okada geboren?", "only English"),
        ("gofa-films", "List all films", "names no node"),
        ("gofa-films", "Which silent films star Lena Brandt?", 'does not account for "silent"'),
        ("shop", "Which product is the cheapest?", 'comparison in "cheapest"'),
        ("shop", "Which customers are in Leeds?", "occurs in texts or properties"),
    ],
)
def test_ask_question_beyond_paths_is_unsupported(real_model, graph, question, hint):
    answer = real_model.ask(load_graph(graph), question)
    assert (answer.status, answer.ids) == ("unsupported", [])
    assert hint in answer


def test_ask_similar_name_is_suggested_but_not_followed(real_model):
    with (CASES / "similar-names/questions.csv").open(encoding="utf-8") as file:
        answers = real_model.ask(load_graph("similar-names"), [row["question"] for row in csv.DictReader(file)])
    assert answers == [NOT_IN_GRAPH] * 4
    suggested = [answer.to_dict()["suggestions"][0]["name"] for answer in answers]
    assert suggested == ["Invoice 1041", "Austria", "server-01", "Maria Silva"]


@pytest.mark.parametrize(("graph", "count"), [("namesakes/two", 2), ("namesakes/forty", 40)])
def test_ask_shared_name_is_ambiguous_with_count(real_model, graph, count):
    answer = real_model.ask(load_graph(graph), "Where does John Smith work?")
    assert (answer.status, answer.ids) == ("ambiguous", [])
    assert f"{count} nodes have that name" in answer
    assert "John Smith [p1]" in answer


def test_ask_active_relation_evidence_has_no_copula(real_model):
    answer = real_model.ask(load_graph("edge-direction/facts.csv"), "Who transferred money to Account Dell?")
    assert answer.evidence == ["Account Dell transferred money to Account Bay."]
