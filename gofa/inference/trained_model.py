"""The attributes of a model that inference reads, apart from loading and saving."""

from typing import Any

import torch

from gofa.classifiers.choice_scorer import ChoiceScorer
from gofa.model.base import BaseDecoder
from gofa.model.network import Network
from gofa.retrieval.retriever import Retriever


class TrainedModel(Network):
    """`record` has one entry for each training run. `choice_scorer` and `retriever` need a sentence encoder.

    A model that `is_plain` wraps a published chat model: its network is untrained, so it reads only evidence.
    """

    record: list[dict[str, Any]]
    choice_scorer: ChoiceScorer | None
    retriever: Retriever | None
    is_plain: bool

    @property
    def active_decoder(self) -> BaseDecoder:
        """The decoder that answers samples: the network, or the plain backbone."""
        return self.get_plain_backbone() if self.is_plain else self

    @property
    def device(self) -> torch.device:
        return self.backbone.device

    def load_network(self) -> "TrainedModel":
        return self
