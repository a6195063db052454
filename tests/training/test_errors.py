"""Errors name their cause, before the run where possible, and lose no work."""

import json
from pathlib import Path

import psutil
import pytest

from gofa import Gofa, GofaConfig, GofaError, Graph
from gofa.checkpoints.runs import list_saved_steps
from gofa.training import loop
from tests.training.ranks import kill_process_tree, start_command, wait_until
from tests.training.runs import TEST_RECIPE, build_command, create_trainer, read_records

QUESTIONS = ("data=[{graph: graph, questions: questions.jsonl}]", "max_steps=60", "samples_per_step=1", "save_every=0")
QUESTIONS += ("retriever.max_steps=0",)
TOO_LONG = "word " * 7000  # random:tiny reads 32,768 bytes


@pytest.fixture
def write_questions(tmp_path, monkeypatch):
    def write(**changes):
        """60 questions, of which the 5th has these changes, and comes after the first 32 samples."""
        rows = [{"question": f"Is {n} odd?", "answer": "Maybe", "about": "a", "split": "train"} for n in range(60)]
        rows[4] |= changes
        Path("questions.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

    monkeypatch.chdir(tmp_path)
    Graph.from_records([{"id": "a", "text": "A"}], []).save("graph")
    return write


@pytest.mark.parametrize("column", ["question", "answer"])
def test_overlong_question_row_is_refused_before_run(write_questions, column):
    write_questions(**{column: TOO_LONG})
    with pytest.raises(GofaError, match=r"questions\.jsonl, data row 5: .* reads at most 32,?768"):
        create_trainer("run", *QUESTIONS)
    assert not Path("run").exists()


def test_overlong_chat_reply_is_refused_before_run(tmp_path):
    turns = [{"role": ["user", "assistant"][n % 2], "content": TOO_LONG if n == 5 else "Hello"} for n in range(8)]
    (tmp_path / "chats.jsonl").write_text(json.dumps({"id": "talk", "messages": turns}) + "\n")
    with pytest.raises(GofaError, match=r"round 3: the sample 'talk'"):
        create_trainer(tmp_path / "run", f"data=[{{graph: {tmp_path / 'chats.jsonl'}, task: chat, split: all}}]")


@pytest.mark.parametrize("num_workers", [0, 1])
@pytest.mark.slow
def test_sample_error_saves_names_sample_and_accepts_corrected_data(write_questions, monkeypatch, num_workers):
    monkeypatch.setattr(loop, "check_row_lengths", lambda *_: None)
    monkeypatch.setattr(loop, "NUM_CALIBRATION_SAMPLES", 1)
    write_questions(question=TOO_LONG)
    with pytest.raises(GofaError, match=r"before the update of step \d+: the sample 'question 5': .* are saved"):
        create_trainer("run", *QUESTIONS, f"num_workers={num_workers}").run()
    done = read_records(Path("run"))
    write_questions(question="Shorter?")
    run = create_trainer("run", *QUESTIONS, f"max_steps={len(done) + 1}")
    assert run.progress.step == len(done) > 0
    run.run()
    assert read_records(Path("run"))[:-1] == done
    write_questions(question="Another?")
    with pytest.raises(GofaError, match=r"another recipe: data\.0\.questions was"):
        create_trainer("run", *QUESTIONS)


def test_user_task_exception_saves_and_keeps_traceback(tmp_path):
    run = create_trainer(tmp_path, "samples_per_step=1", "save_every=0", "validation_samples=0")
    sample = run.mixture.get_sample
    run.mixture.get_sample = lambda index: sample(index) if index < 3 else {}["colour"]
    with pytest.raises(RuntimeError, match=r"step 4: .*sample 3 of the run: KeyError") as raised:
        run.run()
    assert isinstance(raised.value.__cause__.__cause__, KeyError)
    assert list_saved_steps(tmp_path) == [3]


def test_validation_error_saves_checkpoint(tmp_path):
    run = create_trainer(tmp_path, "samples_per_step=1", "save_every=0", "validate_every=3")
    run.validate = lambda: {"task/loss": 1 / (3 - run.progress.step)}
    with pytest.raises(ZeroDivisionError):
        run.run()
    assert list_saved_steps(tmp_path) == [3]


def test_truncated_texts_are_counted_and_logged(write_questions, caplog):
    caplog.set_level("INFO", "gofa")
    Graph.from_records([{"id": "a", "text": "long " * 20}], []).save("graph")
    write_questions()
    assert (
        create_trainer("run", *QUESTIONS, "max_steps=3", "samples_per_step=2", "model.max_length=64").run()[
            "num_cut_texts"
        ]
        == 6
    )
    assert [step["num_cut_texts"] for step in read_records(Path("run"))] == [2, 4, 6]
    assert "6 texts were truncated to max_length tokens" in caplog.messages


@pytest.mark.slow
def test_killed_trainer_has_logged_progress_and_leaves_no_worker(tmp_path):
    command = build_command(None, "tiny", f"output_dir={tmp_path / 'run'}", "max_steps=100000", "validation_samples=0")
    log_path = tmp_path / "log"
    process = start_command(command, log_path)
    try:
        wait_until(lambda: "\npretrain: " in log_path.read_text() and psutil.Process(process.pid).children(), process)
        workers = psutil.Process(process.pid).children()
        process.kill()
        survivors = psutil.wait_procs(workers, 5)[1]
    finally:
        kill_process_tree(process)
    assert log_path.read_text().startswith("Reading the data and loading the model\n")
    assert not [worker for worker in survivors if worker.status() != psutil.STATUS_ZOMBIE]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("data.hops=2", r"data is a list, so data\.hops must say which entry, as in data\.0\.hops"),
        ("data.9.hops=2", r"data\.9\.hops.*out of range"),
        ("data=3", "data"),
        ("data=[3]", "data"),
        ("betas={a: 1}", "betas"),
        ("model=[1]", "model"),
        ("model.decoder_lora=2", "decoder_lora"),
        ("model.decoder_lora.modules={a: 1}", r"decoder_lora\.modules: it must be a list"),
        ("data.0.hops=[", r"data\.0\.hops is not valid YAML"),
    ],
)
def test_invalid_override_error_names_key(tmp_path, change, message):
    with pytest.raises(GofaError, match=message):
        create_trainer(tmp_path, change)


def test_data_mapping_instead_of_list_is_refused(tmp_path):
    (tmp_path / "r.yaml").write_text("init_from: base\ndata:\n  graph: papers\n  task: node\n")
    with pytest.raises(GofaError, match=r"r\.yaml: data: it must be a list, each entry of which begins with a dash"):
        create_trainer(tmp_path, recipe=tmp_path / "r.yaml")


@pytest.mark.parametrize("modules", [{"a": 1}, [["q_proj"]], [{"a": 1}], "q_proj", 3, [], ["("]])
def test_checkpoint_with_malformed_lora_modules_is_refused(tmp_path, modules):
    Gofa.create(GofaConfig("random:tiny")).save_pretrained(tmp_path)
    header = json.loads((tmp_path / "gofa.json").read_text())
    header["config"]["decoder_lora"] |= {"rank": 2, "modules": modules}
    (tmp_path / "gofa.json").write_text(json.dumps(header))
    with pytest.raises(GofaError, match=r"modules|projection|lacks the weight decoder_lora"):
        Gofa.from_pretrained(tmp_path)


def test_train_with_missing_model_part_is_refused(tmp_path):
    bare = "model: {backbone: 'random:tiny', encoder: hierarchy, map_output: false, direct_readout: false}"
    (tmp_path / "r.yaml").write_text(f"data: [{{graph: 'generated:citations', task: completion}}]\n{bare}")
    with pytest.raises(GofaError, match="train names the graph, but this model, with encoder: hierarchy, has no graph"):
        create_trainer(tmp_path / "run", "train=[graph]", recipe=tmp_path / "r.yaml")
    with pytest.raises(GofaError, match=r"train names the decoder, but model\.decoder_lora has rank 0"):
        create_trainer(tmp_path / "run", "train=[decoder]", "model.decoder_lora.rank=0", recipe=TEST_RECIPE)
