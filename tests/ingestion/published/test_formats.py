"""Each data set's texts, edges, labels and splits, on its miniature."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gofa.errors import GofaError
from gofa.graphs import SPLITS, Graph
from gofa.ingestion.published import NAMES, large
from gofa.ingestion.published.cache import DATA_SETS
from gofa.ingestion.published.parsing import build_undirected_edges, read_table
from tests import miniatures
from tests.miniatures import LINKS, NODES, TRIPLES, build_split_masks

PAIRS = {frozenset(pair) for pair in LINKS.T.tolist()}


def get_node_text(graph, node_id):
    return graph.node_texts(graph.node_indices([node_id]))[0]


def get_edges_between(graph, *node_ids):
    subgraph = graph.get_subgraph(graph.node_indices(node_ids))
    ids = graph.node_ids(subgraph.nodes)
    return {(ids[source], ids[target], text) for source, target, text in subgraph.edges}


@pytest.mark.slow
def test_load_every_name_works_offline(data_directory):
    assert set(NAMES) == set(DATA_SETS)
    miniatures.write_miniatures(data_directory)
    for name in NAMES:
        graph = Graph.load(name)
        assert (graph.name, list(graph.notes)) == (name, [])
        members = graph.get_split_parts if graph.num_parts else graph.get_split_edges
        assert [len(members(split)) > 0 for split in SPLITS] == [True, True, name != "wikikg90m"]


@pytest.mark.parametrize(
    ("name", "text", "edge", "label", "num_classes"),
    [
        (
            "cora",
            "Academic paper with title and abstract: Title 8 : We study topic 1 in depth.",
            "Connected papers are cited together by other papers.",
            ("Topic 1", "is about Topic 1."),
            7,
        ),
        (
            "pubmed",
            "Academic paper with title and abstract: Title 8 : We study topic 2 in depth.",
            "Connected papers are cited together by other papers.",
            ("Type 2", "is about Type 2."),
            3,
        ),
        (
            "arxiv",
            'Academic paper. Title: title 8. Abstract: "Topic 8" is what we study.',
            "The connected two papers have a citation relationship.",
            ("Area 8", "is about Area 8."),
            40,
        ),
        (
            "wikics",
            "Wikipedia entry. Entry name: Page_8. Entry content: a page on field 8",
            "Page link between two Wikipedia entries.",
            ("field 8", "is about field 8."),
            10,
        ),
        (
            "products",
            'Product from Amazon platform with title and content: Title: Item 8. Content: A 5" thing,\nof kind 8',
            "Connected two products are purchased together.",
            ("Aisle 8", "is about Aisle 8."),
            45,
        ),
    ],
)
def test_network_miniature_has_expected_texts_labels_and_splits(miniature, name, text, edge, label, num_classes):
    miniature(name)
    graph = Graph.load(name)
    assert get_node_text(graph, "8") == text
    assert get_edges_between(graph, "8", "9") == {("8", "9", edge), ("9", "8", edge)}
    assert (graph.label_names[graph.labels[8]], graph.label_descriptions[graph.labels[8]]) == label
    assert len(graph.label_names) == num_classes
    assert graph.num_edges == len(PAIRS)
    assert {frozenset(graph.get_edge(number)[:2]) for number in range(graph.num_edges)} == PAIRS
    for split, mask in build_split_masks().items():
        assert graph.get_split_nodes(split).tolist() == NODES[mask].tolist()


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), min_size=1))
def test_build_undirected_edges_keeps_each_pair_once(pairs):
    edges = build_undirected_edges(*zip(*pairs, strict=True), 10, "linked")["edges"]
    stored = list(zip(edges["source"].to_pylist(), edges["target"].to_pylist(), strict=True))
    assert stored == sorted({tuple(sorted(pair)) for pair in pairs})


def test_products_nameless_classes_are_unlabeled(miniature):
    miniature("products", miniatures.generate_products(has_rows=False))
    graph = Graph.load("products")
    names = [graph.label_names[label] if label >= 0 else None for label in graph.labels[:47]]
    assert names == [None if number in (24, 46) else f"Aisle {number}" for number in range(47)]
    assert graph.header.left_out == {"labels of classes without a name": 4}
    assert "Title: missing. Content:" in get_node_text(graph, "0")
    assert {frozenset(graph.get_edge(number)[:2]) for number in range(graph.num_edges)} == PAIRS


def test_fb15k237_missing_description_keeps_name(miniature):
    miniature("fb15k237")
    graph = Graph.load("fb15k237")
    start = (
        "Entity in the knowledge graph. Entity name: Thing {0}, Entity alternatives: T{0}, No. {0}. Entity description:"
    )
    assert get_node_text(graph, "/m/01") == start.format(1) + "the thing numbered 1"
    assert get_node_text(graph, "/m/00") == start.format(0) + "Missing."
    assert get_node_text(graph, "/m/099") == "entity names: Unknown"
    assert get_edges_between(graph, "/m/01", "/m/02") == {
        ("/m/01", "/m/02", "Relation from source entity to target entity: kind 2"),
        ("/m/02", "/m/01", "The inverse relation of kind 2"),
    }


def test_wn18rr_edges_run_from_tail_to_head(miniature):
    miniature("wn18rr")
    graph = Graph.load("wn18rr")
    assert get_node_text(graph, "00000001") == (
        'English word and its description. Word name: word 1. Word description: a sense, number 1; "an example".'
    )
    assert get_edges_between(graph, "00000001", "00000002") == {
        ("00000002", "00000001", "Relation from source word to target word: kind 2"),
        ("00000001", "00000002", "Relation from source word to target word: The inverse relation of kind 2"),
    }
    for split, mask in build_split_masks(len(TRIPLES)).items():
        edges = map(graph.get_edge, graph.get_split_edges(split))
        triples = [(head, graph.get_relation(kind).name, tail) for tail, head, kind in edges]
        assert triples == [(head, f"kind {kind}", tail) for head, kind, tail in np.array(TRIPLES)[mask]]


def test_wn18rr_raw_label_names_match_by_name(miniature):
    miniature("wn18rr", {"wn18rr.json": miniatures.format_label_file(f"_kind_{kind}" for kind in reversed(range(12)))})
    graph = Graph.load("wn18rr")
    assert graph.get_relation(graph.get_edge(0)[2])[2:] == ("_kind_0", "is about _kind_0.")


def test_wn18rr_duplicate_relation_names_stay_distinct(miniature):
    miniature("wn18rr", {"wn18rr.json": miniatures.format_label_file(["same", "same", *"abcdefghij"])})
    names = [relation.name for relation in Graph.load("wn18rr").relations]
    assert names[:3] == ["same (_kind_0)", "same (_kind_1)", "a"]


def test_expla_graph_miniature_has_expected_question(miniature):
    miniature("expla_graph")
    graph = Graph.load("expla_graph")
    part = graph.part(3)
    assert graph.node_texts(part.nodes) == [f"Common sense concept: {c}" for c in ("idea 3", "change", "loss", "plan")]
    relations = [(0, 1, "causes"), (0, 3, "is a"), (1, 2, "is a")]
    assert part.edges == [(source, target, f"Common sense relation: {name}") for source, target, name in relations]
    question = graph.questions.to_pylist()[3]
    assert question["question"] == (
        'Argument 1: Idea 3 is good.\nArgument 2: Idea 3 is "harmful".\n'
        "Do argument 1 and argument 2 support or counter each other? Please only answer support or counter."
    )
    assert [question[key] for key in ("part", "answer", "label", "split")] == [3, "counter.", "counter", "val"]


def test_scene_graph_miniature_splits_by_image(miniature):
    miniature("scene_graph")
    graph = Graph.load("scene_graph")
    assert graph.node_texts(graph.get_part_nodes(4)) == [
        "Object in an image. Name: cup; attribute: red, small; (x,y,w,h): (104, 1, 17, 167)",
        "Object in an image. Name: desk; (x,y,w,h): (0, 9, 300, 2004)",
    ]
    assert graph.part(4).edges == [(0, 1, f"Relation between two objects: {name}") for name in ("near", "on")]
    assert graph.part(0).edges == []
    questions = [(row["label"], row["answer"], row["split"]) for row in graph.questions.to_pylist() if row["part"] == 4]
    assert questions == [("cup", "The cup is red.", "test"), ("yes", "Yes, there is a desk.", "test")]
    assert graph.header.left_out == {"images without questions": 1}


def test_wiki_graph_unknown_entities_are_counted(miniature):
    graphs = json.loads(miniatures.generate_wiki_graph()["wikiGraph.json"])
    graphs[1]["entities"] = {}
    miniature("wiki_graph", {"wikiGraph.json": json.dumps(graphs)})
    graph = Graph.load("wiki_graph")
    assert get_node_text(graph, "2/0") == "This node describes Place 2-0. It is a small town."
    assert get_edges_between(graph, "2/0", "2/1") == {
        ("2/0", "2/1", "The source node borders target node. Specifically, a road of 2 miles joins them."),
        ("2/1", "2/0", "The target node borders source node. Specifically, a road of 2 miles joins them."),
    }
    assert graph.header.left_out == {"graphs without nodes": 1, "edges to unknown nodes": 5}


def test_ultrachat_all_shards_are_read(miniature):
    miniature("ultrachat200k")
    graph = Graph.load("ultrachat200k")
    assert (graph.kind, graph.num_parts) == ("chat", 40)
    assert graph.node_texts(graph.get_part_nodes(20))[:3] == ["What is 1 plus 0?", "It is 1.", "What is 1 plus 1?"]


def test_mag240m_subset_keeps_split_papers_and_neighbors(miniature):
    miniature("mag240m")
    graph = Graph.load("mag240m")
    assert graph.node_ids(range(graph.num_nodes)) == [str(paper) for paper in sorted([*2 * NODES, 1, 5])]
    assert get_node_text(graph, "8") == "Academic paper with title and abstract: Title 8. On paper 8, briefly."
    assert get_node_text(graph, "0") == "Academic paper with title and abstract: Title 0. missing"
    assert graph.labels[graph.node_indices(["8", "1", "5"])].tolist() == [4, -1, -1]
    edge = "Connected two papers have a citation relationship."
    assert get_edges_between(graph, "0", "1") == {("0", "1", edge), ("1", "0", edge)}
    assert graph.num_edges == len(PAIRS) + 1
    for split, mask in build_split_masks().items():
        assert graph.node_ids(graph.get_split_nodes(split)) == [str(paper) for paper in 2 * NODES[mask]]


def test_wikikg90m_miniature_has_expected_texts(miniature):
    miniature("wikikg90m")
    graph = Graph.load("wikikg90m")
    start = "Entity in the knowledge graph. Entity name: "
    assert get_node_text(graph, "1") == start + "Thing 1. Entity description: thing, number 1"
    assert get_node_text(graph, "0") == start + "Thing 0. Entity description: missing"
    details = "Relation title: kind 2. Relation description: the two are of kind 2"
    assert get_edges_between(graph, "1", "2") == {
        ("1", "2", f"Relation from source entity to target entity. {details}"),
        ("2", "1", f"Relation from target entity to source entity. {details}"),
    }
    assert graph.get_relation(2)[2:] == ("kind 2", "the two are of kind 2")
    assert [graph.get_edge(number) for number in graph.get_split_edges("val")] == [
        (h, t, r) for h, r, t in TRIPLES[3::5]
    ]


@pytest.mark.parametrize("name", ["mag240m", "wikikg90m"])
def test_large_graph_small_chunks_keep_fingerprint(miniature, monkeypatch, name):
    miniature(name)
    expected = Graph.load(name).fingerprint
    miniature(name)
    monkeypatch.setattr(large, "CHUNK_ROWS", 7)

    def row_by_row(*arguments):
        return (table.slice(row, 1) for table in read_table(*arguments) for row in range(len(table)))

    monkeypatch.setattr(large.parsing, "read_table", row_by_row)
    assert Graph.load(name).fingerprint == expected


@pytest.mark.parametrize(
    ("name", "file", "change", "message"),
    [
        ("cora", "cora_node.json", lambda _: miniatures.format_numbered_labels("T", 6), "6 is not an index below 6"),
        (
            "cora",
            "cora.pt",
            lambda _: miniatures.serialize_pt({"y": 1}),
            "cora.pt is not in the published format.*raw_texts",
        ),
        ("pubmed", "pubmed.json", lambda text: text.replace("Type 1", "One"), "pubmed.json.*no 'type 1'"),
        (
            "arxiv",
            "titleabs.tsv",
            lambda text: text.replace("\n9000\t", "\n1\t"),
            "lacks 1 of the papers, such as 9000",
        ),
        ("arxiv", "arxiv.zip", lambda _: miniatures.build_zip({"a": ""}), "does not hold arxiv/raw/edge.csv.gz"),
        ("wn18rr", "wn18rr.json", lambda _: miniatures.format_numbered_labels("T", 11), "has 11 relations.* 12"),
        ("wn18rr", "test.txt", lambda text: text + "00000001\t_kind_1\n", "test.txt, row 41"),
        ("wn18rr", "test.txt", lambda text: text.replace("000000", ""), "no head in .*test.txt has a text"),
        ("expla_graph", "train_dev.tsv", lambda text: text.replace("; plan)", ")", 1), "row 2: .* is not .head"),
        ("scene_graph", "questions.csv", lambda text: text + "7,Why?,so,So.\n", "image '7', which is not in"),
        ("scene_graph", "questions.csv", lambda text: text + "2000,,so,So.\n", "row 82: question is empty"),
        ("wiki_graph", "wikiGraph.json", lambda text: text.replace("desc", "about"), "wikiGraph.json.*no 'desc'"),
    ],
)
def test_load_invalid_contents_names_file(miniature, name, file, change, message):
    miniature(name, {file: change(miniatures.GENERATORS[name]()[file])})
    with pytest.raises(GofaError, match=message):
        Graph.load(name)


@pytest.mark.parametrize("name", NAMES)
def test_load_truncated_file_names_file(miniature, name):
    """Plain text is left out: it may end anywhere."""
    for file, content in miniatures.GENERATORS[name]().items():
        if not file.endswith((".txt", ".tsv", ".csv")):
            miniature(name, {file: content[: len(content) // 2]})
            with pytest.raises(GofaError, match=file):
                Graph.load(name)
