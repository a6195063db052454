"""Sketches: sampled hashes of the training data, which identify that data after it is prepared or split differently.

A sketch holds up to `SIZE` evenly spaced trained nodes, visible links and trained questions. It takes under 100 kB
for any graph and contains no text. An overlap of 0.5% of the training data is detected with probability 0.99, and any
overlap is detected if the training data has fewer than `SIZE` items.
"""

import base64
from collections.abc import Sequence
from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa

from gofa.graphs import Graph
from gofa.graphs.strings import STRING, hash_strings

SIZE = 1024
MAX_NODES_MATCHED_BY_TEXT = 250_000
_NUM_OTHER_NODES = 64
_TEXT_BATCH_SIZE = 8192
_NODE = np.dtype([("id", "<u8"), ("text", "<u8"), ("label", "<u2"), ("is_trained", "?")])  # 0 is no text, or no label
_LINK = np.dtype([("source", "<u2"), ("target", "<u2")])  # rows of the nodes


def select_evenly(items: np.ndarray | range, size: int = SIZE) -> np.ndarray:
    positions = np.linspace(0, len(items) - 1, min(size, len(items))).round().astype(np.int64)
    return positions if isinstance(items, range) else items[positions].astype(np.int64)


def build_sketch(graph: Graph, nodes: np.ndarray, edges: np.ndarray, questions: Sequence[str]) -> dict[str, str]:
    """Encode trained `nodes` and `questions` and visible `edges`, each already limited by `select_evenly`."""
    ends = np.stack([graph.edge_sources[edges], graph.edge_targets[edges]], axis=1)
    sketched_nodes = np.unique(
        np.concatenate([nodes, ends.ravel(), select_evenly(range(graph.num_nodes), _NUM_OTHER_NODES)])
    )
    rows = np.zeros(len(sketched_nodes), _NODE)
    rows["id"], rows["text"] = _hash_strings(graph.node_ids(sketched_nodes)), _hash_node_texts(graph, sketched_nodes)
    rows["label"], rows["is_trained"] = _hash_node_labels(graph, sketched_nodes), np.isin(sketched_nodes, nodes)
    arrays = {
        "nodes": rows,
        "links": sketched_nodes.searchsorted(ends).astype("<u2"),
        "questions": _hash_strings(questions),
    }
    return {name: base64.b64encode(array.tobytes()).decode() for name, array in arrays.items()}


class SketchMatch:
    """The sketched nodes and links, located in `graph`.

    Equal ids are not sufficient, since many graphs number their nodes: most texts or links must also agree. Failing
    that, `by_text` matches texts under other ids. `is_known` states that `graph` is the sketched graph.
    """

    def __init__(self, sketch: dict[str, str], graph: Graph, by_text: bool = False, is_known: bool = False) -> None:
        self._graph = graph
        self._rows, self._links, self._questions = (
            np.frombuffer(base64.b64decode(sketch[name]), dtype)
            for name, dtype in (("nodes", _NODE), ("links", _LINK), ("questions", "<u8"))
        )
        self._nodes = graph.find_id_hashes(self._rows["id"])
        rows, nodes = self._rows[self._nodes >= 0], self._nodes[self._nodes >= 0]
        self._has_texts = is_known or _is_majority((_hash_node_texts(graph, nodes) == rows["text"])[rows["text"] != 0])
        self._has_labels = _is_majority((_hash_node_labels(graph, nodes) == rows["label"])[rows["label"] != 0], 0.9)
        if by_text and not self.is_same_data and graph.num_nodes <= MAX_NODES_MATCHED_BY_TEXT:
            self._match_texts()

    def _match_texts(self) -> None:
        texts, nodes = _index_unique_texts(self._graph)
        if len(texts):
            slots = texts.searchsorted(self._rows["text"]).clip(max=len(texts) - 1)
            is_matched = texts[slots] == self._rows["text"]
            if _is_majority(is_matched[self._rows["text"] != 0]):
                self._nodes, self._has_texts = np.where(is_matched, nodes[slots], -1), True
                vars(self).pop("links", None)

    @property
    def is_same_data(self) -> bool:
        return self._has_texts or bool(self.links)

    @cached_property
    def links(self) -> list[tuple[int, int]]:
        """The sketched links that `graph` has; empty if they are few enough to be coincidence."""
        if self._graph.kind != "graph":
            return []
        ends = zip(
            self._nodes[self._links["source"]].tolist(), self._nodes[self._links["target"]].tolist(), strict=True
        )
        pairs = [pair for pair in ends if min(pair) >= 0]
        linked = [pair for pair in pairs if self._graph.has_edge(*pair)]
        return linked if 2 * len(linked) > len(pairs) else []

    @property
    def trained_nodes(self) -> np.ndarray:
        is_same = self._has_texts or (bool(self.links) and (self._has_labels or not self._rows["text"].any()))
        return self._nodes[self._rows["is_trained"] & (self._nodes >= 0) & is_same]

    def count_trained(self, questions: Sequence[str]) -> int:
        return int(np.isin(_hash_strings(questions), self._questions).sum())


def _is_majority(agrees: np.ndarray, threshold: float = 0.5) -> bool:
    return bool(len(agrees) and agrees.mean() > threshold)


def _hash_strings(texts: Sequence[str]) -> np.ndarray:
    return hash_strings(pa.array(texts, STRING)).astype("<u8") if texts else np.empty(0, "<u8")


def _hash_node_texts(graph: Graph, nodes: np.ndarray) -> np.ndarray:
    """A text that is blank or repeats the node's id hashes to 0."""
    texts = graph.node_texts(nodes)
    is_text = [text.strip() not in ("", name) for text, name in zip(texts, graph.node_ids(nodes), strict=True)]
    return _hash_strings(texts) * np.array(is_text, np.uint64)


def _hash_node_labels(graph: Graph, nodes: np.ndarray) -> np.ndarray:
    return np.append(_hash_strings(graph.label_names).astype(np.uint16) | 1, 0)[graph.labels[nodes]]


@lru_cache(maxsize=1)
def _index_unique_texts(graph: Graph) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted hashes of the texts that occur once in `graph`, and their nodes."""
    chunks = np.array_split(np.arange(graph.num_nodes), graph.num_nodes // _TEXT_BATCH_SIZE + 1)
    hashes = np.concatenate([_hash_node_texts(graph, chunk) for chunk in chunks])
    texts, nodes, counts = np.unique(hashes, return_index=True, return_counts=True)
    is_unique = (counts == 1) & (texts != 0)
    return texts[is_unique], nodes[is_unique]
