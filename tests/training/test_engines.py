"""The training script under each launch file, on two CPU ranks."""

import json
import os
import re
import shutil
import subprocess
import sys
from datetime import timedelta

import pytest
import torch
import yaml
from torch.distributed import distributed_c10d

from gofa.training.loop import Trainer
from tests.retrieval.office import build_office_graph
from tests.training.ranks import TIMEOUT_SECONDS, run_command, start_command, wait_for_exit
from tests.training.runs import (
    CPU_ENVIRONMENT,
    SHORT_RUN,
    TEST_RECIPE,
    assert_same_run,
    build_command,
    create_trainer,
    read_records,
)

pytestmark = pytest.mark.slow
ENGINES = {
    "ddp": ("MULTI_CPU", 0),
    "zero1": ("DEEPSPEED", 1),
    "zero2": ("DEEPSPEED", 2),
    "zero3": ("DEEPSPEED", 3),
    "zero2_offload": ("DEEPSPEED", 2),
    "zero3_offload": ("DEEPSPEED", 3),
}


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    """Three samples per step, so the ranks differ. Many samples have no edges and repeat, so they hit the cache.

    With one validation sample per task, one rank has none.
    """
    fields = yaml.safe_load(TEST_RECIPE.read_text())
    isolated = {"graph": "generated:facts", "task": "completion", "hops": 0, "max_kept_words": 0, "weight": 4}
    path = tmp_path_factory.mktemp("recipe") / "uneven.yaml"
    path.write_text(yaml.safe_dump(fields | {"samples_per_step": 3, "data": [*fields["data"], isolated]}))
    return path


@pytest.fixture(scope="module")
def single_process_run(recipe, tmp_path_factory):
    directory = tmp_path_factory.mktemp("single_process")
    create_trainer(directory, recipe=recipe).run()
    return directory


@pytest.fixture(scope="module")
def single_sample_run(recipe, tmp_path_factory):
    directory = tmp_path_factory.mktemp("single_sample")
    create_trainer(directory, "samples_per_step=1", recipe=recipe).run()
    return directory


def launch_run(launch_file, recipe, directory, *overrides, prepare_rank=None):
    if launch_file != "ddp":
        pytest.importorskip("deepspeed")
    command = build_command(launch_file, recipe, f"output_dir={directory}", "num_workers=0", *SHORT_RUN, *overrides)
    log = run_command(command, directory.with_suffix(".log"), prepare_rank)
    launch = json.loads((directory / "run.json").read_text())["launch"]
    assert (launch["num_processes"], launch["engine"], launch["zero_stage"]) == (2, *ENGINES[launch_file])
    return log


def copy_crashed_run(source, directory):
    """Copy a run as a crash after step 2 would have left it."""
    shutil.copytree(source, directory, ignore=shutil.ignore_patterns("step-000004", "step-000006"))
    (directory / "gofa.safetensors").unlink()
    return directory


def test_accelerate_launch_under_zero3_equals_one_process_and_prints_only_json(recipe, single_process_run, tmp_path):
    """The one run in fresh interpreters, with torchrun and loader workers."""
    pytest.importorskip("deepspeed")
    command = build_command("zero3", recipe, f"output_dir={tmp_path}", *SHORT_RUN, "--json")
    result = subprocess.run(command, env=CPU_ENVIRONMENT, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
    assert result.returncode == 0, result.stderr[-3000:]
    assert json.loads(result.stdout.splitlines()[-1])["step"] == 6  # the launcher may print a line first
    assert_same_run(tmp_path, single_process_run)


@pytest.mark.parametrize("launch_file", ["ddp", "zero1", "zero2", "zero3"])
def test_two_ranks_equal_one_process_and_resume_on_one(launch_file, recipe, single_process_run, tmp_path):
    launch_run(launch_file, recipe, tmp_path / "two", "token_budget=300")
    assert_same_run(tmp_path / "two", single_process_run)
    resumed = create_trainer(copy_crashed_run(tmp_path / "two", tmp_path / "resumed"), recipe=recipe)
    assert resumed.progress.step == 2
    resumed.run()
    assert_same_run(tmp_path / "resumed", single_process_run)


@pytest.mark.parametrize("launch_file", ["ddp", "zero2_offload", "zero3_offload"])
def test_resumed_run_with_idle_rank_equals_one_process(launch_file, recipe, single_sample_run, tmp_path):
    log = launch_run(launch_file, recipe, copy_crashed_run(single_sample_run, tmp_path / "two"), "samples_per_step=1")
    assert "Resuming from step 2" in log
    assert_same_run(tmp_path / "two", single_sample_run)


def test_copy_stage_under_zero3_equals_one_process(recipe, tmp_path):
    settings = ("model.num_copy_heads=1", "copy.max_steps=3", "max_steps=1")
    create_trainer(tmp_path / "one", *settings, recipe=recipe).run()
    launch_run("zero3", recipe, tmp_path / "two", *settings)
    assert_same_run(tmp_path / "two", tmp_path / "one", tolerance=1e-3)
    one, two = (read_records(next((tmp_path / name).glob("copy-*"))) for name in ("one", "two"))
    for key in ("loss", "grad_norm"):
        assert [step[key] for step in two] == pytest.approx([step[key] for step in one], rel=1e-3)


def test_two_machines_equal_one_process(recipe, single_process_run, tmp_path):
    pytest.importorskip("deepspeed")
    *launcher, script = build_command("multi_node")
    launcher += ["--num_machines", "2", "--num_processes", "2"]
    arguments = [script, str(recipe), f"output_dir={tmp_path / 'run'}", "num_workers=0", *SHORT_RUN]
    machines = [start_command([*launcher, "--machine_rank", rank, *arguments], tmp_path / "log") for rank in "01"]
    assert [*map(wait_for_exit, machines)] == [0, 0], (tmp_path / "log").read_text()
    assert json.loads((tmp_path / "run/run.json").read_text())["launch"]["num_processes"] == 2
    assert_same_run(tmp_path / "run", single_process_run)


def test_sample_error_on_one_rank_saves_and_stops_both_ranks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "late.py").write_text(
        "import os, pathlib\n"
        "def task(draft, count):\n"
        "    has_trained = any(path.stat().st_size for path in pathlib.Path('run').glob('metrics.jsonl'))\n"
        "    draft.ask('?' * (40_000 if has_trained and os.environ['RANK'] == '1' else 1), 'Yes', draft.roots)\n"
    )
    data = "data=[{graph: 'generated:citations', task: 'late:task', hops: 0}]"
    settings = [data, "output_dir=run", "max_steps=100", "save_every=0", "validation_samples=0", "num_workers=0"]
    log = run_command(build_command("ddp", "tiny", *settings), tmp_path / "log", expected_exit_code=1)
    (step,) = set(re.findall(r"error: stopped before the update of step (\d+): the sample about", log))
    assert [path.name for path in (tmp_path / "run/checkpoints").iterdir()] == [f"step-{int(step) - 1:06d}"]


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the threads' names from /proc")
def test_gloo_threads_are_joined_before_interpreter_shutdown(tmp_path):
    script = tmp_path / "count_threads.py"
    script.write_text(
        "import atexit, os, pathlib\n"
        "def print_thread_count():\n"
        "    names = [path.read_text() for path in pathlib.Path('/proc/self/task').glob('*/comm')]\n"
        "    os.write(1, b'threads %d\\n' % bool(names.count('pt_gloo_runloop\\n')))\n"
        "atexit.register(print_thread_count)\n"
        "from gofa import distributed\n"
        "distributed.initialize_ranks()\n"
        "distributed.run_on_main_rank(list)\n"
        "print_thread_count()\n"
    )
    command = [*build_command("ddp")[:-1], script]
    result = subprocess.run(command, env=CPU_ENVIRONMENT, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
    assert (result.returncode, sorted(re.findall(r"threads (\d)", result.stdout))) == (0, ["0", "0", "1", "1"])


def report_engine_settings():
    """Make each rank print, after the run, its process groups' timeouts and the network's clipping norm."""
    run = Trainer.run

    def run_and_report(trainer):
        metrics = run(trainer)
        groups = distributed_c10d._world.pg_map
        timeouts = [group._get_backend(torch.device("cpu")).options._timeout / timedelta(hours=1) for group in groups]
        os.write(1, f"timeouts {timeouts} clipping {trainer.engine._module.gradient_clipping()}\n".encode())
        return metrics

    Trainer.run = run_and_report


def test_retriever_stage_under_zero3_equals_one_process_with_other_max_grad_norm(tmp_path):
    """The stage starts a second engine beside the network's. Both must keep their clipping norm and the timeout."""
    build_office_graph().save(tmp_path / "graph")
    data = [{"graph": str(tmp_path / "graph"), "task": "path_questions", "split": "all"}]
    fields = {"data": data, "retriever": {"max_steps": 2}, "samples_per_step": 2, "max_grad_norm": 0.125}
    (recipe := tmp_path / "paths.yaml").write_text(yaml.safe_dump(yaml.safe_load(TEST_RECIPE.read_text()) | fields))
    create_trainer(tmp_path / "one", "max_steps=1", recipe=recipe).run()
    log = launch_run("zero3", recipe, tmp_path / "two", "max_steps=1", prepare_rank=report_engine_settings)
    expected, actual = (
        [record["loss"] for record in read_records(next(directory.glob("retriever-*")))]
        for directory in (tmp_path / "one", tmp_path / "two")
    )
    assert len(expected) == 2 and actual == pytest.approx(expected, rel=1e-3)
    reports = re.findall(r"timeouts (\[.*?\]) clipping ([\d.]+)", log)
    assert [(set(json.loads(timeouts)), float(norm)) for timeouts, norm in reports] == [({6}, 0.125)] * 2
    assert len(json.loads(reports[0][0])) > 1  # the default group, and DeepSpeed's
