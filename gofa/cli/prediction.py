"""`gofa predict` and `gofa embed`."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from gofa.cli.evaluation import MethodOption, QueryModelOption
from gofa.cli.options import with_loading, with_settings
from gofa.cli.output import GraphArgument, JsonFlag, ModelArgument, print_metrics
from gofa.data.source_settings import SourceSettings, TaskSettings
from gofa.inference.defaults import DEFAULT_SURE, DEFAULT_TOP
from gofa.progress import show_progress

if TYPE_CHECKING:
    from gofa.api.lazy_model import LazyModel
    from gofa.inference.jobs import BatchJob

app = typer.Typer()
OutFile = Annotated[Path, Option(metavar="FILE", help="The file to write: .csv, .jsonl or .parquet.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace that file if it exists.")]
_NODES_HELP = "unlabelled, all, train, val, test, comma-separated ids, or a file with a column id"


def _run_job(
    create_job: Callable[["LazyModel"], "BatchJob"],
    model: str,
    out: Path,
    overwrite: bool,
    as_json: bool,
    **loading: Any,
) -> None:
    with show_progress("Starting"):
        from gofa import distributed
        from gofa.api.lazy_model import LazyModel
        from gofa.inference.job_runner import write_job

        state = distributed.initialize_ranks()
    lazy_model = LazyModel(model, state.device, **loading)
    summary = write_job(create_job(lazy_model), lazy_model.fingerprint, out, overwrite)
    if state.is_main_process:
        print_metrics(summary, as_json)


@app.command()
@with_loading
def predict(
    model: ModelArgument,
    graph: GraphArgument,
    out: OutFile,
    nodes: Annotated[
        str | None, Option(metavar="WHICH", help=f"Label these: {_NODES_HELP}.  [default: unlabelled]")
    ] = None,
    questions: Annotated[
        Path | None, Option(metavar="FILE", help="Answer these: question[, about, choices, graph, id].")
    ] = None,
    pairs: Annotated[Path | None, Option(metavar="FILE", help="Judge these pairs of nodes: source, target.")] = None,
    task: Annotated[
        str | None, Option(metavar="link|relation", help="For --pairs.  [default: as trained, or link]")
    ] = None,
    links_of: Annotated[
        str | None, Option(metavar="WHICH", help="Find the likeliest new links of these nodes, named as for --nodes.")
    ] = None,
    top: Annotated[int | None, Option(help=f"New links for each node.  [default: {DEFAULT_TOP}]")] = None,
    sure: Annotated[
        float,
        Option(min=0, max=1, help="Skip the decoder where the classifier's top probability exceeds this."),
    ] = DEFAULT_SURE,
    method: MethodOption = "auto",
    query_model: QueryModelOption = None,
    max_new_tokens: Annotated[int, Option(min=1, help="The longest open answer.")] = 128,
    seed: int = 0,
    overwrite: Overwrite = False,
    *,
    loading: dict[str, Any],
    as_json: JsonFlag = False,
) -> None:
    """Write predictions, with probabilities and evidence. The same command resumes after an interruption."""
    from gofa.data.source import open_graph
    from gofa.inference.writers import check_destination

    check_destination(out, overwrite, [graph, nodes, questions, pairs, links_of])
    loaded_graph = open_graph(graph)
    with show_progress("Reading what to predict for"):
        from gofa.inference.batch_jobs import PredictionInputs
        from gofa.inference.prediction import PredictionConfig

        inputs = PredictionInputs(loaded_graph, nodes, questions, pairs, links_of, task, top, query_model)

    def create_job(lazy_model: "LazyModel") -> "BatchJob":
        options = {"max_new_tokens": max_new_tokens, "sure": sure, "method": method}
        return inputs.create_job(lazy_model, PredictionConfig.from_options(lazy_model, query_model, **options), seed)

    _run_job(create_job, model, out, overwrite, as_json, **loading)


@app.command()
@with_settings(TaskSettings, only=("hops", "nodes_per_hop"))
@with_loading
def embed(
    model: ModelArgument,
    graph: GraphArgument,
    out: OutFile,
    nodes: Annotated[str, Option(metavar="WHICH", help=f"{_NODES_HELP}.")] = "all",
    vectors: Annotated[
        str,
        Option(
            metavar="auto|memory|sentence",
            help="The network's memory, or the much faster sentence vectors. auto: memory if the network was tuned.",
        ),
    ] = "auto",
    *,
    settings: dict[str, Any],
    seed: int = 0,
    overwrite: Overwrite = False,
    loading: dict[str, Any],
    as_json: JsonFlag = False,
) -> None:
    """Write a vector for each node. The same command resumes after an interruption."""
    from gofa.data.source import open_graph
    from gofa.inference.item_selection import select_nodes
    from gofa.inference.writers import check_destination

    SourceSettings(**settings)  # validates their limits
    check_destination(out, overwrite, [graph, nodes])
    loaded_graph = open_graph(graph)
    selected_nodes = select_nodes(loaded_graph, nodes)

    def create_job(lazy_model: "LazyModel") -> "BatchJob":
        from gofa.inference.jobs import VectorJob

        return VectorJob(lazy_model, loaded_graph, selected_nodes, vectors, seed, **settings)

    _run_job(create_job, model, out, overwrite, as_json, **loading)
