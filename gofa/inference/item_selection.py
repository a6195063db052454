"""Resolving nodes, graphs or node pairs from ids, a file, or a selector such as `test`."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gofa.errors import GofaError
from gofa.graphs import SPLITS, Graph
from gofa.inference.writers import unescape_formula
from gofa.tasks.question_answering import find_part

Nodes = str | Path | Iterable[str | int]
Pairs = str | Path | Iterable[Sequence[str | int]]

UNLABELLED, ALL = "unlabelled", "all"
_SELECTORS = (UNLABELLED, ALL, *SPLITS)
_PAIR_COLUMNS = [("source", "target"), ("head", "tail"), ("from", "to")]


def select_nodes(graph: Graph, nodes: Nodes) -> np.ndarray:
    """Return node indices. A string is tried as a selector, an id, a file with a column `id`, then a list of ids."""
    if isinstance(nodes, str) and nodes in _SELECTORS:
        selection = np.ones(graph.num_nodes, bool) if nodes == ALL else ~graph.is_labelled
        if nodes == UNLABELLED and graph.type_names and graph.is_labelled.any():
            types = graph.node_types(np.arange(graph.num_nodes))
            selection &= np.isin(types, np.unique(types[graph.is_labelled]))
        return _require_items(
            graph.get_split_nodes(nodes) if nodes in SPLITS else np.flatnonzero(selection), nodes, "nodes"
        )
    if isinstance(nodes, str) and graph.find_nodes(nodes)[0] >= 0:
        nodes = [nodes]
    indices = [_find_node_indices(graph, ids) for ids in _read_ids(nodes, ("id",), ("node",))]
    return _require_items(np.concatenate([np.empty(0, np.int64), *indices]), "selected", "nodes")


def select_parts(graph: Graph, parts: Nodes) -> np.ndarray:
    """Like `select_nodes`, for the graphs of a collection."""
    if not (isinstance(parts, str) and parts in _SELECTORS):
        indices = [
            _find_part_index(graph, name) for ids in _read_ids(parts, ("graph",), ("id",)) for name in ids if name
        ]
        return _require_items(np.array(indices, np.int64), "selected", "graphs")
    labelled = graph.questions.filter((pc.field("question") == "") & (pc.field("label") != ""))["part"].drop_null()
    selection = np.setdiff1d(np.arange(graph.num_parts), labelled.to_numpy() if parts == UNLABELLED else [])
    return _require_items(graph.get_split_parts(parts) if parts in SPLITS else selection, parts, "graphs")


def select_pairs(graph: Graph, pairs: Pairs) -> pa.Table:
    """Return node indices in the columns `source` and `target`. Raises `GofaError` for a self-pair."""
    if isinstance(pairs, str | Path):
        batches: Iterable[list[list[str]]] = _read_columns(Path(pairs), _PAIR_COLUMNS)
    else:
        pairs = list(pairs)
        if malformed := [pair for pair in pairs if isinstance(pair, str) or len(pair) != 2]:
            raise GofaError(f"a pair is two ids, not {malformed[0]!r:.60}")
        batches = [[[str(pair[end]) for pair in pairs] for end in (0, 1)]]
    indices = [np.stack([_find_node_indices(graph, ids) for ids in ends]) for ends in batches]
    sources, targets = np.concatenate([np.empty((2, 0), np.int64), *indices], axis=1)
    if len(loops := sources[sources == targets]):
        raise GofaError(
            f"a pair is two different nodes, but {graph.node_ids(loops[:1])[0]!r:.60} is paired with itself"
        )
    return pa.table({"source": _require_items(sources, "selected", "pairs"), "target": targets})


def _find_node_indices(graph: Graph, ids: list[str]) -> np.ndarray:
    """An unknown id may be one that a CSV of gofa's escaped, such as `'@alice`."""
    indices = graph.find_nodes(ids).astype(np.int64)
    if len(unknown := np.flatnonzero(indices < 0)):
        indices[unknown] = graph.node_indices([unescape_formula(ids[position]) for position in unknown])
    return indices


def _find_part_index(graph: Graph, name: str) -> int | None:
    try:
        return find_part(graph, name)
    except GofaError:
        return find_part(graph, unescape_formula(name))


def _require_items(indices: np.ndarray, selector: str, unit: str) -> np.ndarray:
    if not len(indices):
        advice = f". Choose others with --nodes: {ALL}, test, ids or a file of them" * (selector == UNLABELLED)
        raise GofaError(f"there are no {selector} {unit}{advice}")
    return indices


def _read_ids(ids: Nodes, *headers: tuple[str]) -> Iterator[list[str]]:
    if isinstance(ids, Path) or (isinstance(ids, str) and _is_existing_file(ids)):
        yield from (column for (column,) in _read_columns(Path(ids), headers))
    else:
        yield [name.strip() for name in ids.split(",")] if isinstance(ids, str) else [*map(str, ids)]


def _is_existing_file(text: str) -> bool:
    return os.path.isfile(os.path.expanduser(text))  # noqa: PTH111, PTH113  (Path raises on a long list of ids)


def _read_columns(path: Path, headers: Sequence[Sequence[str]]) -> Iterator[list[list[str]]]:
    from gofa.ingestion.readers.id_lists import read_id_columns

    return read_id_columns(path.expanduser(), headers)
