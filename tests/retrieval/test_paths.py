"""Names, walks and the search for paths, none of which depends on trained weights."""

import numpy as np
import pytest

from gofa.embeddings.encoders import TINY_ENCODER
from gofa.graphs import Graph, Hidden, steps
from gofa.graphs.steps import RelationWalker
from gofa.graphs.text import extract_name
from gofa.retrieval import names
from gofa.retrieval.english import verbalize_edge
from gofa.retrieval.entity_linking import find_mentions
from gofa.retrieval.interpretation import Reading
from gofa.retrieval.names import NameIndex
from gofa.retrieval.paths import Gap
from gofa.retrieval.retriever import Retriever

RETRIEVER = Retriever(TINY_ENCODER, 64)
TEXTS = {
    "q1": "Marie Curie",
    "q2": "São Paulo, a city in Brazil",
    "q3": "Spider-Man",
    "q4": "C++",
    "q5": "C",
    "q6": "Mercury, the planet nearest the sun",
    "q7": "Mercury, a liquid metal",
    "q8": "Adams",
    "q9": "Adam",
    "q10": "Albert Einstein",
    "q11": "The Beatles",
    "q12": "Henry VIII of England",
    "q13": "England",
    "q14": "東京",
    "http://example.org/resource/Ada_Lovelace": "A mathematician",
    "1970": "An old order",
}


@pytest.fixture(scope="module")
def named():
    return Graph.from_records([{"id": key, "text": text} for key, text in TEXTS.items()])


def find_mentioned_ids(graph, question):
    return [graph.node_ids(mention.nodes) for mention in find_mentions(RETRIEVER.parse_question(graph, question))]


@pytest.mark.parametrize(
    ("question", "node"),
    [
        ("Where was MARIE CURIE born?", "q1"),
        ("where was marie_curie born", "q1"),
        ("Where was Curie born?", "q1"),
        ("Where was Marie Curei born?", "q1"),
        ("Where is sao paulo?", "q2"),
        ("Who drew Spiderman?", "q3"),
        ("Who designed C++?", "q4"),
        ("Who designed C?", "q5"),
        ("How heavy is the metal mercury?", "q7"),
        ("Who is Adam's father?", "q9"),
        ("Who managed Beatles?", "q11"),
        ("who married henry viii of england ?", "q12"),
        ("東京の人口は", "q14"),
        ("Who taught Ada Lovelace?", "http://example.org/resource/Ada_Lovelace"),
        ("Who placed node 1970?", "1970"),
        ("Who knows q10?", "q10"),
    ],
)
def test_find_mentions_spelling_variant_links_node(named, question, node):
    assert find_mentioned_ids(named, question) == [[node]]


@pytest.mark.parametrize(
    "question", ["Where did Albert Zweistein live?", "who married henry_ix_of_england ?", "What happened in 1970?", "?"]
)
def test_find_mentions_similar_name_links_nothing(named, question):
    assert find_mentioned_ids(named, question) == []


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("John F. Kennedy. A president", "John F. Kennedy"),
        ("St. Louis (Missouri)", "St. Louis"),
        ("Entity in a graph. Entity name: Waco, Entity description: a city", "Waco"),
        ("Oslo is the capital of Norway", "Oslo"),
        ("Smith, John", "Smith, John"),
        ("Mission: Mars", "Mission: Mars"),
        ("Paris, the capital of France", "Paris"),
        ("Nora Quill. Job title: Buyer", "Nora Quill"),
        ("Nora Quill\nTitle: Buyer", "Nora Quill"),
        ("Harbor Deli, Contact name: Ann Pike", "Harbor Deli"),
        ("Job title: Buyer. Name: Nora Quill", "Nora Quill"),
        ("Academic paper. Title: Fast joins. Abstract: We join.", "Fast joins"),
        ("", ""),
    ],
)
def test_extract_name_returns_text_prefix(text, name):
    assert extract_name(text) == name


def test_name_index_corrupt_file_is_rebuilt(named, tmp_path, monkeypatch):
    monkeypatch.setattr(names, "_MIN_STORED_NODES", 1)
    named.save(tmp_path / "graph")
    for _ in range(2):
        assert NameIndex(Graph.open(tmp_path / "graph")).find(["nobody", "mercury"]) == {1: [5, 6]}
        (tmp_path / "graph/search/names/hashes.npy").write_bytes(b"")


@pytest.mark.parametrize(
    ("text", "sentence"),
    [
        ("place_of_birth", "The place of birth of A is B."),
        ("hasAuthor", "The author of A is B."),
        ("capital of", "The capital of B is A."),
        ("WORKS_FOR", "A works for B."),
        ("located in", "A is located in B."),
        ("born in", "A was born in B."),
        ("is a", "A is a B."),
        ("wrote", "A wrote B."),
        ("transferred money to", "A transferred money to B."),
        ("member of", "A is a member of B."),
        ("is CFO of", "The CFO of B is A."),
        ("has apples", "A has apples B."),
        ("They met in 1990.", "A → B: They met in 1990."),
    ],
)
def test_verbalize_edge_returns_sentence(text, sentence):
    assert verbalize_edge("A", text, "B") == sentence


def build_random_graph(rng, directed):
    pairs = {(min(pair), max(pair)) for pair in rng.integers(20, size=(70, 2)).tolist() if pair[0] != pair[1]}
    rows = [(*rng.permutation(pair).tolist(), rng.choice(["likes", "owns", "near"])) for pair in sorted(pairs)]
    rows = [(*row, rng.choice(["train", "train", "test"])) for row in rows]
    edges = [{"source": f"n{a}", "target": f"n{b}", "text": text, "split": split} for a, b, text, split in rows]
    nodes = [{"id": f"n{node}", "text": f"thing{node}"} for node in range(20)]
    return Graph.from_records(nodes, edges, directed=directed), rows


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("hub_links", [3, 1024])
def test_walker_follows_visible_edges_as_written(seed, hub_links, monkeypatch):
    monkeypatch.setattr(steps, "_MIN_HUB_DEGREE", hub_links)
    rng = np.random.default_rng(seed)
    graph, rows = build_random_graph(rng, directed=seed % 2 == 0)
    cut = next(row[:2] for row in rows if row[3] == "train")
    walker, nodes = RelationWalker(graph, Hidden(("test",), (cut,))), np.union1d(rng.integers(20, size=4), cut)
    groups = walker.get_steps(nodes)
    for step in range(2 * graph.num_relations):
        visible = [r for r in rows if r[2] == graph.get_relation(step >> 1).text and r[3] == "train" and r[:2] != cut]
        expected = sorted({row[1 - step % 2] for row in visible if row[step % 2] in nodes})
        assert walker.follow_steps(nodes, (step,)).tolist() == expected
        assert sorted({node for piece in groups.get(step, ()) for node in piece.tolist()}) == expected


@pytest.mark.parametrize("seed", range(3))
def test_find_paths_ends_equal_full_walk(seed):
    graph, _ = build_random_graph(np.random.default_rng(seed), directed=True)
    interpreter = RETRIEVER.build_selector(
        graph, "what likes what thing1 owns and is near thing2", (), Hidden()
    ).interpreter
    paths = interpreter.paths
    assert {bool(path.gap) for path in paths} == {False, True}
    assert {len(path.steps) for path in paths} == {1, 2, 3}
    assert any(path.constraint for path in paths)
    for path in paths:
        ends = interpreter.follow_reading(Reading(path, 0, 0.0))[-1].tolist()
        assert ends == (path.ends.tolist() if path.gap is Gap.NONE else [])
