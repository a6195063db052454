"""Selection of a device and a dtype, memory limits, and host-to-device copies."""

import ctypes
import mmap
import os
import re
import sys
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import psutil
import torch

from gofa.errors import GofaError

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16}
HOST = torch.device("cpu")
MADV_PAGEOUT = 21
PROCESS_CGROUPS, CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# The file of the limit and the key of what is in use, for cgroups of version 2 and of version 1.
CGROUP_FILES = {"": ("memory.max", "anon"), "memory": ("memory.limit_in_bytes", "total_rss")}


def select_device(device: str | torch.device | None) -> torch.device:
    """Resolve `device`; None selects CUDA, else MPS, else the CPU. Raises GofaError if torch cannot use the GPU."""
    if device is None:
        device = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    device = torch.device(device)
    if device.type != "cuda":
        return device
    if not torch.cuda.is_available():
        raise GofaError(f"{device} was asked for, but torch {torch.__version__} finds no GPU; `gofa doctor` tells more")
    major, minor = torch.cuda.get_device_capability(device)
    architectures = [int(re.sub(r"\D", "", name)) for name in torch.cuda.get_arch_list() if name.startswith("sm_")]
    if 10 * major + minor < min(architectures, default=0):
        raise GofaError(
            f"this build of torch has no kernels for the {torch.cuda.get_device_name(device)}: install one for an "
            "older CUDA, or set CUDA_VISIBLE_DEVICES to nothing to use the CPU"
        )
    return torch.device("cuda", torch.cuda.current_device() if device.index is None else device.index)


def select_dtype(dtype: str | torch.dtype, device: torch.device) -> torch.dtype:
    """Resolve `dtype`; `auto` is bfloat16 where `device` supports it natively, else float32."""
    if dtype == "auto":
        return torch.bfloat16 if _has_native_bfloat16(device) else torch.float32
    name = str(dtype).removeprefix("torch.")
    if name not in DTYPES:
        raise GofaError(f"dtype must be auto, float32 or bfloat16, not {name}")
    return DTYPES[name]


def _has_native_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def get_free_bytes(device: torch.device) -> int:
    """Return the bytes that this process may still allocate on `device`. Local ranks share the host's memory."""
    if device.type == "cuda":
        unused_reserve = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + unused_reserve
    if device.type == "mps":
        return min(torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory(), get_free_bytes(HOST))
    free = min([psutil.virtual_memory().available, *_list_bytes_below_limits()])
    return max(0, free) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def _list_bytes_below_limits() -> Iterator[int]:
    """Yield the free bytes under each cgroup or Slurm limit. The page cache counts as free: the kernel drops it."""
    if megabytes := int(os.environ.get("SLURM_MEM_PER_NODE") or 0):
        yield (megabytes << 20) - psutil.Process().memory_info().rss * int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    for line in PROCESS_CGROUPS.read_text().splitlines() if PROCESS_CGROUPS.exists() else ():
        _, controller, group = line.split(":", 2)
        if controller in CGROUP_FILES:
            limit_file, used_key = CGROUP_FILES[controller]
            for level in (Path(group), *Path(group).parents):
                directory = CGROUPS / controller / level.relative_to("/")
                if (directory / limit_file).exists() and (
                    limit := (directory / limit_file).read_text().strip()
                ).isdigit():
                    used = dict(map(str.split, (directory / "memory.stat").read_text().splitlines()))
                    yield int(limit) - int(used.get(used_key, 0))


def page_out(tensor: torch.Tensor) -> None:
    """Tell Linux that a tensor is no longer needed in memory. A mapped file's pages stay while any of it is in use."""
    if sys.platform == "linux" and tensor.is_cpu:
        start = tensor.data_ptr() - tensor.data_ptr() % mmap.PAGESIZE
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(tensor.nbytes), MADV_PAGEOUT)


def upload(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """Copy `array` to `device` without synchronizing the host."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def measure_gpu_seconds(function: Callable[[], object], device: torch.device, num_calls: int = 10) -> float:
    """Return the seconds per call of `function`, from the fastest of three runs of `num_calls` calls."""

    def run_calls() -> None:
        for _ in range(num_calls):
            function()
        torch.cuda.synchronize(device)

    return min(timeit.repeat(run_calls, number=1, repeat=3)) / num_calls
