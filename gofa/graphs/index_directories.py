"""The directories that store a graph's search indexes and sentence vectors."""

import logging
import os
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
from filelock import FileLock

from gofa.errors import GofaError
from gofa.files import get_cache_directory, list_entries, write_directory_atomically
from gofa.graphs.graph import Graph
from gofa.graphs.storage import SEARCH_DIRECTORY
from gofa.graphs.strings import Strings, hash_strings, mix_bits

logger = logging.getLogger(__name__)
Index = TypeVar("Index")
NODE_KEYS_FILE = "node-keys.npy"
_UNUSABLE_INDEX_ERRORS = (OSError, ValueError, EOFError, LookupError)  # `GofaError` is a `ValueError`
_NODE_KEYS: WeakKeyDictionary[Graph, np.ndarray] = WeakKeyDictionary()


class IndexDelta(NamedTuple):
    """The difference between the graph that the index in `directory` was built for and the current one.

    `new_indices` maps each previous node to its current index, or to -1 if it was deleted or its id, text or name
    changed. `changed_nodes` are the sorted current nodes that the index lacks.
    """

    directory: Path
    new_indices: np.ndarray
    changed_nodes: np.ndarray


def list_index_directories(graph: Graph) -> list[Path]:
    """Return the graph's `search/` directory and its fallback in the user cache, or [] for an in-memory graph."""
    if not graph.directory:
        return []
    return [graph.directory / SEARCH_DIRECTORY, get_cache_directory() / SEARCH_DIRECTORY / graph.fingerprint]


def is_writable(directory: Path) -> bool:
    return os.access(next(path for path in (directory, *directory.parents) if os.path.lexists(path)), os.W_OK | os.X_OK)


def open_or_build_index(
    graph: Graph,
    name: str,
    read: Callable[[Path], Index | None],
    write: Callable[[Path], None],
    update: Callable[[Path, IndexDelta], None] | None = None,
) -> Index:
    """Open the index `name`, or build it in the first writable index directory, or else in a temporary one.

    `read` returns None for a stale index. Among concurrent processes, one builds and the others wait. If an index
    of another version of the graph exists, `update` derives the new one from it; should that raise, `write` runs.
    """

    def try_read(directory: Path) -> Index | None:
        try:
            return read(directory)
        except _UNUSABLE_INDEX_ERRORS as error:
            logger.debug("No usable index in %s: %s", directory, error)
            return None

    def build(directory: Path, write_files: Callable[[Path], None]) -> Index:
        with write_directory_atomically(directory, replacing=list_entries(directory)) as staging:
            write_files(staging)
            if node_keys is not None:
                np.save(staging / NODE_KEYS_FILE, node_keys)
        if (index := read(directory)) is None:
            raise GofaError(f"the index in {directory} was modified while it was being built")
        return index

    def apply_delta(delta: IndexDelta, staging: Path) -> None:
        assert update is not None
        update(staging, delta)

    roots, node_keys = list_index_directories(graph), None
    for root in roots:
        if index := try_read(root / name):
            return index
    for root in filter(is_writable, roots):
        root.mkdir(parents=True, exist_ok=True)
        with FileLock(root / "lock"):
            if index := try_read(root / name):
                return index
            if update is not None:
                node_keys = _get_node_keys(graph)
                try:
                    return build(root / name, partial(apply_delta, _compute_delta(root / name, node_keys)))
                except _UNUSABLE_INDEX_ERRORS as error:
                    logger.debug("Cannot update the index in %s: %s", root / name, error)
            return build(root / name, write)
    with make_temporary_directory() as temporary:
        write(Path(temporary))
        index = read(Path(temporary))
        assert index is not None
        return index


def _get_node_keys(graph: Graph) -> np.ndarray:
    """Return a hash of each node's id, text and display name."""
    if graph not in _NODE_KEYS:
        keys = np.empty(graph.num_nodes, np.uint64)
        keys[graph.arrays["node_id_order"]] = graph.arrays["node_id_hashes"]
        for column in ("node_text", "node_name") if len(graph.arrays["node_name_ends"]) else ("node_text",):
            keys = mix_bits(keys) + hash_strings(Strings(graph.arrays, column).to_arrow())
        _NODE_KEYS[graph] = keys
    return _NODE_KEYS[graph]


def _compute_delta(directory: Path, node_keys: np.ndarray) -> IndexDelta:
    previous_keys = np.load(directory / NODE_KEYS_FILE)
    order, previous_order = np.argsort(node_keys), np.argsort(previous_keys)
    matches = order.take(node_keys[order].searchsorted(previous_keys[previous_order]), mode="clip")
    new_indices = np.empty(len(previous_keys), np.int32)
    new_indices[previous_order] = np.where(node_keys[matches] == previous_keys[previous_order], matches, -1)
    is_changed = np.ones(len(node_keys), bool)
    is_changed[new_indices[new_indices >= 0]] = False
    return IndexDelta(directory, new_indices, np.flatnonzero(is_changed))


def make_temporary_directory() -> tempfile.TemporaryDirectory[str]:
    """Ignore cleanup errors, because a tantivy thread may write its lock file while the directory is being removed."""
    return tempfile.TemporaryDirectory(prefix="gofa-search-", ignore_cleanup_errors=True)
