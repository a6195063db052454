"""The systems that are scored on one set: the model, its components alone, and its baselines."""

import logging
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from gofa.api.gofa import Gofa
from gofa.classifiers.queries import NODE
from gofa.data.graph_sample import GraphSample
from gofa.embeddings.encoders import get_sentence_encoder, select_default_encoder_name
from gofa.errors import GofaError
from gofa.evaluation.baselines.backbone import build_baseline_inputs
from gofa.evaluation.baselines.choice_baselines import ChoiceBaselines
from gofa.evaluation.baselines.label_baselines import LabelBaselines
from gofa.evaluation.metrics import Prediction
from gofa.evaluation.recipe import EvalRecipe
from gofa.evaluation.recipe_keys import (
    BASELINES,
    CHEAP_BASELINES,
    COMPONENTS,
    NO_COPY,
    NO_EVIDENCE,
    NO_GRAPH_LAYERS,
    PLAIN_BACKBONES,
    RETRIEVER,
    ZERO_SHOT,
)
from gofa.evaluation.scorer import (
    ScoringConfig,
    rescore_prediction,
    score_choice_logits,
    score_label_estimates,
    score_retriever,
    score_samples,
)
from gofa.evaluation.sets import EvalSet
from gofa.inference.prediction import Method, select_method

logger = logging.getLogger(__name__)

# A plain backbone that is not requested by name is limited to this many tokens or this fraction of the samples.
_DEFAULT_TOKEN_BUDGET = 6000
_DEFAULT_SAMPLE_FRACTION = {"llm": 1 / 2, "llm-n": 1 / 8}
_SHORT_CONTEXT_TOKENS = 512
_MIN_SAMPLES_FOR_BIAS = 8
_ENCODER_BASELINES = ("vectors", "vectors-zero-shot", "text-similarity")


class SystemSuite:
    """`names` lists "gofa" and the baselines that the recipe requests and the set supports, except `without`."""

    def __init__(self, model: Gofa, recipe: EvalRecipe, eval_set: EvalSet, without: Collection[str] = ()) -> None:
        self._model, self._recipe, self._set = model, recipe, eval_set
        is_paper = eval_set.sampler.source.protocol == "paper"
        options = {"choices": recipe.scoring, "max_new_tokens": recipe.max_new_tokens, "method": recipe.method}
        self._scoring = ScoringConfig.from_options(model, recipe.query_model, paper_parsing=is_paper, **options)
        self.reads_evidence = recipe.method != Method.DECODER
        targets = [target for sample in eval_set.get_samples() for target in sample.targets]
        self._queries = [target.query for target in targets if target.query]
        self._shares_choices = len({frozenset(target.choices) for target in targets}) == 1
        methods = Counter(select_method(model, target, self._scoring) for target in targets)
        num_retrieved = methods[Method.RETRIEVER] + methods[Method.QUERY]
        self._scorer = model.choice_scorer if Method.CLASSIFIER in methods and self._queries else None
        classifiers = self._scorer.select_classifiers(self._queries) if self._scorer else []
        self.runs_decoder = Method.DECODER in methods or any(classifier.decoder_weight for classifier in classifiers)
        self._is_mostly_retrieved = 2 * num_retrieved > len(targets)
        weights = {(classifier.decoder_weight, classifier.match_weight) for classifier in classifiers}
        self.route_weights = dict(zip(("decoder", "match"), weights.pop(), strict=True)) if len(weights) == 1 else None
        self.is_zero_shot = bool(
            self._scorer and not self.runs_decoder and not self._scorer.find_tuned_classifier(self._queries[0])
        )
        encoder = get_sentence_encoder(
            model.config.sentence_encoder or select_default_encoder_name(model.backbone.width)
        )
        self._choice_baselines = ChoiceBaselines(eval_set.sampler, self._queries, encoder) if self._queries else None
        label = next((target.label_query for target in targets if target.label_query), None)
        self._label_baselines = LabelBaselines(eval_set.sampler, label, encoder) if label else None
        self._reads_labels = any(classifier.reads_labels for classifier in classifiers)
        if label and label.base_query.kind == NODE:
            self._reads_labels = Method.CLASSIFIER in methods
        graph = eval_set.sampler.graph
        self._has_known_labels = eval_set.task == NODE and bool(graph.is_labelled[graph.get_split_nodes("train")].any())
        requested = set(self._list_default_baselines() if recipe.baselines is None else recipe.baselines).difference(
            without
        )
        allowed = ["gofa-sn", *PLAIN_BACKBONES, *((ZERO_SHOT, *COMPONENTS) if self._scorer else ())]
        allowed += [RETRIEVER] * bool(num_retrieved)
        allowed += [NO_COPY] * model.config.has_copy_attention
        allowed += [NO_EVIDENCE] * any(target.evidence or target.reads_text for target in targets)
        allowed += [NO_GRAPH_LAYERS] * (model.config.encoder == "graph")
        if (cheap := self._label_baselines or self._choice_baselines) and requested & set(CHEAP_BASELINES):
            allowed += cheap.applicable_names
        self.names = ["gofa", *(name for name in BASELINES if name in requested and name in allowed)]
        if recipe.baselines is None and not model.choice_scorer and set(self.names) & set(_ENCODER_BASELINES):
            try:
                encoder.encode([""])
            except GofaError as error:  # the model itself needs no such download
                logger.warning("The baselines on sentence vectors are left out: %s", error)
                self.names = [name for name in self.names if name not in _ENCODER_BASELINES]
        self._scoring = replace(self._scoring, always_decode="decoder" in self.names)
        self._subsets = {name: self._select_roots(name) for name in self.names}

    def _list_default_baselines(self) -> list[str]:
        """A component is scored alone only if the model runs it anyway."""
        if self._label_baselines and not self.runs_decoder:
            return ["gofa-sn", *CHEAP_BASELINES]
        reads_labels = self.is_zero_shot and self._has_known_labels
        if self._is_mostly_retrieved:  # without edges the decoder would have to write every answer
            return [RETRIEVER, *PLAIN_BACKBONES]
        return [
            *[ZERO_SHOT] * reads_labels,
            "gofa-sn",
            RETRIEVER,
            *COMPONENTS * self.runs_decoder,
            *CHEAP_BASELINES,
            *PLAIN_BACKBONES,
        ]

    def _select_roots(self, name: str) -> set[int]:
        numbers = sorted(self._set.numbers)
        if name not in PLAIN_BACKBONES or self._recipe.baselines is not None:
            return set(numbers)
        order = np.random.default_rng(self._recipe.seed % 2**64).permutation(numbers).tolist()
        _, first, _ = build_baseline_inputs(
            name, self._model, self._set.get_samples(order[:_MIN_SAMPLES_FOR_BIAS]), self._max_context_tokens
        )
        texts = [" ".join([t.context, t.prompt, *t.choices]) for sample in first for t in sample.targets]
        affordable = _DEFAULT_TOKEN_BUDGET * len(first) // max(sum(self._model.count_tokens(texts)), 1)
        is_slow = self.runs_decoder and not self._is_mostly_retrieved
        return set(order[: max(len(first), affordable, round(len(numbers) * _DEFAULT_SAMPLE_FRACTION[name] * is_slow))])

    @property
    def _max_context_tokens(self) -> int | None:
        is_brief = self._recipe.baselines is None and not self.runs_decoder
        return self._recipe.max_context_tokens or (_SHORT_CONTEXT_TOKENS if is_brief else None)

    def describe_label_use(self, name: str) -> str | None:
        """Return "read" if the system `name` reads other nodes' training labels, or "fitted" if it only learns them."""
        if not self._has_known_labels or name in (ZERO_SHOT, "vectors-zero-shot", "decoder", *PLAIN_BACKBONES):
            return None
        if name in CHEAP_BASELINES:
            return "read" if "propagation" in name else "fitted"
        return "read" if self._reads_labels else None

    def count_samples(self, name: str) -> int:
        return len(self._subsets[name])

    def predict_chunk(self, chunk: int) -> dict[str, list[Prediction]]:
        """Return each system's predictions, in the order of the samples and their targets."""
        samples = dict(zip(self._set.get_chunk_roots(chunk), self._set.get_chunk(chunk), strict=True))
        predictions: dict[str, list[list[Prediction]]] = {}
        for name in self.names:
            subset = {number: sample for number, sample in samples.items() if number in self._subsets[name]}
            predictions[name] = self._predict_system(name, [*subset.values()], predictions.get("gofa", []))
            for number, of_sample in zip(subset, predictions[name], strict=True):
                for prediction in of_sample:
                    prediction.root = number
        if self.runs_decoder or "decoder" in self.names:
            for sample, of_sample in zip(samples.values(), predictions["gofa"], strict=True):
                of_sample[0].cut_texts = self._model.tokenize(sample).num_cut_texts or None
        return {name: list(chain(*of_samples)) for name, of_samples in predictions.items()}

    def _predict_system(
        self, name: str, samples: list[GraphSample], by_model: list[list[Prediction]]
    ) -> list[list[Prediction]]:
        if name == RETRIEVER:
            return [*map(score_retriever, samples)]
        if name in COMPONENTS:
            return [[_isolate_component(p, name) for p in of_sample if p.routes] for of_sample in by_model]
        queries = [target.query for sample in samples for target in sample.targets if target.query]
        if name == ZERO_SHOT and self._scorer:
            return score_choice_logits(samples, self._scorer.to_zero_shot().score_choices(queries))
        if name in CHEAP_BASELINES and self._label_baselines:
            asked = [target.label_query for sample in samples for target in sample.targets if target.label_query]
            return score_label_estimates(samples, self._label_baselines.estimate_labels(name, asked) if asked else [])
        if name in CHEAP_BASELINES and self._choice_baselines:
            return score_choice_logits(
                samples, [*map(np.log, self._choice_baselines.predict_probabilities(name, queries))] if queries else []
            )
        if name in PLAIN_BACKBONES:
            return self._predict_with_backbone(name, samples)
        decoder, inputs, _ = build_baseline_inputs("gofa" if name == NO_COPY else name, self._model, samples)
        inputs = [replace(sample, blocks_copying=True) for sample in inputs] if name == NO_COPY else inputs
        scoring = self._scoring if name == "gofa" else replace(self._scoring, always_decode=False)
        return score_samples(decoder, samples, scoring, inputs)

    def _predict_with_backbone(self, name: str, samples: list[GraphSample]) -> list[list[Prediction]]:
        decoder, inputs, shortened = build_baseline_inputs(name, self._model, samples, self._max_context_tokens)
        scoring = replace(self._scoring, lenient=True, method="auto")
        predictions = score_samples(decoder, samples, scoring, inputs)
        if not self._shares_choices and scoring.choices != "generate":
            # Where the choices vary, a choice's bias is its score without the graph.
            blank = [
                replace(sample, targets=[replace(t, context="", evidence=()) for t in sample.targets if t.choices])
                for sample in inputs
            ]
            biases = chain(*score_samples(decoder, blank, scoring))
            predictions = [
                [
                    rescore_prediction(p, _get_log_probabilities(p) - _get_log_probabilities(next(biases)))
                    if p.is_choice
                    else p
                    for p in of_sample
                ]
                for of_sample in predictions
            ]
        return [
            [replace(p, shortened=cut) for p in of_sample]
            for of_sample, cut in zip(predictions, shortened, strict=True)
        ]

    def remove_choice_bias(self, name: str, predictions: list[Prediction]) -> list[Prediction]:
        """If all questions share their choices, subtract a plain backbone's mean logit of each. Uses no labels."""
        is_scored = len(predictions) >= _MIN_SAMPLES_FOR_BIAS and all(p.probabilities for p in predictions)
        if name not in PLAIN_BACKBONES or not (self._shares_choices and is_scored):
            return predictions
        bias = Counter[str]()
        for p in predictions:
            bias.update(dict(zip(p.probabilities or (), _get_log_probabilities(p) / len(predictions), strict=True)))
        return [
            rescore_prediction(p, _get_log_probabilities(p) - [bias[name] for name in p.probabilities or ()])
            for p in predictions
        ]


def _isolate_component(prediction: Prediction, component: str) -> Prediction:
    isolated = rescore_prediction(prediction, (prediction.routes or {})[component])
    return isolated if component == "decoder" else replace(isolated, nll=None, num_tokens=0, eos_nll=None)


def _get_log_probabilities(prediction: Prediction) -> np.ndarray:
    return np.log(np.maximum([*(prediction.probabilities or {}).values()], 1e-300))


def check_baselines_apply(recipe: EvalRecipe, systems: Sequence[SystemSuite]) -> None:
    if inapplicable := set(recipe.baselines or ()).difference(*(suite.names for suite in systems)):
        raise GofaError(
            f"the baseline {min(inapplicable)} does not apply here: it needs choice questions of a kind that it "
            "supports, and training examples or a classifier. Omit --baselines for the applicable ones"
        )
