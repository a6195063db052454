"""How quickly `gofa predict` labels nodes with short texts, and in how much memory.

    python benchmarks/predicting.py --nodes 10000 100000 [--model random:tiny]

A model is fitted on 2,000 made-up products. It then labels new graphs of each size, whose texts it has yet to embed.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import pyarrow.parquet as pq

from gofa.graphs import Graph

GOODS = {
    "kitchen": "pan kettle whisk ladle toaster grater teapot colander",
    "garden": "rake hose shears trowel planter mower seeds sprinkler",
    "office": "stapler binder pen desk printer notebook envelope lamp",
    "sport": "racket helmet football skates bicycle dumbbell goggles paddle",
    "music": "guitar flute drum violin piano trumpet amplifier metronome",
}
TRAITS = "small large sturdy light cheap classic modern red blue green steel wooden folding spare quiet"
NUM_LABELLED = 2000


def generate_products(num_unlabelled: int, directory: Path) -> list[str]:
    """Texts of ten words, a third of which name no good. Of a node's 3 edges, each stays in its class 4 times in 5."""
    rng, count, classes = np.random.default_rng(num_unlabelled), NUM_LABELLED + num_unlabelled, [*GOODS]
    truth = [classes[node % len(classes)] for node in range(count)]
    nodes = []
    for node, label in enumerate(truth):
        good = rng.choice(GOODS[label].split()) if rng.random() < 2 / 3 else "item"
        text = f"A {', '.join(rng.choice(TRAITS.split(), 3))} {good}, model {node}, sold in boxes"
        nodes.append({"id": str(node), "text": text, "label": label if node < NUM_LABELLED else ""})
    sources = np.repeat(np.arange(count), 3)
    steps = rng.integers(1, count // len(classes), len(sources)) * len(classes) + (rng.random(len(sources)) < 0.2)
    edges = [{"source": source, "target": (source + step) % count} for source, step in zip(sources, steps, strict=True)]
    Graph.from_records(nodes, edges).save(directory)
    return truth


def measure_command(*arguments: object) -> dict[str, float]:
    """Return the command's JSON output, its CPU seconds, and its peak memory without and with mapped files."""
    command = [sys.executable, "-m", "gofa", *map(str, arguments), "--json"]
    with tempfile.TemporaryFile() as output:
        process, private, resident, seconds = psutil.Popen(command, stdout=output), 0, 0, 0.0
        while process.poll() is None:
            memory, seconds = process.memory_info(), sum(process.cpu_times()[:2])
            private, resident = max(private, memory.rss - getattr(memory, "shared", 0)), max(resident, memory.rss)
            time.sleep(0.1)
        if process.returncode:
            sys.exit(process.returncode)
        output.seek(0)
        return json.load(output) | {"cpu_seconds": seconds, "private_mb": private >> 20, "resident_mb": resident >> 20}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        directory = Path(scratch)
        generate_products(0, directory / "labelled")
        tuning = [f"data.0.graph={directory / 'labelled'}", "data.0.hops=1", f"model.backbone={options.model}"]
        measure_command("finetune", "match", *tuning, f"output_dir={directory / 'model'}")
        for count in options.nodes:
            truth, out = generate_products(count, directory / str(count)), directory / f"{count}.parquet"
            metrics = measure_command("predict", directory / "model", directory / str(count), "--out", out)
            rows = pq.read_table(out, columns=["id", "prediction"]).to_pylist()
            accuracy = np.mean([row["prediction"] == truth[int(row["id"])] for row in rows])
            print(json.dumps(metrics | {"accuracy": accuracy}), flush=True)


if __name__ == "__main__":
    main()
