"""`gofa fit`."""

import math
import time
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from gofa.cli.options import split_commas
from gofa.cli.output import GraphArgument, JsonFlag, print_json
from gofa.errors import GofaError
from gofa.progress import show_progress

app = typer.Typer()


@app.command()
def fit(
    graph: GraphArgument,
    out: Annotated[Path, Option(metavar="DIR", help="The directory for the model, its recipe and its evaluation.")],
    questions: Annotated[Path | None, Option(metavar="FILE", help="Questions and answers about the graph.")] = None,
    minutes: Annotated[float, Option(help="The time for everything, the evaluation included.")] = 10,
    model: Annotated[
        str | None, Option("--model", "--backbone", help="A checkpoint or a plain chat model.  [default: gofa-mini]")
    ] = None,
    task: Annotated[
        list[str] | None, Option(help="node, link, relation, questions, chat, ...  [default: what the data suggests]")
    ] = None,
    query_model: Annotated[
        str | None, Option(metavar="NAME_OR_URL", help="A model that writes training queries where search finds none.")
    ] = None,
    seed: Annotated[int, Option(min=0)] = 0,
    as_json: JsonFlag = False,
) -> None:
    """Tune a model on a graph's labels, links or questions, and evaluate it beside its baselines. Needs no recipe."""
    start_time = time.monotonic()
    if not 0 < minutes < math.inf:
        raise GofaError(f"minutes must be above 0, not {minutes:g}")
    with show_progress("Starting"):
        from gofa.evaluation.table import format_report
        from gofa.fitting.budget import TimeBudget
        from gofa.fitting.run import FitPipeline

    pipeline = FitPipeline(
        graph, out, TimeBudget(minutes, start_time), model, questions, split_commas(task or []), seed, query_model
    )
    report = pipeline.run()
    if not pipeline.ranks.is_main_process:
        return
    if as_json:
        print_json(report)
        return
    if report["results"]:
        typer.echo(format_report(report))
    typer.echo(f"The model is in {report['model']}, with its recipe.yaml. This took {report['seconds']:.0f} s.")
