"""Process group setup and collective helpers, with or without an accelerate launch file."""

import atexit
import os
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from datetime import timedelta
from typing import Any, TypeVar

import torch
from accelerate import PartialState
from accelerate.utils import gather_object
from torch.distributed import distributed_c10d

from gofa.errors import GofaError

Result = TypeVar("Result")
# One rank may download and convert data while the others wait in a collective. NCCL's default is 10 minutes.
COLLECTIVE_TIMEOUT = timedelta(hours=6)


def initialize_ranks() -> PartialState:
    """Return this process's rank and device. Raises `GofaError` if fewer ranks connect than were launched."""
    num_launched = int(os.environ.get("WORLD_SIZE", 1))
    if is_deepspeed_enabled():
        _import_deepspeed()
        # DeepSpeed calls `new_group` without a timeout, so its process groups get these module defaults.
        distributed_c10d.default_pg_timeout = distributed_c10d.default_pg_nccl_timeout = COLLECTIVE_TIMEOUT
    if torch.cuda.is_available():
        state = PartialState(cpu=os.environ.get("ACCELERATE_USE_CPU", "").lower() == "true", timeout=COLLECTIVE_TIMEOUT)
    elif is_deepspeed_enabled():
        state = PartialState(backend="gloo", timeout=COLLECTIVE_TIMEOUT)
    elif torch.backends.mps.is_available() and num_launched == 1:
        state = PartialState(cpu=os.environ.get("ACCELERATE_USE_CPU", "").lower() == "true")
    else:
        # Without an explicit backend, accelerate leaves CPU ranks unconnected, and each does all the work.
        state = PartialState(cpu=True, backend="gloo" if num_launched > 1 else None, timeout=COLLECTIVE_TIMEOUT)
    if state.num_processes != num_launched:
        raise GofaError(f"{num_launched} processes were launched, but accelerate connected {state.num_processes}")
    return state


@atexit.register
def _destroy_process_group() -> None:
    """Join gloo's threads. One that frees a tensor while Python is shutting down aborts the process."""
    group = torch.distributed
    if group.is_available() and group.is_initialized() and group.get_backend() == "gloo":
        group.destroy_process_group()  # under NCCL this could wait for a rank that has failed


def is_deepspeed_enabled() -> bool:
    return os.environ.get("ACCELERATE_USE_DEEPSPEED") == "true"


def _import_deepspeed() -> None:
    # DeepSpeed binds its logger to stdout at import, and stdout is reserved for results.
    with redirect_stdout(sys.stderr):
        import deepspeed.ops
    # Otherwise CPU ranks compile a shared-memory extension at start, which gloo makes needless.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False


def run_on_every_rank(function: Callable[[], list[Result]]) -> list[Result]:
    """Return all ranks' results of `function`, concatenated. A `GofaError` or `OSError` on one is raised on all."""
    try:
        local_results: list[Any] = function()
    except (GofaError, OSError) as error:
        local_results = [error]
    results = gather_object(local_results)
    for result in results:
        if isinstance(result, Exception):
            raise result
    return results


def run_on_main_rank(function: Callable[[], Result]) -> Result:
    """Call `function` on the main rank, and return its result, or raise its error, on every rank."""
    return run_on_every_rank(lambda: [function()] if PartialState().is_main_process else [])[0]
