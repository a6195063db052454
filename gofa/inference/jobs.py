"""Batch jobs over nodes, pairs or questions. A job is split into chunks that are computed independently."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from gofa.errors import GofaError
from gofa.graphs import Graph
from gofa.inference.node_vectors import compute_node_memories, compute_sentence_vectors, resolve_node_config
from gofa.inference.protocols import InferenceModel
from gofa.progress import show_progress

Row = dict[str, Any]

CLASSIFIER_CHUNK_SIZE, DECODER_CHUNK_SIZE = 512, 64  # items, without the backbone and with it
VECTOR_KINDS = ("auto", "memory", "sentence")


class BatchJob(ABC):
    """`items` has one row for each input, and `settings` has every option that affects the output.

    If `classes` is not empty, the `probabilities` column has exactly those keys in every row.
    """

    verb = "Predicting"
    unit: str
    chunk_size: int = DECODER_CHUNK_SIZE
    classes: Sequence[str] = ()

    def __init__(
        self, model: InferenceModel, graph: Graph, items: pa.Table, schema: pa.Schema, **settings: Any
    ) -> None:
        self.model, self.graph, self.items, self.schema, self.settings = model, graph, items, schema, settings

    @abstractmethod
    def compute_rows(self, items: pa.Table) -> list[Row]: ...

    @property
    def num_chunks(self) -> int:
        return -(-len(self.items) // self.chunk_size)

    def get_chunk(self, index: int) -> pa.Table:
        return self.items.slice(index * self.chunk_size, self.chunk_size)

    def iterate_rows(self) -> Iterator[Row]:
        with show_progress(self.verb, len(self.items), self.unit) as meter:
            for items in map(self.get_chunk, range(self.num_chunks)):
                yield from self.compute_rows(items)
                meter.update(len(items))


class StoredModel(InferenceModel, Protocol):
    """An `InferenceModel` that was read from a checkpoint."""

    @property
    def has_trained_graph_layers(self) -> bool: ...


class VectorJob(BatchJob):
    """Writes `memory` vectors as from `Gofa.embed`, or `sentence` vectors. `auto` selects the kind that was tuned."""

    verb, unit = "Embedding", "nodes"

    def __init__(
        self, model: StoredModel, graph: Graph, nodes: np.ndarray, kind: str, seed: int, **sampling: Any
    ) -> None:
        if kind not in VECTOR_KINDS:
            raise GofaError(f"vectors must be {', '.join(VECTOR_KINDS)}, not {kind!r:.60}")
        if kind == "auto":
            kind = "memory" if seed or sampling or _has_tuned_memory(model) else "sentence"
        if kind == "sentence" and model.choice_scorer is None:
            raise GofaError("sentence vectors need a model with a sentence encoder, such as gofa fit makes")
        if kind == "sentence" and (seed or sampling):
            raise GofaError("hops, nodes_per_hop and seed have no effect on sentence vectors")
        schema = pa.schema([("id", pa.string()), ("vector", pa.list_(pa.float32()))])
        super().__init__(model, graph, pa.table({"node": nodes}), schema, vectors=kind, seed=seed, **sampling)
        self._encoder = model.choice_scorer.encoder if model.choice_scorer and kind == "sentence" else None
        self._config = resolve_node_config(model, graph, **sampling)
        self.chunk_size = CLASSIFIER_CHUNK_SIZE if self._encoder else DECODER_CHUNK_SIZE

    def compute_rows(self, items: pa.Table) -> list[Row]:
        nodes = items["node"].to_pylist()
        if self._encoder:
            vectors = compute_sentence_vectors(self._encoder, self._config, nodes)
        else:
            memories = compute_node_memories(self.model.load_network(), self._config, nodes, self.settings["seed"])
            vectors = memories.mean(1).cpu().numpy()
        return [{"id": name, "vector": row} for name, row in zip(self.graph.node_ids(nodes), vectors, strict=True)]


def _has_tuned_memory(model: StoredModel) -> bool:
    """False if the graph layers are untrained, or if the model was fitted to tasks that do not use the decoder."""
    if (scorer := model.choice_scorer) is None:
        return True
    is_fitted = bool(scorer.classifiers or scorer.regressors)
    uses_decoder = any(classifier.decoder_weight for classifier in scorer.classifiers)
    return model.has_trained_graph_layers and (uses_decoder or not is_fitted)
