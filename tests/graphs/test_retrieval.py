import json
import multiprocessing
import os
import shutil

import networkx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gofa import GofaError
from gofa.graphs import Graph, Hidden, retrieval, search
from gofa.graphs.retrieval import retrieve
from gofa.graphs.search import TextIndex

HELD_OUT = Hidden(("val", "test"))


def build_text_graph(texts, pairs=(), held_out=(), **options):
    edges = [{"source": str(a), "target": str(b), "split": "train"} for a, b in pairs]
    edges += [{"source": str(a), "target": str(b), "split": "test"} for a, b in held_out]
    return Graph.from_records([{"id": str(node), "text": text} for node, text in enumerate(texts)], edges, **options)


def build_chain(length, **texts):
    words_by_node = {node: word for word, node in texts.items()}
    return build_text_graph(
        [words_by_node.get(node, "filler") for node in range(length)], [(n, n + 1) for n in range(length - 1)]
    )


@pytest.fixture
def builds(monkeypatch):
    directories, build = [], search._build_index
    monkeypatch.setattr(
        search, "_build_index", lambda graph, directory: (directories.append(directory), build(graph, directory))
    )
    return directories


@pytest.fixture
def directory(tmp_path):
    build_chain(50, comet=20).save(tmp_path / "graph")
    return tmp_path / "graph"


def test_retrieve_single_match_includes_neighbors():
    nodes = retrieve(build_chain(100, comet=50), "What is near the comets?", 5)
    assert nodes[0] == 50 and sorted(nodes) == [48, 49, 50, 51, 52]


def test_retrieve_two_matches_connects_path_within_budget():
    assert retrieve(build_chain(100, comet=50, glacier=56), "comet glacier", 14)[:7] == list(range(50, 57))
    assert sorted(retrieve(build_chain(100, comet=50, glacier=90), "comet glacier", 3)) == [49, 50, 51]


def test_retrieve_small_graph_returns_all_without_index(builds):
    assert retrieve(build_text_graph(["a", "b", "c"]), "nothing", 3) == [0, 1, 2] and not builds
    assert retrieve(build_text_graph(["a", "b", "c"]), "nothing", 2) == []
    with pytest.raises(GofaError, match="1 or more"):
        retrieve(build_text_graph(["a"]), "a", 0)


pairs = st.lists(st.tuples(st.integers(0, 19), st.integers(0, 19)), min_size=1, max_size=40)
words = st.sampled_from(["red", "red red", "red fox", "fox", "owl"])


@given(st.lists(words, min_size=19, max_size=19), pairs, pairs, st.integers(1, 19))
@pytest.mark.slow
def test_retrieve_random_graph_is_connected_and_ignores_hidden_edges(texts, links, held_out, budget):
    texts = ["fox", *texts]
    visible = [pair for pair in links if {*pair} not in map(set, held_out)]
    nodes = retrieve(build_text_graph(texts, links, held_out, directed=True), "red fox", budget, HELD_OUT)
    assert nodes == retrieve(build_text_graph(texts, visible), "red fox", budget)
    reference = networkx.Graph([*visible, *((node, node) for node in range(20))])
    assert all(networkx.is_connected(reference.subgraph(nodes[:size])) for size in range(1, len(nodes) + 1))
    assert len(nodes) == len({*nodes}) == min(budget, len(networkx.node_connected_component(reference, nodes[0])))


def test_page_rank_karate_club_matches_networkx():
    reference, weights = networkx.karate_club_graph(), {0: 0.75, 25: 0.25}
    view = retrieval._LocalView(build_text_graph(["x"] * 34, reference.edges), Hidden(), [], 64)
    ranks = retrieval._compute_page_rank(view, weights, 0.3, 10_000)
    exact = networkx.pagerank(reference, 0.7, weights, weight=None, tol=1e-9)
    assert {node: 0.3 * rank for node, rank in ranks.items()} == pytest.approx(exact, abs=2e-4)


def test_retrieve_hub_samples_neighbors_and_includes_hits():
    texts = ["comet harbour", *["filler"] * 5000]
    texts[1234] = "glacier and many other things"
    star = build_text_graph(texts, [(0, leaf) for leaf in range(1, 5001)])
    assert retrieve(star, "comet harbour glacier")[:2] == [0, 1234]
    assert len(retrieval._LocalView(star, Hidden(), [1234], 64).sample_adjacent(0)) <= 65
    assert len(retrieve(star, "comet", 500)) == 500


@pytest.mark.parametrize(
    ("question", "node"),
    [
        ('-comet AND text:( "', 0),
        ("NOT comet* \ud800", 0),
        ("What is the CAFE?", 1),
        ("cafe\u0301s", 1),
        ("東京はどこですか", 2),
        ("Где Москва?", 3),
        ("Who are The Who?", 4),
        ("Who is Doe?", 5),
    ],
)
def test_search_query_syntax_and_scripts_match_as_plain_text(question, node):
    graph = build_text_graph(["comet", "Café", "東京大学", "москва", "what the who is", "John Doe"])
    assert list(TextIndex.from_graph(graph).search(question, 5)) == [node]


def test_select_query_terms_long_question_keeps_rarest():
    common = " ".join(f"w{number}" for number in range(100))
    index = TextIndex.from_graph(build_text_graph([common, common, "zebra"]))
    terms = index.select_query_terms(f"{common} zebra unknown")
    assert len(terms) == search.MAX_QUERY_WORDS and terms[0] == "zebra"


def test_search_ties_across_segments_rank_by_node(monkeypatch):
    monkeypatch.setattr(search, "_BATCH_NODES", 10)
    index = TextIndex.from_graph(build_text_graph(["same words"] * 130))
    assert 1 < len(index.get_first_documents()) < 13
    assert list(index.search("same words", 125)) == list(range(125))


def test_text_index_moved_graph_is_not_rebuilt(directory, builds, tmp_path):
    assert retrieve(Graph.open(directory), "comet", 1) == [20]
    assert retrieve(Graph.open(directory.rename(tmp_path / "moved")), "comet", 1) == [20]
    assert len(builds) == 1 and json.loads((tmp_path / "moved/search/index/search.json").read_text())["format_version"]


def test_text_index_replaced_graph_serves_each_version(directory):
    old = Graph.open(directory)
    TextIndex.from_graph(Graph.open(directory))
    build_chain(50, comet=7).save(directory)
    assert retrieve(old, "comet", 1) == [20]
    assert retrieve(Graph.open(directory), "comet", 1) == [7]


def test_text_index_changed_graph_indexes_only_changed_texts(tmp_path, builds, monkeypatch):
    texts = {f"n{node}": f"word{node} common" for node in range(200)}
    indexed, write_documents = [], search._write_documents
    monkeypatch.setattr(
        search, "_write_documents", lambda *args: (indexed.append(len(args[2])), write_documents(*args))
    )
    for step in range(10):  # enough for tantivy to merge segments
        graph = Graph.from_records([{"id": key, "text": text} for key, text in texts.items()], out=tmp_path / "graph")
        index = TextIndex.from_graph(graph)
        for key in [*texts][:: len(texts) // 3]:
            assert graph.node_ids(index.search(texts[key].split()[0], 5)) == [key]
        assert sorted(index.search("common", 500)) == list(range(len(texts)))
        assert index.select_query_terms(f"word{step - 1} word{step}") == [f"word{step}"]
        del texts[f"n{step}"]
        texts[f"n{100 + step}"], texts[f"new{step}"] = f"changed{step} common", f"added{step} common"
    assert indexed == [200] + [2] * 9 and len(builds) == 1


@pytest.mark.parametrize("pattern", ["*.idx", "*.term", "meta.json", "search.json"])
@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: bytes(len(data))])
def test_text_index_corrupt_file_is_rebuilt(directory, builds, pattern, damage):
    TextIndex.from_graph(Graph.open(directory))
    (path,) = (directory / "search" / "index").glob(pattern)
    path.write_bytes(damage(path.read_bytes()))
    assert retrieve(Graph.open(directory), "comet", 1) == [20] and len(builds) == 2


def test_text_index_interrupted_build_leaves_nothing(directory, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(search, "write_header", interrupt)
    with pytest.raises(KeyboardInterrupt):
        TextIndex.from_graph(Graph.open(directory))
    assert [path.name for path in (directory / "search").iterdir() if path.name != "lock"] == []


def test_text_index_read_only_graph_uses_cache_or_temporary_directory(directory, builds, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(os, "access", lambda path, mode: path != directory)
    assert [retrieve(Graph.open(directory), "comet", 1) for _ in range(2)] == [[20], [20]]
    assert len(builds) == 1 and builds[0].is_relative_to(tmp_path / "cache")
    shutil.rmtree(tmp_path / "cache")
    monkeypatch.setattr(os, "access", lambda path, mode: False)
    assert retrieve(Graph.open(directory), "comet", 1) == [20]
    assert list(tmp_path.iterdir()) == [directory] and not (directory / "search").exists()


def test_text_index_concurrent_processes_build_once(directory, builds):
    context = multiprocessing.get_context("fork")
    barrier, results = context.Barrier(3), context.Queue()
    inherited = build_chain(50, comet=20)
    expected = retrieve(inherited, "comet filler")
    builds.clear()

    def run_worker():
        barrier.wait()
        results.put([retrieve(Graph.open(directory), "comet filler"), retrieve(inherited, "comet filler"), len(builds)])

    workers = [context.Process(target=run_worker, daemon=True) for _ in range(3)]
    for worker in workers:
        worker.start()
    opened, forked, counts = zip(*(results.get(timeout=60) for _ in workers), strict=True)
    assert opened == forked == (expected,) * 3 and np.sum(counts) == 1
