"""Look closer at a model's answers to a question file.

    python benchmarks/answers.py breakdown EVALUATION QUESTIONS [--json]
    python benchmarks/answers.py speed MODEL GRAPH QUESTIONS [--limit 32] [--json]

`breakdown` reads the folder of a `gofa eval`. An answer is unseen if no training question has any of the right ones.
`speed` times each system on a seeded subset of the test questions, retrieval included, after a first question.
"""

import json
import time
from collections import defaultdict
from pathlib import Path
from statistics import fmean
from typing import Any

import typer

from gofa.cli.output import JsonFlag, print_metrics
from gofa.retrieval.result import NOT_IN_GRAPH

MAX_NEW_TOKENS = 24
app = typer.Typer()


def read_lines(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


@app.command()
def breakdown(evaluation: Path, questions: Path, as_json: JsonFlag = False) -> None:
    seen = {answer for row in read_lines(questions) if row["split"] == "train" for answer in row["answer"]}
    groups = defaultdict(list)
    for row in read_lines(evaluation / "predictions.jsonl"):
        kind = "fact removed" if row["answers"] == [NOT_IN_GRAPH] else "answerable"
        groups[f"{row['system']}, {kind}"].append(row)
        if seen and seen.isdisjoint(row["answers"]):
            groups[f"{row['system']}, unseen"].append(row)
    metrics: dict[str, Any] = {}
    for name, rows in sorted(groups.items()):
        metrics[f"{name}: questions"] = len(rows)
        metrics[f"{name}: hits@1"] = fmean(row["correct"] for row in rows)
        metrics[f"{name}: refused"] = fmean(row.get("is_refusal", False) for row in rows)
    print_metrics(metrics, as_json)


@app.command()
def speed(model: str, graph: str, questions: str, limit: int = 32, as_json: JsonFlag = False) -> None:
    from gofa import Gofa, Graph
    from gofa.data.graph_sample import remove_evidence
    from gofa.data.source import Source
    from gofa.evaluation.scorer import ScoringConfig, score_samples
    from gofa.tasks.mixture import Mixture

    loaded, opened = Gofa.from_pretrained(model), Graph.load(graph)
    mixture = Mixture([Source(opened, questions=questions)]).with_retriever(loaded.retriever)
    first, *samples = mixture.draw_held_out_samples("test", limit + 1)["questions"]
    scoring = ScoringConfig(max_new_tokens=MAX_NEW_TOKENS)
    score_samples(loaded, [remove_evidence(first)], scoring)
    systems = {
        "retriever": lambda sample: loaded.retriever.find(opened, sample.targets[0].prompt),
        "gofa": lambda sample: loaded.ask(opened, sample.targets[0].prompt, max_new_tokens=MAX_NEW_TOKENS),
        "no-evidence": lambda sample: loaded.generate([remove_evidence(sample)], MAX_NEW_TOKENS),
    }
    metrics = {}
    for name, answer in systems.items():
        start = time.process_time()
        for sample in samples:
            answer(sample)
        metrics[f"{name}: CPU ms a question"] = 1e3 * (time.process_time() - start) / len(samples)
    metrics["no-evidence: CPU ms a question"] += metrics["retriever: CPU ms a question"]
    print_metrics(metrics, as_json)


if __name__ == "__main__":
    app()
