"""Score a retriever on small graphs with questions as people type them.

    python benchmarks/typed_questions.py [--split test] [--model CHECKPOINT] [--encoder NAME] [--errors] [--json]

The splits are the files in typed_questions/, which are model-written; `dev` calibrated the shipped retriever. An answer
is right if it has exactly the expected names or values. A refusal, or a question left to the decoder, is declined.
"""

import time
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import typer

from gofa import Gofa
from gofa.cli.output import JsonFlag, print_metrics
from gofa.embeddings.encoders import DEFAULT_ENCODER
from gofa.retrieval.result import Status
from gofa.retrieval.retriever import Retriever
from gofa.synthetic.written_graphs import read_written_questions


def main(
    split: str = "test",
    model: str | None = None,
    encoder: str = DEFAULT_ENCODER,
    errors: bool = False,
    as_json: JsonFlag = False,
) -> None:
    retriever = Gofa.from_pretrained(model).retriever if model else Retriever.shipped(encoder)
    if retriever is None:
        raise typer.BadParameter(f"{model} has no retriever")
    questions = list(read_written_questions(Path(__file__).with_suffix("") / f"{split}.yaml"))
    retriever.cache_word_vectors(question.text for question in questions)
    outcomes, start = defaultdict[str, Counter[str]](Counter), time.process_time()
    for graph, kind, text, answers in questions:
        result, outcome = retriever.find(graph, text), "declined"
        if result.status is Status.ANSWERED:
            outcome = (
                "right" if {*(result.candidates[0].values or result.candidates[0].texts)} == {*answers} else "wrong"
            )
        for group in ("answerable" if answers else "unanswerable", kind):
            outcomes[group][outcome] += 1
        if answers and result.status is Status.NOT_IN_GRAPH:
            outcomes["answerable"]["of those, as not in the graph"] += 1
        if errors and (outcome == "wrong" or (answers and outcome != "right")):
            typer.echo(f"{outcome}: {text}  {result.text}", err=True)
    metrics: dict[str, Any] = {
        f"{group}: {name}": count for group, counts in outcomes.items() for name, count in counts.items()
    }
    print_metrics(metrics | {"CPU ms a question": 1e3 * (time.process_time() - start) / len(questions)}, as_json)


if __name__ == "__main__":
    typer.run(main)
