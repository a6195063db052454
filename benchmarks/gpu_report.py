"""Measure everything that needs a GPU, within eight minutes on an H100: python benchmarks/gpu_report.py

Sections run in order of importance, each in its own process, and print each figure as soon as it is measured.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

import typer

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT))

NUM_PROFILED_KERNELS = 22
GPU_TESTS = ["tests/gpu/test_cuda.py", "tests/gpu/test_triton.py", "tests/gpu/test_serving.py"]
ZERO_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Workload:
    """The model's shape and the samples. `tiny` is a rehearsal: few generated samples, and tests are only collected."""

    shape: str
    directory: Path | None

    @property
    def is_rehearsal(self) -> bool:
        return self.shape == "tiny"

    def build_model(self, quantize: str) -> Any:
        import torch

        from benchmarks.workloads import SHAPES, build_random_model

        start = time.perf_counter()
        model = build_random_model(SHAPES[self.shape], torch.bfloat16, torch.device("cuda", 0), quantize)
        print_metric("quantize", model.backbone.quantization)
        print_metric("build_seconds", time.perf_counter() - start)
        return model

    def load_samples(self, model: Any, name: str, limit: int | None = None) -> list[Any]:
        """Return the first `limit` samples of the workload `name`: `pretrain` or `zero_shot`."""
        from benchmarks.workloads import WorkloadGenerator, read_workload

        if self.directory:
            return read_workload(self.directory / f"{name}.json.gz")[:limit]
        if self.is_rehearsal:
            from gofa import Sample, Target

            return [Sample(["one", "two", "Which?"], [(0, 2, "asks"), (1, 0, "cites")], [Target(2, "Which?", "One.")])]
        generator = WorkloadGenerator(model.backbone.tokenizer)
        return (
            generator.generate_pretraining(limit or 64)
            if name == "pretrain"
            else generator.generate_zero_shot(limit or 2048)
        )


def print_metric(name: str, value: Any) -> None:
    print(f"  {name}: {value:.4g}" if isinstance(value, float) else f"  {name}: {value}", flush=True)


def run_benchmark(quantize: str, workload: Workload, is_full: bool = False) -> None:
    """Time training and evaluation in ms per graph. Unless `is_full`, only a workload's first graphs are used."""
    from benchmarks import speed
    from gofa.kernels.checks import check_results
    from gofa.model.compilation import compile_model

    model = workload.build_model(quantize)
    if quantize == "none" and not workload.is_rehearsal:
        compile_model(model)
    meter = speed.Meter(model, print_metric)
    speed.time_training(model, meter, workload.load_samples(model, "pretrain", None if is_full else 32))
    speed.time_evaluation(
        model, meter, workload.load_samples(model, "zero_shot", None if is_full else speed.FIRST_GRAPHS)
    )
    print_metric("failed_kernel_checks", [result for result in check_results.values() if not result.passed])


def profile_kernels(workload: Workload) -> None:
    """Print the GPU's busy time and its slowest kernels, for training and for evaluation."""
    import torch
    from torch.profiler import ProfilerActivity, profile

    from benchmarks import speed

    def print_profile(name: str, run: Callable[[list[Any]], Any], samples: list[Any]) -> None:
        run(samples[: -(-len(samples) // 2)])
        samples = samples[len(samples) // 2 :]
        torch.cuda.synchronize()
        with profile(activities=[ProfilerActivity.CPU if workload.is_rehearsal else ProfilerActivity.CUDA]) as profiler:
            start = time.perf_counter()
            run(samples)
            torch.cuda.synchronize()
            print_metric(f"{name}_wall_ms", 1000 * (time.perf_counter() - start) / len(samples))
        events = sorted(profiler.key_averages(), key=lambda event: -event.self_device_time_total)
        print_metric(f"{name}_busy_ms", sum(event.self_device_time_total for event in events) / 1000 / len(samples))
        for event in events[:NUM_PROFILED_KERNELS]:
            kernel = event.key.replace("void ", "").replace("at::native::", "").replace("(anonymous namespace)::", "")
            milliseconds = event.self_device_time_total / 1000 / len(samples)
            print(f"    {milliseconds:7.2f} ms {event.count / len(samples):6.1f} calls  {kernel[:110]}", flush=True)

    model = workload.build_model("int8")
    samples = workload.load_samples(model, "pretrain", 16)
    print_profile("train", speed.prepare_training(model, samples, cache_gib=0), samples)
    speed.prepare_evaluation(model)
    samples = workload.load_samples(model, "zero_shot", 256)
    print_profile("eval", lambda graphs: model.generate(graphs, speed.NEW_TOKENS), samples)


def measure_products(workload: Workload) -> None:
    """Print the TFLOP/s of a layer's four products in each precision and int8 tile, and the row kernels' bandwidth."""
    import torch

    from benchmarks.workloads import SHAPES
    from gofa.kernels import products, products_triton, row_ops
    from gofa.kernels.devices import measure_gpu_seconds
    from gofa.kernels.row_ops import FP8, INT8
    from gofa.model.backbone.quantized import select_quantization

    config, device, dtype = SHAPES[workload.shape].backbone, torch.device("cuda", 0), torch.bfloat16
    width, inner, num_rows = config.hidden_size, config.intermediate_size, 2 if workload.is_rehearsal else 8192
    num_heads = config.num_attention_heads + 2 * config.num_key_value_heads
    generate = partial(torch.randn, device=device, dtype=dtype)
    print_metric("auto", select_quantization("auto", width, dtype, device))
    shapes = {"qkv": (num_heads * config.head_dim, width), "output": (width, width)}
    for name, shape in (shapes | {"gate_up": (2 * inner, width), "down": (width, inner)}).items():
        rows, matrix = generate(num_rows, shape[1]), generate(shape)
        seconds: dict[Any, float] = {"bf16": measure_gpu_seconds(partial(torch.matmul, rows, matrix.T), device)}
        for mode, number_format in (("fp8", FP8), ("int8", INT8)):
            quantized = products.quantize_matrix(matrix, number_format)
            multiply = partial(products.multiply, row_ops.quantize_rows(rows, number_format), quantized, dtype)
            seconds[mode] = measure_gpu_seconds(multiply, device)
        tiles = products_triton.time_tiles(products_triton.list_tiles(device, shape[0]), num_rows, quantized, dtype)
        seconds |= {"/".join(map(str, tile)): value for tile, value in tiles.items()}
        print_metric(
            f"{name}_tflops", {key: round(2e-12 * num_rows * matrix.numel() / t) for key, t in seconds.items()}
        )
    hidden, weight, gate_up = generate(num_rows, width), generate(width), generate(num_rows, 2 * inner)
    qkv, table = generate(num_rows, num_heads, config.head_dim), generate(num_rows, config.head_dim)
    for operation, *arguments in (
        (row_ops.quantize_rows, hidden, INT8),
        (row_ops.quantize_normalized, hidden, weight, 1e-5, INT8),
        (row_ops.quantize_swiglu, gate_up, INT8),
        (row_ops.quantize_swiglu_gradient, gate_up, generate(num_rows, inner), INT8),
        (row_ops.add_norm_gradient, hidden, hidden.clone(), hidden.clone(), weight, 1e-5),
        (row_ops.apply_rotary, qkv, table, table, config.num_attention_heads),
    ):
        outputs = operation(*arguments)
        tensors = [*arguments, *(outputs if isinstance(outputs, tuple) else [outputs])]
        num_bytes = sum(tensor.nbytes for tensor in tensors if isinstance(tensor, torch.Tensor))
        print_metric(
            f"{operation.__name__}_tb_per_second",
            num_bytes / 1e12 / measure_gpu_seconds(partial(operation, *arguments), device),
        )


def run_tests(workload: Workload) -> None:
    import pytest

    options = ["--collect-only"] if workload.is_rehearsal else ["-n", "6"] * bool(find_spec("xdist"))
    if pytest.main(["-q", "--tb=short", "-p", "no:warnings", *options, *(str(ROOT / path) for path in GPU_TESTS)]):
        raise RuntimeError("the GPU tests failed")


def run_zero_stages(workload: Workload) -> None:
    """Pre-train a tiny model on one rank under ZeRO-2 and ZeRO-3. Their losses must equal those without DeepSpeed."""
    with tempfile.TemporaryDirectory() as directory:
        processes = {}
        for port, name in enumerate(("single", "zero2", "zero3"), 29610):
            launch = [sys.executable, "-m", "accelerate.commands.launch", "--num_processes", "1"]
            launch += ["--main_process_port", str(port), "--config_file", f"configs/accelerate/{name}.yaml"]
            launch += ["scripts/pretrain.py", "configs/pretrain/tiny.yaml", f"output_dir={directory}/{name}"]
            launch += [f"max_steps={2 if workload.is_rehearsal else 6}", "validation_samples=0", "compile=false"]
            environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
            processes[name] = subprocess.Popen(
                launch, cwd=ROOT, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
            )
        losses = {}
        for name, process in processes.items():
            output = process.communicate()[0]
            if process.returncode:
                print_metric(f"{name}_failure", output[-3000:])
                continue
            lines = Path(directory, name, "metrics.jsonl").read_text().splitlines()
            losses[name] = [record["loss"] for record in map(json.loads, lines) if "loss" in record]
            print_metric(f"{name}_launch", json.loads(Path(directory, name, "run.json").read_text())["launch"])
    for name in ("zero2", "zero3"):
        difference = max(
            abs(actual - expected) for actual, expected in zip(losses[name], losses["single"], strict=True)
        )
        print_metric(f"{name}_max_loss_difference", difference)
        if not difference < ZERO_TOLERANCE:
            raise RuntimeError(f"the losses under {name} are {losses[name]}, not {losses['single']}")


def measure_memory(workload: Workload) -> None:
    """Measure the training step that needs least memory: one graph, with recomputation and no cache."""
    from benchmarks import speed

    model = workload.build_model("int8")
    speed.time_least_memory(model, speed.Meter(model, print_metric), workload.load_samples(model, "pretrain", 8))


SECTIONS: dict[str, Callable[[Workload], None]] = {
    "int8": partial(run_benchmark, "int8", is_full=True),
    "profile": profile_kernels,
    "products": measure_products,
    "tests": run_tests,
    "zero": run_zero_stages,
    "fp8": partial(run_benchmark, "fp8"),
    "bf16": partial(run_benchmark, "none"),
    "memory": measure_memory,
}


def run_in_process(name: str, workload: Workload) -> bool:
    try:
        import torch

        print_metric("device", f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
        SECTIONS[name](workload)
    except Exception:
        traceback.print_exc(file=sys.stdout)
        return False
    return True


def run_in_subprocess(name: str, workload: Workload, timeout: float) -> bool:
    """A CUDA error or a hang ends only this section."""
    command = [sys.executable, "-u", __file__, "--no-isolate", "--sections", name, "--shape", workload.shape]
    command += ["--workloads", str(workload.directory)] if workload.directory else []
    with subprocess.Popen(command, start_new_session=True) as process:
        try:
            return process.wait(timeout) == 0
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            print(f"== {name}: stopped after {timeout:.0f} s", flush=True)
            return False


def main(
    sections: Annotated[str, typer.Option(help="The sections to run, separated by commas.")] = ",".join(SECTIONS),
    shape: Annotated[str, typer.Option(help="mistral-7b, or tiny for a rehearsal.")] = "mistral-7b",
    workloads: Annotated[
        Path | None, typer.Option(help="A directory with pretrain.json.gz and zero_shot.json.gz.")
    ] = None,
    seconds: Annotated[float, typer.Option(help="The time limit for all sections.")] = 470,
    isolate: Annotated[bool, typer.Option(help="Run each section in its own process.")] = True,
) -> None:
    """Exit with 1 if a section failed or did not fit in the time limit."""
    if unknown := set(names := sections.split(",")) - set(SECTIONS):
        raise typer.BadParameter(f"{min(unknown)} is not a section; the sections are {', '.join(SECTIONS)}")
    workload, deadline, failed = Workload(shape, workloads), time.monotonic() + seconds, []
    for name in names:
        start = time.monotonic()
        if start >= deadline:
            print(f"== {name}: skipped, the time limit has passed", flush=True)
            failed.append(name)
        elif isolate:
            # One section may take half of the time, so that a hang leaves the rest to the others.
            timeout = min(deadline - start, max(seconds / 2, seconds / len(names)))
            failed += [] if run_in_subprocess(name, workload, timeout) else [name]
        else:
            print(f"== {name}", flush=True)
            failed += [] if run_in_process(name, workload) else [name]
            print_metric("section_seconds", time.monotonic() - start)
    if failed:
        print(f"== failed: {', '.join(failed)}", flush=True)
        raise typer.Exit(1)


if __name__ == "__main__":
    typer.run(main)
