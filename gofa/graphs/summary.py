"""The statistics that `gofa show` prints, computed without reading edges or node texts."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gofa.graphs.graph import Graph
from gofa.graphs.properties import MAX_TABLES
from gofa.graphs.storage import SPLITS

_TYPE_NAMES = {
    "int64": "integer",
    "double": "number",
    "bool": "boolean",
    "date32[day]": "date",
    "timestamp[us]": "timestamp",
}


def _describe_properties(schemas: dict[str, pa.Schema]) -> dict[str, str]:
    """Map `GROUP.PROPERTY` to its type. Groups that share one table are not named."""
    if len(schemas) > MAX_TABLES:
        schemas = {"": next(iter(schemas.values()))}
    return {
        f"{group}.{column.name}" if group else column.name: _TYPE_NAMES.get(str(column.type), "text")
        for group, schema in schemas.items()
        for column in schema
    }


def summarize_graph(graph: Graph) -> dict[str, Any]:
    classes = graph.arrays["label_set_classes"] if graph.label_kind == "set" else graph.labels[graph.labels >= 0]
    counts = np.bincount(classes, minlength=len(graph.label_names))
    labels = dict(zip(graph.label_names, counts.tolist(), strict=False))
    if labels and not counts.any():
        label_counts = pc.value_counts(graph.questions["label"]).to_pylist()
        for text, count in (entry.values() for entry in label_counts):
            for name in labels.keys() & (text.split("|") if graph.label_kind == "set" else [text]):
                labels[name] += count
    summary: dict[str, Any] = {"kind": graph.kind, "nodes": graph.num_nodes, "edges": graph.num_edges}
    summary |= {"directed": graph.directed, "relations": graph.num_relations}
    summary |= {"degrees": graph.header.degrees, "text_lengths": graph.header.text_lengths, "labels": labels}
    if graph.label_kind != "class":
        summary["label_kind"] = graph.label_kind
    if len(numbers := graph.arrays["label_numbers"]) and graph.is_labelled.any():
        numbers = numbers[graph.is_labelled]
        summary["labels"] = {"min": numbers.min().item(), "mean": numbers.mean().item(), "max": numbers.max().item()}
    if graph.type_names:
        sizes = np.bincount(graph.arrays["node_types"] + 1)[1:]
        summary["node_types"] = dict(zip(graph.type_names, sizes.tolist(), strict=True))
    if len(graph.arrays["node_properties"]):
        summary["node_properties"] = _describe_properties(graph.node_schemas)
    if len(graph.arrays["edge_properties"]):
        summary["edge_properties"] = _describe_properties(graph.edge_schemas)
    summary["splits"] = {split: len(graph.get_split_nodes(split)) for split in SPLITS}
    summary["edge_splits"] = {split: len(graph.get_split_edges(split)) for split in SPLITS}
    if graph.num_parts:
        del summary["edge_splits"]
        parts = "conversation" if graph.kind == "chat" else "graph"
        summary[f"{parts}s"] = graph.num_parts
        summary[f"{parts}_splits"] = {split: len(graph.get_split_parts(split)) for split in SPLITS}
    if len(graph.questions):
        summary["questions"] = len(graph.questions)
    if graph.notes:
        summary["notes"] = graph.notes
    return summary | {"left_out": graph.header.left_out, "read_as": graph.read_as, "fingerprint": graph.fingerprint}
