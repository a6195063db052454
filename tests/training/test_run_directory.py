"""A run replaces no user file, and identifies its inputs by content."""

import json
import shutil
import signal

import pytest

from gofa import Gofa, GofaConfig, GofaError, Graph
from gofa.training.base_trainer import TrainingInterrupted
from tests.training.runs import create_trainer, hook_step, read_records

QUICK = ("validation_samples=0", "samples_per_step=1", "max_steps=3")


def interrupt_run(directory, *overrides):
    with pytest.raises(TrainingInterrupted):
        hook_step(
            create_trainer(directory, *QUICK, *overrides), 2, lambda *_: signal.raise_signal(signal.SIGTERM)
        ).run()


def save_new_model(directory, seed):
    config = GofaConfig("random:tiny", num_memory_tokens=4, num_graph_layers=2)
    Gofa.create(config, seed=seed, dtype="float32").save_pretrained(directory)


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("finished")
    create_trainer(directory, *QUICK).run()
    return directory


@pytest.mark.parametrize("name", ["validation.jsonl", "metrics.jsonl", "gofa.safetensors", "gofa.json", "run.json"])
def test_run_in_working_directory_refuses_to_replace_user_file(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_text("{}\n")
    with pytest.raises(GofaError, match=name):
        create_trainer(".")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: "{}\n"}


def test_run_preserves_user_files_written_before_and_during_it(tmp_path, monkeypatch):
    def save_files(*_):
        (tmp_path / "gofa.safetensors").write_text("during")
        (tmp_path / "checkpoints/step-000002/notes").write_text("during")

    monkeypatch.chdir(tmp_path)
    (tmp_path / ".lock").write_text("before")
    hook_step(create_trainer(".", *QUICK, "keep_checkpoints=1"), 3, save_files).run()
    preserved = [".lock", "earlier-models/1/gofa.safetensors", "checkpoints/step-000002/notes"]
    assert [(tmp_path / name).read_text() for name in preserved] == ["before", "during", "during"]
    assert Gofa.from_pretrained(".").stage == "pretrain"


@pytest.mark.slow
def test_paths_with_tilde_resolve_to_home_directory(tmp_path, monkeypatch, gofa_command):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    save_new_model("~/base", 0)
    Graph.from_records([{"id": "a", "text": "A"}], []).save("~/graph")
    (tmp_path / "home/q.csv").write_text("question,answer,about,split\nWhat?,A,a,train\n")
    (tmp_path / "home/w.yaml").write_text("questions: {instruction: Answer.}\n")
    data = "data=[{graph: ~/graph, questions: ~/q.csv, wording: ~/w.yaml}]"
    create_trainer("~/run", *QUICK, "init_from=~/base", data).run()
    gofa_command("inspect", "~/run", "--out=~/report.html")
    written = {str(path.relative_to(tmp_path / "home")) for path in tmp_path.glob("*/[!.]*")}  # not caches
    assert written == {"base", "graph", "q.csv", "w.yaml", "run", "report.html"}
    assert Gofa.from_pretrained("~/run").stage == "pretrain"


@pytest.mark.parametrize("subdirectory", [".", "checkpoints/step-000003"])
def test_save_pretrained_into_run_is_refused(finished_run, subdirectory):
    before = (finished_run / subdirectory / "gofa.safetensors").read_bytes()
    with pytest.raises(GofaError, match="belongs to a training run"):
        save_new_model(finished_run / subdirectory, 1)
    assert (finished_run / subdirectory / "gofa.safetensors").read_bytes() == before


@pytest.mark.parametrize("name", ["gofa.json", "gofa.safetensors"])
def test_save_pretrained_over_foreign_file_is_refused(tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(GofaError, match=f"{name} already exists"):
        save_new_model(tmp_path, 0)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: "{}"}


def test_finished_run_without_checkpoints_is_refused(finished_run, tmp_path):
    shutil.copytree(finished_run, tmp_path / "run", ignore=shutil.ignore_patterns("checkpoints"))
    with pytest.raises(GofaError, match="holds a finished run"):
        create_trainer(tmp_path / "run", *QUICK)


@pytest.mark.slow
def test_resumption_compares_initial_model_by_content(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_new_model("base", 0)
    interrupt_run("run", "init_from=base")
    shutil.move("base", "moved")
    assert [create_trainer("run", *QUICK, f"init_from={name}").progress.step for name in ("moved", "base")] == [2, 2]
    with pytest.raises(GofaError, match="no such model"):
        create_trainer("run", *QUICK, "init_from=never")
    save_new_model("base", 1)
    with pytest.raises(GofaError, match="started from another model than base is now"):
        create_trainer("run", *QUICK, "init_from=base")


@pytest.mark.slow
def test_interrupted_run_loads_as_its_last_checkpoint(tmp_path, gofa_command):
    interrupt_run(tmp_path / "run", "save_every=1")
    last = Gofa.from_pretrained(tmp_path / "run/checkpoints/step-000002")
    assert Gofa.from_pretrained(tmp_path / "run").fingerprint == last.fingerprint
    options = ["--task", "completion", "--limit", 1, "--baselines", "none", "--out", tmp_path / "scores", "--json"]
    report = json.loads(gofa_command("eval", tmp_path / "run", "generated:citations", *options))
    assert report["protocol"]["model"] == last.fingerprint
    shutil.rmtree(tmp_path / "run/checkpoints")
    with pytest.raises(GofaError, match="has saved no model yet"):
        Gofa.from_pretrained(tmp_path / "run")


def test_finished_run_with_more_steps_resumes_and_archives_model(finished_run, tmp_path):
    run = shutil.copytree(finished_run, tmp_path / "run")
    assert create_trainer(run, *QUICK, "max_steps=5").run()["step"] == 5
    assert read_records(run)[:3] == read_records(finished_run)
    assert [step["step"] for step in read_records(run)] == [1, 2, 3, 4, 5]
    models = (finished_run, run / "earlier-models/1", run, run / "checkpoints/step-000005")
    first, preserved, final, last = ((directory / "gofa.safetensors").read_bytes() for directory in models)
    assert first == preserved != final == last
    with pytest.raises(GofaError, match=r"max_steps is 4, but .* is at step 5"):
        create_trainer(run, *QUICK, "max_steps=4")
