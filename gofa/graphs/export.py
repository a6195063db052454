"""Conversion of graphs to NetworkX and PyG objects, in the layout that `from_networkx` and `from_pyg` read."""

from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from gofa.graphs.storage import SPLITS, StoredGraph
from gofa.graphs.strings import Strings

if TYPE_CHECKING:
    import networkx
    from torch_geometric.data import Data


def columns_to_records(columns: dict[str, list[Any]]) -> list[dict[str, Any]]:
    """Transpose equally long `columns` into one dict per row, omitting None values."""
    rows = zip(*columns.values(), strict=True)
    return [{name: value for name, value in zip(columns, row, strict=True) if value is not None} for row in rows]


def _read_strings(graph: StoredGraph, name: str) -> list[str]:
    column = Strings(graph.arrays, name)
    return column.get_many(range(len(column)))


def _decode_names(names: Sequence[str | None], codes: np.ndarray) -> list[str | None]:
    return [names[code] if code >= 0 else None for code in codes.tolist()]


def _read_labels(graph: StoredGraph) -> list[Any]:
    header, arrays, _ = graph
    if len(numbers := arrays["label_numbers"]):
        return [None if np.isnan(number) else number for number in numbers.tolist()]
    if len(offsets := arrays["label_set_offsets"]):
        names = _decode_names(header.label_names, arrays["label_set_classes"])
        return [names[start:stop] or None for start, stop in pairwise(offsets.tolist())]
    return _decode_names(header.label_names, arrays["node_labels"])


def _build_node_columns(graph: StoredGraph) -> dict[str, list[Any]]:
    header, arrays, _ = graph
    columns: dict[str, list[Any]] = {
        "id": _read_strings(graph, "node_id"),
        "text": _read_strings(graph, "node_text"),
        "label": _read_labels(graph),
        "split": _decode_names(SPLITS, arrays["node_splits"]),
    }
    if header.type_names:
        columns["type"] = _decode_names(header.type_names, arrays["node_types"])
    if parts := _read_strings(graph, "part_id"):
        node_parts = np.empty(len(arrays["part_nodes"]), np.int64)
        node_parts[arrays["part_nodes"]] = np.repeat(np.arange(len(parts)), np.diff(arrays["part_offsets"]))
        columns["graph"] = _decode_names(parts, node_parts)
    return columns


def _build_edge_columns(graph: StoredGraph) -> dict[str, list[Any]]:
    header, arrays, _ = graph
    columns = {"text": _decode_names(_read_strings(graph, "relation_text"), arrays["edge_relations"])}
    inverses = [text or None for text in _read_strings(graph, "relation_inverse")]
    if header.directed and any(inverses):
        columns["inverse_text"] = _decode_names(inverses, arrays["edge_relations"])
    if header.has_edge_splits:
        columns["split"] = _decode_names(SPLITS, arrays["edge_splits"])
    return columns


def to_networkx(graph: StoredGraph) -> "networkx.Graph":
    import networkx

    result = networkx.MultiDiGraph() if graph.header.directed else networkx.MultiGraph()
    if any(graph.header.label_descriptions):
        result.graph["label_descriptions"] = dict(
            zip(graph.header.label_names, graph.header.label_descriptions, strict=True)
        )
    if graph.header.label_kind != "class":
        result.graph["label_kind"] = graph.header.label_kind
    columns = _build_node_columns(graph)
    ids = columns.pop("id")
    result.add_nodes_from(zip(ids, columns_to_records(columns), strict=True))
    endpoints = zip(graph.arrays["edge_sources"].tolist(), graph.arrays["edge_targets"].tolist(), strict=True)
    for (source, target), data in zip(endpoints, columns_to_records(_build_edge_columns(graph)), strict=True):
        result.add_edge(ids[source], ids[target], **data)
    return result


def to_pyg(graph: StoredGraph) -> "Data":
    import torch
    from torch_geometric.data import Data

    nodes, edges = _build_node_columns(graph), _build_edge_columns(graph)
    endpoints = np.stack([graph.arrays["edge_sources"], graph.arrays["edge_targets"]]).astype(np.int64)
    if not graph.header.directed:
        non_loops = np.flatnonzero(endpoints[0] != endpoints[1])
        endpoints = np.concatenate([endpoints, endpoints[::-1, non_loops]], axis=1)
        edges = {name: values + [values[index] for index in non_loops] for name, values in edges.items()}
    fields: dict[str, Any] = {f"edge_{name}": values for name, values in edges.items()}
    fields |= {
        f"{split}_mask": torch.from_numpy(graph.arrays["node_splits"] == code) for code, split in enumerate(SPLITS)
    }
    if graph.header.label_names:
        fields |= {
            "y": torch.tensor(graph.arrays["node_labels"].tolist()),
            "label_names": list(graph.header.label_names),
        }
        fields["label_descriptions"] = list(graph.header.label_descriptions)
    if len(numbers := graph.arrays["label_numbers"]):
        fields |= {"y": torch.tensor(numbers), "label_kind": "number"}
    if len(offsets := graph.arrays["label_set_offsets"]):
        multi_hot = np.zeros((len(offsets) - 1, len(graph.header.label_names)), np.float32)
        multi_hot[np.repeat(np.arange(len(multi_hot)), np.diff(offsets)), graph.arrays["label_set_classes"]] = 1
        fields |= {"y": torch.from_numpy(multi_hot), "label_kind": "set"}
    fields |= {name: nodes[name] for name in ("graph", "type") if name in nodes}
    return Data(
        edge_index=torch.from_numpy(endpoints),
        num_nodes=len(nodes["id"]),
        node_id=nodes["id"],
        text=nodes["text"],
        directed=graph.header.directed,
        **fields,
    )
