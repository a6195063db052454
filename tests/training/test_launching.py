"""Shipped recipes and launch files by name, the Slurm script, and trackers."""

import json
import os
import re
import subprocess
import tomllib
from pathlib import Path

import pytest
from torch.distributed.launcher.api import LaunchConfig

from gofa import GofaError
from gofa.recipes import find_config, load_recipe
from gofa.training.recipe import Recipe
from tests.training.runs import ROOT, create_trainer


def test_version_option_prints_package_version(gofa_command):
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert gofa_command("--version") == f"gofa {version}\n"


@pytest.mark.slow
def test_shipped_recipe_runs_by_name_in_any_directory(gofa_command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tiny").mkdir()  # such as an earlier run's directory
    metrics = json.loads(gofa_command("pretrain", "tiny", "max_steps=1", "validation_samples=0", "--json"))
    assert (metrics["step"], metrics["output_dir"]) == (1, "checkpoints/tiny")
    assert Path(load_recipe(Recipe, find_config("citeseer", "finetune")).data[0].wording).is_file()


def test_find_config_resolves_shipped_names(gofa_command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert {"accelerate/zero2", "pretrain/tiny", "eval/mini"} <= set(gofa_command("configs").split())
    for name in ("zero2", "accelerate/zero2", "configs/accelerate/zero2.yaml"):
        assert gofa_command("configs", name) == f"{ROOT / 'configs/accelerate/zero2.yaml'}\n"
    with pytest.raises(GofaError, match="may be eval/mini or finetune/mini or pretrain/mini"):
        find_config("mini")
    for name in ("tiny.yaml", "citeseer", "mine/tiny"):
        with pytest.raises(GofaError, match=r"neither a file nor one of the shipped ones: .*tiny"):
            find_config(name, "pretrain")
    Path("tiny").touch()
    assert find_config("tiny", "pretrain") == Path("tiny")


@pytest.mark.slow
def test_slurm_script_shutdown_timeout_is_read_by_torch_and_precedes_kill(tmp_path, monkeypatch):
    stubs = {"scontrol": "echo first; echo second", "srun": 'exec "$@"'}
    stubs["accelerate"] = 'echo "$TORCH_ELASTIC_SHUTDOWN_TIMEOUT $*"'
    for name, body in stubs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    slurm = {"SLURM_JOB_NODELIST": "both", "SLURM_NNODES": "2", "SLURM_GPUS_ON_NODE": "4", "SLURM_NODEID": "1"}
    script, environment = ROOT / "scripts/pretrain.slurm", slurm | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    timeout, line = subprocess.check_output(["bash", script, "tiny"], env=environment, text=True).split(" ", 1)
    assert line.endswith("--num_processes 8 --machine_rank 1 --main_process_ip first scripts/pretrain.py tiny\n")
    (warning_seconds,) = re.findall(r"^#SBATCH --signal=TERM@(\d+)", script.read_text(), re.MULTILINE)
    pytest.importorskip("torch", minversion="2.13", reason="earlier versions have a fixed shutdown timeout")
    default_timeout = LaunchConfig(1, 1, 1).shutdown_timeout
    monkeypatch.setenv("TORCH_ELASTIC_SHUTDOWN_TIMEOUT", timeout)
    assert default_timeout < LaunchConfig(1, 1, 1).shutdown_timeout == int(timeout) < int(warning_seconds)


@pytest.mark.parametrize(("tracker", "requirement"), [("wandb", r"'gofa\[trackers\]'"), ("mlflow", "mlflow")])
def test_missing_tracker_error_gives_install_command(tmp_path, monkeypatch, tracker, requirement):
    monkeypatch.setattr("accelerate.tracking.get_available_trackers", list)
    with pytest.raises(GofaError, match=f"the tracker {tracker} is not installed: pip install {requirement}$"):
        create_trainer(tmp_path, f"trackers=[{tracker}]")


def test_trackers_extra_installs_the_trackers_that_errors_refer_to():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert [re.match(r"\w+", requirement)[0] for requirement in extras["trackers"]] == ["tensorboard", "wandb"]
