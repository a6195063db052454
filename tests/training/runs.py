"""Starting runs, in this process or under a launch file, and comparing them."""

import json
import os
import socket
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from gofa.recipes import load_recipe
from gofa.training.loop import Trainer
from gofa.training.recipe import Recipe

ROOT = Path(__file__).parents[2]
TEST_RECIPE = ROOT / "tests/training/recipe.yaml"
SHORT_RUN = ("max_steps=6", "save_every=2", "keep_checkpoints=3", "validation_samples=1", "model.decoder_lora.rank=2")
CPU_ENVIRONMENT = os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": "", "HF_HUB_OFFLINE": "1"}
CPU_ENVIRONMENT |= {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}


def create_trainer(directory, *overrides, recipe=TEST_RECIPE, stage="pretrain"):
    return Trainer(
        load_recipe(Recipe, recipe, [f"output_dir={directory}", "num_workers=0", *SHORT_RUN, *overrides]), stage
    )


def hook_step(run, number, action):
    """Pass the token losses of the batches of step `number` through `action`."""
    run.model.register_forward_hook(
        lambda _, inputs, losses: action(inputs[0], losses) if run.progress.step + 1 == number else None
    )
    return run


def build_command(launch_file, *arguments, script="pretrain"):
    """The command line of a script, on the ranks of a launch file or, without one, as a single process."""
    launcher = []
    if launch_file:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = ["--main_process_ip", "127.0.0.1", "--main_process_port", probe.getsockname()[1]]
        config = ROOT / f"configs/accelerate/{launch_file}.yaml"
        launcher = ["-m", "accelerate.commands.launch", "--config_file", config, *address]
    return [str(part) for part in (sys.executable, *launcher, ROOT / f"scripts/{script}.py", *arguments)]


def read_records(directory, name="metrics.jsonl"):
    return [json.loads(line) for line in (directory / name).read_text().splitlines()]


def assert_same_run(actual, expected, tolerance=1e-5):
    for name, keys in (("metrics.jsonl", ("step", "loss", "grad_norm", "answer_tokens")), ("validation.jsonl", None)):
        for actual_record, expected_record in zip(
            read_records(actual, name), read_records(expected, name), strict=True
        ):
            assert {key: actual_record[key] for key in keys or actual_record} == pytest.approx(
                {key: expected_record[key] for key in keys or expected_record}, abs=tolerance, rel=tolerance
            )
    weights = [load_file(directory / "gofa.safetensors") for directory in (actual, expected)]
    torch.testing.assert_close(*weights, atol=tolerance, rtol=0)
