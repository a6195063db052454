"""One timing for releases.py. It uses only what every release documents, so it runs on any of them."""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

from gofa import Gofa, GofaConfig, Graph, Sample, Target

BATCH_SIZE = 3


def time_workload(workload: Callable[[], object], count: int) -> dict[str, float]:
    wall, cpu = time.perf_counter(), time.process_time()
    workload()
    return {"ms": 1000 * (time.perf_counter() - wall) / count, "cpu_ms": 1000 * (time.process_time() - cpu) / count}


def main(job: dict) -> dict[str, dict[str, float]]:
    model = Gofa.create(GofaConfig(job["backbone"], max_length=job["max_length"]))
    samples = [
        Sample(nodes, [*map(tuple, edges)], [Target(*t) for t in targets]) for nodes, edges, targets in job["samples"]
    ]
    model.loss([Sample(["A first pass", "builds kernels"], [(1, 0, "")], [Target(0, "So?", "Yes.")])]).backward()

    def train(is_cached: bool) -> None:
        for start in range(0, len(samples), BATCH_SIZE):
            if not is_cached:
                model.cache.clear()
            model.loss(samples[start : start + BATCH_SIZE]).backward()

    if job["work"] == "train":
        timings = {"pre-training": time_workload(lambda: train(False), len(samples))}
        model.memory(samples)
        return timings | {"pre-training, states cached": time_workload(lambda: train(True), len(samples))}
    if job["work"] == "eval":
        return {"evaluation": time_workload(lambda: model.generate(samples, 6), len(samples))}
    graph, about = Graph.from_records(job["nodes"], job["edges"]), [[node["id"]] for node in job["nodes"]]
    questions = ["Which field is this paper in?"] * len(about)
    return {"asking": time_workload(lambda: model.ask(graph, questions, about, job["choices"]), len(about))}


if __name__ == "__main__":
    print(json.dumps(main(json.loads(Path(sys.argv[1]).read_text()))))
