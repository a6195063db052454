"""A lazily filled cache of the sentence vectors of a graph's node texts, display names and relation names.

Vectors are keyed by a hash of their text, so they outlive updates of the graph. A directory per encoder fingerprint,
beside the search index, holds `vectors.json` and two append-only files: `texts.vectors` has float16 rows, and
`texts.keys` each row's key. A key is written after its row is fsynced, so a killed process leaves no incorrect row.
"""

import logging
import os
import threading
from collections.abc import Callable
from pathlib import Path
from weakref import proxy

import numpy as np
import pyarrow as pa
from filelock import FileLock

from gofa.embeddings.encoders import SentenceEncoder
from gofa.embeddings.graph_cache import get_or_create
from gofa.embeddings.migrations import iter_version_1_vectors
from gofa.errors import GofaError
from gofa.files import read_header, write_header
from gofa.graphs.graph import Graph, Indices
from gofa.graphs.index_directories import is_writable, list_index_directories
from gofa.graphs.strings import STRING, hash_strings
from gofa.graphs.text import humanize_relation, truncate_text
from gofa.progress import show_progress

logger = logging.getLogger(__name__)

FORMAT_VERSION = 2
HEADER = "vectors.json"
_VECTORS_FILE, _KEYS_FILE = "texts.vectors", "texts.keys"
_VALUE, _KEY = np.dtype("<f2"), np.dtype("<u8")
_BATCH_TEXTS, _LOOKUP_TEXTS = 1024, 1 << 16
_NAME_CHARACTERS = 48

TextGetter = Callable[[np.ndarray], list[str]]


class GraphVectors:
    """Returns float32 unit vectors `[len(indices), width]`. Safe for concurrent threads and processes."""

    def __init__(self, graph: Graph, encoder: SentenceEncoder) -> None:
        self.encoder, self._graph, self._lock = encoder, proxy(graph), threading.Lock()
        root = next(filter(is_writable, list_index_directories(graph)), None)
        self._store = _VectorStore(encoder, root and root / f"vectors-{encoder.fingerprint[:16]}")
        if root and not len(self._store.vectors):
            for texts, vectors in iter_version_1_vectors(root, graph, encoder):
                self._store.add(texts, vectors.__getitem__)
        # Each item's row in the store, or -1 until it is looked up.
        self._node_rows, self._name_rows, self._relation_rows = (
            np.full(count, -1, np.int32) for count in (graph.num_nodes, graph.num_nodes, graph.num_relations)
        )

    @staticmethod
    def from_graph(graph: Graph, encoder: SentenceEncoder) -> "GraphVectors":
        """Return the instance cached for the lifetime of `graph`."""
        return get_or_create(graph, encoder, GraphVectors)

    def embed_nodes(self, indices: Indices) -> np.ndarray:
        return self._embed(indices, self._node_rows, self._graph.node_texts)

    def embed_names(self, indices: Indices) -> np.ndarray:
        """Embed the nodes' display names, in a time that does not depend on the length of their texts."""
        return self._embed(indices, self._name_rows, self._get_names)

    def embed_relations(self, indices: Indices) -> np.ndarray:
        """Embed the humanized names of the relations, in their forward direction."""
        return self._embed(indices, self._relation_rows, self._get_relation_names)

    def has_node_vectors(self, indices: np.ndarray) -> np.ndarray:
        """Return whether each node's vector is cached."""
        with self._lock:
            self._look_up(indices, self._node_rows, self._graph.node_texts)
            return self._node_rows[indices] >= 0

    def _get_names(self, nodes: np.ndarray) -> list[str]:
        return [truncate_text(name, _NAME_CHARACTERS) for name in self._graph.node_names(nodes)]

    def _get_relation_names(self, relations: np.ndarray) -> list[str]:
        return [humanize_relation(self._graph.get_relation(relation).name) for relation in relations]

    def _add_texts(self, texts: list[str], is_name: bool) -> np.ndarray:
        """The encoder caches the names of an in-memory graph, for the next small graph that has them."""
        cache_phrases = is_name and self._graph.directory is None
        return self._store.add(
            texts, lambda missing: self.encoder.encode([texts[index] for index in missing], cache_phrases=cache_phrases)
        )

    def _look_up(self, indices: np.ndarray, rows: np.ndarray, get_texts: TextGetter) -> np.ndarray:
        """Fill in the `rows` of those `indices` that are stored, and return the others."""
        unknown = np.unique(indices[rows[indices] < 0])
        for start in range(0, len(unknown) if len(self._store.vectors) else 0, _LOOKUP_TEXTS):
            batch = unknown[start : start + _LOOKUP_TEXTS]
            rows[batch] = self._store.find(_compute_keys(get_texts(batch)))
        return unknown[rows[unknown] < 0]

    def _embed(self, indices: Indices, rows: np.ndarray, get_texts: TextGetter) -> np.ndarray:
        requested = np.asarray(indices if isinstance(indices, np.ndarray) else list(indices), np.int64)
        if len(requested) and not 0 <= requested.min() <= requested.max() < len(rows):
            raise GofaError(f"indices must be from 0 to {len(rows) - 1}, not {requested.min()} to {requested.max()}")
        with self._lock:
            while (rows[requested] < 0).any() and len(missing := self._look_up(requested, rows, get_texts)):
                with show_progress("Embedding", len(missing), "texts") as meter:
                    for batch in np.array_split(missing, -(-len(missing) // _BATCH_TEXTS)):
                        generation = self._store.generation
                        new_rows = self._add_texts(get_texts(batch), is_name=rows is not self._node_rows)
                        if self._store.generation != generation:
                            for table in (self._node_rows, self._name_rows, self._relation_rows):
                                table.fill(-1)
                        rows[batch] = new_rows
                        meter.update(len(batch))
            return self._store.vectors[rows[requested]].astype(np.float32)


def _compute_keys(texts: list[str]) -> np.ndarray:
    return hash_strings(pa.array(texts, STRING))


class _VectorStore:
    """Vectors by key, in `directory` or else in memory. `generation` changes when existing rows become invalid."""

    def __init__(self, encoder: SentenceEncoder, directory: Path | None) -> None:
        self._encoder, self._directory, self.generation = encoder, directory, 0
        self._clear()
        if directory is not None:
            self._read_files(directory)

    def _clear(self) -> None:
        self.vectors = self._buffer = np.empty((0, self._encoder.width), _VALUE)
        self._keys, self._sorted_keys, self._sorted_rows = np.empty(0, _KEY), np.empty(0, _KEY), np.empty(0, np.int32)
        self.generation += 1

    def find(self, keys: np.ndarray) -> np.ndarray:
        """Return the row of each key, or -1."""
        if not len(self._keys):
            return np.full(len(keys), -1, np.int32)
        slots = self._sorted_keys.searchsorted(keys).clip(max=len(self._keys) - 1)
        return np.where(self._sorted_keys[slots] == keys, self._sorted_rows[slots], -1)

    def add(self, texts: list[str], get_vectors: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Return the row of each text. `get_vectors` is called with the positions of those that are not stored."""
        keys = _compute_keys(texts)

        def get_missing() -> tuple[np.ndarray, np.ndarray]:
            missing = np.sort(np.unique(keys, return_index=True)[1])
            missing = missing[self.find(keys[missing]) < 0]
            return keys[missing].astype(_KEY), get_vectors(missing).astype(_VALUE)

        if self._directory is None:
            self._append_in_memory(*get_missing())
            return self.find(keys)
        try:
            self._directory.mkdir(parents=True, exist_ok=True)
            with FileLock(self._directory / "lock"):
                self._read_files(self._directory)  # another process may have encoded them meanwhile
                self._append_to_files(self._directory, *get_missing())
                self._read_files(self._directory)
        except OSError as error:
            raise GofaError(f"cannot store sentence vectors in {self._directory}: {error}") from error
        return self.find(keys)

    def _index_keys(self, keys: np.ndarray) -> None:
        order = np.argsort(keys)
        slots = self._sorted_keys.searchsorted(keys[order])
        self._sorted_keys = np.insert(self._sorted_keys, slots, keys[order])
        self._sorted_rows = np.insert(self._sorted_rows, slots, len(self._keys) + order)
        self._keys = np.concatenate([self._keys, keys])

    def _append_in_memory(self, keys: np.ndarray, vectors: np.ndarray) -> None:
        start, stop = len(self._keys), len(self._keys) + len(keys)
        if stop > len(self._buffer):
            self._buffer = np.resize(self._buffer, (2 * stop, self._encoder.width))
        self._buffer[start:stop], self.vectors = vectors, self._buffer[:stop]
        self._index_keys(keys)

    def _append_to_files(self, directory: Path, keys: np.ndarray, vectors: np.ndarray) -> None:
        if not len(self._keys):
            for name in (_KEYS_FILE, _VECTORS_FILE):
                (directory / name).unlink(missing_ok=True)  # truncating would break another process's memory map
            write_header(directory / HEADER, FORMAT_VERSION, {"encoder": self._encoder.name})
        for name, values in ((_VECTORS_FILE, vectors), (_KEYS_FILE, keys)) if len(keys) else ():
            with (directory / name).open("ab") as file:
                file.truncate(len(self._keys) * values[0].nbytes)
                file.write(values.data)
                file.flush()
                os.fsync(file.fileno())

    def _read_files(self, directory: Path) -> None:
        """Map the complete rows. Missing or corrupt files count as empty, and are written again."""
        try:
            read_header(directory / HEADER, FORMAT_VERSION)
            keys = np.fromfile(directory / _KEYS_FILE, _KEY)
            vectors = np.memmap(directory / _VECTORS_FILE, _VALUE, "r", shape=(len(keys), self._encoder.width))
        except (OSError, ValueError) as error:
            logger.debug("No usable vectors in %s: %s", directory, error)
            if len(self._keys):
                self._clear()
            return
        if not np.array_equal(keys[: len(self._keys)], self._keys):
            self._clear()
        self.vectors = np.asarray(vectors)
        if len(keys) > len(self._keys):
            self._index_keys(keys[len(self._keys) :])
