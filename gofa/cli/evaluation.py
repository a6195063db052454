from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from gofa.cli.options import split_commas, with_loading, with_settings
from gofa.cli.output import JsonFlag, ModelArgument, print_json
from gofa.data.source_settings import SourceSettings, TaskSettings, format_settings
from gofa.errors import GofaError
from gofa.evaluation.recipe_keys import METHOD_HELP, QUERY_MODEL_HELP, OverallSettings, SetSettings
from gofa.progress import show_progress, track_progress

if TYPE_CHECKING:
    from gofa.inference.answers import Answer

app = typer.Typer()
_MIN_CHUNKS_TO_COMPILE = 8  # for each rank

MaxLength = Annotated[int | None, typer.Option(help="Tokens read of each text.  [default: the model's]")]

MethodOption = Annotated[str, typer.Option(metavar="auto|decoder", help=METHOD_HELP)]
QueryModelOption = Annotated[str | None, typer.Option(metavar="NAME_OR_URL", help=QUERY_MODEL_HELP)]


class _GreedyOptions(TyperCommand):
    """Lets `--about a b` stand for `--about a --about b`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        expanded: list[str] = []
        open_option = None
        for argument in args:
            if argument.startswith("--"):
                open_option = argument if argument in ("--about", "--choices") else None
            elif open_option and expanded[-1] != open_option:
                expanded.append(open_option)
            expanded.append(argument)
        return super().parse_args(ctx, expanded)


def read_training_state(model: str) -> tuple[list[dict[str, Any]], Any]:
    """Return the training record and the retriever, so that samples can be validated before the backbone loads."""
    with show_progress("Starting"):
        from gofa.api.lazy_model import LazyModel

    lazy_model = LazyModel(model)
    return lazy_model.record, lazy_model.retriever


@app.command("eval")
@with_settings(SetSettings, OverallSettings)
@with_loading
def evaluate(
    model: ModelArgument,
    data: Annotated[list[str], typer.Argument(metavar="DATA...", help="Graphs, or a recipe and key=value changes.")],
    *,
    task: Annotated[list[str] | None, typer.Option(help="node, link, relation, questions, completion, ...")] = None,
    settings: dict[str, Any],
    out: Annotated[Path | None, typer.Option(help="[default: a directory in checkpoints/evaluations]")] = None,
    loading: dict[str, Any],
    as_json: JsonFlag = False,
) -> None:
    """Score a model and its baselines on held-out data. The same command resumes after an interruption."""
    from gofa.evaluation.recipe import build_eval_recipe
    from gofa.evaluation.sets import open_sets
    from gofa.inference.writers import check_outside_inputs

    recipe = build_eval_recipe(data, settings | ({"task": split_commas(task)} if task else {}))
    if out:
        check_outside_inputs(out, [source.graph for source in recipe.data if isinstance(source.graph, str)])
    sets = open_sets(recipe, *read_training_state(model))

    with show_progress("Loading the model"):
        import torch

        from gofa import distributed
        from gofa.api.gofa import Gofa
        from gofa.evaluation import run, table
        from gofa.model.compilation import compile_model

        state = distributed.initialize_ranks()
        loaded_model = Gofa.from_pretrained(model, **loading, device=state.device, max_length=recipe.max_length)
    num_chunks = sum(eval_set.num_chunks for eval_set in sets)
    if state.device.type == "cuda" and num_chunks >= _MIN_CHUNKS_TO_COMPILE * state.num_processes:
        with torch.no_grad():
            compile_model(loaded_model)
    report = run.evaluate(loaded_model, recipe, out, sets=sets, name=model)
    if state.is_main_process:
        print_json(report) if as_json else typer.echo(table.format_report(report))


@app.command(cls=_GreedyOptions)
@with_settings(TaskSettings, only=("hops", "nodes_per_hop", "max_nodes", "wording", "instruction", "evidence"))
@with_loading
def ask(
    model: ModelArgument,
    graph: Annotated[str, typer.Argument(metavar="GRAPH", help="A prepared directory, a file or a published name.")],
    question: Annotated[
        list[str] | None, typer.Argument(help="One or more; by default the graph's, or with --about the model's own.")
    ] = None,
    about: Annotated[list[str] | None, typer.Option(metavar="ID...", help="The nodes that it is about.")] = None,
    choices: Annotated[list[str] | None, typer.Option(metavar="TEXT...", help="Answer with the likeliest.")] = None,
    part: Annotated[str | None, typer.Option(help="In a collection, the id of the graph to read whole.")] = None,
    *,
    settings: dict[str, Any],
    method: MethodOption = "auto",
    query_model: QueryModelOption = None,
    max_new_tokens: int = 128,
    max_length: MaxLength = None,
    seed: int = 0,
    loading: dict[str, Any],
    as_json: JsonFlag = False,
) -> None:
    """Ask a question about a graph. Name nodes by their texts, or by their ids, such as [17].

    MODEL may also be a plain chat model, which then answers with the shipped retriever.
    """
    from gofa.data.source import open_graph

    SourceSettings(**settings)  # validates their limits
    loaded_graph = open_graph(graph)
    with show_progress("Starting"):
        from gofa.api.lazy_model import LazyModel
        from gofa.inference.answers import answer_requests
        from gofa.inference.prediction import PredictionConfig
        from gofa.inference.requests import RequestBuilder

    lazy_model = LazyModel(model, **loading, max_length=max_length)
    config = PredictionConfig.from_options(lazy_model, query_model, max_new_tokens=max_new_tokens, method=method)
    overrides = settings | {"retriever": config.select_retriever(lazy_model)}
    builder = RequestBuilder(loaded_graph, overrides, lazy_model.record)
    try:
        questions = builder.build_questions(question or None, about or None, choices or None, part)
        requests = [*map(builder.build_request, track_progress(questions, "Finding the nodes", "questions"))]
    except GofaError as error:
        hint = "" if question or not (about or choices) else ". A question goes before --about and --choices"
        raise GofaError(f"{error}{hint}") from error
    for line in dict.fromkeys(format_settings(request.config.settings) for request in requests):
        typer.echo(f"Settings: {line}", err=True)
    for answer in answer_requests(lazy_model, requests, config, seed):
        print_json(answer.to_dict()) if as_json else _print_answer(answer)


def _print_answer(answer: "Answer") -> None:
    """Print the answer to standard output, and how it was produced to standard error."""
    lines = [f"Nodes read ({len(answer.nodes)}): {', '.join(answer.nodes)}"] if answer.nodes else []
    lines += [f"Evidence: {line}" for line in answer.evidence]
    lines += [f"Query: {answer.query}"] if answer.query else []
    lines += [f"Ids: {', '.join(answer.ids)}"] if answer.ids else []
    if answer.suggestions:
        lines.append("Candidates: " + "; ".join(f"{node['name']} [{node['id']}]" for node in answer.suggestions))
    lines += [f"Hint: {answer.hint}"] if answer.hint not in answer else []
    status = f"Status: {answer.status}, by {answer.method}"
    status += "" if answer.probability is None else f", probability {answer.probability:.2f}"
    status += "" if answer.threshold is None else f" (threshold {answer.threshold:.2f})"
    status += ". The generated text failed the check, so the graph is quoted" * answer.is_quotation
    typer.echo("\n".join([*lines, status]), err=True)
    typer.echo(answer)
