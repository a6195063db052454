"""`gofa prepare` and `gofa show`."""

from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from gofa.cli.output import JsonFlag, print_json, print_metrics
from gofa.errors import GofaError

if TYPE_CHECKING:
    from gofa.data.sample import Sample
    from gofa.graphs import Graph

app = typer.Typer()
_MAX_LISTED_ITEMS = 20
_SOURCE_HELP = (
    "An edge list, triples, a table, a directory, a YAML file that lists tables, a SQLite or DuckDB database, GraphML, "
    "GEXF, GML, Pajek, Matrix Market, RDF, a chat log, a JSON graph, questions with their graphs, hf://OWNER/NAME, "
    "or a data set's name."
)


def _make_table_option(columns: str) -> Any:
    return Option(metavar="FILE", help=f"CSV, TSV, Excel, JSON Lines or Parquet; once for each table: {columns}.")


def _make_type_option(subject: str) -> Any:
    return Option(metavar="NAME", help=f"The type of {subject}: a name, or '{{column}}'. Each type has its own ids.")


def _make_column_option(subject: str) -> Any:
    return Option(metavar="NAME", help=f"The column of {subject}, by name or by its position from 1.")


@app.command()
def prepare(
    context: typer.Context,
    out: Annotated[Path, Option(metavar="DIR", help="The output directory. Only a prepared graph is replaced.")],
    source: Annotated[str | None, Argument(metavar="SOURCE", help=_SOURCE_HELP)] = None,
    nodes: Annotated[
        list[str] | None, _make_table_option("id, text[, label, split, type, graph]. Also the entity texts for triples")
    ] = None,
    edges: Annotated[
        list[str] | None, _make_table_option("source, target[, text, split], or head, relation, tail")
    ] = None,
    graphs: Annotated[
        list[str] | None, _make_table_option("graph[, label, split, question, answer] of a collection")
    ] = None,
    labels: Annotated[list[str] | None, _make_table_option("label[, description]")] = None,
    id_column: Annotated[str, _make_column_option("node ids")] = "id",
    text: Annotated[
        str, Option("--text", "--text-column", help="Node text: a column, 'title,abstract' or '{title}: {abstract}'.")
    ] = "text",
    properties: Annotated[
        str | None, Option(metavar="all|NAMES", help="Columns to store as typed properties of nodes and edges.")
    ] = None,
    decimal_comma: Annotated[
        bool | None, Option("--decimal-comma/--decimal-point", help="For properties such as 1,200. Default: detected.")
    ] = None,
    day_first: Annotated[
        bool | None, Option("--day-first/--month-first", help="For properties such as 1/3/2024. Default: detected.")
    ] = None,
    merge_nodes: Annotated[
        bool, Option("--merge-nodes", help="Merge node rows that share an id, joining their texts.")
    ] = False,
    node_type: Annotated[str | None, _make_type_option("the nodes")] = None,
    label_column: Annotated[str, _make_column_option("node labels ('' for none)")] = "label",
    label_kind: Annotated[
        str | None, Option(metavar="class|set|number", help="The label type: one class, a set of classes, or a number.")
    ] = None,
    label_separator: Annotated[
        str | None, Option(metavar="TEXT", help="The separator of several classes, if not '|'.")
    ] = None,
    split_column: Annotated[str, _make_column_option("node splits")] = "split",
    graph_column: Annotated[str, _make_column_option("the graph that a node is in, for a collection")] = "graph",
    source_column: Annotated[str, _make_column_option("edge sources")] = "source",
    target_column: Annotated[str, _make_column_option("edge targets")] = "target",
    source_type: Annotated[str | None, _make_type_option("the sources")] = None,
    target_type: Annotated[str | None, _make_type_option("the targets")] = None,
    source_text: Annotated[str | None, Option(help="The text of a source that no table lists, as for --text.")] = None,
    target_text: Annotated[str | None, Option(help="The text of a target that no table lists, as for --text.")] = None,
    relation: Annotated[str | None, Option(metavar="TEXT", help="One text for all the edges.")] = None,
    edge_text: Annotated[str, Option("--edge-text", "--edge-text-column", help="Edge text, as for --text.")] = "text",
    edge_split_column: Annotated[str, _make_column_option("edge splits")] = "split",
    directed: Annotated[
        bool | None, Option("--directed/--undirected", help="Tables are undirected unless this says otherwise.")
    ] = None,
    inverse: Annotated[
        bool | None, Option(help="Also show each directed edge backwards, as its inverse relation. On for triples.")
    ] = None,
    unknown_nodes: Annotated[
        str | None,
        Option(metavar="error|drop|add", help="An edge to an unknown node: stop, drop and count it, or add the node."),
    ] = None,
    format: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="The format of SOURCE: nodes, edges, triples, database, graphml, gexf, gml, pajek, mtx, rdf, json, "
            "chat or questions.",
        ),
    ] = None,
    columns: Annotated[
        str | None, Option(metavar="NAMES", help="Names for the edges' columns, such as head,tail,relation.")
    ] = None,
    node_columns: Annotated[str | None, Option(metavar="NAMES", help="Names for the nodes' columns.")] = None,
    header: Annotated[bool | None, Option(help="Whether the edges' first row names the columns.")] = None,
    skip_rows: Annotated[int, Option(min=0, help="The number of rows to skip above the edges.")] = 0,
    separator: Annotated[str | None, Option(metavar="TEXT", help="The column separator; also tab or space.")] = None,
    quotes: Annotated[
        bool | None, Option(help="Whether a value that starts with a quote runs to the next one.")
    ] = None,
    pad_rows: Annotated[
        bool | None, Option(help="Read missing last fields as empty. On for tab-separated files with a header.")
    ] = None,
    null_values: Annotated[
        str | None, Option(metavar="VALUES", help="Cells that mean no value, instead of \\N, NULL, #N/A and the like.")
    ] = None,
    encoding: Annotated[str, Option(metavar="NAME", help="The encoding of text files.")] = "utf-8-sig",
    root: Annotated[Path | None, Option(metavar="DIR", help="Where a published data set's files are.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Turn your files, or a published data set, into a graph that opens at once whatever its size."""
    from gofa.graphs import Graph

    options = {name: value for name, value in context.params.items() if name not in ("source", "as_json")}
    _print_summary(Graph.load(source, **options), as_json, with_reading=False)  # the log has just shown it


@app.command()
def show(
    source: Annotated[str, Argument(metavar="GRAPH", help="A prepared graph, or any SOURCE of gofa prepare.")],
    settings: Annotated[
        list[str] | None,
        Argument(
            metavar="[KEY=VALUE]...", help="For --sample: keys of a recipe's data entry, such as task=link hops=2."
        ),
    ] = None,
    sample: Annotated[bool, Option("--sample", help="Print a training sample as the model will see it.")] = False,
    index: Annotated[int, Option(min=0, help="Which sample.")] = 0,
    seed: Annotated[int, Option(min=0, help="The seed of the samples.")] = 0,
    check: Annotated[bool, Option("--check", help="Check every byte of a large prepared graph.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Print a graph's size, degrees, text lengths, labels and splits, or one of its samples."""
    from gofa.data.source import open_graph
    from gofa.graphs import Graph

    if not sample and (settings or index or seed):
        raise GofaError("KEY=VALUE, --index and --seed choose a sample, so they need --sample")
    graph = open_graph(source)
    if check and graph.directory:
        Graph.open(graph.directory, check_all=True)
    if sample:
        _print_sample(_draw_sample(graph, settings or [], seed, index), as_json)
    else:
        _print_summary(graph, as_json)


def _print_summary(graph: "Graph", as_json: bool, with_reading: bool = True) -> None:
    from gofa.graphs.summary import summarize_graph

    summary = summarize_graph(graph)
    if as_json:
        print_json(summary)
        return
    read_as = summary.pop("read_as")
    print_metrics({name: _format_inline(value) for name, value in summary.items()}, as_json)
    for line in read_as if with_reading else ():
        typer.echo(f"- {_escape_text(line)}")


def _format_inline(value: Any) -> Any:
    if isinstance(value, list):
        return _escape_text(" ".join(value))
    if not isinstance(value, dict):
        return value
    items = ", ".join(f"{_escape_text(name)}: {entry}" for name, entry in islice(value.items(), _MAX_LISTED_ITEMS))
    return f"{items}, and {len(value) - _MAX_LISTED_ITEMS} more" if len(value) > _MAX_LISTED_ITEMS else items or "none"


def _escape_text(text: str) -> str:
    """Text from input files must not send control codes to the terminal."""
    return text if text.isprintable() else repr(text)


def _draw_sample(graph: "Graph", settings: list[str], seed: int, index: int) -> "Sample":
    from gofa.data.source import Source
    from gofa.settings import parse_settings
    from gofa.tasks.mixture import Mixture

    source = parse_settings(Source, {"graph": ""}, "the sample's settings", settings)
    source.graph = graph
    if source.task is None and source.questions is None:
        source.task = _infer_task(graph, source.split or "train")
    return Mixture([source], seed).get_sample(index)


def _infer_task(graph: "Graph", split: str) -> str:
    if graph.kind == "chat":
        return "chat"
    if split in graph.questions["split"].to_pylist() and any(
        graph.questions[key][0].as_py() for key in ("answer", "label")
    ):
        return "questions"
    if (graph.labels[graph.get_split_nodes("train")] >= 0).any() and len(graph.label_names) > 1:
        return "node"
    return "relation" if graph.kind == "graph" and graph.has_edge_splits and graph.num_relations > 1 else "completion"


def _print_sample(sample: "Sample", as_json: bool) -> None:
    if as_json:
        print_json(asdict(sample))
        return
    lines = [f"node {node}: {_escape_text(text)}" for node, text in enumerate(sample.nodes)]
    lines += [f"edge {source} -> {target}: {_escape_text(text)}" for source, target, text in sample.edges]
    for target in sample.targets:
        lines.append(f"target at node {target.node} ({target.task})")
        lines += [
            f"  prompt: {_escape_text(target.prompt)}",
            f"  answer: {_escape_text(target.answer)}",
        ]
    typer.echo("\n".join(lines))
