"""Node lookup by name or id, ignoring case, accents, spaces and punctuation."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa

from gofa.files import read_header, write_header
from gofa.graphs.graph import Graph
from gofa.graphs.index_directories import IndexDelta, open_or_build_index
from gofa.graphs.strings import STRING, hash_strings
from gofa.graphs.text import MAX_NAME_CHARACTERS, extract_name, truncate_text
from gofa.progress import show_progress
from gofa.retrieval.english import LEADING_ARTICLE, extract_content_stems

FORMAT_VERSION = 2
HEADER = "names.json"
_MAX_NAMESAKES = 1024
_BATCH_NODES = 1 << 13
_MIN_STORED_NODES = 20_000  # a smaller index is built in less time than it takes to lock and write it
_QUALIFIER = re.compile(r"[,:] ")
_IGNORED_CHARACTERS = re.compile(r"[^\w+#\u0900-\u0dff]+|_")  # the signs tell C++ and C# from C


def has_description(text: str) -> bool:
    """Whether `text` has content words beyond the node's name."""
    name, start = extract_name(text), truncate_text(text)
    return len(name.split()) > 7 or bool(extract_content_stems(start) - extract_content_stems(name))


def normalize_name(spelling: str) -> str:
    """Return a key that is equal for spellings that differ in case, accents, spaces or punctuation."""
    return _IGNORED_CHARACTERS.sub("", unicodedata.normalize("NFKD", spelling).casefold())


def compute_name_keys(node_id: str, text: str) -> set[str]:
    """Return the normalized spellings by which a question may refer to a node."""
    name = extract_name(text)
    spellings = {name, node_id, node_id[max(node_id.rfind("/"), node_id.rfind("#"), node_id.rfind(":")) + 1 :]}
    if len(text) <= MAX_NAME_CHARACTERS:
        spellings.add(text)
    if article := LEADING_ARTICLE.match(name):
        spellings.add(name[article.end() :])
    return {key for spelling in spellings if (key := normalize_name(spelling))}


def _compute_index_keys(node_id: str, name: str, text: str) -> set[str]:
    """Also index a short text whole, and a name without its qualifier: "Springfield" for "Springfield, Illinois"."""
    keys = compute_name_keys(node_id, name)
    if text != name and len(text) <= MAX_NAME_CHARACTERS:
        keys.add(normalize_name(text))
    if qualifier := _QUALIFIER.search(name):
        keys.add(normalize_name(name[: qualifier.start()]))
    return keys - {""}


def _hash_names(graph: Graph, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the hash of each key of `nodes`, and the node that it belongs to."""
    hashes, owners = [hash_strings(pa.array([], STRING))], [np.zeros(0, np.int32)]
    with show_progress("Indexing the names", len(nodes), "nodes") as meter:
        for start in range(0, len(nodes), _BATCH_NODES):
            batch = nodes[start : start + _BATCH_NODES].astype(np.int32)
            columns = graph.node_ids(batch), graph.node_names(batch), graph.node_texts(batch)
            keys = list(map(_compute_index_keys, *columns))
            hashes.append(hash_strings(pa.array(chain.from_iterable(keys), STRING)))
            owners.append(np.repeat(batch, list(map(len, keys))))
            meter.update(len(batch))
    return np.concatenate(hashes), np.concatenate(owners)


def _sort_by_hash(hashes: np.ndarray, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    order = np.argsort(hashes, kind="stable")
    return hashes[order], nodes[order]


def _load_arrays(directory: Path) -> tuple[np.ndarray, np.ndarray]:
    return np.load(directory / "hashes.npy", "r"), np.load(directory / "nodes.npy", "r")


class NameIndex:
    """Sorted hashes of every node's name keys. For a large graph they are stored with it on first use."""

    def __init__(self, graph: Graph) -> None:
        def save_index(directory: Path, hashes: np.ndarray, nodes: np.ndarray) -> None:
            for name, values in zip(("hashes", "nodes"), _sort_by_hash(hashes, nodes), strict=True):
                np.save(directory / f"{name}.npy", values)
            write_header(directory / HEADER, FORMAT_VERSION, {"graph": graph.fingerprint})

        def write_index(directory: Path) -> None:
            save_index(directory, *_hash_names(graph, np.arange(graph.num_nodes)))

        def update_index(directory: Path, delta: IndexDelta) -> None:
            read_header(delta.directory / HEADER, FORMAT_VERSION)
            hashes, old_nodes = _load_arrays(delta.directory)
            nodes, (new_hashes, new_nodes) = delta.new_indices[old_nodes], _hash_names(graph, delta.changed_nodes)
            save_index(directory, np.append(hashes[nodes >= 0], new_hashes), np.append(nodes[nodes >= 0], new_nodes))

        def read_index(directory: Path) -> tuple[np.ndarray, np.ndarray] | None:
            is_current = read_header(directory / HEADER, FORMAT_VERSION) == {"graph": graph.fingerprint}
            return _load_arrays(directory) if is_current else None

        if graph.num_nodes < _MIN_STORED_NODES:
            self._hashes, self._nodes = _sort_by_hash(*_hash_names(graph, np.arange(graph.num_nodes)))
        else:
            self._hashes, self._nodes = open_or_build_index(graph, "names", read_index, write_index, update_index)

    def find(self, spellings: Sequence[str]) -> dict[int, list[int]]:
        """Map the position of each of `spellings` that names any node to those nodes' indices."""
        keys = hash_strings(pa.array(map(normalize_name, spellings), STRING))
        starts, stops = self._hashes.searchsorted(keys), self._hashes.searchsorted(keys, side="right")
        return {
            position: sorted(set(self._nodes[starts[position] : stops[position]][:_MAX_NAMESAKES].tolist()))
            for position in np.flatnonzero(starts < stops).tolist()
        }
