"""The files of `gofa predict` and `gofa embed`."""

import csv
import errno
import json
import subprocess

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gofa import Gofa, Graph
from gofa.inference import batch_jobs, writers
from gofa.inference.writers import escape_formula, unescape_formula
from tests.shops import TRADES
from tests.training.runs import CPU_ENVIRONMENT, build_command


def read_json_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def read_csv_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_predict_command_all_formats_hold_same_rows(fitted, gofa_command, tmp_path):
    for name in ("p.csv", "p.jsonl", "p.PARQUET"):
        summary = json.loads(gofa_command("predict", *fitted.paths, "--out", tmp_path / name, "--json"))
        assert summary["rows"] == 40
    assert len([*tmp_path.iterdir()]) == 3
    rows = fitted.model.predict(fitted.graph)
    assert read_json_lines(tmp_path / "p.jsonl") == rows
    assert pq.read_table(tmp_path / "p.PARQUET").to_pylist(maps_as_pydicts="strict") == rows
    for cells, row in zip(read_csv_rows(tmp_path / "p.csv"), rows, strict=True):
        assert (cells["id"], cells["prediction"]) == (row["id"], row["prediction"])
        assert {trade: float(cells[f"probability: {trade}"]) for trade in TRADES} == row["probabilities"]
        assert cells["evidence"].split(" | ") == row["evidence"]


def test_predict_csv_escapes_formula_ids(fitted, gofa_command, tmp_path):
    ids = ["=1+1", "@SUM(A1)", "-2+3", "+x", "-5", "007", 'a;"b",c', "é"]
    Graph.from_records([{"id": name, "text": "bread"} for name in ids]).save(tmp_path / "graph")
    for name in ("p.csv", "p.jsonl"):
        gofa_command("predict", fitted.paths[0], tmp_path / "graph", "--out", tmp_path / name)
    assert [row["id"] for row in read_csv_rows(tmp_path / "p.csv")] == [*(f"'{name}" for name in ids[:4]), *ids[4:]]
    assert [row["id"] for row in read_json_lines(tmp_path / "p.jsonl")] == ids


@given(st.text("=+-@ \t\r\na1."))
def test_escape_formula_leaves_only_numbers_unescaped(text):
    cell = escape_formula(text)
    assert cell in (text, f"'{text}") and unescape_formula(cell) == text
    if cell.lstrip()[:1] in [*"=+-@"]:
        float(cell)


def test_predict_interrupted_job_resumes_only_with_same_settings(fitted, gofa_command, tmp_path, monkeypatch):
    monkeypatch.setattr(batch_jobs, "CLASSIFIER_CHUNK_SIZE", 16)
    sizes, rows = [], batch_jobs.LabelJob.compute_rows

    def interrupt_second_chunk(job, items):
        sizes.append(len(items))
        if len(sizes) == 2:
            raise KeyboardInterrupt
        return rows(job, items)

    monkeypatch.setattr(batch_jobs.LabelJob, "compute_rows", interrupt_second_chunk)
    arguments = ("predict", *fitted.paths, "--out", tmp_path / "p.jsonl")
    with pytest.raises(SystemExit):
        gofa_command(*arguments)
    assert [path.name for path in tmp_path.iterdir()] == ["p.jsonl.partial"]
    with pytest.raises(SystemExit, match="unfinished work with another seed"):
        gofa_command(*arguments, "--seed", 1)
    gofa_command(*arguments)
    assert sizes == [16, 16, 16, 8]
    assert read_json_lines(tmp_path / "p.jsonl") == fitted.model.predict(fitted.graph)


def test_predict_existing_output_is_not_overwritten(fitted, gofa_command, tmp_path):
    (out := tmp_path / "p.csv").write_text("mine")
    with pytest.raises(SystemExit, match="exists already"):
        gofa_command("predict", "no-such-model", fitted.paths[1], "--out", out)
    with pytest.raises(SystemExit, match="must end in"):
        gofa_command("embed", "no-such-model", fitted.paths[1], "--out", tmp_path / "p.xlsx")
    (tmp_path / "p.csv.partial" / "notes").mkdir(parents=True)
    with pytest.raises(SystemExit, match="not a job directory"):
        gofa_command("predict", *fitted.paths, "--out", out, "--overwrite")
    assert out.read_text() == "mine"
    (tmp_path / "p.csv.partial" / "notes").rmdir()
    gofa_command("predict", *fitted.paths, "--out", out, "--overwrite")
    assert len(read_csv_rows(out)) == 40


def test_embed_command_equals_python_call(fitted, gofa_command, tmp_path):
    for name in ("v.csv", "v.parquet"):
        gofa_command("embed", *fitted.paths, "--nodes", "s9,s3", "--hops", 2, "--out", tmp_path / name)
    vectors = fitted.model.embed(fitted.graph, ["s9", "s3"], hops=2).tolist()
    assert pq.read_table(tmp_path / "v.parquet").to_pydict() == {"id": ["s9", "s3"], "vector": vectors}
    assert [
        [float(row[f"v{n}"]) for n in range(len(vectors[0]))] for row in read_csv_rows(tmp_path / "v.csv")
    ] == vectors


def test_embed_sentence_vectors_cluster_by_class(fitted, gofa_command, tmp_path):
    gofa_command("embed", *fitted.paths, "--out", tmp_path / "v.jsonl")
    rows = read_json_lines(tmp_path / "v.jsonl")
    vectors = np.array([row["vector"] for row in rows])
    nearest = (vectors @ vectors.T - 2 * np.eye(240)).argmax(axis=1)
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1, abs=1e-5)
    assert (
        np.mean([fitted.truth[row["id"]] == fitted.truth[f"s{n}"] for row, n in zip(rows, nearest, strict=True)]) > 0.85
    )


@pytest.mark.slow
def test_predict_two_ranks_equal_one_rank(fitted, tmp_path):
    arguments = (*fitted.paths, "--links-of", "unlabelled", "--top", 1, "--out", tmp_path / "p.jsonl", "--json")
    done = subprocess.run(
        build_command("ddp", *arguments, script="predict"), env=CPU_ENVIRONMENT, capture_output=True, timeout=300
    )
    assert done.returncode == 0, done.stderr.decode()
    assert json.loads(done.stdout)["rows"] == 40
    expected = fitted.model.predict(fitted.graph, links_of="unlabelled", top=1)
    assert read_json_lines(tmp_path / "p.jsonl") == [
        row | {"probability": pytest.approx(row["probability"])} for row in expected
    ]


def test_predict_edited_input_recomputes_only_changed_chunks(fitted, gofa_command, tmp_path, monkeypatch):
    monkeypatch.setattr(batch_jobs, "CLASSIFIER_CHUNK_SIZE", 2)
    computed, compute_rows = [], batch_jobs.LabelJob.compute_rows

    def fail_on_node_5(job, items):
        if 5 in (nodes := items["node"].to_pylist()):
            raise KeyboardInterrupt
        computed.extend(nodes)
        return compute_rows(job, items)

    monkeypatch.setattr(batch_jobs.LabelJob, "compute_rows", fail_on_node_5)
    arguments = ("predict", *fitted.paths, "--out", tmp_path / "p.jsonl", "--nodes")
    with pytest.raises(SystemExit):
        gofa_command(*arguments, "s0,s1,s2,s3,s4,s5")
    gofa_command(*arguments, "s0,s1,s2,s3,s4,s6")
    assert computed == [0, 1, 2, 3, 4, 6]
    assert [row["id"] for row in read_json_lines(tmp_path / "p.jsonl")] == [f"s{node}" for node in computed]


def test_predict_output_in_or_over_input_is_refused(gofa_command, write, tmp_path):
    nodes, questions = write("graph/nodes.csv", "id,text\na,bread\n"), write("q.csv", "question\nWhy?\n")
    card, link = write("graph/card.yaml", "nodes: nodes.csv\n"), tmp_path / "link.csv"
    link.symlink_to(questions)
    for arguments, message in [
        (("predict", nodes.parent, "--out", nodes.parent / "labels.csv"), "inside the input directory"),
        (("embed", nodes.parent, "--out", nodes.parent / "sub" / "v.csv"), "inside the input directory"),
        (("predict", nodes, "--out", nodes, "--overwrite"), "is an input"),
        (("predict", card, "--out", nodes, "--overwrite"), "is an input"),
        (("predict", nodes, "--questions", questions, "--out", link, "--overwrite"), "is an input"),
        (("embed", nodes, "--nodes", questions, "--out", questions, "--overwrite"), "is an input"),
        (("eval", nodes.parent, "--out", nodes.parent / "scores"), "inside the input directory"),
    ]:
        with pytest.raises(SystemExit, match=message):
            gofa_command(arguments[0], "no-such-model", *arguments[1:])
    assert sorted(path.name for path in nodes.parent.iterdir()) == ["card.yaml", "nodes.csv"]


def test_predict_csv_output_is_valid_input(fitted, gofa_command, tmp_path):
    ids = ["@alice", "=1+1", "'quoted", "'@bob", "-5"]
    Graph.from_records([{"id": name, "text": "bread"} for name in ids]).save(tmp_path / "graph")
    arguments = ("predict", fitted.paths[0], tmp_path / "graph")
    gofa_command(*arguments, "--out", tmp_path / "first.csv")
    assert [row["id"] for row in fitted.model.predict(tmp_path / "graph", tmp_path / "first.csv")] == ids
    (tmp_path / "pairs.csv").write_text("source,target\n@alice,=1+1\n")
    gofa_command(*arguments, "--pairs", tmp_path / "pairs.csv", "--out", tmp_path / "links.csv")
    (row,) = fitted.model.predict(tmp_path / "graph", pairs=tmp_path / "links.csv")
    assert (row["source"], row["target"]) == ("@alice", "=1+1")


def test_predict_failed_write_names_output_and_keeps_chunks(fitted, gofa_command, tmp_path, monkeypatch):
    def fill_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(writers, "_write_csv", fill_disk)
    with pytest.raises(SystemExit, match=r"cannot write .*p\.csv.*No space left on device"):
        gofa_command("predict", *fitted.paths, "--nodes", "s0", "--out", tmp_path / "p.csv")
    assert len([*tmp_path.glob("p.csv.partial/*/*.arrow")]) == 1


def test_commands_without_decoder_load_no_backbone(fitted, gofa_command, tmp_path, monkeypatch):
    expected = fitted.model.ask(fitted.graph, about="s0")
    monkeypatch.setattr(Gofa, "from_pretrained", lambda *_, **__: pytest.fail("the backbone was loaded"))
    assert gofa_command("ask", *fitted.paths, "--about", "s0") == f"{expected}\n"
    gofa_command("predict", *fitted.paths, "--nodes", "s0", "--out", tmp_path / "p.jsonl")
    assert [(row["prediction"], row["method"]) for row in read_json_lines(tmp_path / "p.jsonl")] == [
        (expected, "classifier")
    ]
    summary = json.loads(gofa_command("embed", *fitted.paths, "--nodes", "s0", "--out", tmp_path / "v.jsonl", "--json"))
    assert summary["vectors"] == "sentence"
