"""Time saving and loading a model's own weights, at a usual size and ten times it: python benchmarks/checkpoints.py"""

import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.workloads import SHAPES, build_random_model
from gofa.checkpoints.format import Checkpoint, copy_weights

if __name__ == "__main__":
    default_shape = SHAPES["smollm2-135m"]
    for num_graph_layers in (3, 30):
        shape = replace(default_shape, gofa=replace(default_shape.gofa, num_graph_layers=num_graph_layers))
        model = build_random_model(shape, torch.float32, torch.device("cpu"))
        with tempfile.TemporaryDirectory() as directory:
            start = time.perf_counter()
            model.save_pretrained(directory)
            saved = time.perf_counter()
            copy_weights(Checkpoint.read(Path(directory)).weights, model.get_gofa_parameters(), directory)
            loaded = time.perf_counter()
            size = sum(path.stat().st_size for path in Path(directory).iterdir())
        print(f"{size / 2**20:.0f} MiB: save {saved - start:.2f} s, load {loaded - saved:.2f} s")
