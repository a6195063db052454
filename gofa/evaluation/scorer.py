"""Marking the outputs of `predict_batch` against the true answers, for validation, GOFA and every baseline."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from gofa.classifiers.label_regressor import LabelEstimate
from gofa.data.graph_sample import GraphSample, GraphTarget, remove_evidence
from gofa.data.node_ids import replace_tags
from gofa.data.sample import Sample, Target
from gofa.evaluation import parsing
from gofa.evaluation.metrics import Prediction
from gofa.evaluation.open_answers import mark_nodes, mark_text
from gofa.inference.choice_ranking import ChoiceRanking, combine_scores
from gofa.inference.prediction import DecoderOnly, Method, PredictionConfig, TargetOutput, predict_batch
from gofa.inference.target_batches import index_targets, map_targets
from gofa.inference.trained_model import TrainedModel
from gofa.model.base import AnswerLoss, BaseDecoder
from gofa.model.batching.tokenizing import VERBATIM_TASKS
from gofa.retrieval.result import Candidate, Status
from gofa.tasks.labels import format_label


@dataclass(frozen=True)
class ScoringConfig(PredictionConfig):
    """Without `mark_open_answers`, only counting tasks generate text; other open answers get just their loss.

    `lenient` accepts any text that contains the true answer, and `paper_parsing` parses text as the paper does.
    Without `use_classifier`, the decoder alone ranks choices.
    """

    mark_open_answers: bool = True
    paper_parsing: bool = False
    lenient: bool = False
    use_classifier: bool = True


def score_samples(
    model: BaseDecoder, samples: Sequence[Sample], scoring: ScoringConfig, inputs: Sequence[Sample] | None = None
) -> list[list[Prediction]]:
    """Return one `Prediction` for each target of each sample. A baseline reads `inputs` in place of `samples`."""
    inputs = samples if inputs is None else inputs
    inputs = [*map(remove_evidence, inputs)] if scoring.method == Method.DECODER else inputs
    decoder = model.active_decoder if isinstance(model, TrainedModel) else model
    predictor = model if isinstance(model, TrainedModel) and scoring.use_classifier else DecoderOnly(decoder)

    def is_marked(target: GraphTarget) -> bool:
        is_counted = target.task in parsing.COUNTING_TASKS
        return bool(target.choices or is_counted or (scoring.mark_open_answers and target.label))

    outputs, targets = predict_batch(predictor, inputs, scoring, should_generate=is_marked), index_targets(samples)
    teacher_forced = [
        (row, column)
        for (row, column), target in targets.items()
        if not target.choices and (scoring.always_decode or outputs[row][column].method is Method.DECODER)
    ]
    losses = map_targets(decoder.token_losses, inputs, teacher_forced)
    predictions: list[list[Prediction]] = [[] for _ in samples]
    for (row, column), target in targets.items():
        prediction = _mark_output(samples[row], target, outputs[row][column], scoring)
        if (row, column) in losses:
            _record_loss(prediction, losses[row, column])
        predictions[row].append(_restore_user_ids(prediction, samples[row]))
    return predictions


def score_retriever(sample: GraphSample) -> list[Prediction]:
    """Mark the retriever's top candidate for each question without choices. Having none counts as wrong."""
    predictions = []
    for target in (target for target in sample.targets if target.answers and not target.choices):
        predictions.append(
            replace(_create_prediction(sample, target), correct=False, f1=0.0, status=Status.UNSUPPORTED.value)
        )
        if target.candidates:
            _record_candidate(predictions[-1], target, target.candidates[0])
    return [_restore_user_ids(prediction, sample) for prediction in predictions]


def score_choice_logits(samples: Sequence[GraphSample], scores: Iterable[np.ndarray]) -> list[list[Prediction]]:
    """Mark the targets that have a query. `scores` yields the `[num_choices]` logits of each in turn."""
    scores, predictions = iter(scores), list[list[Prediction]]()
    for sample in samples:
        predictions.append([])
        for target in (target for target in sample.targets if target.query):
            prediction = _create_prediction(sample, target)
            _record_ranking(prediction, target, ChoiceRanking({"decoder": next(scores)}))
            predictions[-1].append(_restore_user_ids(prediction, sample))
    return predictions


def score_label_estimates(samples: Sequence[GraphSample], estimates: Iterable[LabelEstimate]) -> list[list[Prediction]]:
    """Mark the targets that ask for a set or a number. `estimates` yields the value of each in turn."""
    estimates, predictions = iter(estimates), list[list[Prediction]]()
    for sample in samples:
        predictions.append([])
        for target in (target for target in sample.targets if target.label_query):
            predictions[-1].append(_create_prediction(sample, target))
            _record_label(predictions[-1][-1], target, *next(estimates))
    return predictions


def rescore_prediction(prediction: Prediction, scores: Sequence[float] | np.ndarray) -> Prediction:
    """Return a copy of `prediction` whose choices have the logits `scores`."""
    rescored = replace(prediction, routes=None, cut_texts=None)
    _record_probabilities(rescored, [*(prediction.probabilities or ())], softmax(scores).tolist())
    return rescored


def reweight_prediction(prediction: Prediction, decoder_weight: float, classifier_weight: float) -> Prediction:
    """Return the prediction that `predict_batch` gives with these ensemble weights, from the stored `routes`."""
    logits = combine_scores(prediction.routes or {}, decoder_weight, classifier_weight)
    return replace(rescore_prediction(prediction, logits), routes=prediction.routes)


def _mark_output(sample: Sample, target: GraphTarget, output: TargetOutput, scoring: ScoringConfig) -> Prediction:
    prediction = replace(_create_prediction(sample, target), method=output.method.value)
    if output.ranking:
        _record_ranking(prediction, target, output.ranking)
    elif output.candidate:
        _record_candidate(prediction, target, output.candidate)
    elif output.estimate or (target.label_query and output.generated is not None):
        _record_label(prediction, target, *(output.estimate or (None, {})))
    if output.generated is not None and not output.candidate:
        # Quotations are no claim, so only the checked text before them is marked.
        text = (output.text or "").removesuffix(output.quotations.text if output.quotations else "")
        _record_text(
            prediction, sample, target, text if target.answers or output.quotations else output.generated, scoring
        )
    prediction.generated, prediction.query = output.generated, output.query.sql if output.query else None
    if target.question and not target.choices and (output.candidate or output.text is not None):
        prediction.status, prediction.is_quotation = output.status.value, output.quotations is not None
        prediction.predicted = prediction.predicted or output.text
    return prediction


def _create_prediction(sample: Sample, target: Target) -> Prediction:
    about = [sample.node_ids[node] for node in sample.get_subjects(target) if node < len(sample.node_ids)]
    truth = target.answer.removesuffix(".") if target.choices else target.label or target.answer
    return Prediction(
        target.task, about, sample.name, truth, is_choice=bool(target.choices), answers=[*target.answers] or None
    )


def _record_loss(prediction: Prediction, loss: AnswerLoss) -> None:
    token_nll = loss.token_nll.tolist()
    if loss.has_eos:
        prediction.eos_nll = token_nll.pop()
    prediction.nll, prediction.num_tokens = math.fsum(token_nll), len(token_nll)


def _record_ranking(prediction: Prediction, target: Target, ranking: ChoiceRanking) -> None:
    labels = [choice.removesuffix(".") for choice in target.choices]
    _record_probabilities(prediction, labels, ranking.probabilities)
    if "match" in ranking.scores:
        prediction.routes = {name: scores.tolist() for name, scores in ranking.scores.items()}
    if ranking.losses:
        _record_loss(prediction, ranking.losses[labels.index(prediction.truth)])


def _record_probabilities(prediction: Prediction, labels: Sequence[str], probabilities: Sequence[float]) -> None:
    prediction.probabilities = dict(zip(labels, probabilities, strict=True))
    prediction.predicted = labels[int(np.argmax(probabilities))]
    prediction.correct = prediction.predicted in (prediction.truth, *(prediction.answers or ()))


def _record_candidate(prediction: Prediction, target: Target, candidate: Candidate) -> None:
    prediction.predicted, prediction.ids = candidate.text, [*candidate.ids]
    prediction.status, prediction.is_refusal = candidate.status.value, candidate.status is Status.NOT_IN_GRAPH
    if answers := target.answers or tuple(filter(None, [target.label])):
        prediction.correct, prediction.f1 = mark_nodes(candidate, answers)


def _record_label(
    prediction: Prediction, target: GraphTarget, value: list[str] | float | None, probabilities: dict[str, float]
) -> None:
    """A `value` of None counts as the empty set of classes, and leaves a number's error undefined."""
    prediction.predicted, prediction.probabilities = (
        None if value is None else format_label(value),
        probabilities or None,
    )
    if isinstance(value, float):
        prediction.true_number = float(target.answers[0])
        prediction.error = value - prediction.true_number
    elif target.label_query and target.label_query.classes:
        prediction.classes = value or []
        prediction.correct = {*prediction.classes} == {*target.answers}


def _record_text(
    prediction: Prediction, sample: Sample, target: GraphTarget, text: str, scoring: ScoringConfig
) -> None:
    if target.choices:
        # The paper takes the first keyword for its yes-or-no kind of task, and an exact match for classes.
        keywords = scoring.lenient or (len(target.choices) == 2 and target.task not in ("node", "relation"))
        index = parsing.match_choice(text, target.choices, keywords)
        prediction.parsed = index is not None
        prediction.predicted = None if index is None else target.choices[index].removesuffix(".")
        prediction.correct = prediction.predicted == prediction.truth
    elif target.label_query:
        prediction.parsed = prediction.predicted is not None
    elif target.task in parsing.COUNTING_TASKS:
        truth = parsing.parse_stated_number(target.answer, target.task)
        assert truth is not None
        number = (
            parsing.parse_mean_of_numbers(text)
            if scoring.paper_parsing
            else parsing.parse_stated_number(text, target.task)
        )
        prediction.parsed = number is not None
        prediction.correct = text.split() == target.answer.split()
        if number is not None or scoring.paper_parsing:
            # "No path" counts as the number of nodes, one more than any path is long, which keeps the RMSE finite.
            no_path = len(sample.node_ids or sample.nodes)
            stated, truth = (no_path if value == math.inf else value for value in (number or 0.0, truth))
            prediction.predicted, prediction.error = f"{number or 0:g}", stated - truth
            prediction.true_number = truth
    elif target.answers:
        prediction.correct, prediction.f1 = mark_text(text, target.answers, scoring.lenient)
    elif target.task in VERBATIM_TASKS and not scoring.lenient:
        words = target.label.split()
        prediction.correct = text.split()[: len(words)] == words
    elif target.label == target.answer and not scoring.lenient:
        prediction.correct = parsing.match_choice(text, [target.label]) is not None
    else:
        prediction.correct = parsing.contains_label(text, target.label, whole_words=not scoring.paper_parsing)


def _restore_user_ids(prediction: Prediction, sample: Sample) -> Prediction:
    user_ids = dict(zip(sample.tags, sample.node_ids, strict=True))

    def restore_ids(text: str) -> str:
        return replace_tags(text, user_ids)

    return replace(
        prediction,
        truth=restore_ids(prediction.truth),
        predicted=prediction.predicted and restore_ids(prediction.predicted),
        generated=prediction.generated and restore_ids(prediction.generated),
        probabilities=prediction.probabilities and {restore_ids(k): p for k, p in prediction.probabilities.items()},
    )
