"""CPU seconds of every command, and of the Python calls: python benchmarks/commands.py [--nodes N] [--items N]

The libraries are imported once, which is timed as `imports`. Each command then runs in a fork, so no cache is shared
but those on disk. `items` is the number of nodes, questions or samples that a command works on.
"""

import cProfile
import json
import os
import pstats
import shlex
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from contextlib import chdir, redirect_stderr, redirect_stdout, suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Annotated
from unittest import mock

import numpy as np
import typer

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

import gofa  # noqa: E402
from benchmarks.graphs import generate_edge_batches, generate_node_batches, write_batches  # noqa: E402
from gofa.cli import main as cli  # noqa: E402

EDGES_PER_NODE = 5
TRAINING = "model.backbone={backbone} max_steps={steps} samples_per_step=4 validation_samples=2 num_workers=0"
# In this order, since later ones use what earlier ones wrote.
COMMANDS = {
    "prepare": "prepare --nodes nodes.csv --edges edges.csv --out graph",
    "show": "show graph",
    "show --sample": "show graph --sample",
    "fit": "fit graph --model {backbone} --minutes 1 --out fitted",
    "predict": "predict fitted graph --nodes ids.csv --out labels.csv",
    "predict --links-of": "predict fitted graph --links-of paper-1,paper-2 --top 2 --out links.csv",
    "embed --vectors sentence": "embed fitted graph --nodes ids.csv --vectors sentence --out sentences.parquet",
    "embed": "embed fitted graph --nodes ids.csv --out memories.parquet",
    "ask": "ask fitted graph 'What does paper-7 cite?'",
    "serve": "serve fitted graph --port 0",
    "eval": "eval fitted graph --limit {items} --baselines majority,propagation --out scores",
    "pretrain": f"pretrain recipe.yaml data.0.task=completion data.0.hops=1 output_dir=pretrained {TRAINING}",
    "finetune": f"finetune recipe.yaml data.0.task=node data.0.hops=1 output_dir=tuned {TRAINING}",
    "train-compressor": f"train-compressor recipe.yaml data.0.task=autoencoding output_dir=compressor {TRAINING}",
    "inspect": "inspect tuned graph --limit {items}",
    "score": "score tuned samples.jsonl",
    "convert": "convert --backbone {parity}/backbone --compressor {parity}/mistral_7b_ft_icae.safetensors "
    "--weights {parity}/instruct.pth --out converted",
    "doctor": "doctor",
}


def write_inputs(nodes: int, ids: list[str]) -> None:
    rng = np.random.default_rng(0)
    write_batches(Path("nodes.csv"), generate_node_batches(nodes, rng))
    write_batches(Path("edges.csv"), generate_edge_batches(nodes, EDGES_PER_NODE * nodes, rng))
    Path("ids.csv").write_text("\n".join(["id", *ids]))
    Path("recipe.yaml").write_text("data: [{graph: graph}]")
    target = {"node": 0, "prompt": "Which paper does it cite?", "answer": "The other."}
    samples = [{"nodes": [name, f"before {name}"], "edges": [[1, 0, "cites"]], "targets": [target]} for name in ids]
    Path("samples.jsonl").write_text("\n".join(map(json.dumps, samples)))


def run_command(line: str) -> None:
    with mock.patch("gofa.serving.server.Server.serve_on"):  # so that `serve` is timed until it is ready
        try:
            cli.main(shlex.split(line))
        except SystemExit as stop:
            if stop.code:
                raise


def build_python_calls(ids: list[str]) -> dict[str, Callable[[], object]]:
    load = partial(gofa.Gofa.from_pretrained, "fitted")
    return {
        "from_pretrained": load,
        "from_pretrained, ask one by one": lambda: [*map(partial(load().ask, gofa.Graph.load("graph"), None), ids)],
        "from_pretrained, predict": lambda: load().predict("graph", ids),
        "from_pretrained, complete": lambda: load().complete("graph", ids, max_new_tokens=8),
    }


def measure_cpu_time(workload: Callable[[], object], profile: bool) -> dict[str, float]:
    if not (child := os.fork()):
        profiler, log, status = cProfile.Profile(), Path("log.txt"), 1
        with suppress(BaseException), log.open("w") as file, redirect_stdout(file), redirect_stderr(file):
            try:
                profiler.runcall(workload) if profile else workload()
                status = 0
            except BaseException:
                traceback.print_exc()
        if status:
            print(log.read_text(), file=sys.stderr, flush=True)
        elif profile:
            pstats.Stats(profiler, stream=sys.stderr).sort_stats("cumtime").print_stats(str(ROOT / "gofa"), 30)
        os._exit(status)
    _, status, usage = os.wait4(child, 0)
    if status:
        sys.exit(1)
    return {"cpu_seconds": round(usage.ru_utime + usage.ru_stime, 1)}


def main(
    backbone: str = "random:tiny",
    nodes: int = 1000,
    items: int = 8,
    only: Annotated[
        list[str] | None, typer.Option(help="A row's name; repeatable. It needs a filled --directory.")
    ] = None,
    directory: Annotated[Path | None, typer.Option(help="Keep the files here.")] = None,
    profile: bool = False,
) -> None:
    ids = [f"paper-{number}" for number in range(items)]
    fields = {"backbone": backbone, "items": items, "steps": -(-items // 4), "parity": ROOT / "tests/parity"}
    workloads = {name: partial(run_command, line.format(**fields)) for name, line in COMMANDS.items()}
    cli.reduce_gc_frequency()
    for module in ("gofa.api.gofa", "sentence_transformers", "gofa.serving.server"):
        import_module(module)
    print(json.dumps({"work": "imports", "cpu_seconds": round(time.process_time(), 1)}), flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        (directory := directory or Path(scratch)).mkdir(exist_ok=True)
        with chdir(directory):
            measure_cpu_time(partial(write_inputs, nodes, ids), profile=False)
            for name, workload in (workloads | build_python_calls(ids)).items():
                if not only or name in only:
                    print(json.dumps({"work": name} | measure_cpu_time(workload, profile)), flush=True)


if __name__ == "__main__":
    typer.run(main)
