"""For a longer trial, set GOFA_TEST_KILLS to a number and GOFA_TEST_LAUNCH_FILE to a name such as zero2."""

import os
import random
import time

import pytest

from gofa.checkpoints.runs import list_saved_steps
from tests.training.ranks import kill_process_tree, run_command, start_command, wait_until
from tests.training.runs import TEST_RECIPE, assert_same_run, build_command

pytestmark = pytest.mark.slow
NUM_KILLS, LAUNCH_FILE = int(os.environ.get("GOFA_TEST_KILLS", 2)), os.environ.get("GOFA_TEST_LAUNCH_FILE")
MAX_STEPS = 16 * NUM_KILLS


def is_saving(directory):
    return any(directory.glob("checkpoints/.step-*.partial-*"))


def test_run_killed_during_and_between_saves_equals_uninterrupted_run(tmp_path):
    settings = [f"max_steps={MAX_STEPS}", "save_every=2", "validation_samples=1", "validate_every=20"]
    settings += ["model.decoder_lora.rank=2", "samples_per_step=2"]
    killed, uninterrupted, rng = tmp_path / "killed", tmp_path / "uninterrupted", random.Random(0)
    commands = [
        build_command(LAUNCH_FILE, TEST_RECIPE, f"output_dir={directory}", *settings)
        for directory in (killed, uninterrupted)
    ]
    for index in range(NUM_KILLS):
        previous_steps, process = list_saved_steps(killed), start_command(commands[0], tmp_path / "log")
        try:
            wait_until(lambda steps=previous_steps: list_saved_steps(killed) != steps, process)
            time.sleep(rng.uniform(0, 0.05))
            if index % 2 == 0:
                wait_until(lambda: is_saving(killed), process)
        finally:
            kill_process_tree(process)
    for command in commands:
        run_command(command, tmp_path / "log")
    assert_same_run(killed, uninterrupted)
    assert list_saved_steps(killed)[-1] == MAX_STEPS and not is_saving(killed)
