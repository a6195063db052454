import json
import multiprocessing
import os
import pathlib
import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import numpy as np
import pytest

from gofa.data.source import Source
from gofa.embeddings.encoders import TINY_ENCODER, get_sentence_encoder
from gofa.embeddings.vectors import GraphVectors
from gofa.errors import GofaError
from gofa.evaluation.recipe import EvalRecipe, EvalSource
from gofa.evaluation.sets import open_sets
from gofa.graphs import SPLITS, Graph, Hidden, storage
from gofa.graphs.retrieval import retrieve
from gofa.graphs.updating import adjacency, edges
from gofa.provenance.record import append_run
from gofa.tasks.mixture import Mixture


def describe_graph(graph):
    """All content by id, so that the order of nodes, edges and relations does not matter."""
    nodes, edges = range(graph.num_nodes), range(graph.num_edges)
    ids = graph.node_ids(nodes)
    assert graph.node_indices(ids).tolist() == list(nodes)
    for code, split in enumerate(SPLITS):
        assert graph.get_split_nodes(split).tolist() == np.flatnonzero(graph.node_splits == code).tolist()
        assert graph.get_split_edges(split).tolist() == np.flatnonzero(graph.edge_splits == code).tolist()
    columns = (graph.node_texts, graph.node_names, graph.node_properties, graph.label_sets, graph.label_numbers)
    types = [["", *graph.type_names][code + 1] for code in graph.node_types(nodes)]
    rows = zip(*(get_column(nodes) for get_column in columns), types, graph.node_splits.tolist(), strict=True)

    def describe_edge(source, target, relation):
        ends = [ids[source], ids[target]]
        return (*(ends if graph.directed else sorted(ends)), graph.get_relation(relation))

    return {
        "nodes": {node_id: repr(row) for node_id, row in zip(ids, rows, strict=True)},
        "edges": sorted(
            repr((describe_edge(*graph.get_edge(edge)), graph.edge_splits[edge], properties))
            for edge, properties in zip(edges, graph.edge_properties(edges), strict=True)
        ),
        "adjacency": [
            sorted(describe_edge(*edge) for edge in graph.get_induced_edges(nodes, Hidden(SPLITS[start:])))
            for start in (1, 2, 3)
        ],
        "links": {(ids[a], ids[b]) for a in nodes for b in nodes if graph.has_edge(a, b, Hidden(["test"]))},
        "header": [graph.header.degrees, graph.header.text_lengths, graph.label_names, sorted(graph.type_names)],
        "relations": sorted(graph.relations),
    }


class Tables:
    """A reference implementation of updates, on dicts."""

    def __init__(self, seed):
        self.rng, self.nodes, self.edges = np.random.default_rng(seed), {}, {}
        self.directed, self.has_splits, self.has_nodes = bool(seed & 1), bool(seed & 2), seed % 5 > 0
        self.label_kind, self.labels = [
            ("class", ["a", "b", "c", ""]),
            ("set", ["a|c", "b", ""]),
            ("number", ["1.5", ""]),
        ][seed % 3]

    def choose(self, values):
        return values[self.rng.integers(len(values))]

    def get_key(self, source, target, text):
        return (*((source, target) if self.directed else sorted((source, target))), text)

    def upsert(self, table, key, row):
        if self.has_splits:
            row["split"] = self.choose(SPLITS)
        table[key] = row | {
            name: table[key][name] for name in ("split", "source", "target") if name in table.get(key, ())
        }
        return row

    def draw_update(self, size):
        changes = {"nodes": [], "edges": [], "delete_nodes": [], "delete_edges": []}
        ids = [f"n{number}" for number in range(12)]
        for node_id in self.rng.choice(ids[1:], self.rng.integers(3), replace=False).tolist():
            changes["delete_nodes"].append(node_id)
            self.nodes.pop(node_id, None)
            self.edges = {key: row for key, row in self.edges.items() if node_id not in key}
        for key in [key for key in self.edges if self.rng.random() < 0.2 and key[:2] != ("n0", "n0")]:
            text = self.choose([key[2], key[2], ""])
            changes["delete_edges"].append({"source": key[0], "target": key[1], "text": text})
            self.edges = {
                other: row for other, row in self.edges.items() if other != key and (text or other[:2] != key[:2])
            }
        for node_id in dict.fromkeys(["n0", *(self.choose(ids) for _ in range(size))]) if self.has_nodes else ():
            row = {"id": node_id, "text": f"Text {self.rng.integers(99)}. More", "type": self.choose("xyz")}
            row |= {"label": self.choose(self.labels), "raw-property:size": self.choose(["", "1", "20"])}
            changes["nodes"].append(self.upsert(self.nodes, node_id, row))
        ends = list(self.nodes) or ids
        triples = [
            ("n0", "n0", "r"),
            *((self.choose(ends), self.choose(ends), self.choose("rstuv")) for _ in range(2 * size)),
        ]
        for key, (source, target, text) in {self.get_key(*triple): triple for triple in triples}.items():
            row = {"source": source, "target": target, "text": text, "raw-property:weight": self.choose("12")}
            changes["edges"].append(self.upsert(self.edges, key, row))
        return changes

    def prepare(self, **options):
        options |= {"directed": self.directed, "inverse": self.directed, "label_kind": self.label_kind}
        return Graph.from_records(self.nodes.values(), self.edges.values(), unknown_nodes="add", **options)


@pytest.mark.parametrize("seed", range(15))
def test_update_random_sequence_equals_preparing_final_tables(seed, monkeypatch):
    for module in (adjacency, edges) if seed % 4 else ():
        monkeypatch.setattr(module, "CHUNK_SIZE", 2 * seed)
    tables = Tables(seed)
    tables.draw_update(10)
    graph = tables.prepare()
    for size in (3, 0, 6, 1):
        graph = graph.update(**tables.draw_update(size))
        assert describe_graph(graph) == describe_graph(tables.prepare())


@pytest.fixture
def prepare(tmp_path, gofa_command, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: gofa_command("prepare", *arguments, "--out", "graph")


@pytest.fixture
def update(gofa_command):
    return lambda *arguments: json.loads(gofa_command("update", "graph", *arguments, "--json"))


@pytest.fixture
def papers(prepare, write):
    write(
        "nodes.csv", "key,title,year,label\n" + "".join(f"p{n},Paper {n},{1990 + n},{'ab'[n % 2]}\n" for n in range(40))
    )
    write("edges.csv", "source,target\n" + "".join(f"p{n},p{n + 1}\n" for n in range(39)))
    prepare(
        "--nodes",
        "nodes.csv",
        "--edges",
        "edges.csv",
        "--id-column",
        "key",
        "--text",
        "{title}!",
        "--properties",
        "year",
    )
    return Graph.open("graph")


def test_update_command_reuses_options_and_equals_preparing_again(papers, update, write, prepare):
    nodes, edges = "p40,Zebras,2030,c\n", "p40,p0\n"
    write("new.csv", "key,title,year,label\n" + nodes), write("links.csv", "source,target\n" + edges)
    report = update("--nodes", "new.csv", "--edges", "links.csv")
    assert (report["nodes added"], report["edges added"], report["nodes"]) == (1, 1, 41)
    graph = papers.open_latest()
    assert graph.node_texts([40]) == ["Zebras!"] and graph.node_properties([40]) == [{"title": "Zebras", "year": 2030}]
    assert graph.has_version(papers.fingerprint) and not papers.has_version(graph.fingerprint)
    assert (
        update("--edges", "links.csv")["fingerprint"]
        == update("--nodes", "new.csv")["fingerprint"]
        == graph.fingerprint
    )
    for name, rows in (("nodes.csv", nodes), ("edges.csv", edges)):
        write(name, pathlib.Path(name).read_text() + rows)
    prepare(
        "--nodes",
        "nodes.csv",
        "--edges",
        "edges.csv",
        "--id-column",
        "key",
        "--text",
        "{title}!",
        "--properties",
        "year",
    )
    assert Graph.open("graph").fingerprint == graph.fingerprint


def test_update_absent_columns_and_splits_keep_their_values(papers, update, write):
    split = SPLITS[(papers.node_splits[3] + 1) % 3]
    report = update(
        "--nodes", write("new.csv", f"id,text,split\np3,Renamed,{split}\n"), "--id-column", "id", "--text", "text"
    )
    graph = papers.open_latest()
    assert (graph.node_texts([3]), graph.node_properties([3])[0]["year"], graph.labels[3]) == (["Renamed"], 1993, 1)
    assert (graph.node_splits == papers.node_splits).all()
    assert report["new splits of existing nodes, which were ignored"] == 1


def test_update_empty_tables_change_nothing(papers, update, write):
    files = ("--nodes", write("new.csv", "key,title\n"), "--delete-nodes", write("old.txt", ""))
    assert update(*files)["fingerprint"] == papers.fingerprint


def test_update_deletions_are_counted_also_if_not_found(papers, update, write):
    write("old.txt", "p5\nnobody\n"), write("cut.csv", "source,target\np1,p0\np0,p9\n")
    report = update("--delete-nodes", "old.txt", "--delete-edges", "cut.csv")
    del report["fingerprint"]
    not_found = {f"{kind} to delete that were not found": 1 for kind in ("nodes", "edges")}
    assert report == {"nodes deleted": 1, "edges deleted": 3, "nodes": 39, "edges": 36, **not_found}
    assert papers.node_ids([5]) == ["p5"] and papers.open_latest().node_ids([5]) == ["p6"]


def test_update_embeds_and_finds_only_new_text(papers, monkeypatch):
    encoder, encoded = get_sentence_encoder(TINY_ENCODER), []
    GraphVectors.from_graph(papers, encoder).embed_nodes(range(40)), retrieve(papers, "paper", 2)
    graph = papers.update(
        nodes=[{"id": "z", "text": "Zebra"}], edges=[{"source": "z", "target": "p7"}], delete_nodes=["p0"]
    )
    expected, encode = encoder.encode(graph.node_texts(range(40))), encoder.encode
    monkeypatch.setattr(encoder, "encode", lambda texts, **options: encoded.extend(texts) or encode(texts, **options))
    assert GraphVectors.from_graph(graph, encoder).embed_nodes(range(40)) == pytest.approx(expected, abs=1e-3)
    assert encoded == ["Zebra"] and graph.node_ids(retrieve(graph, "zebras", 2)) == ["z", "p7"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({}, "nothing to update"),
        ({"nodes": [{"id": "a"}], "unknown_nodes": "skip"}, "unknown_nodes is 'skip'"),
        (
            {"edges": [{"source": "p1", "target": "p2"}, {"source": "p1", "target": "P3"}]},
            "row 2: target 'P3' is not in",
        ),
        ({"edges": [{"source": "p1", "target": "p2"}], "delete_nodes": ["p2"]}, "target 'p2' is not in the graph"),
        ({"nodes": [{"id": "a"}, {"id": "a"}]}, "row 2: id 'a' is repeated"),
        ({"nodes": [{"id": "a", "label": "A"}]}, "differ only in how they are typed"),
        ({"nodes": [{"id": "a"}], "directed": True}, "prepared with directed=False"),
        ({"delete_nodes": [f"p{n}" for n in range(40)]}, "delete every node"),
        ({"source": "graph"}, "prepared graph|no nodes or edges"),
    ],
)
def test_update_invalid_input_raises_and_changes_nothing(papers, changes, message):
    entries = sorted(os.listdir("graph"))  # noqa: PTH208
    with pytest.raises(GofaError, match=message):
        papers.update(**changes)
    assert papers.open_latest() is papers and sorted(os.listdir("graph")) == entries  # noqa: PTH208


def test_update_triples_creates_and_removes_nodes(prepare, update, write, edges_of):
    prepare(write("facts.csv", "head,relation,tail\nAda,knows,Bo\nBo,lives in,Oslo\n"))
    (
        write("new.csv", 'head,relation,tail\nBo,born in,"Lima, Peru"\n'),
        write("old.csv", "head,relation,tail\nBo,lives in,Oslo\n"),
    )
    update("new.csv", "--delete-edges", "old.csv")
    graph = Graph.open("graph")
    assert graph.node_names(range(graph.num_nodes)) == ["Ada", "Bo", "Lima, Peru"]
    assert ("Lima, Peru", "Bo", "The inverse relation of born in") in edges_of(graph) and graph.num_relations == 2


def test_update_typed_graph_prefixes_ids(prepare, update, write):
    write("films.csv", "id,text\n1,Dune\n"), write("seen.csv", "viewer,film\n1,1\n")
    ends = ("--source-column", "viewer", "--target-column", "film", "--source-type", "viewer", "--target-type", "film")
    prepare("--nodes", "films.csv", "--node-type", "film", "--edges", "seen.csv", *ends)
    update("--nodes", write("new.csv", "id,text\n2,Alien\n"))
    update("--edges", write("more.csv", "viewer,film\n2,2\n"))
    graph = Graph.open("graph")
    assert graph.node_ids(range(4)) == ["film/1", "viewer/1", "film/2", "viewer/2"] and graph.get_edge(1)[:2] == (3, 2)
    with pytest.raises(SystemExit, match="row 2: target 'film/3' is not in the graph"):
        update("--edges", write("more.csv", "viewer,film\n2,3\n"))
    assert update("--delete-nodes", write("old.csv", "id\n2\n"))["nodes"] == 2


def test_update_database_equals_preparing_it_again(prepare, update, write):
    def execute(script):
        connection = sqlite3.connect("shop.sqlite")
        connection.executescript(script)
        connection.close()

    execute("""
        CREATE TABLE person (id INTEGER PRIMARY KEY, name TEXT);
        CREATE TABLE good (id INTEGER PRIMARY KEY, name TEXT, price REAL);
        CREATE TABLE bought (person INTEGER REFERENCES person, good INTEGER REFERENCES good, amount INTEGER);
        INSERT INTO person VALUES (1, 'Ada'); INSERT INTO good VALUES (1, 'Tea', 2.5);
        INSERT INTO bought VALUES (1, 1, 3), (1, 1, 3);
    """)
    prepare("shop.sqlite")
    execute(
        "INSERT INTO person VALUES (2, 'Bo'); UPDATE good SET price = 4;INSERT INTO bought VALUES (2, 1, 7), (1, 1, 1);"
    )
    update("shop.sqlite")
    assert describe_graph(Graph.open("graph")) == describe_graph(Graph.load("shop.sqlite"))
    update("--nodes", write("prices.csv", "id,name,price\n1,Tea,5\n"), "--node-type", "good")
    assert Graph.open("graph").get_node_table("good")["price"].to_pylist() == [5.0]


def test_update_training_record_still_finds_leak(papers):
    records = [append_run([], Mixture([Source(papers, "node", split=split)]), "finetune") for split in ("all", "train")]
    graph = papers.update(nodes=[{"id": f"p{n}", "text": f"Rewritten {n}"} for n in range(40)], delete_nodes=["p0"])
    recipe = EvalRecipe([EvalSource(graph, "node")])
    with pytest.raises(GofaError, match="had split: all"):
        open_sets(recipe, records[0])
    assert len(open_sets(recipe, records[1])) == 1


def test_update_stored_questions_follow_their_nodes():
    questions = [{"nodes": [name], "question": f"Why {name}?"} for name in "ac"]
    graph = Graph.from_records([{"id": name} for name in "abc"], questions=questions).update(delete_nodes=["a"])
    assert graph.questions.select(["nodes", "question"]).to_pylist() == [{"nodes": [1], "question": "Why c?"}]


def test_update_concurrent_writers_and_readers_lose_nothing(papers):
    def add_node(number):
        papers.update(nodes=[{"id": f"new{number}"}], edges=[{"source": f"new{number}", "target": "p0"}])
        graph = Graph.open("graph", check_all=True)
        return graph.num_nodes - graph.num_edges

    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(add_node, range(6))) == {1}
    assert papers.open_latest().num_nodes == 46


def kill_update_at(graph, step):
    """Send SIGKILL before the `step`-th of the calls that write, commit or clean up."""
    steps = count()

    def wrap(function):
        def kill_or_call(*arguments, **options):
            if next(steps) == step:
                os.kill(os.getpid(), signal.SIGKILL)
            return function(*arguments, **options)

        return kill_or_call

    for owner, name in [(storage, "record_digests"), (storage, "write_header"), (pathlib.Path, "replace")]:
        setattr(owner, name, wrap(getattr(owner, name)))
    commit_version = wrap(storage._commit_version)

    def commit_with_kills(*arguments):
        storage.fsync_path, os.unlink = wrap(storage.fsync_path), wrap(os.unlink)
        commit_version(*arguments)

    storage._commit_version = commit_with_kills
    graph.update(nodes=[{"id": f"new{step}"}], edges=[{"source": f"new{step}", "target": "p0"}])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork")
def test_update_killed_leaves_old_or_new_graph(papers):
    expected, num_committed = papers, 0
    for step in range(1, 12):
        process = multiprocessing.get_context("fork").Process(target=kill_update_at, args=(papers, step))
        process.start(), process.join()
        assert process.exitcode == -signal.SIGKILL
        graph = Graph.open("graph", check_all=True)
        if graph.fingerprint != expected.fingerprint:
            changes = {"nodes": [{"id": f"new{step}"}], "edges": [{"source": f"new{step}", "target": "p0"}]}
            expected, num_committed = Graph(expected.header, expected.arrays).update(**changes), num_committed + 1
        assert graph.fingerprint == expected.fingerprint
    assert 0 < num_committed < 11
    papers.update(delete_nodes=["p1"])
    assert len(list(papers.directory.iterdir())) == 2
