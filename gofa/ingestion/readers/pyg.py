"""PyG's `Data` and `HeteroData` objects with texts."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from gofa.errors import GofaError
from gofa.graphs.export import columns_to_records
from gofa.graphs.storage import StoredGraph
from gofa.ingestion.readers import objects
from gofa.ingestion.readers.assembly import GraphInputs, assemble_graph
from gofa.ingestion.readers.pyg_fields import StoreFields
from gofa.ingestion.readers.records import wrap_columns

if TYPE_CHECKING:
    from torch_geometric.data import Data, HeteroData

_OVERRIDE_FIELDS = {"texts": "text", "edge_texts": "edge_text", "label_names": "label_names"}
_OVERRIDE_FIELDS |= {"relation_names": "relation_names"}
_REVERSE_PREFIX = "rev_"  # of the edge types that PyG's ToUndirected adds


def from_pyg(data: "Data | HeteroData | Sequence[Data]", **settings: Any) -> StoredGraph:
    from torch_geometric.data import Batch, Data, HeteroData

    overrides = {field: settings.pop(name, None) for name, field in _OVERRIDE_FIELDS.items()}
    overrides = {field: value for field, value in overrides.items() if value is not None}
    if isinstance(data, HeteroData) and not isinstance(data, Batch):
        return _from_hetero(data, overrides, settings)
    members = data.to_data_list() if isinstance(data, Batch) else [data] if isinstance(data, Data) else list(data)
    is_collection = isinstance(data, Batch) or not isinstance(data, Data)
    if not all(isinstance(member, Data) for member in members):
        raise GofaError("from_pyg takes a Data, a HeteroData, or a list or Batch of Data")
    if is_collection and overrides.keys() & {"text", "edge_text"}:
        raise GofaError("the texts of several graphs belong in each Data, as data.text and data.edge_text")
    unused: dict[str, None] = {}
    overrides = {name: list(value) for name, value in overrides.items()}
    graphs = [_read_attributes(member, overrides, settings, is_collection, unused) for member in members]
    directed = any(member.to_dict().get("directed") for member in members) or not all(map(_is_mirrored, graphs))
    inputs = GraphInputs(directed=directed, read_as=_describe_unused(unused))
    return objects.from_attributes(graphs, is_collection, inputs, settings)


def _describe_unused(unused: dict[str, None]) -> list[str]:
    return [f"not used: the attributes {', '.join(unused)}"] if unused else []


def _pop_classes(fields: StoreFields) -> dict[str, Any]:
    names = [str(name) for name in fields.values.pop("label_names", ())]
    descriptions = fields.values.pop("label_descriptions", [""] * len(names))
    if len(descriptions) != len(names):
        raise GofaError(f"there are {len(descriptions)} label_descriptions for {len(names)} label_names")
    if len(set(names)) < len(names):
        raise GofaError("two of the label_names are the same")
    classes = dict(zip(names, descriptions, strict=True))
    return {"label_descriptions": classes, "label_kind": fields.values.pop("label_kind", None)}


def _pop_labels(fields: StoreFields, attributes: dict, count: int, settings: dict[str, Any]) -> list[Any] | None:
    if "y" not in fields.values or settings.get("label_column", "label") != "label":
        return None
    label_kind = settings.get("label_kind", attributes["label_kind"])
    return fields.pop_labels(list(attributes["label_descriptions"]), count, label_kind)


def _read_attributes(
    data: "Data", overrides: dict[str, Any], settings: dict[str, Any], in_collection: bool, unused: dict[str, None]
) -> objects.GraphAttributes:
    fields = StoreFields(data, overrides)
    if fields.texts is None and "text" not in settings:
        raise GofaError("the Data has no node texts: set data.text, or pass texts=, with a string for each node")
    count = data.num_nodes if fields.count is None else fields.count
    attributes, relations = _pop_classes(fields), fields.values.pop("relation_names", None)
    for name in ("name", *objects.GRAPH_ATTRIBUTES):
        if isinstance(fields.values.get(name), str):
            attributes[name] = fields.values.pop(name)
    labels = _pop_labels(fields, attributes, count, settings)
    nodes = fields.pop_node_columns(count)
    if labels is not None and in_collection and len(labels) == 1:
        attributes["label"] = labels[0]
    elif labels is not None:
        nodes["label"] = _check_label_count(labels, count, fields.origin)
    edges = fields.pop_edge_columns(nodes["id"], nodes["id"], None if relations is None else list(relations))
    unused |= dict.fromkeys(fields.values.keys() - {"directed"})
    return objects.GraphAttributes(attributes, columns_to_records(nodes), columns_to_records(edges))


def _check_label_count(labels: list[Any], count: int, origin: str) -> list[Any]:
    if len(labels) != count:
        raise GofaError(f"{origin} has {len(labels)} values of y for {count} nodes; label_column=None leaves them out")
    return labels


def _is_mirrored(graph: objects.GraphAttributes) -> bool:
    edges = {(edge["source"], edge["target"], edge.get("text")) for edge in graph.edges}
    return all((target, source, text) in edges for source, target, text in edges)


def _from_hetero(data: "HeteroData", overrides: dict[str, Any], settings: dict[str, Any]) -> StoredGraph:
    """`texts` and `edge_texts` are dicts by type. The default texts are the type's name and the relation's name."""
    texts, edge_texts = overrides.pop("text", {}), overrides.pop("edge_text", {})
    if not isinstance(texts, dict) or not isinstance(edge_texts, dict) or "relation_names" in overrides:
        raise GofaError("for HeteroData, texts and edge_texts are dicts by type, and the edge types name the relations")
    if unknown_types := [kind for kind in (*texts, *edge_texts) if kind not in (*data.node_types, *data.edge_types)]:
        raise GofaError(f"the HeteroData has no type {unknown_types[0]!r}")
    shared = StoreFields(data.stores[0], overrides)
    attributes = _pop_classes(shared)
    options = objects.parse_object_options(settings, attributes)
    tables, ids, unused = GraphInputs(directed=True, inverse=True), {}, dict.fromkeys(shared.values)
    labeled_types = [kind for kind in data.node_types if "y" in data[kind]]
    if len(labeled_types) > 1 and settings.get("label_column", "label") == "label":
        raise GofaError(f"the types {', '.join(labeled_types)} all have a y, but a graph has one label: keep one")
    for kind in data.node_types:
        fields = StoreFields(data[kind], {"text": list(texts[kind])} if kind in texts else {}, f"the type {kind!r}")
        if (count := data[kind].num_nodes if fields.count is None else fields.count) is None:
            raise GofaError(f"{fields.origin} has no texts and no num_nodes")
        if "label_names" in fields.values:
            attributes = _pop_classes(fields)
        labels = _pop_labels(fields, attributes, count, settings)
        columns = fields.pop_node_columns(count)
        if labels is not None:
            columns["label"] = _check_label_count(labels, count, fields.origin)
        ids[kind] = columns["id"]
        if not options.is_set("text") and not columns.keys() & {"text", "name", "title"}:
            columns["text"] = [f"{kind} {node}" for node in ids[kind]]
        node_options = options.with_options({"node_type": kind})
        tables.nodes.append((wrap_columns(columns, fields.origin, range(count)), node_options))
        unused |= {f"{kind}.{name}": None for name in fields.values}
    for kind in data.edge_types:
        source, relation, target = kind
        if source not in ids or target not in ids:
            raise GofaError(f"the edge type {kind} joins a type of nodes that the HeteroData lacks")
        forward_type = (target, relation.removeprefix(_REVERSE_PREFIX), source)
        if relation.startswith(_REVERSE_PREFIX) and forward_type in data.edge_types:
            tables.read_as.append(f"the edge type {kind} is the inverse of another, and is not read twice")
            continue
        edge_overrides = {"edge_text": list(edge_texts[kind])} if kind in edge_texts else {}
        fields = StoreFields(data[kind], edge_overrides, f"the type {kind}")
        columns = fields.pop_edge_columns(ids[source], ids[target], None)
        rows = range(len(columns["source"]))
        columns.setdefault("text", [relation] * len(rows) if fields.texts is None else fields.texts)
        columns |= {} if (splits := fields.pop_splits(len(rows), "edges")) is None else {"split": splits}
        edge_options = options.with_options({"source_type": source, "target_type": target})
        tables.edges.append((wrap_columns(columns, fields.origin, rows), edge_options))
        unused |= {f"{relation}.{name}": None for name in fields.values}
    tables.labels, tables.read_as = objects.make_label_tables(attributes), tables.read_as + _describe_unused(unused)
    return assemble_graph(tables, options)
