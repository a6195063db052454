"""The stage that fits, on validation questions, the weights of the decoder's and the classifier's choice scores."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain

import numpy as np

from gofa.api.gofa import Gofa
from gofa.classifiers.score_weights import compute_segment_log_softmax, fit_score_weights
from gofa.data.graph_sample import GraphSample
from gofa.evaluation.metrics import Prediction
from gofa.evaluation.scorer import ScoringConfig, reweight_prediction, score_samples
from gofa.evaluation.validation import predict_validation_sets, summarize_validation
from gofa.provenance.record import draw_unseen_samples
from gofa.tasks.classifier_examples import collect_choice_examples
from gofa.tasks.mixture import Mixture

logger = logging.getLogger(__name__)

_NUM_SAMPLES_WITHOUT_VALIDATION = 64  # per task
# In nats over all questions: about the threshold of a likelihood-ratio test for one parameter at the 5% level.
_MIN_LIKELIHOOD_GAIN = 2.0
_PENALTY = 0.1


def validate_ensemble(model: Gofa, validation_sets: dict[str, list[GraphSample]]) -> dict[str, float]:
    """Fit the ensemble weights to `validation_sets`, and return the metrics under them. Call it on every rank."""
    predictions = predict_validation_sets(model, validation_sets)
    reweighted = iter(fit_ensemble_weights(model, [*chain(*validation_sets.values())], [*chain(*predictions.values())]))
    return summarize_validation({name: [next(reweighted) for _ in predictions[name]] for name in predictions})


def refit_ensemble_weights(model: Gofa, mixture: Mixture, validation_sets: dict[str, list[GraphSample]]) -> None:
    """Fit the weights on one rank. If `validation_sets` is empty, samples are drawn from the `val` split."""
    if model.choice_scorer is None or not model.choice_scorer.classifiers:
        return
    sets = validation_sets or draw_unseen_samples(mixture, "val", _NUM_SAMPLES_WITHOUT_VALIDATION, model.record)
    samples = [sample for sample in chain(*sets.values()) if all(target.query for target in sample.targets)]
    fit_ensemble_weights(model, samples, [*chain(*score_samples(model, samples, ScoringConfig(always_decode=True)))])


def set_fallback_weights(model: Gofa, mixture: Mixture) -> None:
    """Weight the trained decoder and the classifier equally for the tasks that have no validation questions."""
    if (scorer := model.choice_scorer) is None:
        return
    for sampler in (sampler for sampler in mixture.samplers if sampler.source.weight):
        queries = collect_choice_examples(sampler, limit=1).queries
        classifier = scorer.find_tuned_classifier(queries[0]) if queries else None
        if classifier and (sampler.split == "all" or not collect_choice_examples(sampler, "val", limit=1).queries):
            logger.info("%s has no validation questions: the decoder and classifier get equal weights", sampler.name)
            scorer = scorer.replace_ensemble_weights(classifier.task, 0.5, 0.5)
    model.choice_scorer = scorer


def fit_ensemble_weights(
    model: Gofa, samples: Sequence[GraphSample], predictions: Sequence[Prediction]
) -> list[Prediction]:
    """Set each tuned classifier's weights from `predictions`, one per target. Return them under the new weights."""
    reweighted = list(predictions)
    if (scorer := model.choice_scorer) is None:
        return reweighted
    targets, indices_by_task = [target for sample in samples for target in sample.targets], defaultdict(list)
    for index, target in enumerate(targets):
        if target.query and (classifier := scorer.find_tuned_classifier(target.query)):
            indices_by_task[classifier.task].append(index)
    for classifier in scorer.classifiers:
        if indices := indices_by_task.get(classifier.task):
            routes = [predictions[index].routes or {} for index in indices]
            scores = [np.array([route["decoder"], route["match"], route["prior"]]).T for route in routes]
            answers = np.array([targets[index].choices.index(targets[index].answer) for index in indices])
            weights = _select_weights(scores, answers, classifier.default_decoder_weight).tolist()
            scorer = scorer.replace_ensemble_weights(classifier.task, *weights)
            for index in indices:
                reweighted[index] = reweight_prediction(predictions[index], *weights)
    model.choice_scorer = scorer
    return reweighted


def _select_weights(scores: Sequence[np.ndarray], answers: np.ndarray, default_decoder_weight: float) -> np.ndarray:
    """Return the default weights, unless fitted ones are significantly better than any multiple of them.

    Each of `scores` is `[choices, 3]`: the decoder's scores, the classifier's, and the retriever's prior of weight 1.
    """
    sizes, table = np.array([*map(len, scores)]), np.concatenate(scores)
    table, offsets, default_weights = table[:, :2], table[:, 2], np.array([default_decoder_weight, 1.0])

    def compute_likelihood(weights: np.ndarray) -> float:
        return compute_segment_log_softmax(table @ weights + offsets, sizes)[np.cumsum(sizes) - sizes + answers].sum()

    def fit_weights(columns: np.ndarray, prior: np.ndarray) -> np.ndarray:
        return fit_score_weights(columns, sizes, answers, prior, _PENALTY, signed=False, offsets=offsets)

    scale, fitted = fit_weights((table @ default_weights)[:, None], np.ones(1)), fit_weights(table, default_weights)
    is_better = compute_likelihood(fitted) > compute_likelihood(scale * default_weights) + _MIN_LIKELIHOOD_GAIN
    return fitted if is_better else default_weights
