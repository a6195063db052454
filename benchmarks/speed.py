"""Time training, evaluation and one question on random weights: python benchmarks/speed.py [--json]"""

import importlib.util
import json
import resource
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace
from typing import Annotated, Any

import torch
import typer

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.workloads import PRETRAINING_TASKS, SHAPES, WorkloadGenerator, build_random_model, read_workload
from gofa import Gofa, Graph, Sample
from gofa.cli.output import JsonFlag, print_metrics
from gofa.data.source import Source
from gofa.kernels.devices import select_device, select_dtype
from gofa.model import compilation
from gofa.model.backbone.quantized import is_projection
from gofa.model.encoders.cache import StateCache
from gofa.training.accumulation import GradientAccumulator
from gofa.training.loop import Trainer
from gofa.training.recipe import Recipe
from gofa.training.step_dataset import StepDataset

TRAIN_LENGTH, EVAL_LENGTH, NEW_TOKENS = 128, 1024, 6
NUM_GRAPHS = {"cuda": (32, 256), "cpu": (3, 24)}  # to train on, and to evaluate
NUM_SINGLE_QUESTIONS = 4
FIRST_GRAPHS = 256  # evaluation is also timed up to here, where the cache is still filling


class Meter:
    """Measures wall time, peak memory, and the FLOPs of products with weights (not attention or replayed CUDA graphs).

    `report(name, value)` is called for each metric as soon as it is known.
    """

    def __init__(self, model: Gofa, report: Callable[[str, Any], None]) -> None:
        self.model, self.report, self.on_gpu = model, report, model.backbone.device.type == "cuda"
        self.num_flops = 0
        backbone, run_layer = model.backbone, model.backbone.run
        modules = backbone.layers[0].named_modules()
        projections = [module for name, module in modules if is_projection(module) and "lora_" not in name]
        layer_size = sum(module.in_features * module.out_features for module in projections)

        def run_and_count(*arguments: Any) -> torch.Tensor:
            output = run_layer(*arguments)
            self.num_flops += 2 * layer_size * len(output) * (1 + output.requires_grad)
            return output

        backbone.run = run_and_count
        backbone.language_model.get_output_embeddings().register_forward_hook(self._count_head)
        for layer in model.graph_layers:
            layer.register_forward_hook(self._count_graph_layer)

    def _count_head(self, head: torch.nn.Module, args: tuple, output: torch.Tensor) -> None:
        self.num_flops += 2 * args[0].shape[-1] * output.numel() * (1 + output.requires_grad)

    def _count_graph_layer(self, layer: torch.nn.Module, args: tuple, output: torch.Tensor) -> None:
        num_inputs = sum(memory.numel() for memory in args[:2] if memory is not None)
        self.num_flops += 2 * output.shape[-1] * (6 * output.numel() + 2 * num_inputs) * (1 + 2 * output.requires_grad)

    @contextmanager
    def measure(self, name: str, num_graphs: int) -> Iterator[None]:
        cache = self.model.cache
        self.num_flops = cache.num_hits = cache.num_misses = 0
        if self.on_gpu:
            torch.cuda.synchronize()
            torch.cuda.reset_peak_memory_stats()
        start = time.perf_counter()
        yield
        if self.on_gpu:
            torch.cuda.synchronize()
        seconds = time.perf_counter() - start
        peak = torch.cuda.max_memory_allocated() if self.on_gpu else resource.getrusage(0).ru_maxrss * 1024
        self.report(f"{name}_ms", 1000 * seconds / num_graphs)
        self.report(f"{name}_peak_gib", peak / 2**30)
        self.report(f"{name}_tflops", self.num_flops / seconds / 1e12)
        self.report(f"{name}_cache_hit_rate", cache.hit_rate)


def build_recipe(directory: str, sources: list[Source], **settings: Any) -> Recipe:
    fixed = {"model": {"backbone": "given"}, "validation_samples": 0, "save_every": 0, "learning_rate": 1e-5}
    return Recipe(directory, data=sources, **fixed | settings)


def prepare_training(model: Gofa, samples: list[Sample], **settings: Any) -> Callable[[list[Sample]], None]:
    """Return a function that runs the training loop's loader and gradient accumulation, without the optimizer."""
    model.config.max_length, model.compressor.cache = TRAIN_LENGTH, StateCache()
    model.zero_grad()
    for weight in model.train().set_trainable(["graph"]).values():
        weight.grad_dtype = torch.float32
    tokenized = [model.tokenize(sample) for sample in samples]
    accumulator = GradientAccumulator(model, build_recipe("", [], max_steps=1, **settings), tokenized)

    def run_steps(graphs: list[Sample]) -> None:
        step_size = next(size for size in (16, 8, 4, 3, 2, 1) if len(graphs) % size == 0)
        mixture: Any = SimpleNamespace(get_sample=graphs.__getitem__)
        steps = StepDataset(mixture, model.sample_tokenizer, step_size, accumulator.token_budget)
        num_workers = int(model.backbone.device.type == "cuda" and len(graphs) > step_size)
        for step in steps.load_steps(range(len(graphs) // step_size), num_workers):
            assert accumulator.accumulate_gradients(step, 1.0) is not None, "out of memory"

    return run_steps


def time_training(model: Gofa, meter: Meter, samples: list[Sample]) -> None:
    run_steps = prepare_training(model, samples, cache_gib=0)
    run_steps(samples[: 8 if meter.on_gpu else 1])
    with meter.measure("train", len(samples)):
        run_steps(samples)
    run_steps = prepare_training(model, samples)
    with torch.no_grad():
        for sample in map(model.tokenize, samples):
            model.compressor.compute_states(sample.nodes, sample.edge_texts)
    with meter.measure("train_cached", len(samples)):
        run_steps(samples)


def time_least_memory(model: Gofa, meter: Meter, samples: list[Sample]) -> None:
    run_steps = prepare_training(model, samples, cache_gib=0, token_budget=1, recompute=True)
    run_steps(samples[:4])
    with meter.measure("train_least_memory", len(samples)):
        run_steps(samples)


def prepare_evaluation(model: Gofa) -> None:
    model.eval().config.max_length, model.compressor.cache = EVAL_LENGTH, StateCache()
    model.backbone.recompute = False
    model.zero_grad()


def time_evaluation(model: Gofa, meter: Meter, samples: list[Sample]) -> None:
    """Time all `samples` from an empty cache, then single questions whose text states are cached."""
    prepare_evaluation(model)
    model.generate(samples[: 16 * meter.on_gpu], NEW_TOKENS)
    prepare_evaluation(model)
    with meter.measure("eval", len(samples)):
        start = time.perf_counter()
        model.generate(samples[:FIRST_GRAPHS], NEW_TOKENS)
        if len(samples) > FIRST_GRAPHS:
            meter.report(f"eval_first_{FIRST_GRAPHS}_ms", 1000 * (time.perf_counter() - start) / FIRST_GRAPHS)
            model.generate(samples[FIRST_GRAPHS:], NEW_TOKENS)
    selected = samples[:NUM_SINGLE_QUESTIONS]
    for sample in selected * (1 + meter.on_gpu):
        model.generate([sample], NEW_TOKENS)
    with meter.measure("question", len(selected)):
        for sample in selected:
            model.generate([sample], NEW_TOKENS)
    model.cache.clear()


def time_pretraining(model: Gofa, meter: Meter, graph: Graph, samples_per_step: int, fuse: bool) -> None:
    """`gofa pretrain`'s loop with sampling and the optimizer, over all steps but the first."""
    model.config.max_length, model.stage, num_steps = TRAIN_LENGTH, "pretrain", 2 + meter.on_gpu
    model.compressor.cache = StateCache()
    with tempfile.TemporaryDirectory() as directory:
        sources = [Source(graph, PRETRAINING_TASKS)]
        trainer = Trainer(
            build_recipe(directory, sources, max_steps=num_steps, samples_per_step=samples_per_step, compile=fuse),
            "pretrain",
            model,
        )
        busy: list[int] = []

        def sample_utilization() -> None:
            while trainer.progress.step < num_steps:
                busy.extend([torch.cuda.utilization()] if trainer.progress.step else [])
                time.sleep(0.1)

        if meter.on_gpu and importlib.util.find_spec("pynvml"):
            threading.Thread(target=sample_utilization, daemon=True).start()
        trainer.run()
        seconds = [json.loads(line)["seconds"] for line in Path(directory, "metrics.jsonl").read_text().splitlines()]
    meter.report("pretrain_ms", 1000 * (seconds[-1] - seconds[0]) / ((num_steps - 1) * samples_per_step))
    meter.report("pretrain_cache_hit_rate", model.cache.hit_rate)
    meter.report("pretrain_gpu_busy_percent", fmean(busy) if busy else None)


def main(
    shape: Annotated[str, typer.Option(help=", ".join(SHAPES))] = "smollm2-135m",
    train_file: Annotated[Path | None, typer.Option(help="A workload file, in place of generated samples.")] = None,
    eval_file: Annotated[Path | None, typer.Option(help="A workload file, in place of generated samples.")] = None,
    graph: Annotated[Path | None, typer.Option(help="A prepared graph for the end-to-end run.")] = None,
    train_graphs: Annotated[int | None, typer.Option(help="Default: a whole file, or a few.")] = None,
    eval_graphs: Annotated[int | None, typer.Option(help="Default: a whole file, or a few.")] = None,
    work: Annotated[str, typer.Option(help="What to time, with commas between.")] = "train,eval,pretrain",
    quantize: Annotated[str, typer.Option(help="auto, none, int8, fp8 or 4bit.")] = "auto",
    question_first: Annotated[bool | None, typer.Option(help="Default: off for mistral-7b, as published.")] = None,
    dtype: Annotated[str, typer.Option(help="auto, float32 or bfloat16.")] = "auto",
    fuse: Annotated[bool | None, typer.Option(help="torch.compile. Default: for mistral-7b on a GPU.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Times are in ms a graph, tokenizing included."""
    device = select_device(None)
    number_type = select_dtype(dtype, device)
    if shape not in SHAPES:
        raise typer.BadParameter(f"the shapes are {', '.join(SHAPES)}")
    model = build_random_model(SHAPES[shape], number_type, device, quantize)
    if question_first is not None:
        model.config.question_first = question_first
    fuse = shape == "mistral-7b" and device.type == "cuda" if fuse is None else fuse
    if fuse:
        compilation.compile_model(model)
    metrics: dict[str, Any] = {}
    meter, generator = Meter(model, metrics.__setitem__), WorkloadGenerator(model.backbone.tokenizer)
    num_train, num_eval = NUM_GRAPHS[device.type]
    training = (
        read_workload(train_file)[:train_graphs]
        if train_file
        else generator.generate_pretraining(train_graphs or num_train)
    )
    questions = (
        read_workload(eval_file)[:eval_graphs] if eval_file else generator.generate_zero_shot(eval_graphs or num_eval)
    )
    if "train" in work.split(","):
        time_training(model, meter, training)
    if "eval" in work:
        time_evaluation(model, meter, questions)
    if "pretrain" in work:
        opened = Graph.load(graph) if graph else generator.graph(1000)
        time_pretraining(model, meter, opened, 64 if meter.on_gpu else 1, fuse)
    setting = {
        "shape": shape,
        "device": torch.cuda.get_device_name() if meter.on_gpu else f"CPU, {torch.get_num_threads()} threads",
        "dtype": str(number_type).removeprefix("torch."),
        "quantize": model.backbone.quantization,
        "question_first": model.config.question_first,
        "torch": torch.__version__,
        "train_graphs": len(training),
        "eval_graphs": len(questions),
    }
    print_metrics(setting | metrics, as_json)


if __name__ == "__main__":
    typer.run(main)
