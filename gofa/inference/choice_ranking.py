"""Ranking choices by a weighted sum of the decoder's, the classifier's and the retriever's log-probabilities."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import log_softmax, softmax

from gofa.data.graph_sample import GraphTarget
from gofa.errors import GofaError
from gofa.retrieval.names import compute_name_keys, normalize_name

if TYPE_CHECKING:
    from gofa.model.base import AnswerLoss

_PRIOR_FLOOR = 0.01


@dataclass
class ChoiceRanking:
    """The scores of one target's choices.

    `scores` maps each component that ran to `[num_choices]` log-probabilities: "decoder", "match" (the classifier)
    and "prior" (the retriever). `losses` are the decoder's token losses for each choice, if it ran.
    """

    scores: dict[str, np.ndarray]
    decoder_weight: float = 1.0
    classifier_weight: float = 0.0
    losses: Sequence["AnswerLoss"] = field(default_factory=list)

    def add_decoder_losses(self, losses: Sequence["AnswerLoss"], per_token: bool) -> None:
        self.losses, self.scores["decoder"] = losses, _compute_log_probabilities(losses, per_token)

    @property
    def probabilities(self) -> list[float]:
        return softmax(combine_scores(self.scores, self.decoder_weight, self.classifier_weight)).tolist()


def combine_scores(
    scores: Mapping[str, np.ndarray | Sequence[float]], decoder_weight: float, classifier_weight: float
) -> np.ndarray:
    """Return the `[num_choices]` logits of the ensemble. The prior's weight is always 1."""
    weights = {"prior": 1.0, "decoder": decoder_weight, "match": classifier_weight}
    return np.sum([weights[component] * np.asarray(values) for component, values in scores.items()], axis=0)


def compute_retriever_prior(target: GraphTarget) -> np.ndarray:
    """Return the retriever's log-probability of each choice, which is constant if no candidate names a choice."""
    probabilities = np.full(len(target.choices), _PRIOR_FLOOR)
    for candidate in target.candidates:
        keys = set().union(*map(compute_name_keys, candidate.ids, candidate.texts)) or {normalize_name(candidate.text)}
        probabilities += [candidate.probability * (normalize_name(choice) in keys) for choice in target.choices]
    return np.log(probabilities)


def compute_choice_probabilities(losses: Sequence["AnswerLoss"], per_token: bool = False) -> list[float]:
    """Return the decoder's likelihoods of a target's choices, normalized to sum to 1."""
    return np.exp(_compute_log_probabilities(losses, per_token)).tolist()


def _compute_log_probabilities(losses: Sequence["AnswerLoss"], per_token: bool) -> np.ndarray:
    nll = np.array([(np.mean if per_token else np.sum)(loss.token_nll, dtype=np.float64) for loss in losses])
    if np.isnan(nll).any():
        raise GofaError("the model's scores are not numbers: its weights are damaged, or its dtype overflows")
    return log_softmax(-nll)
