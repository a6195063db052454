"""The only writer of new prepared graphs, from streams of Arrow batches."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gofa.errors import GofaError
from gofa.graphs import storage
from gofa.graphs.building.csr import write_adjacency
from gofa.graphs.building.edge_writer import EdgeWriter
from gofa.graphs.building.labels import LabelKind, Labels
from gofa.graphs.building.node_writer import NodeWriter
from gofa.graphs.building.rows import Batches, RowBatch, iter_row_batches
from gofa.graphs.header import GraphHeader
from gofa.graphs.splits import hash_splits
from gofa.graphs.storage import ANSWERS_FIELD, QUESTIONS_SCHEMA, SPLITS, StoredGraph
from gofa.graphs.strings import STRING, hash_strings
from gofa.progress import show_progress

UnknownNodes = Literal["error", "drop", "add"]


def write_graph(
    nodes: Batches | None,
    edges: Batches | None = None,
    *,
    out: str | Path | None = None,
    directed: bool = False,
    inverse: bool = False,
    relations: Batches | None = None,
    labels: Batches | None = None,
    parts: Batches | None = None,
    questions: Batches | None = None,
    unknown_nodes: UnknownNodes = "error",
    label_kind: LabelKind | None = None,
    label_separator: str | None = None,
    keep_repeats: bool = False,
    is_chat: bool = False,
    name: str | None = None,
    left_out: Counter[str] | None = None,
    notes: Sequence[str] = (),
    read_as: Sequence[str] = (),
    read_options: Mapping[str, Any] | None = None,
) -> StoredGraph:
    """Write a prepared graph to `out`, atomically, and open it. Without `out` the graph has no directory.

    Each input is an Arrow table or record batch, or an iterable of them, which is read once and never held whole.
    They are read in this order: labels, parts, nodes, relations, edges, questions. `rows.attach_origin` adds
    a file name and row numbers for error messages. Columns in brackets are optional, and others are ignored.

    A column that refers to something (marked *) holds its id or name as a string, or its index as an integer.

    - labels: `name`, [`description`]. Fixes the classes and their order; without it they are the nodes' labels, sorted.
    - parts: `id`, [`split`]. Fixes the order of a collection's graphs; without it they come in order of appearance.
    - nodes: `id`, [`text`: the id if there is no such column], [`label`*: null, "" or -1 for none], [`split`],
      [`type`], [`display_name`: the start of the text by default], [`part`*: makes it a collection]. Ids are distinct
      across all parts.
    - relations: `text` (distinct), [`inverse_text`], [`name`: the text by default], [`description`].
    - edges: `source`*, `target`*, [`split`], and either [`text`] or `relation`, an index into `relations`.
      A text that is not yet a relation becomes one, with this row's [`inverse_text`], [`name`] and [`description`].
      With [`source_text`] or [`target_text`], an unknown id at that end becomes a node, of the type [`source_type`] or
      [`target_type`].
    - questions: [`part`*], [`nodes`: a list of *], [`question`], [`answer`: a text or a list], [`label`], [`split`],
      [`at_node`]. A row with a label and no question is its part's label.

    A node or edge column `property:NAME` is a property of its Arrow type, and `raw-property:NAME` holds strings whose
    type is inferred. Properties are held in memory until they are written.

    Labels are sets if some are lists or hold a bar, numbers if all are and some have a fraction, and else classes.
    `label_kind` says otherwise, and `label_separator` replaces the bar.

    A `split` is train, val or test (or valid, dev, ...), or 0, 1 or 2; null, "" and -1 mean in none. Without the
    column, a node takes its part's split, a part that of its nodes, and a question that of its part or first node;
    failing these, a hash of the id decides.

    An undirected graph shows each edge both ways with the same text. A directed one shows a reverse edge where the
    relation has an `inverse_text`; `inverse=True` gives "The inverse relation of {name}" to those without one.
    `unknown_nodes` says what an edge to an unknown id does: "error", "drop" (counted), or "add" a node, its id as text.
    An edge with the ends, text and properties of another is left out and counted, unless `keep_repeats`.
    `is_chat` says that parts are conversations. `left_out` counts, by a description, what the
    caller's streams leave out; it is read once they end, and stored. So are `notes`, on what makes scores
    incomparable, and `read_as`, on how the input was understood. `gofa show` prints all three. `read_options` are
    the reader's options as JSON values, which updates reuse.
    """
    if unknown_nodes not in get_args(UnknownNodes):
        raise GofaError(f"unknown_nodes is {unknown_nodes!r}; it can be error, drop or add")
    if inverse and not directed:
        raise GofaError("inverse edges are for directed graphs; an undirected edge already runs both ways")
    left_out = Counter() if left_out is None else left_out

    def write_arrays(directory: Path) -> GraphHeader:
        node_labels = Labels(labels, label_kind, label_separator)
        graph_labels = Labels(None, label_kind, label_separator)
        node_writer = NodeWriter(directory, node_labels, parts)
        for rows in _iter_with_progress(nodes, "nodes"):
            node_writer.add(rows)
            node_labels.add(rows)
        node_labels.parse_labels()
        edge_writer = EdgeWriter(node_writer, directed, inverse, unknown_nodes, left_out)
        for rows in iter_row_batches(relations, "relations"):
            edge_writer.add_relations(rows)
        for rows in _iter_with_progress(edges, "edges"):
            edge_writer.add(rows)
        if not edge_writer.count and left_out["edges to unknown nodes"]:
            raise GofaError("no edge joins two known nodes: check --id-column, --source-column and --target-column")
        node_writer.finish()
        _write_questions(directory, questions, node_writer, graph_labels)
        with show_progress("Sorting the edges"):
            degrees, is_repeat = write_adjacency(directory, node_writer.ids.count, edge_writer.count, directed)
            edge_writer.finish(is_repeat & (not keep_repeats))
        effective_labels = node_labels if node_labels.num_labeled or node_labels.names else graph_labels
        return GraphHeader(
            kind="chat" if is_chat else "collection" if node_writer.part_ids.count else "graph",
            name=name or "",
            directed=bool(directed),
            has_edge_splits=edge_writer.has_splits,
            label_kind=effective_labels.kind,
            label_names=effective_labels.names,
            label_descriptions=[effective_labels.descriptions.get(label, "") for label in effective_labels.names],
            type_names=node_writer.type_names,
            degrees=compute_statistics(degrees),
            text_lengths=compute_statistics(node_writer.get_column("text_length")),
            left_out={reason: int(count) for reason, count in left_out.items() if count},
            notes=list(notes),
            read_as=[*read_as, *_describe_input(node_writer, edge_writer, graph_labels)],
            has_display_names=node_writer.has_display_names,
            update_defaults={
                "read_options": dict(read_options or {}),
                "inverse": bool(inverse),
                "listed_types": node_writer.list_types(0, edge_writer.num_listed_nodes),
                "endpoint_types": node_writer.list_types(edge_writer.num_listed_nodes, node_writer.ids.count),
            },
        )

    return storage.write_graph_version(None if out is None else Path(out), write_arrays)


def _iter_with_progress(batches: Batches | None, what: str) -> Iterator[RowBatch]:
    with show_progress(f"Reading the {what}", unit=what) as meter:
        for rows in iter_row_batches(batches, what):
            meter.update(len(rows))
            yield rows


def _describe_input(nodes: NodeWriter, edges: EdgeWriter, graph_labels: Labels) -> Iterator[str]:
    if nodes.labels.num_labeled:
        yield nodes.labels.describe_labels(nodes.ids.count, "nodes")
    if graph_labels.num_labeled:
        yield graph_labels.describe_labels(nodes.part_ids.count, "graphs")
    if not nodes.has_explicit_splits:
        yield f"no split is given for the {'graphs' if nodes.part_ids.count else 'nodes'}: a hash of their ids decides"
    if edges.num_loops:
        yield f"rows of edges from a node to itself: {edges.num_loops:,}"


def compute_statistics(values: np.ndarray) -> dict[str, float]:
    return {
        "min": int(values.min()),
        "median": float(np.median(values)),
        "mean": round(float(values.mean()), 2),
        "max": int(values.max()),
        "zero": int(np.count_nonzero(values == 0)),
    }


def _write_questions(directory: Path, questions: Batches | None, nodes: NodeWriter, graph_labels: Labels) -> None:
    batches = [(rows, _resolve_questions(rows, nodes)) for rows in iter_row_batches(questions, "questions")]
    has_several = any(pc.max(pc.list_value_length(table["answers"])).as_py() > 1 for _, table in batches)
    are_labels = [pc.equal(table["question"], "").combine_chunks() for _, table in batches]
    for (rows, _), is_label in zip(batches, are_labels, strict=True):
        if is_label.true_count:
            graph_labels.add(rows.take(pc.indices_nonzero(is_label).to_numpy()))
    graph_labels.parse_labels()
    canonical_labels, sink = graph_labels.format_labels().cast(pa.string()), pa.BufferOutputStream()
    schema = QUESTIONS_SCHEMA.append(ANSWERS_FIELD) if has_several else QUESTIONS_SCHEMA
    with pa.ipc.new_stream(sink, schema) as writer:
        for (_, table), is_label in zip(batches, are_labels, strict=True):
            if count := is_label.true_count:
                labels = pc.replace_with_mask(table["label"].combine_chunks(), is_label, canonical_labels[:count])
                table = table.set_column(schema.get_field_index("label"), "label", labels)
                canonical_labels = canonical_labels[count:]
            writer.write_table(table.select(schema.names))
    storage.append_array(directory, "questions", np.frombuffer(sink.getvalue(), np.uint8))


def _resolve_questions(rows: RowBatch, nodes: NodeWriter) -> pa.Table:
    splits = hash_splits(hash_strings(rows.get_strings("question")))
    counts, members = np.zeros(len(rows), np.int64), np.empty(0, np.int64)
    if "nodes" in rows:
        lists = rows.table["nodes"].combine_chunks()
        counts = pc.list_value_length(lists).fill_null(0).to_numpy()
        flat = rows.derive_batch(np.repeat(np.arange(len(rows)), counts), node=lists.flatten())
        members = nodes.find(flat, "node")
        flat.reject_rows(members < 0, "node", "is not among the nodes")
        splits[counts > 0] = nodes.get_column("split")[members[(np.cumsum(counts) - counts)[counts > 0]]]
    part = np.full(len(rows), -1)
    if "part" in rows:
        part = nodes.find_parts(rows)
        splits[part >= 0] = nodes.part_splits[part[part >= 0]]
    if "split" in rows:
        splits = rows.get_splits()
    answers, answer = pa.repeat(pa.scalar([], ANSWERS_FIELD.type), len(rows)), rows.get_strings("answer")
    if "answer" in rows and pa.types.is_nested(rows.table["answer"].type):
        answer_lists = [cell or [] for cell in rows.table["answer"].to_pylist()]
        answers = pa.array(answer_lists, ANSWERS_FIELD.type)
        answer = pa.array([cell[0] if cell else "" for cell in answer_lists], STRING)
    columns = {
        "part": pa.array(part, mask=part < 0),
        "nodes": pa.ListArray.from_arrays(np.concatenate([[0], np.cumsum(counts)]), members),
        "question": rows.get_strings("question"),
        "answer": answer,
        "label": rows.get_strings("label"),
        "split": pa.array([*SPLITS, ""], STRING).take(splits % (len(SPLITS) + 1)),
        "at_node": rows.table["at_node"].fill_null(False) if "at_node" in rows else np.zeros(len(rows), bool),
        "answers": answers,
    }
    return pa.table(columns).cast(QUESTIONS_SCHEMA.append(ANSWERS_FIELD))
