import json

import networkx
import pytest

from gofa.errors import GofaError
from gofa.graphs import SPLITS, Graph
from gofa.ingestion.readers.chats import EDGE_TEXTS

GRAPHML = """<?xml version="1.0"?>{}
<graphml xmlns="http://graphml.graphdrawing.org/xmlns">
<key id="d0" for="node" attr.name="text"/><key id="d1" for="edge" attr.name="text"><default>near</default></key>
<graph edgedefault="directed">
<node id="a"><data key="d0">A &amp; B</data></node><node id="b"><data key="d0">B</data></node>
{}
</graph></graphml>"""
ORIGINAL = {
    "node": {"0": "Paris", "1": "France", "q": "Which country?"},
    "edge": [{"source": 0, "target": 1, "relation": {"content": "is in"}}],
    "question": ["q"],
    "complete": [0],
}


def make_chat(*messages, **fields):
    roles = {"u": "user", "a": "assistant", "s": "system", "t": "tool"}
    return {"messages": [{"role": roles[text[0]], "content": text} for text in messages], **fields}


def test_load_triples_directory_reads_splits_and_entity_texts(write, texts_of, edges_of):
    write("train.txt", "007\tlikes\t7\n")
    write("test.txt.gz", "7\thates\t007\n")
    graph = Graph.load(write("entity2text.txt", '007\t"Bond", a spy\n7\tseven\n').parent)
    assert texts_of(graph) == {"007": '"Bond", a spy', "7": "seven"}
    assert [graph.get_split_edges(split).tolist() for split in SPLITS] == [[0], [], [1]]
    assert {("007", "7", "likes"), ("7", "007", "The inverse relation of likes")} < edges_of(graph)


@pytest.mark.parametrize(
    "content",
    ["a\tr\tb\nb\tr\tc\n", "Head,Relation,Tail\na,r,b\nb,r,c", "tail;head;relation\nb;a;r\nc;b;r", "\na r b\nb r c\n"],
)
def test_load_triples_file_detects_layout(write, content, edges_of):
    assert edges_of(Graph.load(write("kg.txt", content), inverse=False)) == {("a", "b", "r"), ("b", "c", "r")}


def test_load_triples_ambiguous_header_raises(write):
    with pytest.raises(GofaError, match=r"'who', 'does', 'whom'.* --header or --no-header"):
        Graph.load(write("kg.csv", "who,does,whom\na,r,b\nb,r,c\n"))


def test_load_wn18rr_has_published_sizes(real_data):
    graph = Graph.load(real_data / "wn18rr")
    assert (graph.num_nodes, graph.num_relations) == (40943, 11)
    assert [len(graph.get_split_edges(split)) for split in SPLITS] == [86835, 3034, 3134]


def test_load_graphml_applies_defaults_and_mixed_directions(write, texts_of, edges_of):
    edges = (
        '<edge source="a" target="b"><data key="d1">cites</data></edge><edge source="a" target="b" directed="false"/>'
    )
    graph = Graph.load(write("g.graphml.gz", GRAPHML.format("", edges)))
    assert texts_of(graph) == {"a": "A & B", "b": "B"}
    assert edges_of(graph) == {("a", "b", "cites"), ("a", "b", "near"), ("b", "a", "near")}


@pytest.mark.parametrize(
    ("prologue", "body", "message"),
    [
        ("", '<edge source="a" target="c"/>', r"\(edges\), row 1: target 'c' is not among the nodes"),
        ("", '<node id="a"/>', r"\(nodes\), row 3: id 'a' is repeated"),
        ("", '<node id="c"><graph/></node>', "nested graphs"),
        ("", "<node", "not well-formed"),
        ("", "<hyperedge/>", "hyperedges"),
        ('<!DOCTYPE g [<!ENTITY x SYSTEM "secret.txt">]>', "&x;", "undefined entity"),
    ],
)
def test_load_graphml_invalid_file_raises(write, prologue, body, message):
    with pytest.raises(GofaError, match=message):
        Graph.load(write("g.graphml", GRAPHML.format(prologue, body)))


def test_load_networkx_files_equal_networkx_graph(write):
    graph = networkx.path_graph(4)
    networkx.set_node_attributes(graph, {node: {"text": f"t{node}", "label": node % 2} for node in graph})
    networkx.write_graphml(graph, graphml := write("g.graphml", ""))
    node_link = write("g.json", json.dumps(networkx.node_link_data(graph, edges="edges")))
    assert (
        Graph.load(graphml).fingerprint == Graph.load(node_link).fingerprint == Graph.from_networkx(graph).fingerprint
    )


def test_load_original_json_keeps_edges_and_questions(write, edges_of):
    graph = Graph.load(write("g.json", json.dumps(ORIGINAL, indent=2)))
    assert edges_of(graph) == {("0", "1", "is in")}
    assert graph.questions.select(["nodes", "question", "at_node"]).to_pylist() == [
        {"nodes": [2], "question": "Which country?", "at_node": True},
        {"nodes": [0], "question": "", "at_node": True},
    ]
    several = Graph.load(write("g.jsonl", [ORIGINAL, ORIGINAL]))
    assert edges_of(several) == {("1/0", "1/1", "is in"), ("2/0", "2/1", "is in")}
    assert several.questions["part"].to_pylist() == [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (json.dumps(ORIGINAL | {"question": [9]}), "question lists '9'"),
        (json.dumps(ORIGINAL | {"edge": [{"source": 0, "target": 5}]}), "row 1: target '5' is not among"),
        (json.dumps(ORIGINAL | {"edge": [7]}), "has no column 'source'"),
        ('{"node": {"0": "a", "0": "b"}, "edge": []}', "key '0' is repeated"),
    ],
)
def test_load_original_json_invalid_file_raises(write, content, message):
    with pytest.raises(GofaError, match=message):
        Graph.load(write("g.json", content))


def test_load_chats_keeps_answered_rounds_and_counts_others(write):
    logs = [
        make_chat("s1", "u1", "a1", "u2", "u3", "t1", "a2", "u4"),
        make_chat("u5"),
        make_chat("a3", "u6", "a4", id="x", split="test"),
    ]
    graph = Graph.load(write("chats.jsonl", logs))
    assert [graph.node_texts(graph.part(part).nodes) for part in range(graph.num_parts)] == [
        ["s1\n\nu1", "a1", "u2\n\nu3", "a2"],
        ["u6", "a4"],
    ]
    assert graph.part(0).edges == [(0, 1, EDGE_TEXTS[0]), (1, 2, EDGE_TEXTS[1]), (2, 3, EDGE_TEXTS[0])]
    assert (graph.kind, graph.get_part_id(1), 1 in graph.get_split_parts("test")) == ("chat", "x", True)
    assert graph.header.left_out == {
        "tool messages": 1,
        "unanswered messages at the end": 2,
        "conversations without an answer": 1,
        "assistant messages before the user's first": 1,
    }


def test_load_chats_duplicate_conversations_share_split(write):
    graph = Graph.load(write("chats.jsonl", [make_chat(f"u{n % 40}", f"a{n}") for n in range(80)]))
    for split in SPLITS:
        parts = graph.get_split_parts(split)
        assert len(parts) and parts[parts < 40].tolist() == (parts[parts >= 40] - 40).tolist()


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"messages": [{"role": "narrator", "content": "x"}]}, "row 2: .*narrator.* has no role"),
        ({"messages": "hello"}, "row 2: messages is 'hello'"),
        (make_chat("u", "a", id="x"), "row 2: id 'x/0' is repeated"),
    ],
)
def test_load_chats_invalid_record_raises(write, second, message):
    with pytest.raises(GofaError, match=message):
        Graph.load(write("chats.jsonl", [make_chat("u", "a", id="x"), second]))
