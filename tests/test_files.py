import subprocess
import sys
from pathlib import Path

import pytest

from gofa import GofaError, Graph
from gofa.files import delete_directory_atomically, list_entries, write_directory_atomically, write_file_atomically

KILLED_WRITER_SCRIPT = """
import os, sys, pathlib
from gofa.files import write_directory_atomically
with write_directory_atomically(pathlib.Path(sys.argv[1])) as new:
    (new / "half").write_text("half")
    os.kill(os.getpid(), 9)
"""


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


def read_contents(directory):
    return {path.name: path.read_text() for path in directory.iterdir()}


@pytest.mark.parametrize("existed", [False, True])
def test_write_directory_concurrent_file_is_preserved(tmp_path, existed):
    out = tmp_path / "out"
    if existed:
        out.mkdir()
        for name in ("ours", "stale", "edited"):
            (out / name).write_text("old")
    with write_directory_atomically(out, replacing=list_entries(out)) as new:
        (new / "ours").write_text("new")
        out.mkdir(exist_ok=True)
        (out / "notes").write_text("mine")
        (out / "edited").write_text("mine")
    assert read_contents(out) == {"ours": "new", "notes": "mine", "edited": "mine"}
    assert list_names(tmp_path) == ["out"]


def test_write_directory_name_conflict_changes_nothing(tmp_path):
    (tmp_path / "a").write_text("old")
    with (
        pytest.raises(GofaError, match=r"b\.json already exists"),
        write_directory_atomically(tmp_path, ["a", "b.json"]) as new,
    ):
        (new / "a").write_text("new")
        (new / "b.json").write_text("new")
        (tmp_path / "b.json").write_text("mine")
    assert read_contents(tmp_path) == {"a": "old", "b.json": "mine"}


@pytest.mark.parametrize("num_renames", range(4))
def test_write_directory_interrupted_swap_is_rolled_back(tmp_path, monkeypatch, num_renames):
    old = {"a": "old", "b.json": "old"}
    rename, calls = Path.rename, iter(range(99))

    def interrupted(source, target):
        if next(calls) == num_renames:
            raise KeyboardInterrupt
        rename(source, target)

    for name, text in old.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(Path, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt), write_directory_atomically(tmp_path, old) as new:
        for name in old:
            (new / name).write_text("new")
    assert read_contents(tmp_path) == old


def test_save_graph_working_directory_is_replaced(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for text in ("first", "second"):
        Graph.from_records([{"id": "a", "text": text}], []).save(".")
        assert Graph.open(".").node_texts([0]) == [text]


@pytest.mark.parametrize("existed", [False, True])
def test_write_directory_removes_only_stale_staging_directories(tmp_path, existed):
    out, user_directory = tmp_path / "out", tmp_path / ".thesis.partial-draft"
    user_directory.mkdir()
    (user_directory / "chapter").write_text("mine")
    if existed:
        out.mkdir()
    with write_directory_atomically(tmp_path / "living") as active:
        subprocess.run([sys.executable, "-c", KILLED_WRITER_SCRIPT, out], check=False)
        assert len([*tmp_path.rglob("half")]) == 1
        assert list_entries(out) == set()
        with write_directory_atomically(out) as new:
            (new / "a").write_text("a")
        (active / "b").write_text("b")
    assert list_names(tmp_path) == [user_directory.name, "living", "out"]
    assert [*map(read_contents, (user_directory, tmp_path / "living", out))] == [
        {"chapter": "mine"},
        {"b": "b"},
        {"a": "a"},
    ]
    delete_directory_atomically(out)
    assert list_names(tmp_path) == [user_directory.name, "living"]


def test_write_file_existing_path_needs_replace(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for text, replace in (("first", False), ("second", True)):
        with write_file_atomically(Path("~/a.csv"), replace=replace) as new:
            new.write_text(text)
    with pytest.raises(GofaError, match="exists already"), write_file_atomically(tmp_path / "a.csv"):
        pytest.fail("the work must not start")
    assert read_contents(tmp_path) == {"a.csv": "second"}
