"""Reading version 1 of the vector cache, which was keyed by node index and valid for one graph fingerprint."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from gofa.embeddings.encoders import SentenceEncoder
from gofa.graphs.graph import Graph

_BATCH_ROWS = 1 << 16


def iter_version_1_vectors(
    root: Path, graph: Graph, encoder: SentenceEncoder
) -> Iterator[tuple[list[str], np.ndarray]]:
    """Yield batches of node texts and their float16 vectors, if this engine computed them. Corrupt files yield none."""
    if not any(root.glob("vectors-*/nodes.indices")) or (fingerprint := encoder.version_1_fingerprint) is None:
        return
    key = hashlib.sha256(f"1 {graph.fingerprint} {fingerprint}".encode()).hexdigest()
    directory = root / f"vectors-{key[:16]}"
    with suppress(OSError, ValueError):
        nodes = np.fromfile(directory / "nodes.indices", "<i4")
        vectors = np.memmap(directory / "nodes.vectors", "<f2", "r", shape=(len(nodes), encoder.width))
        for start in range(0, len(nodes), _BATCH_ROWS):
            yield graph.node_texts(nodes[start : start + _BATCH_ROWS]), vectors[start : start + _BATCH_ROWS]
