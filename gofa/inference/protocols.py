"""What inference needs of a model. A `Gofa` has all of it, and so has a `LazyModel`, which defers the backbone."""

from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    import torch

    from gofa.classifiers.choice_scorer import ChoiceScorer
    from gofa.inference.trained_model import TrainedModel
    from gofa.model.base import BaseDecoder
    from gofa.model.config import GofaConfig
    from gofa.retrieval.retriever import Retriever


class Predictor(Protocol):
    """The components that `predict_batch` calls. Reading `active_decoder` may load the backbone."""

    @property
    def choice_scorer(self) -> "ChoiceScorer | None": ...

    @property
    def active_decoder(self) -> "BaseDecoder": ...


class InferenceModel(Predictor, Protocol):
    """A `Predictor` with what building requests needs. Only `load_network` and `active_decoder` are expensive."""

    @property
    def config(self) -> "GofaConfig": ...

    @property
    def device(self) -> "torch.device | None": ...

    @property
    def record(self) -> list[dict[str, Any]]: ...

    @property
    def retriever(self) -> "Retriever | None": ...

    def load_network(self) -> "TrainedModel": ...
