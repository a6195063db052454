"""A text-attributed graph, read from memory-mapped arrays."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

import numpy as np
import pyarrow as pa

from gofa.errors import GofaError
from gofa.graphs import storage
from gofa.graphs.adjacency import Adjacency, Hidden, IncidentEdges
from gofa.graphs.building.builder import write_graph
from gofa.graphs.building.rows import Batches
from gofa.graphs.header import HEADER_FILE, GraphHeader, make_corruption_error, read_graph_header
from gofa.graphs.splits import hash_pair_splits, validate_split
from gofa.graphs.strings import STRING, Strings, find_strings, hash_strings
from gofa.graphs.tables import GraphTables, get_property_records
from gofa.registry import resolve_graph_method

if TYPE_CHECKING:
    import networkx
    from torch_geometric.data import Data, HeteroData

Indices = Iterable[int] | np.ndarray
Records = Iterable[Mapping[str, Any]]
Method = TypeVar("Method", bound=Callable[..., Any])
NOTHING_HIDDEN = Hidden()


class Relation(NamedTuple):
    """A distinct edge text. `inverse_text` is the reverse edge's: None if there is none, `text` when undirected."""

    text: str
    inverse_text: str | None
    name: str
    description: str


@dataclass(frozen=True, eq=False)
class Subgraph:
    """Ascending global `nodes`, and sorted distinct `(local source, local target, text)`, reverse edges included."""

    nodes: np.ndarray
    edges: list[tuple[int, int, str]]


def _report_corruption(method: Method) -> Method:
    """Large files are not validated on opening, so convert the errors that a corrupt value causes to `GofaError`."""

    @wraps(method)
    def wrapper(graph: "Graph", *arguments: Any, **options: Any) -> Any:
        try:
            return method(graph, *arguments, **options)
        except (IndexError, UnicodeDecodeError, pa.ArrowInvalid) as error:
            raise make_corruption_error(graph.directory or "the graph", error) from error

    return cast(Method, wrapper)


def _validate_indices(indices: Indices, count: int, item_name: str) -> list[int]:
    values = indices.tolist() if isinstance(indices, np.ndarray) else [int(index) for index in indices]
    if values and not 0 <= min(values) <= max(values) < count:
        raise GofaError(
            f"there is no {item_name} {min(values) if min(values) < 0 else max(values)}: the graph has {count}"
        )
    return values


class Graph:
    """An immutable graph. Methods take and return indices, and raise `GofaError` for one that is out of range.

    `node_ids` and `node_indices` translate to and from the user's ids. `kind` is "graph", or "collection" or "chat" if
    the nodes are partitioned into parts. `arrays` is the storage format, which only this package reads.

    `labels` and `node_splits` have shape `[num_nodes]`; `edge_sources`, `edge_targets`, `edge_relations` and
    `edge_splits` have shape `[num_edges]`. A split is an index into `SPLITS`, or -1 for none. `label_kind` is "class",
    "set" or "number". For the last two, `labels` is all -1: use `label_sets` or `label_numbers`.
    """

    def __init__(self, header: GraphHeader, arrays: storage.Arrays, directory: Path | None = None) -> None:
        self.header, self.arrays, self.directory = header, arrays, directory
        self.kind, self.name, self.fingerprint = header.kind, header.name or None, header.fingerprint
        self.directed, self.has_edge_splits = header.directed, header.has_edge_splits
        self.label_names, self.label_descriptions = header.label_names, header.label_descriptions
        self.label_kind, self.type_names = header.label_kind, header.type_names
        self.notes, self.read_as = header.notes, header.read_as
        self._stored = storage.StoredGraph(header, arrays, directory)
        self.labels, self.node_splits = arrays["node_labels"], arrays["node_splits"]
        self.edge_sources, self.edge_targets = arrays["edge_sources"], arrays["edge_targets"]
        self.edge_relations, self.edge_splits = arrays["edge_relations"], arrays["edge_splits"]
        self._ids, self._texts, self._part_ids = (Strings(arrays, name) for name in ("node_id", "node_text", "part_id"))
        self._relation_columns = [Strings(arrays, name) for name in storage.RELATION_COLUMNS]
        self._adjacency, self._tables = Adjacency(arrays), GraphTables(self._stored)
        self._names = Strings(arrays, "node_name") if len(arrays["node_name_ends"]) else None
        self._get_cached_relation = lru_cache(4096)(self._read_relation)
        self.num_nodes, self.num_edges = len(self.labels), len(arrays["edge_sources"])
        self.num_parts, self.num_relations = len(self._part_ids), len(self._relation_columns[0])

    @classmethod
    def open(cls, directory: str | Path, *, check_all: bool = False) -> "Graph":
        """Open a prepared graph. Only the size and both ends of large files are verified, unless `check_all`."""
        return cls(*storage.open_graph_directory(Path(directory), check_all=check_all))

    def open_latest(self) -> "Graph":
        """Return the version that is now in this graph's directory: `self` if it was not updated or replaced."""
        if not self.directory or read_graph_header(self.directory / HEADER_FILE).fingerprint == self.fingerprint:
            return self
        return Graph.open(self.directory)

    def has_version(self, fingerprint: str) -> bool:
        """Return whether `fingerprint` is that of this graph, or of a version that it was updated from."""
        return fingerprint == self.fingerprint or fingerprint in self.header.ancestors

    @staticmethod
    def load(source: str | Path | None = None, **options: Any) -> "Graph":
        """Read a prepared graph, a file, a published data set or `hf://...`. `options` are those of `ReadOptions`."""
        return Graph(*resolve_graph_method("load")(source, **options))

    @staticmethod
    def from_records(nodes: Records, edges: Records = (), **options: Any) -> "Graph":
        """Build a graph from lists of dicts, with the columns, additional tables and options of `build_graph`.

        Integers are read as ids and names, never as indices.
        """
        return Graph(*resolve_graph_method("from_records")(nodes, edges, **options))

    @staticmethod
    def from_networkx(graph: "networkx.Graph | Sequence[networkx.Graph]", **options: Any) -> "Graph":
        """Attributes are columns, and `options` name them as for tables. A list of graphs makes a collection."""
        return Graph(*resolve_graph_method("from_networkx")(graph, **options))

    @staticmethod
    def from_pyg(data: "Data | HeteroData | Sequence[Data]", **options: Any) -> "Graph":
        """Convert a PyG graph. Pass `texts=`, `edge_texts=`, `label_names=` or `relation_names=` if it lacks them."""
        return Graph(*resolve_graph_method("from_pyg")(data, **options))

    @staticmethod
    def from_conversations(conversations: Iterable[Any], **options: Any) -> "Graph":
        """Convert each of the chat reader's `Conversation`s to a chain of turns. `options` are as in `build_graph`."""
        return Graph(*resolve_graph_method("from_conversations")(conversations, **options))

    def to_networkx(self) -> "networkx.Graph":
        from gofa.graphs.export import to_networkx

        return to_networkx(self._stored)

    def to_pyg(self) -> "Data":
        from gofa.graphs.export import to_pyg

        return to_pyg(self._stored)

    def save(self, directory: str | Path) -> None:
        storage.save_graph(self._stored, Path(directory))

    def query(self, sql: str, **options: Any) -> Any:
        """Run one read-only SELECT on the graph's tables. `gofa.query.execution.run_query` documents `options`."""
        return resolve_graph_method("query")(self, sql, **options)

    def update(self, source: str | Path | None = None, **options: Any) -> "Graph":
        """Add, replace and delete nodes and edges, and return the new version. This object keeps the previous one.

        `options` are `nodes`, `edges`, `delete_nodes`, `delete_edges` and those of `load`. A prepared graph is
        changed atomically in its directory.
        """
        return resolve_graph_method("update")(self, source, **options)

    def __reduce__(self) -> tuple[Any, ...]:
        return (
            (_reopen_graph, (self.directory, self.fingerprint))
            if self.directory
            else (Graph, (self.header, self.arrays))
        )

    def __repr__(self) -> str:
        return f"Graph(kind={self.kind!r}, nodes={self.num_nodes}, edges={self.num_edges}, directed={self.directed})"

    def _validate_nodes(self, indices: Indices) -> list[int]:
        return _validate_indices(indices, self.num_nodes, "node")

    @_report_corruption
    def node_ids(self, indices: Indices) -> list[str]:
        return self._ids.get_many(self._validate_nodes(indices))

    @_report_corruption
    def node_texts(self, indices: Indices) -> list[str]:
        return self._texts.get_many(self._validate_nodes(indices))

    @_report_corruption
    def node_names(self, indices: Indices) -> list[str]:
        """Return each node's display name, which is never empty."""
        nodes = self._validate_nodes(indices)
        if self._names is not None:
            return self._names.get_many(nodes)
        return self._tables.get_names(np.array(nodes, np.int64)).to_pylist()

    @_report_corruption
    def node_properties(self, indices: Indices) -> list[dict[str, Any]]:
        """Return each node's non-null properties, as str, int, float, bool, date or datetime."""
        return get_property_records(self._tables.node_tables, self._validate_nodes(indices))

    @_report_corruption
    def edge_properties(self, indices: Indices) -> list[dict[str, Any]]:
        """Return each edge's non-null properties, as `node_properties` does for nodes."""
        return get_property_records(self._tables.edge_tables, _validate_indices(indices, self.num_edges, "edge"))

    @cached_property
    @_report_corruption
    def node_schemas(self) -> dict[str, pa.Schema]:
        """The properties of every node type. Untyped nodes have the empty type name."""
        return self._tables.node_schemas

    @cached_property
    @_report_corruption
    def edge_schemas(self) -> dict[str, pa.Schema]:
        """The properties of every relation name."""
        return self._tables.edge_schemas

    @_report_corruption
    def get_node_table(self, type_name: str) -> pa.Table:
        """Return a key of `node_schemas` as a table: `#node` (ascending), `#id`, `#name`, `#text` and properties."""
        return self._tables.get_node_table(type_name)

    @_report_corruption
    def get_edge_table(self, relation_name: str, hidden: Hidden = NOTHING_HIDDEN) -> pa.Table:
        """Return the visible edges of a key of `edge_schemas`: `#edge`, `#source`, `#target` and properties.

        The endpoints are node indices. An undirected edge occurs once, in the orientation of its input row.
        """
        return self._tables.get_edge_table(relation_name, hidden)

    def get_visible_edges(self, hidden: Hidden) -> np.ndarray:
        """Return the ascending indices of the edges that `hidden` does not exclude."""
        return self._tables.select_visible_edges(np.ones(self.num_edges, bool), hidden)

    @_report_corruption
    def find_nodes(self, ids: Iterable[str]) -> np.ndarray:
        """Return the index of each id, or -1 for an unknown id."""
        requested = pa.array([ids] if isinstance(ids, str) else [str(node_id) for node_id in ids], STRING)
        return find_strings(requested, self._ids, self.arrays["node_id_hashes"], self.arrays["node_id_order"])

    @_report_corruption
    def find_id_hashes(self, hashes: np.ndarray) -> np.ndarray:
        """Return the index of the node whose id has each `hash_strings` value, or -1."""
        sorted_hashes = self.arrays["node_id_hashes"]
        slots = sorted_hashes.searchsorted(hashes).clip(max=len(sorted_hashes) - 1)
        return np.where(sorted_hashes[slots] == hashes, self.arrays["node_id_order"][slots], -1)

    def node_indices(self, ids: Iterable[str]) -> np.ndarray:
        ids = [ids] if isinstance(ids, str) else list(ids)
        indices = self.find_nodes(ids)
        if (indices < 0).any():
            unknown = str(ids[indices.argmin()])
            raise GofaError(f"the graph has no node {unknown!r}; its ids look like {self.node_ids([0])[0]!r}")
        return indices

    def node_types(self, indices: Indices) -> np.ndarray:
        """Return indices into `type_names`, with -1 for an untyped node."""
        nodes = self._validate_nodes(indices)
        return self.arrays["node_types"][nodes] if self.type_names else np.full(len(nodes), -1, np.int32)

    @cached_property
    def is_labelled(self) -> np.ndarray:
        """Whether each node has a label, of whatever kind."""
        if len(offsets := self.arrays["label_set_offsets"]):
            return np.diff(offsets) > 0
        return ~np.isnan(numbers) if len(numbers := self.arrays["label_numbers"]) else self.labels >= 0

    @_report_corruption
    def label_sets(self, indices: Indices) -> list[list[int]]:
        """Return each node's sorted indices into `label_names`. A single class is a set of one."""
        nodes, offsets = self._validate_nodes(indices), self.arrays["label_set_offsets"]
        if not len(offsets):
            return [[label] if label >= 0 else [] for label in self.labels[nodes].tolist()]
        return [self.arrays["label_set_classes"][offsets[node] : offsets[node + 1]].tolist() for node in nodes]

    def label_numbers(self, indices: Indices) -> np.ndarray:
        """Return each node's numeric label, or NaN."""
        nodes, numbers = self._validate_nodes(indices), self.arrays["label_numbers"]
        return numbers[nodes] if len(numbers) else np.full(len(nodes), np.nan)

    def get_split_nodes(self, split: str) -> np.ndarray:
        return self.arrays[f"{validate_split(split)}_nodes"]

    def get_split_edges(self, split: str) -> np.ndarray:
        return self.arrays[f"{validate_split(split)}_edges"]

    def get_split_parts(self, split: str) -> np.ndarray:
        return self.arrays[f"{validate_split(split)}_parts"]

    def _read_relation(self, index: int) -> Relation:
        text, inverse, name, description = (column[index] for column in self._relation_columns)
        return Relation(text, (inverse or None) if self.directed else text, name, description)

    @_report_corruption
    def get_relation(self, index: int) -> Relation:
        return self._get_cached_relation(*_validate_indices([index], self.num_relations, "relation"))

    @cached_property
    def relations(self) -> list[Relation]:
        return [self.get_relation(index) for index in range(self.num_relations)]

    def get_edge(self, index: int) -> tuple[int, int, int]:
        """Return the source node, the target node and the index into `relations`."""
        (index,) = _validate_indices([index], self.num_edges, "edge")
        return self.edge_sources.item(index), self.edge_targets.item(index), self.edge_relations.item(index)

    def get_adjacency_csr(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the CSR offsets `[num_nodes + 1]` and neighbors, in both directions and including held-out edges."""
        return self.arrays["adjacency_offsets"][:: len(storage.SPLITS)], self.arrays["adjacency_nodes"]

    @_report_corruption
    def has_edge(self, node: int, other: int, hidden: Hidden = NOTHING_HIDDEN) -> bool:
        """Return whether a visible edge joins the two nodes, in either direction."""
        node, other = self._validate_nodes([node, other])
        return self._adjacency.has_edge(node, other, hidden)

    @_report_corruption
    def get_pair_split(self, node: int, other: int) -> str:
        """Return the most held-out split of the edges between two nodes, or else the hash split of the pair."""
        node, other = self._validate_nodes([node, other])
        run = self._adjacency.get_pair_run(node, other)
        if run is None:
            hashes = hash_strings(pa.array(self._ids.get_many([node, other]), STRING))
            run = hash_pair_splits(hashes[:1], hashes[1:]).item()
        return storage.SPLITS[run]

    @_report_corruption
    def get_degree(self, node: int, hidden: Hidden = NOTHING_HIDDEN) -> int:
        """Return the number of distinct visible edges at `node`, in constant time."""
        return self._adjacency.get_degree(self._validate_nodes([node])[0], hidden)

    @_report_corruption
    def get_neighbors(self, node: int, hidden: Hidden = NOTHING_HIDDEN) -> np.ndarray:
        """Return the sorted distinct neighbors of `node` in either direction, and itself if it has a self-loop."""
        return self._adjacency.get_neighbors(self._validate_nodes([node])[0], hidden)

    @_report_corruption
    def get_incident_edges(
        self, nodes: np.ndarray, hidden_splits: Collection[str] = (), limit: int | None = None
    ) -> IncidentEdges:
        """Return the visible edges at `nodes`, evenly subsampled to at most `limit` per node."""
        return self._adjacency.get_incident_edges(np.asarray(nodes, np.int64), Hidden(hidden_splits), limit)

    @_report_corruption
    def get_induced_edges(self, nodes: Indices, hidden: Hidden = NOTHING_HIDDEN) -> list[tuple[int, int, int]]:
        """Return each distinct visible edge between `nodes` once, in the form of `get_edge`."""
        return sorted(set(self._adjacency.iter_induced_edges(sorted(set(self._validate_nodes(nodes))), hidden)))

    @_report_corruption
    def get_subgraph(self, nodes: Indices, hidden: Hidden = NOTHING_HIDDEN) -> Subgraph:
        members = sorted(set(self._validate_nodes(nodes)))
        local = {node: position for position, node in enumerate(members)}
        edges = set()
        for source, target, relation in self._adjacency.iter_induced_edges(members, hidden):
            text, inverse_text, _, _ = self._get_cached_relation(relation)
            edges.add((local[source], local[target], text))
            if inverse_text is not None:
                edges.add((local[target], local[source], inverse_text))
        return Subgraph(np.array(members, np.int64), sorted(edges))

    @_report_corruption
    def sample_subgraph(
        self,
        roots: Indices,
        rng: np.random.Generator,
        hops: int = 3,
        nodes_per_hop: int = 5,
        hidden: Hidden = NOTHING_HIDDEN,
    ) -> Subgraph:
        """The subgraph induced by the roots and by what each hop draws.

        A hop draws up to `nodes_per_hop` nodes, uniformly and without replacement, from the previous hop's nodes and
        their neighbors in either direction. Its time does not grow with their degree.
        """
        if hops < 0 or nodes_per_hop < 0:
            raise GofaError(f"hops and nodes_per_hop can't be negative, and are {hops} and {nodes_per_hop}")
        frontier = sorted(set(self._validate_nodes(roots)))
        members = set(frontier)
        for _ in range(hops if nodes_per_hop else 0):
            frontier = self._adjacency.sample_neighbors(frontier, nodes_per_hop, rng, hidden)
            members.update(frontier)
        return self.get_subgraph(members, hidden)

    @_report_corruption
    def get_part_nodes(self, index: int) -> np.ndarray:
        (index,) = _validate_indices([index], self.num_parts, "part")
        offsets = self.arrays["part_offsets"]
        return self.arrays["part_nodes"][offsets[index] : offsets[index + 1]]

    def get_node_text_sizes(self) -> np.ndarray:
        """Return each node text's length in UTF-8 bytes."""
        return np.diff(self.arrays["node_text_ends"])

    def get_part_sizes(self) -> np.ndarray:
        return np.diff(self.arrays["part_offsets"])

    @_report_corruption
    def get_first_nodes(self, parts: np.ndarray) -> np.ndarray:
        """Return the first node of each part in `parts`."""
        return self.arrays["part_nodes"][self.arrays["part_offsets"][parts]]

    def part(self, index: int, hidden: Hidden = NOTHING_HIDDEN) -> Subgraph:
        """Return one graph of a collection, or one conversation as alternating user and assistant messages."""
        return self.get_subgraph(self.get_part_nodes(index), hidden)

    @_report_corruption
    def get_part_id(self, index: int) -> str:
        return self._part_ids.get_many(_validate_indices([index], self.num_parts, "part"))[0]

    @cached_property
    @_report_corruption
    def questions(self) -> pa.Table:
        """The stored questions, with "" for missing values.

        Columns: `part` (nullable), `nodes` (global indices; empty for the whole part), `question`, `answer` (the
        training target), `label` (the short answer), `split`, and `at_node`. With `at_node`, the single node is the
        node of generation: its text is the question, or a prefix to complete if `question` is empty. A last column,
        `answers`, is present if any question has several correct answers.
        """
        table = pa.ipc.open_stream(pa.py_buffer(self.arrays["questions"])).read_all()
        if table.schema not in (storage.QUESTIONS_SCHEMA, storage.QUESTIONS_SCHEMA.append(storage.ANSWERS_FIELD)):
            raise pa.ArrowInvalid("the questions have other columns")
        table.validate(full=True)
        return table


def build_graph(nodes: Batches | None, edges: Batches | None = None, **options: Any) -> Graph:
    """Build a graph from streams of Arrow batches. `building.builder.write_graph` documents tables and `options`."""
    return Graph(*write_graph(nodes, edges, **options))


def _reopen_graph(directory: Path, fingerprint: str) -> Graph:
    graph = Graph.open(directory)
    if graph.fingerprint != fingerprint:
        raise GofaError(f"{directory} was replaced by another graph while it was in use")
    return graph
