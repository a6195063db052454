"""Time and activation memory of the hierarchical encoder as neighbours grow: python benchmarks/hierarchy.py"""

import sys
import time
from dataclasses import replace
from pathlib import Path

import typer

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.workloads import SHAPES, WorkloadGenerator, build_random_model
from gofa import Sample, Target
from gofa.kernels.devices import select_device, select_dtype
from gofa.training.accumulation import measure_saved_bytes

GRANDCHILDREN, TEXT_TOKENS = 9, 32


def main(shape: str = "smollm2-135m") -> None:
    """One forward and backward pass, on a two-level tree in which each child has nine children."""
    config = replace(SHAPES[shape].gofa, encoder="hierarchy", fan_outs=[20, GRANDCHILDREN], max_length=TEXT_TOKENS)
    device = select_device(None)
    model = build_random_model(replace(SHAPES[shape], gofa=config), select_dtype("auto", device), device)
    model.set_trainable(["compressor"])
    generator = WorkloadGenerator(model.backbone.tokenizer)
    print("neighbours  seconds  activations (MiB)")
    for run, num_neighbours in enumerate((20, 20, 50, 100, 200)):
        num_children = num_neighbours // (1 + GRANDCHILDREN)
        parents = [0] * num_children + [1 + child for child in range(num_children) for _ in range(GRANDCHILDREN)]
        texts = [generator.text(TEXT_TOKENS) for _ in range(1 + num_neighbours)]
        edges = [(node, parent, "") for node, parent in enumerate(parents, 1)]
        sample = Sample(texts, edges, [Target(0, "Which field?", "Physics.")])
        start = time.perf_counter()
        loss = model.loss([sample])
        loss.backward()
        loss.item()
        seconds = time.perf_counter() - start
        if run:  # the first is a warm-up
            size = measure_saved_bytes(model, model.tokenize(sample))
            print(f"{num_neighbours:10}  {seconds:7.2f}  {size / 2**20:17.0f}")


if __name__ == "__main__":
    typer.run(main)
