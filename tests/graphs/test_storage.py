import json
import pickle
import subprocess
import sys
from dataclasses import asdict

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gofa.errors import GofaError
from gofa.files import write_header
from gofa.graphs import SPLITS, Graph, build_graph, storage, strings


def build_ring(size=50, text="text", **options):
    nodes = [{"id": f"n{node}", "text": f"{text} {node}", "label": "ab"[node % 2]} for node in range(size)]
    edges = [{"source": f"n{node}", "target": f"n{(node + 1) % size}"} for node in range(size)]
    return Graph.from_records(nodes, edges, questions=[{"nodes": ["n1"], "question": "Why?"}], **options)


@pytest.fixture
def directory(tmp_path):
    return build_ring(out=tmp_path / "graph").directory


@given(st.lists(st.text(st.characters(codec="utf-8"), min_size=1), min_size=1, unique=True))
def test_node_ids_arbitrary_strings_round_trip(ids):
    graph = Graph.from_records([{"id": node_id, "text": node_id[::-1]} for node_id in ids])
    assert graph.node_ids(range(len(ids))) == ids
    assert graph.node_texts(graph.node_indices(ids[::-1])) == [node_id[::-1] for node_id in ids[::-1]]
    with pytest.raises(GofaError, match="has no node"):
        graph.node_indices([max(ids, key=len) + "\0"])


def test_node_indices_hash_collisions_stay_distinct(monkeypatch):
    monkeypatch.setattr(strings, "hash_strings", lambda values: np.zeros(len(values), np.uint64))
    assert build_ring(8).node_indices(["n5", "n0", "n7"]).tolist() == [5, 0, 7]
    with pytest.raises(GofaError, match="same hash"):
        build_ring(40)


def test_default_splits_growing_graph_are_stable():
    small, large = build_ring(30), build_ring(4000)
    assert small.get_split_nodes("val").tolist() == [node for node in large.get_split_nodes("val") if node < 30]
    assert [len(large.get_split_nodes(split)) / 4000 for split in SPLITS] == pytest.approx([0.8, 0.1, 0.1], abs=0.02)
    assert [len(large.get_split_edges(split)) / 4000 for split in SPLITS] == pytest.approx([0.85, 0.05, 0.1], abs=0.02)
    flipped = Graph.from_records(
        [], [{"source": f"n{n + 1}", "target": f"n{n}"} for n in range(3999)], unknown_nodes="add"
    )
    assert flipped.get_split_edges("test").tolist() == [edge for edge in large.get_split_edges("test") if edge < 3999]


def test_hash_strings_known_input_matches_format():
    def mix(value):
        value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        value = (value ^ value >> 27) * 0x94D049BB133111EB % 2**64
        return value ^ value >> 31

    data = "paper-é-17".encode()
    words = [int.from_bytes(data[at : at + 8], "little") + (at + 1) * 0x9E3779B97F4A7C15 for at in (0, 8)]
    expected = mix((sum(mix(word % 2**64) for word in words) + len(data)) % 2**64)
    assert strings.hash_strings(pa.array(["x", data.decode()], strings.STRING)[1:]).tolist() == [expected]


def test_build_graph_indices_and_extra_tables_are_resolved():
    graph = build_graph(
        pa.table({"id": ["a", "b", "c"], "label": [1, -1, 0], "part": [1, 0, 1]}),
        iter([pa.record_batch({"source": [0], "target": [2], "relation": [1]})]),
        relations=pa.table({"text": ["x", "y"], "inverse_text": [None, "back"], "name": ["X", "Y"]}),
        labels=pa.table({"name": ["z", "k"], "description": ["last", None]}),
        parts=pa.table({"id": ["p", "q"], "split": ["train", "test"]}),
        questions=pa.table({"part": ["q"], "question": ["What?"]}),
        directed=True,
    )
    assert (graph.label_names, graph.label_descriptions, graph.labels.tolist()) == (
        ["z", "k"],
        ["last", ""],
        [1, -1, 0],
    )
    assert graph.relations == [("x", None, "X", ""), ("y", "back", "Y", "")]
    assert (graph.part(1).nodes.tolist(), graph.part(1).edges) == ([0, 2], [(0, 1, "y"), (1, 0, "back")])
    assert graph.get_split_nodes("test").tolist() == [0, 2]
    assert graph.questions.select(["part", "split"]).to_pylist() == [{"part": 1, "split": "test"}]


def test_graph_saved_and_pickled_is_unchanged(tmp_path):
    graph = build_ring(5000)
    graph.save(tmp_path / "saved")
    opened = Graph.load(tmp_path / "saved")
    assert len(pickle.dumps(opened)) < 500
    for copy in (pickle.loads(pickle.dumps(graph)), pickle.loads(pickle.dumps(opened))):
        assert (copy.fingerprint, copy.node_texts([4999]), copy.get_edge(7)) == (
            graph.fingerprint,
            ["text 4999"],
            (7, 8, 0),
        )
    pickled = pickle.dumps(opened)
    build_ring(5000, text="other").save(tmp_path / "saved")
    with pytest.raises(GofaError, match="replaced by another graph"):
        pickle.loads(pickled)


def test_build_graph_foreign_file_prevents_replacement(directory):
    fingerprint = Graph.load(directory).fingerprint
    with pytest.raises(GofaError, match="repeated"):
        Graph.from_records([{"id": 1}, {"id": 1}], out=directory)
    (directory / "notes.txt").write_text("mine")
    with pytest.raises(GofaError, match=r"holds notes\.txt"):
        build_ring(3, out=directory)
    assert Graph.load(directory).fingerprint == fingerprint
    assert list(directory.parent.iterdir()) == [directory]


def test_build_graph_search_directory_is_accepted_only_beside_graph(directory, tmp_path):
    for parent in (directory, tmp_path / "mine"):
        (parent / storage.SEARCH_DIRECTORY).mkdir(parents=True)
    assert build_ring(3, out=directory).num_nodes == 3 and (directory / storage.SEARCH_DIRECTORY).exists()
    with pytest.raises(GofaError, match="holds search"):
        build_ring(3, out=tmp_path / "mine")


@pytest.mark.parametrize("corruption", ["cut", "flip", "delete", "pickle"])
def test_open_corrupt_file_raises(directory, corruption):
    for path in [path for path in directory.rglob("*.*") if path.stat().st_size]:
        original = path.read_bytes()
        corrupted = {
            "cut": original[:-2],
            "flip": bytes([original[0] ^ 1]) + original[1:],
            "pickle": pickle.dumps(print),
        }
        path.unlink() if corruption == "delete" else path.write_bytes(corrupted[corruption])
        with pytest.raises(GofaError, match=path.name):
            Graph.load(directory)
        path.write_bytes(original)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 99}, "version 99"),
        ({"directed": True}, "was changed"),
        ({"files": []}, "fields"),
        ({"files": {}}, "files"),
        ({"array_directory": "../other"}, "array_directory"),
    ],
)
def test_open_edited_header_raises(directory, change, message):
    path = directory / storage.HEADER_FILE
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(GofaError, match=message):
        Graph.load(directory)


@pytest.mark.parametrize("value", [2**30, -(2**30)])
@pytest.mark.parametrize(
    "name", ["adjacency_nodes", "adjacency_relations", "node_id_ends", "node_id_order", "questions"]
)
@pytest.mark.parametrize("checked_bytes", [1 << 20, 16])
def test_graph_forged_values_raise(directory, monkeypatch, checked_bytes, name, value):
    monkeypatch.setattr(storage, "_CHECKED_BYTES", checked_bytes)
    monkeypatch.setattr(storage, "_END_BYTES", 8)
    directory = build_ring(out=directory).directory
    graph = Graph.load(directory)
    forged = (value + 1 + np.arange(len(graph.arrays[name]))).astype(storage.ARRAYS[name])
    forged.tofile(storage.get_array_path(arrays := directory / graph.header.array_directory, name))
    write_header(directory / "graph.json", 3, asdict(storage.record_digests(arrays, graph.header)))
    with pytest.raises(GofaError, match="damaged"):
        graph = Graph.load(directory)
        graph.sample_subgraph(graph.node_indices(["n3"]), np.random.default_rng(0))
        len(graph.questions)


def test_open_check_all_detects_corruption_in_large_file(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "_CHECKED_BYTES", 64)
    monkeypatch.setattr(storage, "_END_BYTES", 16)
    (path,) = build_ring(out=tmp_path / "graph").directory.glob("*/node_text_bytes.bin")
    path.write_bytes(path.read_bytes().replace(b"text 25", b"\xffext 25"))
    with pytest.raises(GofaError, match="damaged"):
        Graph.open(tmp_path / "graph").node_texts([25])
    with pytest.raises(GofaError, match=path.name):
        Graph.open(tmp_path / "graph", check_all=True)


@pytest.mark.slow
def test_load_prepared_graph_imports_no_heavy_library(directory):
    code = "import sys, gofa; gofa.Graph.load(sys.argv[1]).get_subgraph([0, 1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, directory], text=True).split()
    assert "gofa.graphs" in modules and not {"torch", "datasets", "duckdb", "pydantic", "networkx"} & {*modules}


@given(
    st.lists(st.tuples(*[st.sampled_from("abc")] * 2, st.sampled_from("xy"), st.sampled_from(SPLITS))), st.booleans()
)
def test_build_graph_duplicate_edges_keep_most_held_out_split(edges, directed):
    best_rows = {}
    for row, (source, target, text, split) in enumerate(edges):
        key = ((source, target) if directed else frozenset((source, target)), text)
        best_rows[key] = max(best_rows.get(key, (-1,)), (SPLITS.index(split), -row))
    records = [dict(zip(("source", "target", "text", "split"), edge, strict=True)) for edge in edges]
    graph = Graph.from_records([{"id": name} for name in "abc"], records, directed=directed)
    stored_edges = [
        (*graph.node_ids([source, target]), graph.relations[relation].text, SPLITS[graph.edge_splits[edge]])
        for edge, (source, target, relation) in enumerate(map(graph.get_edge, range(graph.num_edges)))
    ]
    assert stored_edges == [edges[row] for row in sorted(-row for _, row in best_rows.values())]
    assert sum(graph.header.left_out.values()) == len(edges) - len(best_rows)
    assert graph.get_split_edges("test").tolist() == [
        edge for edge, fields in enumerate(stored_edges) if fields[3] == "test"
    ]


def test_open_version_2_derives_names_and_saves_as_version_3(directory):
    graph = Graph.open(directory)
    fields = json.loads((directory / "graph.json").read_text()) | {"format_version": 2}
    for path in (directory / fields["array_directory"]).iterdir():
        path.unlink() if "node_name" in path.name else path.rename(directory / path.name)
    (directory / fields["array_directory"]).rmdir()
    fields["files"] = {name: entry for name, entry in fields["files"].items() if "node_name" not in name}
    for name in ("has_display_names", "array_directory", "update_defaults", "ancestors", "last_update"):
        del fields[name]
    (directory / "graph.json").write_text(json.dumps(fields))
    for _ in ("version 2", "version 3"):
        opened = Graph.load(directory)
        assert (opened.fingerprint, opened.node_names([7, 3])) == (graph.fingerprint, ["text 7", "text 3"])
        assert opened.get_node_table("").equals(graph.get_node_table("")) and opened.node_properties([0]) == [{}]
        opened.save(directory)
    assert sorted(path.name[:7] for path in directory.iterdir()) == ["arrays-", "graph.j"]


def test_open_version_replaced_meanwhile_returns_new_version(directory, monkeypatch):
    previous, open_arrays = Graph.open(directory), storage._open_arrays

    def replace_then_open(*arguments):
        monkeypatch.setattr(storage, "_open_arrays", open_arrays)
        build_ring(3, out=directory)
        return open_arrays(*arguments)

    assert previous.open_latest() is previous
    monkeypatch.setattr(storage, "_open_arrays", replace_then_open)
    assert Graph.open(directory).num_nodes == previous.open_latest().num_nodes == 3
    assert previous.node_texts([49]) == ["text 49"]
