import json
import logging
import subprocess
import sys
import time
from dataclasses import asdict

import pyarrow as pa
import pytest

from gofa import progress
from gofa.data.source import Source
from gofa.graphs import Graph, build_graph
from gofa.graphs.building import builder
from gofa.tasks.mixture import Mixture


@pytest.fixture
def files(write):
    nodes = write("nodes.csv", "id,text,label,split\na,one two,x,train\nb,three four,y,train\nc,five,x,test\nd,,,\n")
    return ["--nodes", nodes, "--edges", write("edges.csv", "source,target\na,b\nb,c\nc,zzz\n")]


@pytest.fixture
def directory(gofa_command, files, tmp_path):
    gofa_command("prepare", *files, "--out", tmp_path / "graph", "--unknown-nodes", "drop")
    return tmp_path / "graph"


def test_show_prepared_graph_reports_statistics(gofa_command, directory):
    summary = json.loads(gofa_command("show", directory, "--json", "--check"))
    assert (summary["nodes"], summary["edges"], summary["labels"]) == (4, 2, {"x": 2, "y": 1})
    assert summary["degrees"] == {"min": 0, "median": 1, "mean": 1, "max": 2, "zero": 1}
    assert summary["text_lengths"] == {"min": 0, "median": 5.5, "mean": 5.25, "max": 10, "zero": 1}
    assert summary["splits"] == {"train": 2, "val": 0, "test": 1}
    assert "edges to unknown nodes: 1" in gofa_command("show", directory)


def test_prepare_unknown_node_fails_without_output(gofa_command, files, tmp_path):
    with pytest.raises(SystemExit, match=r"^error: .*edges.csv, row 4: target 'zzz' .*--unknown-nodes drop"):
        gofa_command("prepare", *files, "--out", tmp_path / "graph")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["edges.csv", "nodes.csv"]


def test_show_sample_equals_training_sample(gofa_command, directory):
    expected = Mixture([Source(str(directory), task="completion", hops=1)], seed=3).get_sample(5)
    arguments = ["show", directory, "--sample", "--seed", 3, "--index", 5, "task=completion", "hops=1"]
    assert json.loads(gofa_command(*arguments, "--json")) == json.loads(json.dumps(asdict(expected)))
    assert f"node 0: {expected.nodes[0]}\n" in gofa_command(*arguments)
    assert "(node)" in gofa_command("show", directory, "--sample")


def test_prepare_unknown_source_lists_data_sets(gofa_command, tmp_path):
    with pytest.raises(SystemExit, match=r"corra does not exist.*wn18rr"):
        gofa_command("prepare", "corra", "--out", tmp_path / "graph")


@pytest.mark.parametrize("is_new", [True, False])
def test_prepare_concurrent_file_in_output_is_preserved(gofa_command, files, directory, monkeypatch, is_new):
    out, write_adjacency = directory.with_name("new") if is_new else directory, builder.write_adjacency

    def save_notes_and_write(*arguments):
        out.mkdir(exist_ok=True)
        (out / "notes.txt").write_text("mine")
        return write_adjacency(*arguments)

    monkeypatch.setattr(builder, "write_adjacency", save_notes_and_write)
    gofa_command("prepare", *files, "--out", out, "--unknown-nodes", "add")
    assert ((out / "notes.txt").read_text(), Graph.open(out).num_nodes) == ("mine", 5)


@pytest.mark.slow
def test_prepare_after_kill_removes_partial_output(gofa_command, files, tmp_path):
    arguments = ["prepare", *map(str, files), "--out", str(tmp_path / "graph"), "--unknown-nodes", "add"]
    code = "import os, gofa.graphs.building.builder as b, gofa.cli.main as m\n"
    code += "b.write_adjacency = lambda *_: os._exit(9); m.main()"
    assert subprocess.run([sys.executable, "-c", code, *arguments], check=False).returncode == 9
    assert list(tmp_path.glob(".graph.partial-*"))
    gofa_command(*arguments)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["edges.csv", "graph", "nodes.csv"]


def test_prepare_into_working_directory_succeeds_if_empty(gofa_command, files, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match=r"holds edges\.csv.*such as prepared"):
        gofa_command("prepare", *files, "--out", ".")
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir("empty")
    for policy, count in (("drop", 4), ("add", 5)):
        gofa_command("prepare", *files, "--out", ".", "--unknown-nodes", policy)
        assert Graph.load(".").num_nodes == count


def test_build_graph_slow_source_logs_progress(monkeypatch, caplog):
    caplog.set_level(logging.INFO, "gofa")
    monkeypatch.setattr(progress, "DISPLAY_DELAY_SECONDS", 0.01)

    def iter_nodes():
        for _ in range(1000):
            if not any(message.startswith("Reading the nodes") for message in caplog.messages):
                time.sleep(0.01)
        yield pa.table({"id": ["a"]})

    build_graph(iter_nodes())
    assert caplog.messages[0].startswith("Reading the nodes: 0 nodes")


@pytest.mark.parametrize("labels", [("x|y", "x"), (0.5, 1)])
def test_node_task_set_and_number_labels_have_no_choices(labels):
    graph = Graph.from_records([{"id": n, "label": label, "split": "train"} for n, label in enumerate(labels)])
    (target,) = Mixture([Source(graph, task="node")]).get_sample(0).targets
    assert target.choices == () and target.label_query is not None
