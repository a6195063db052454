"""Diagnostics: versions, devices, kernel checks, and which backbones fit in memory. Nothing is downloaded."""

import os
import platform
import shutil
import subprocess
import sys
import time
from dataclasses import asdict
from importlib import metadata
from typing import Any

import numpy as np
import psutil
import torch

from gofa.data.sample import Sample, Target
from gofa.kernels import checks
from gofa.kernels.devices import HOST, get_free_bytes, select_device, select_dtype
from gofa.model.backbone.loading import wrap_backbone
from gofa.model.backbone.quantized import select_quantization
from gofa.model.backbone.random_tiny import build_tiny_backbone
from gofa.model.compilation import compile_model
from gofa.model.config import RANDOM_TINY, GofaConfig
from gofa.model.decoding.generation import STEPS_BEFORE_CAPTURE
from gofa.model.network import Network
from gofa.progress import show_progress

LIBRARIES = (
    "gofa",
    "torch",
    "transformers",
    "peft",
    "accelerate",
    "torch-geometric",
    "triton",
    "numba",
    "bitsandbytes",
)
# The layers of SmolLM2-135M, a few of them.
SHAPE = {"hidden_size": 576, "intermediate_size": 1536, "num_attention_heads": 9, "num_key_value_heads": 3}
SAMPLE = Sample(
    [f"Paper {number} is about graphs and language." for number in range(8)],
    [(node, node // 2, "cites") for node in range(1, 8)],
    [Target(0, "What is this paper about?", "Graphs and language, as are those that it cites."), Target(1, "", "Yes.")],
)
NUM_TIMED_STEPS = 3
# How far the tokens' losses may be from float32's, as a share of how far they are from each other.
TOLERANCES = {"none": 0.1, "int8": 0.15, "4bit": 0.6}
# Millions of weights in the layers and in the embeddings and head, then the width.
BACKBONES = {
    "SmolLM2-135M": (106, 28, 576),
    "SmolLM2-360M": (315, 47, 960),
    "SmolLM2-1.7B": (1611, 101, 2048),
    "Mistral-7B": (6980, 262, 4096),
    "Llama-3.1-8B": (6980, 1051, 4096),
    "Llama-3.1-70B": (68452, 2101, 8192),
}
GIB = 2**30


def diagnose_machine() -> dict[str, Any]:
    report: dict[str, Any] = {
        "versions": {"python": platform.python_version(), **{name: _get_version(name) for name in LIBRARIES}},
        "platform": platform.platform(),
        "cuda": torch.version.cuda,
        "devices": _list_devices(),
        "compiler": _find_compiler(),
        "deepspeed": _check_deepspeed(),
    }
    try:
        device = select_device(None)
        free, dtype = get_free_bytes(device), select_dtype("auto", device)
        with show_progress("Comparing kernels and timing steps"):
            report |= {"device": str(device), "steps": _time_steps(device, dtype)}
        report["backbones"] = [_estimate_memory(name, device, dtype, free) for name in BACKBONES]
    except Exception as failure:  # the report matters most on a broken machine
        report["failure"] = f"{type(failure).__name__}: {failure}"
    return report | {"kernels": [asdict(result) for result in checks.check_results.values()]}


def _get_version(name: str) -> str | None:
    return next((distribution.version for distribution in metadata.distributions(name=name)), None)


def _list_devices() -> list[dict[str, Any]]:
    name = f"{platform.machine()}, {torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads"
    devices = [("cpu", name, psutil.virtual_memory().total, get_free_bytes(HOST))]
    for index in range(torch.cuda.device_count()):
        major, minor = torch.cuda.get_device_capability(index)
        free, total = torch.cuda.mem_get_info(index)
        devices.append(
            (f"cuda:{index}", f"{torch.cuda.get_device_name(index)}, capability {major}.{minor}", total, free)
        )
    if torch.backends.mps.is_available():
        devices.append(("mps", "Apple GPU", torch.mps.recommended_max_memory(), get_free_bytes(torch.device("mps"))))
    return [
        {"device": device, "name": name, "total_gib": round(total / GIB, 1), "free_gib": round(free / GIB, 1)}
        for device, name, total, free in devices
    ]


def _find_compiler() -> str | None:
    """Return the version of the C compiler that Triton would use."""
    path = shutil.which(os.environ["CC"]) if "CC" in os.environ else shutil.which("gcc") or shutil.which("clang")
    return path and subprocess.run([path, "--version"], capture_output=True, text=True).stdout.partition("\n")[0]


def _check_deepspeed() -> str | None:
    """Return DeepSpeed's version. It is imported in a subprocess, since the import can crash."""
    if version := _get_version("deepspeed"):
        trial = subprocess.run([sys.executable, "-c", "import deepspeed"], capture_output=True, text=True)
        if trial.returncode:
            return f"{version}, but it cannot be imported: {trial.stderr.strip().rpartition(chr(10))[2]}"
    return version


def _build_model(device: torch.device, dtype: torch.dtype, quantize: str) -> Network:
    backbone = wrap_backbone(*build_tiny_backbone(dtype, std=0.02, **SHAPE), device, quantize)
    return Network(GofaConfig(RANDOM_TINY), backbone)


def _compute_token_losses(model: Network) -> np.ndarray:
    return np.concatenate([answer.token_nll for answer in model.token_losses([SAMPLE])[0]])


def _time_steps(device: torch.device, dtype: torch.dtype) -> list[dict[str, Any]]:
    """Forward and backward passes of a small model in each precision, whose loss must be float32's on the CPU."""
    reference, rows = _build_model(HOST, torch.float32, "none"), []
    expected = _compute_token_losses(reference)
    for quantize in ("none", "int8", *(["4bit"] if _get_version("bitsandbytes") else [])):
        model = _build_model(device, dtype, quantize)
        with torch.no_grad():
            for name, weight in model.get_gofa_parameters().items():
                weight.copy_(reference.get_gofa_parameters()[name])
        if device.type == "cuda" and quantize == "none":
            compile_model(model)
        model.generate([SAMPLE], STEPS_BEFORE_CAPTURE)
        seconds = []
        for _ in range(1 + NUM_TIMED_STEPS):
            model.cache.clear()
            start = time.perf_counter()
            loss = model.loss([SAMPLE])
            loss.backward()
            loss.item()  # waits for the device
            seconds.append(time.perf_counter() - start)
        error = float((_compute_token_losses(model) - expected).std() / expected.std())
        row = {"dtype": str(dtype).removeprefix("torch."), "quantize": quantize, "ms": round(1000 * min(seconds), 1)}
        rows.append(row | {"error": round(error, 4), "passed": error < TOLERANCES[quantize]})
    return rows


def _estimate_memory(name: str, device: torch.device, dtype: torch.dtype, free: int) -> dict[str, Any]:
    """Estimates for the default settings, with recomputation, on one device. The fastest setting that fits is named."""
    in_layers, in_embeddings, width = BACKBONES[name]
    num_gofa_weights, size, packed = 32 * width**2, dtype.itemsize, device.type == "cpu"
    row: dict[str, Any] = {"backbone": name}
    for use, is_training in (("ask", False), ("tune", True)):
        # int8 keeps a transposed copy for gradients, and on a CPU a packed one. Training adds masters and moments.
        layer_bytes = {"none": size, "int8": 1 + is_training + packed, "fp8": 1 + is_training, "4bit": 0.5625}
        rest = 1e6 * in_embeddings * size + num_gofa_weights * (size + 16 * is_training) + GIB * (0.5 + width / 4096)
        default_mode = select_quantization("auto", width, dtype, device)
        needs = {mode: 1e6 * in_layers * layer_bytes[mode] + rest for mode in (default_mode, "int8", "4bit")}
        mode = next((mode for mode, need in needs.items() if need <= free), None)
        row |= {use: mode, f"{use}_gib": round(needs[mode or "4bit"] / GIB, 1)}
    return row
