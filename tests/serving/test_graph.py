"""The endpoints that describe the graph, and following its updates."""

import json
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

from gofa import Graph
from gofa.data.source import open_graph


def search_ids(client, text):
    return [node["id"] for node in client.call(f"/graph/search?text={quote(text)}")[1]["nodes"]]


def test_overview_lists_relations_and_answerable_examples(client):
    overview = client.call("/graph")[1]
    assert (overview["name"], overview["num_nodes"], overview["num_edges"]) == ("films", 9, 7)
    assert overview["relations"]["items"][:2] == [{"name": "born in", "count": 3}, {"name": "directed by", "count": 2}]
    answers = {example["text"]: client.ask(**example["request"]) for example in overview["examples"]}
    assert len(answers) >= 3 and {answer["status"] for answer in answers.values()} == {"answered"}
    assert answers["Who is Jacques Demy coached by?"]["ids"] == ["aimee"]


def test_overview_of_labeled_graph_has_classifier_example(serving):
    graph = open_graph("generated:citations")
    with serving(graph) as client:
        overview = client.call("/graph")[1]
        answer = client.ask(**overview["examples"][0]["request"])
    assert {item["name"] for item in overview["classes"]["items"]} == {*graph.label_names} == {*answer["probabilities"]}
    assert answer["method"] == "classifier"


@pytest.mark.parametrize(
    ("text", "expected"),
    [("jacq", ["demy"]), ("VARDA", ["varda"]), ("<b>odd</b>", ["<b>odd</b>"]), ("Vagabont", ["vagabond"]), ("(*", [])],
)
def test_search_by_prefix_id_or_misspelling_finds_node(client, text, expected):
    assert search_ids(client, text) == expected


def test_neighbors_are_paged_without_held_out_links(serving):
    nodes = [{"id": number, "text": f"Stop {number}"} for number in range(12)]
    edges = [{"source": 0, "target": n, "split": "test" if n == 11 else "train"} for n in range(1, 12)]
    with serving(Graph.from_records(nodes, edges)) as client:
        pages = [client.call(f"/graph/neighbors?id=0&offset={offset}")[1] for offset in (0, 8)]
    assert [int(node["id"]) for page in pages for node in page["nodes"][1:]] == [*range(1, 11)]
    assert [(page["num_neighbors"], len(page["edges"])) for page in pages] == [(10, 8), (10, 2)]


def test_server_during_graph_update_drops_no_request(serving, films, script, tmp_path, caplog):
    films.save(directory := tmp_path / "films")
    question, gate = "Where was Jacques Demy born?", script(released=20)
    with serving(Graph.open(directory)) as client, ThreadPoolExecutor(4) as threads:
        stream = client.send("/ask", {"question": "Describe Nantes.", "stream": True, "graph": True}).getresponse()
        answers = threads.map(lambda _: client.ask(question=question)["answer"], range(20))
        edge = {"source": "demy", "target": "new", "text": "born in"}
        Graph.open(directory).update(nodes=[{"id": "new", "text": "Rochefort"}], edges=[edge], delete_nodes=["nantes"])
        gate.release(1000)
        assert client.ask(question=question)["answer"] == "Rochefort"
        assert set(answers) <= {"Nantes", "Rochefort"}
        assert json.loads(stream.read().split(b"data: ")[-1])["graph"]["nodes"][0]["id"] == "nantes"
        assert (client.call("/graph")[1]["num_nodes"], search_ids(client, "roche")) == (9, ["new"])

        (directory / "graph.json").write_text("{")
        assert [client.ask(question=question)["answer"] for _ in range(2)] == ["Rochefort"] * 2
        assert caplog.text.count("Still serving the previous version") == 1
