"""Time this checkout beside an earlier commit, each with a new model and its defaults: python benchmarks/releases.py"""

import json
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Annotated, Any

import typer

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT))

from benchmarks.workloads import WorkloadGenerator, read_workload  # noqa: E402
from gofa import Sample  # noqa: E402
from gofa.cli.output import JsonFlag, print_metrics  # noqa: E402
from gofa.model.backbone.loading import load_tokenizer  # noqa: E402

FIELDS = "databases, information retrieval, machine learning, agents, computer vision, operating systems, "
FIELDS += "programming languages, computer networks, security, theory of computation"
TITLE_WORDS = 16


def serialize_samples(samples: list[Sample]) -> list[Any]:
    return [(sample.nodes, sample.edges, [(t.node, t.prompt, t.answer) for t in sample.targets]) for sample in samples]


def run_job(tree: Path, job: Path) -> dict[str, dict[str, float]]:
    path = os.pathsep.join([str(tree), os.environ.get("PYTHONPATH", "")])
    command = [sys.executable, ROOT / "benchmarks/public_calls.py", job]
    return json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": path}))


def main(
    earlier: Annotated[str, typer.Option(help="A commit, or a directory that holds one.")] = "3b9ba19",
    backbone: str = "HuggingFaceTB/SmolLM2-135M-Instruct",
    work: Annotated[str, typer.Option(help="What to time, with commas between.")] = "train,eval,ask",
    train_file: Annotated[Path | None, typer.Option(help="A workload file, in place of generated samples.")] = None,
    eval_file: Annotated[Path | None, typer.Option(help="A workload file, in place of generated samples.")] = None,
    train_graphs: int = 6,
    eval_graphs: int = 48,
    asked_nodes: int = 1000,
    rounds: Annotated[int, typer.Option(help="The two take turns this often, and the best time of each counts.")] = 1,
    as_json: JsonFlag = False,
) -> None:
    """Times are in ms a graph or question. On a machine with other work, go by those in CPU time."""
    generator = WorkloadGenerator(load_tokenizer(backbone))
    training = read_workload(train_file)[:train_graphs] if train_file else generator.generate_pretraining(train_graphs)
    questions = read_workload(eval_file)[:eval_graphs] if eval_file else generator.generate_zero_shot(eval_graphs)
    nodes, edges = generator.records(asked_nodes, TITLE_WORDS)
    jobs = {
        "train": {"samples": serialize_samples(training)},
        "eval": {"samples": serialize_samples(questions), "max_length": 1024},
        "ask": {"nodes": nodes, "edges": edges, "choices": FIELDS.split(", ")},
    }
    times: dict[tuple[str, str], dict[Path, list[float]]] = defaultdict(lambda: defaultdict(list))
    with tempfile.TemporaryDirectory() as scratch:
        old, job = Path(earlier) if Path(earlier).is_dir() else Path(scratch), Path(scratch, "job.json")
        if old == Path(scratch):
            archive = subprocess.check_output(["git", "archive", earlier, "gofa"], cwd=ROOT)
            subprocess.run(["tar", "-x", "-C", scratch], input=archive, check=True)
        for name in work.split(","):
            job.write_text(
                json.dumps({"work": name, "backbone": backbone, "max_length": 128, "samples": []} | jobs[name])
            )
            for tree in [old, ROOT] * rounds:
                for metric, clocks in run_job(tree, job).items():
                    for clock, value in clocks.items():
                        times[metric, clock][tree].append(value)
    metrics = {}
    for (metric, clock), times_by_tree in times.items():
        before, now = min(times_by_tree[old]), min(times_by_tree[ROOT])
        metrics[f"{metric}, {clock}"] = {"earlier": round(before), "now": round(now), "ratio": round(before / now, 2)}
    print_metrics(metrics, as_json)


if __name__ == "__main__":
    typer.run(main)
