"""A model for the commands that loads its backbone only when a question needs the decoder."""

import hashlib
import json
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from gofa.checkpoints import hub, published
from gofa.checkpoints.format import Checkpoint
from gofa.classifiers.choice_scorer import ChoiceScorer
from gofa.embeddings.encoders import get_sentence_encoder
from gofa.model.config import GofaConfig
from gofa.progress import show_progress
from gofa.retrieval.retriever import Retriever

if TYPE_CHECKING:
    from gofa.api.gofa import Gofa
    from gofa.model.base import BaseDecoder


class LazyModel:
    """An `InferenceModel` for the arguments of `Gofa.from_pretrained`. Only `load_network` imports transformers."""

    def __init__(self, path: str, device: torch.device | None = None, **options: Any) -> None:
        self._path, self.device, self._options = path, device, options
        self._stored: Checkpoint | GofaConfig | None = None
        self.record: list[dict[str, Any]] = []
        self.retriever: Retriever | None = None
        self.choice_scorer: ChoiceScorer | None = None
        if path.lower() == published.REPO.lower() and not Path(path).exists():
            return  # it has only a decoder, whose weights are a long download
        with show_progress("Reading the model"):
            self._stored = stored = hub.fetch_checkpoint_or_config(
                path, None, options.get("variant"), options.get("backbone")
            )
        if isinstance(stored, Checkpoint):
            self.record, self.retriever, self.choice_scorer = stored.record, stored.retriever, stored.choice_scorer
        elif encoder := stored.sentence_encoder:
            self.retriever, self.choice_scorer = Retriever.shipped(encoder), ChoiceScorer(get_sentence_encoder(encoder))

    def load_network(self) -> "Gofa":
        return self._model

    @cached_property
    def _model(self) -> "Gofa":
        with show_progress("Loading the model"):
            from gofa.api.gofa import Gofa

            return Gofa.from_pretrained(self._path, device=self.device, **self._options)

    @property
    def active_decoder(self) -> "BaseDecoder":
        return self._model.active_decoder

    @property
    def config(self) -> GofaConfig:
        return self._stored.config if isinstance(self._stored, Checkpoint) else self._stored or self._model.config

    @property
    def has_trained_graph_layers(self) -> bool:
        stored = self._stored
        return stored is None or (isinstance(stored, Checkpoint) and stored.has_trained_graph_layers)

    @property
    def fingerprint(self) -> str:
        """A hash of the stored model and the loading options."""
        identity = self._stored.digest if isinstance(self._stored, Checkpoint) else self._path
        options = {name: value for name, value in self._options.items() if name != "backbone"}
        return hashlib.sha256(json.dumps([identity, options], sort_keys=True).encode()).hexdigest()[:16]
