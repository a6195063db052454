"""Running the training script in subprocesses that are forked from one preloaded server.

A fresh interpreter needs over 10 CPU seconds per rank to import torch, transformers and DeepSpeed. Here accelerate's
launcher still reads the launch file and sets the environment, and only torchrun is replaced.
"""

import multiprocessing
import os
import runpy
import sys
import time
from multiprocessing.connection import wait
from unittest import mock

import psutil
import torch
from accelerate.commands.launch import launch_command, launch_command_parser

from tests.training.runs import CPU_ENVIRONMENT

TIMEOUT_SECONDS = 300
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    ["gofa.cli.main", "gofa.training.loop", "transformers.models.llama.modeling_llama", "deepspeed", __name__]
)


def start_command(command, log_path, prepare_rank=None):
    """Start a `build_command` line in the current directory. Each rank first calls `prepare_rank`, if given."""
    log_path.touch()
    process = _CONTEXT.Process(target=_run_command, args=(command[1:], log_path, prepare_rank))
    with mock.patch.dict(os.environ, CPU_ENVIRONMENT):  # the server inherits it at its first start
        process.start()
    return process


def kill_process_tree(process):
    if process.is_alive():
        root = psutil.Process(process.pid)
        for member in [*root.children(recursive=True), root]:
            try:
                member.kill()
            except psutil.NoSuchProcess:
                continue
    process.join()


def wait_until(condition, process):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert process.is_alive() and time.monotonic() < deadline, "the run ended or hung"
        time.sleep(0.001)


def wait_for_exit(process):
    process.join(TIMEOUT_SECONDS)
    kill_process_tree(process)
    return process.exitcode


def run_command(command, log_path, prepare_rank=None, expected_exit_code=0):
    """Return the standard output and standard error of all ranks."""
    exit_code = wait_for_exit(start_command(command, log_path, prepare_rank))
    assert exit_code == expected_exit_code, log_path.read_text()[-3000:]
    return log_path.read_text()


def _run_command(arguments, log_path, prepare_rank):
    log = os.open(log_path, os.O_WRONLY | os.O_APPEND)
    os.dup2(log, 1), os.dup2(log, 2)
    multiprocessing.set_start_method("fork", force=True)  # for the loader's workers, as in a fresh interpreter
    if arguments[0] != "-m":
        return _run_rank(arguments, {}, prepare_rank)
    with mock.patch("torch.distributed.run.run", lambda options: _run_ranks(options, prepare_rank)):
        launch_command(launch_command_parser().parse_args(arguments[2:]))


def _run_ranks(options, prepare_rank):
    num_local_ranks, ranks = int(options.nproc_per_node), []
    address, _, port = (options.rdzv_endpoint or f"{options.master_addr}:{options.master_port}").partition(":")
    for local_rank in range(num_local_ranks):
        environment = {"MASTER_ADDR": address, "MASTER_PORT": port, "LOCAL_RANK": local_rank}
        environment |= {"RANK": options.node_rank * num_local_ranks + local_rank, "LOCAL_WORLD_SIZE": num_local_ranks}
        environment["WORLD_SIZE"] = int(str(options.nnodes).partition(":")[0]) * num_local_ranks
        arguments = [options.training_script, *options.training_script_args]
        ranks.append(multiprocessing.Process(target=_run_rank, args=(arguments, environment, prepare_rank)))
        ranks[-1].start()
    wait([rank.sentinel for rank in ranks])
    for rank in ranks:
        rank.join(60)
        rank.kill()
    sys.exit(int(any(rank.exitcode != 0 for rank in ranks)))


def _run_rank(arguments, environment, prepare_rank):
    os.environ.update({name: str(value) for name, value in environment.items()})
    torch.set_num_threads(1)
    if prepare_rank:
        prepare_rank()
    sys.argv = arguments
    runpy.run_path(arguments[0], run_name="__main__")
