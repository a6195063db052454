"""Time start-up and sampling for each kind of task, in one process, on a prepared graph.

    python benchmarks/tasks.py GRAPH [--samples 3000] [--json]

`benchmarks/graphs.py --out GRAPH` makes a large one. `node reuse` is the share of a sample's node texts that were
already in one of the 256 samples before it.
"""

import time
from collections import Counter

import typer

from gofa.cli.output import JsonFlag, print_metrics
from gofa.data.sample import Sample
from gofa.data.source import Source
from gofa.errors import GofaError
from gofa.tasks.mixture import Mixture

PACKED = {"completion": 4, "shortest_path": 3, "common_neighbours": 3}
CASES = {
    "packed": (PACKED, False),
    "packed with locality": (PACKED, True),
    "packed with link_generation": (PACKED | {"link_generation": 2}, False),
    **{task: (task, False) for task in ("retrieve_id", "node", "link", "relation")},
}
WINDOW = 256


def measure_reuse(samples: list[Sample]) -> float:
    last_seen: dict[str, int] = {}
    hits: Counter[bool] = Counter()
    for index, sample in enumerate(samples):
        for text in sample.nodes[: len(sample.tags)]:
            hits[index - last_seen.get(text, -WINDOW - 1) <= WINDOW] += 1
            last_seen[text] = index
    return hits[True] / hits.total()


def main(graph: str, samples: int = 3000, as_json: JsonFlag = False) -> None:
    metrics: dict[str, float | str] = {}
    for name, (task, locality) in CASES.items():
        started = time.process_time()
        try:
            mixture = Mixture([Source(graph, task)], locality=locality)
        except GofaError as error:
            metrics[name] = str(error)
            continue
        opened = time.process_time()
        drawn_samples = [mixture.get_sample(index) for index in range(samples)]
        metrics[f"{name}: samples/s"] = round(samples / (time.process_time() - opened))
        metrics[f"{name}: start-up s"] = opened - started
        if task is PACKED:
            metrics[f"{name}: node reuse"] = measure_reuse(drawn_samples)
    print_metrics(metrics, as_json)


if __name__ == "__main__":
    typer.run(main)
