"""The one inference path: `select_method` decides how each target is answered, and `predict_batch` answers it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from gofa.classifiers.choice_scorer import ChoiceScorer
from gofa.classifiers.label_regressor import LabelEstimate
from gofa.data.graph_sample import GraphTarget, remove_evidence
from gofa.data.node_ids import replace_tags
from gofa.data.sample import Sample
from gofa.errors import GofaError
from gofa.inference.choice_ranking import ChoiceRanking, compute_retriever_prior
from gofa.inference.defaults import METHOD_OPTIONS
from gofa.inference.open_answers import finalize_open_answer
from gofa.inference.protocols import InferenceModel, Predictor
from gofa.inference.query_model import load_query_model
from gofa.inference.quotations import Quotations
from gofa.inference.target_batches import TargetIndex, index_targets, map_targets
from gofa.query.requests import QueryRequest
from gofa.retrieval.result import Candidate, Status
from gofa.retrieval.retriever import Retriever
from gofa.tasks.labels import parse_label

if TYPE_CHECKING:
    from gofa.model.base import BaseDecoder
    from gofa.query.answering import QueryModel
    from gofa.query.results import QueryAnswer

# The retriever's refusals that pass a question on to the query model.
QUERY_STATUSES = (Status.UNSUPPORTED, Status.NOT_IN_GRAPH)
NOT_FITTED_HINT = "the model was not fitted to these labels, so it could only guess. Run gofa fit on this graph first"


class Method(StrEnum):
    CLASSIFIER = "classifier"
    RETRIEVER = "retriever"
    QUERY = "query"
    DECODER = "decoder"


@dataclass(frozen=True)
class DecoderOnly:
    """A `Predictor` without classifiers, for baselines and ablations."""

    active_decoder: "BaseDecoder"
    choice_scorer: None = None


@dataclass(frozen=True)
class PredictionConfig:
    """`choices` is how the decoder scores choices: by "likelihood", "per-token", or by text that it must "generate".

    The decoder is skipped for a choice question if the classifier gives some choice a probability above `sure`. With
    `always_decode` it scores every choice question, even where its weight is 0, which does not change the answer.
    With `method="decoder"` the network answers alone, without the classifier, the retriever or evidence.
    """

    choices: str = "likelihood"
    max_new_tokens: int = 128
    sure: float = 1.0
    always_decode: bool = False
    method: str = "auto"
    query_model: "QueryModel | None" = None

    def __post_init__(self) -> None:
        if self.method not in METHOD_OPTIONS:
            raise GofaError(f"method must be {' or '.join(METHOD_OPTIONS)}, not {self.method!r:.60}")
        if not 0 <= self.sure <= 1:
            raise GofaError(f"sure is a probability, from 0 to 1, not {self.sure}")

    @classmethod
    def from_options(cls, model: InferenceModel, query_model: str | None = None, **options: Any) -> Self:
        """Resolve the name `query_model`. Raises `GofaError` if no question could ever reach that model."""
        config = cls(**options)
        if config.select_retriever(model):
            return replace(config, query_model=load_query_model(model, query_model))
        if query_model:
            raise GofaError("query_model takes the questions that the retriever declines, but here no retriever runs")
        return config

    def select_retriever(self, model: InferenceModel) -> Retriever | None:
        """Return the retriever that requests and samples must be built with."""
        return None if self.method == Method.DECODER else model.retriever


DEFAULT_CONFIG = PredictionConfig()


@dataclass
class TargetOutput:
    """The answer to one target.

    Choices get a `ranking`, and a set or a number an `estimate`. A `candidate` is an answer made of nodes or computed
    values, or a refusal; `query` has the SQL behind it and its rows. `generated` is the decoder's raw text, with tags.
    `text` is the answer that results from it, which may end with `quotations`.
    """

    method: Method
    ranking: ChoiceRanking | None = None
    estimate: LabelEstimate | None = None
    candidate: Candidate | None = None
    query: "QueryAnswer | None" = None
    generated: str | None = None
    text: str | None = None
    quotations: Quotations | None = None

    @property
    def status(self) -> Status:
        return self.candidate.status if self.candidate else Status.ANSWERED


def select_method(model: Predictor, target: GraphTarget, config: PredictionConfig = DEFAULT_CONFIG) -> Method:
    """Return the method that answers `target`. This runs no component.

    The retriever leaves only open questions without candidates, so the decoder never gets a factual one.
    """
    scorer = model.choice_scorer
    if config.method == Method.DECODER:
        return Method.DECODER
    if target.choices:
        return Method.CLASSIFIER if scorer and target.query and config.choices != "generate" else Method.DECODER
    if scorer and target.label_query:
        return Method.CLASSIFIER
    if not target.candidates:
        return Method.DECODER
    request = _build_query_request(target) if target.candidates[0].status in QUERY_STATUSES else None
    return (
        Method.QUERY if request and config.query_model and config.query_model.can_answer(request) else Method.RETRIEVER
    )


def needs_generation(model: Predictor, target: GraphTarget, config: PredictionConfig = DEFAULT_CONFIG) -> bool:
    """Whether the answer to `target` is text that the decoder generates."""
    is_ranked = bool(target.choices) and config.choices != "generate"
    return not is_ranked and select_method(model, target, config) is Method.DECODER


def runs_decoder(model: Predictor, target: GraphTarget, config: PredictionConfig = DEFAULT_CONFIG) -> bool:
    """Whether the answer to `target` may depend on the decoder, alone or in an ensemble with the classifier."""
    method = select_method(model, target, config)
    if method is Method.CLASSIFIER and model.choice_scorer and target.query:
        (classifier,) = model.choice_scorer.select_classifiers([target.query])
        return bool(classifier.decoder_weight and (config.sure or classifier.default_decoder_weight))
    return method is Method.DECODER


def predict_batch(
    model: Predictor,
    samples: Sequence[Sample],
    config: PredictionConfig = DEFAULT_CONFIG,
    *,
    generated: Mapping[TargetIndex, str] | None = None,
    should_generate: Callable[[GraphTarget], bool] = lambda target: True,
) -> list[list[TargetOutput]]:
    """Return one output for each target of each sample.

    A caller that decodes token by token passes its texts as `generated`, and no generation runs here. A caller that
    needs no text for some targets, because it only measures their loss, excludes them with `should_generate`.
    """
    scorer = model.choice_scorer
    if config.method == Method.DECODER:
        scorer, samples = None, [*map(remove_evidence, samples)]
    targets = index_targets(samples)
    outputs = {index: TargetOutput(select_method(model, target, config)) for index, target in targets.items()}
    open_ended = [index for index, target in targets.items() if needs_generation(model, target, config)]
    if generated is None:
        generated = map_targets(
            lambda subset: model.active_decoder.generate(subset, config.max_new_tokens),
            samples,
            [index for index in open_ended if should_generate(targets[index])],
        )
    for index in filter(generated.__contains__, open_ended):
        outputs[index] = _interpret_generated_text(generated[index], samples[index[0]], targets[index], scorer)
    if config.choices != "generate":
        for index, ranking in _rank_choices(model, scorer, samples, targets, config).items():
            outputs[index].ranking = ranking
    for index, estimate in _estimate_labels(scorer, targets).items():
        outputs[index].estimate = estimate
    for index, output in outputs.items():
        if output.method is Method.RETRIEVER:
            output.candidate = targets[index].candidates[0]
        elif output.method is Method.CLASSIFIER and not (output.ranking or output.estimate):
            output.candidate = Candidate.from_refusal(Status.UNSUPPORTED, NOT_FITTED_HINT)
    if config.query_model:
        _run_query_model(config.query_model, targets, outputs)
    return [[outputs[row, column] for column in range(len(sample.targets))] for row, sample in enumerate(samples)]


def _interpret_generated_text(
    generated: str, sample: Sample, target: GraphTarget, scorer: ChoiceScorer | None
) -> TargetOutput:
    text = replace_tags(generated, dict(zip(sample.tags, sample.node_ids, strict=True)))
    output = TargetOutput(Method.DECODER, generated=generated, text=text)
    if target.label_query:
        if (value := parse_label(generated, target.label_query)) is not None:
            output.estimate = LabelEstimate(value, {})
    elif scorer and target.question and not target.choices:
        answer = finalize_open_answer(text, target.question, target.evidence, scorer.encoder)
        output.text, output.candidate, output.quotations = answer.text, answer.candidate, answer.quotations
    return output


def _build_query_request(target: GraphTarget) -> QueryRequest | None:
    question = target.question
    return QueryRequest(question.graph, question.text, question.hidden, question.subjects) if question else None


def _run_query_model(
    query_model: "QueryModel", targets: Mapping[TargetIndex, GraphTarget], outputs: dict[TargetIndex, TargetOutput]
) -> None:
    """Replace the outputs whose method is `QUERY`. If no query succeeds, the retriever's `NOT_IN_GRAPH` stands."""
    requests = {
        index: request
        for index, output in outputs.items()
        if output.method is Method.QUERY and (request := _build_query_request(targets[index]))
    }
    for index, answer in zip(requests, query_model.answer([*requests.values()]) if requests else (), strict=True):
        refusal = targets[index].candidates[0]
        if answer.candidate.status is Status.UNSUPPORTED and refusal.status is Status.NOT_IN_GRAPH:
            outputs[index] = TargetOutput(Method.RETRIEVER, candidate=refusal)
        else:
            outputs[index] = TargetOutput(Method.QUERY, candidate=answer.candidate, query=answer)


def _rank_choices(
    model: Predictor,
    scorer: ChoiceScorer | None,
    samples: Sequence[Sample],
    targets: Mapping[TargetIndex, GraphTarget],
    config: PredictionConfig,
) -> dict[TargetIndex, ChoiceRanking]:
    rankings = {
        index: ChoiceRanking({"prior": compute_retriever_prior(target)})
        for index, target in targets.items()
        if target.choices
    }
    if scorer:
        queries = {index: query for index in rankings if (query := targets[index].query)}
        classifiers = scorer.select_classifiers([*queries.values()])
        for index, classifier, scores in zip(
            queries, classifiers, scorer.score_choices([*queries.values()]), strict=True
        ):
            weights = (classifier.decoder_weight, classifier.match_weight)
            is_sure = not classifier.default_decoder_weight and np.exp(scores.max()) > config.sure
            ranking = rankings[index]
            ranking.decoder_weight, ranking.classifier_weight = (0.0, 1.0) if weights[0] and is_sure else weights
            ranking.scores["match"] = scores
    decoded = [index for index, ranking in rankings.items() if config.always_decode or ranking.decoder_weight]
    for index, losses in map_targets(
        lambda subset: model.active_decoder.score_choices(subset), samples, decoded
    ).items():
        rankings[index].add_decoder_losses(losses, per_token=config.choices == "per-token")
    return rankings


def _estimate_labels(
    scorer: ChoiceScorer | None, targets: Mapping[TargetIndex, GraphTarget]
) -> dict[TargetIndex, LabelEstimate]:
    """Return an estimate for each set or number question that the scorer has a regressor for."""
    queries = {index: target.label_query for index, target in targets.items() if target.label_query}
    estimates = scorer.estimate_labels([*queries.values()]) if scorer else []
    return {index: estimate for index, estimate in zip(queries, estimates, strict=False) if estimate}
