"""Finding files, substitutes, the cache, and pickles."""

import gzip
import os
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

from gofa.errors import GofaError
from gofa.graphs import SPLITS, Graph
from gofa.ingestion.published import cache
from gofa.ingestion.published.pickles import read_pt
from tests import miniatures


def test_load_offline_lists_urls_and_paths(miniature):
    directory = miniature("arxiv", {"arxiv.zip": None, "arxiv.json": None})
    with pytest.raises(GofaError, match="HF_HUB_OFFLINE") as raised:
        Graph.load("arxiv")
    assert str(raised.value).split("Save ")[1].split("; ") == [
        f"https://huggingface.co/datasets/WFRaain/TAG_datasets/blob/main/arxiv/arxiv.json as {directory}/arxiv.json",
        f"https://snap.stanford.edu/ogb/data/nodeproppred/arxiv.zip as {directory / 'arxiv.zip'}",
    ]


def test_load_invalid_name_or_root_raises(tmp_path):
    with pytest.raises(GofaError, match="published data sets: cora, pubmed"):
        Graph.load("kora")
    with pytest.raises(GofaError, match="is not a directory"):
        Graph.load("cora", root=tmp_path / "absent")
    with pytest.raises(GofaError, match=r"none is downloaded into a root.*Cora/cora\.pt as"):
        Graph.load("cora", root=tmp_path)


def test_load_substitutes_need_root_and_are_recorded(miniature, tmp_path, caplog, gofa_command):
    directory = miniature("fb15k237", {"train.txt": None, "fb15k237.json": None})
    with pytest.raises(GofaError, match=r"FB15K237/train\.txt as"):
        Graph.load("fb15k237")
    for _ in ("converted", "cached"):
        caplog.clear()
        graph = Graph.load("fb15k237", root=directory)
        assert "valid.txt is the training graph" in caplog.text
        assert "named by their raw strings" in caplog.text
    assert [len(graph.get_split_edges(split)) for split in SPLITS] == [40, 0, 40]
    assert graph.get_relation(0).name == "thing part of, whole kind 3"
    gofa_command("prepare", "fb15k237", "--root", directory, "--out", tmp_path / "out")
    assert Graph.load(tmp_path / "out").notes == graph.notes
    assert "substitute for train.txt" in gofa_command("show", tmp_path / "out")
    with pytest.raises(GofaError, match=r"FB15K237/train\.txt as"):
        Graph.load("fb15k237")
    miniature("fb15k237")
    assert not Graph.load("fb15k237", root=directory).notes


def test_load_labels_without_train_file_raises(miniature):
    with pytest.raises(GofaError, match=r"in the order of train\.txt"):
        Graph.load("fb15k237", root=miniature("fb15k237", {"train.txt": None}))


def test_load_missing_shard_raises(miniature):
    directory = miniature("ultrachat200k", {"train_sft-00001-of-00002-0123abcd.parquet": None})
    with pytest.raises(GofaError, match="lacks files"):
        Graph.load("ultrachat200k", root=directory)


@pytest.mark.parametrize("name", ["cora", "arxiv", "wn18rr", "ultrachat200k"])
def test_load_gzipped_files_give_same_graph(miniature, tmp_path, name):
    plain = Graph.load(name, root=miniature(name))
    files = {f"{path.name}.gz": gzip.compress(path.read_bytes()) for path in miniature(name).iterdir()}
    root = miniatures.write_files(tmp_path / "zipped [1]", files)
    assert Graph.load(name, root=root).fingerprint == plain.fingerprint
    assert {path.name for path in root.iterdir()} == set(files)


@pytest.mark.parametrize("name", ["arxiv", "wikikg90m"])
def test_load_extracted_archives_give_same_graph(miniature, name):
    directory = miniature(name)
    packed = Graph.load(name).fingerprint
    for path in directory.glob("*.zip"):
        with zipfile.ZipFile(path) as archive:
            archive.extractall(directory)
        path.unlink()
    assert Graph.load(name).fingerprint == packed


def test_load_changed_raw_file_invalidates_cache(miniature):
    words = miniature("wn18rr") / "entity2text.txt"
    header = Graph.load("wn18rr").directory / "graph.json"
    first = header.stat().st_mtime_ns
    assert (Graph.load("wn18rr").directory / "graph.json").stat().st_mtime_ns == first
    before = words.stat()
    words.write_text(words.read_text().replace("word 0", "term 0"))
    os.utime(words, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "term 0" in Graph.load("wn18rr").node_texts([0])[0]
    next(header.parent.glob("*/node_text_bytes.bin")).write_bytes(b"damaged")
    assert "term 0" in Graph.load("wn18rr").node_texts([0])[0]


def test_cache_stamp_covers_converters_readers_and_builder(monkeypatch):
    paths, read_bytes = [], Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda path: paths.append(path.name) or read_bytes(path))
    cache._compute_stamp({})
    assert {"networks.py", "text_files.py", "builder.py", "storage.py"} <= set(paths)


def test_read_pt_callable_is_not_executed(tmp_path):
    class Payload:
        def __reduce__(self):
            return subprocess.call, (["touch", str(tmp_path / "ran")],)

    torch.save({"y": Payload()}, tmp_path / "data.pt")
    with pytest.raises(GofaError, match=r"\.call, which is not data; no code in it was run"):
        read_pt(tmp_path / "data.pt")
    assert not (tmp_path / "ran").exists()


def test_read_pt_numpy_values_are_decoded(tmp_path):
    values = {
        "columns": np.asfortranarray(np.arange(6, dtype=">i4").reshape(2, 3)),
        "words": np.array(["a", "bc"], object),
        "scalars": [np.str_("é"), np.int64(7)],
    }
    torch.save(values, tmp_path / "data.pt")
    allowed = set(torch.serialization.get_safe_globals())
    decoded = read_pt(tmp_path / "data.pt")
    assert decoded["columns"].tolist() == [[0, 1, 2], [3, 4, 5]]
    assert (decoded["words"].tolist(), decoded["scalars"]) == (["a", "bc"], ["é", 7])
    assert set(torch.serialization.get_safe_globals()) == allowed
