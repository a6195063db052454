"""Applying `GraphChanges` to a graph, as one atomic commit."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gofa.errors import GofaError
from gofa.graphs.building.builder import compute_statistics
from gofa.graphs.building.node_writer import MAX_COUNT
from gofa.graphs.graph import Graph
from gofa.graphs.header import GraphHeader
from gofa.graphs.storage import lock_graph_directory, write_graph_version
from gofa.graphs.strings import StringWriter
from gofa.graphs.updating.changes import GraphChanges, ResolvedChanges
from gofa.graphs.updating.edges import EdgeMerger
from gofa.graphs.updating.nodes import NodeMerger
from gofa.progress import show_progress

_MAX_ANCESTORS = 256


def apply_changes(graph: Graph, changes: GraphChanges) -> Graph:
    """Return the next version of `graph`, which must be of the kind "graph" and itself stays as it is.

    A prepared graph's latest version is updated in its directory, and concurrent updates run one after another.
    `header.last_update` counts the changes. Raises `GofaError` for invalid changes, before anything is written.
    """
    if graph.directory is None:
        return _merge(graph, changes)
    with lock_graph_directory(graph.directory):
        # Every byte is verified, because the new version's digests would hide a corruption of this one.
        return _merge(Graph.open(graph.directory, check_all=True), changes)


def _merge(base: Graph, changes: GraphChanges) -> Graph:
    with show_progress("Merging the changes"):
        resolved = ResolvedChanges(base, changes)
        if max(resolved.num_nodes, base.num_edges + resolved.delta.num_edges) > MAX_COUNT:
            raise GofaError(f"the updated graph would have more than the limit of {MAX_COUNT:,} nodes or edges")
        edges, defaults = EdgeMerger(resolved), _merge_defaults(resolved)
        degrees = edges.adjacency.run_sizes.sum(axis=1)
        is_present = np.pad(~resolved.is_deleted, (0, len(resolved.new_nodes)), constant_values=True)
        is_present[_find_orphans(base, edges, degrees, defaults)] = False
    if not is_present.any():
        raise GofaError("the update would delete every node")
    counts = resolved.counts
    counts["nodes added"], counts["nodes deleted"] = len(resolved.new_nodes), int((~is_present).sum())
    counts["nodes replaced"] = int((resolved.node_indices[: resolved.num_listed] < base.num_nodes).sum())

    def write_arrays(directory: Path) -> GraphHeader:
        with show_progress("Writing the graph"):
            edges.write(directory, is_present)
            fields = NodeMerger(resolved, is_present, directory).write()
            StringWriter(directory, "part_id")
        ancestors = list(dict.fromkeys([*base.header.ancestors, base.fingerprint]))
        return replace(
            base.header,
            **fields,
            has_edge_splits=edges.has_splits,
            degrees=compute_statistics(degrees[is_present]),
            update_defaults=defaults,
            ancestors=ancestors[:1] + ancestors[1:][1 - _MAX_ANCESTORS :],
            last_update={name: count for name, count in sorted(counts.items()) if count},
        )

    return Graph(*write_graph_version(base.directory, write_arrays, is_locked=True))


def _merge_defaults(changes: ResolvedChanges) -> dict[str, Any]:
    """Record which types tables list, and which edges alone define."""
    delta, defaults = changes.delta, changes.defaults
    names = [*delta.type_names, ""]
    listed, created = (
        {names[code] for code in np.unique(delta.node_types(nodes))}
        for nodes in (range(changes.num_listed), changes.new_nodes[changes.new_nodes >= changes.num_listed])
    )
    listed |= {*defaults["listed_types"]}
    return defaults | {
        "listed_types": sorted(listed),
        "endpoint_types": sorted({*defaults["endpoint_types"]} | created - listed),
    }


def _find_orphans(base: Graph, edges: EdgeMerger, degrees: np.ndarray, defaults: dict[str, Any]) -> np.ndarray:
    """Return the nodes that only edges defined and that lost their last one. A new build would not have them."""
    nodes = np.unique(np.concatenate([edges.removed.sources, edges.removed.targets]))
    nodes = nodes[degrees[nodes] == 0]
    types = {*defaults["endpoint_types"]} - {*defaults["listed_types"]}
    return nodes[np.array([name in types for name in (*base.type_names, "")])[base.node_types(nodes)]]
