"""All classifiers of a model: a general one per query kind, and those fitted to specific tasks."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gofa.classifiers.known_labels import find_known_nodes
from gofa.classifiers.label_regressor import LabelEstimate, LabelExamples, LabelRegressor
from gofa.classifiers.learner_ensemble import Arrays, LearnerEnsemble, select_arrays
from gofa.classifiers.neighborhood_features import NeighborhoodFeatures, map_query_batches
from gofa.classifiers.queries import NODE, LabelQuery, Query
from gofa.classifiers.regressor_selection import select_regressor
from gofa.classifiers.task_classifier import (
    ChoiceExamples,
    TaskClassifier,
    create_untrained_classifier,
    fit_task_classifier,
)
from gofa.classifiers.unlabeled_classes import find_unlabeled_classes, merge_scores
from gofa.embeddings.encoders import SentenceEncoder

UNLABELED_NODE = "node without labels"
GENERAL_WEIGHTS_PATH = Path(__file__).with_name("general.json")  # written by scripts/fit_general_weights.py


def _read_general_classifiers() -> dict[str, TaskClassifier]:
    return {name: TaskClassifier(**fields) for name, fields in json.loads(GENERAL_WEIGHTS_PATH.read_bytes()).items()}


@dataclass
class ChoiceScorer:
    """Immutable while scoring, so threads may share it. Of applicable `classifiers` or `regressors`, the last wins.

    `regressors` predict labels that are sets or numbers.
    """

    encoder: SentenceEncoder
    general: dict[str, TaskClassifier] = field(default_factory=_read_general_classifiers)
    classifiers: list[TaskClassifier] = field(default_factory=list)
    regressors: list[LabelRegressor] = field(default_factory=list)

    def find_regressor(self, query: LabelQuery | None) -> LabelRegressor | None:
        """Return a regressor for the set or number that `query` asks for, or None if none is reliable on its graph."""
        return select_regressor(self.regressors, self.encoder, query) if query else None

    def estimate_labels(self, queries: Sequence[LabelQuery]) -> list[LabelEstimate | None]:
        """Return the estimate for each of `queries`, or None where `find_regressor` has no regressor."""
        regressors, estimates = [*map(self.find_regressor, queries)], dict[int, LabelEstimate]()
        for regressor in {id(regressor): regressor for regressor in regressors if regressor}.values():
            indices = [index for index, selected in enumerate(regressors) if selected is regressor]
            batch_estimates = regressor.estimate_labels(self.encoder, [queries[index] for index in indices])
            estimates.update(zip(indices, batch_estimates, strict=True))
        return [estimates.get(index) for index in range(len(queries))]

    def find_tuned_classifier(self, query: Query) -> TaskClassifier | None:
        applicable = [classifier for classifier in self.classifiers if classifier.is_applicable(query)]
        return max(reversed(applicable), key=lambda classifier: bool(classifier.classes), default=None)

    def select_classifiers(self, queries: Sequence[Query]) -> list[TaskClassifier]:
        """Return, for each of `queries`, the tuned classifier that applies, or else the general one of its kind."""
        keys = [(query.graph, query.kind, frozenset(query.choices)) for query in queries]
        classifiers = {
            key: self.find_tuned_classifier(query)
            or self.general[query.kind if query.kind != NODE or len(find_known_nodes(query.graph)) else UNLABELED_NODE]
            for key, query in dict(zip(keys, queries, strict=True)).items()
        }
        return [classifiers[key] for key in keys]

    def to_zero_shot(self) -> "ChoiceScorer":
        """Return a scorer that has no tuned classifier and reads no node label."""
        return ChoiceScorer(self.encoder, self.general | {NODE: self.general[UNLABELED_NODE]})

    def score_choices(self, queries: Sequence[Query]) -> list[np.ndarray]:
        """Return the log-probabilities of each query's choices."""
        classifiers, scores = self.select_classifiers(queries), dict[int, np.ndarray]()
        for classifier in {id(classifier): classifier for classifier in classifiers}.values():
            indices = [index for index, selected in enumerate(classifiers) if selected is classifier]
            score_batch, batch = partial(self._score_batch, classifier), [queries[index] for index in indices]
            batch_scores = map_query_batches(score_batch, self.encoder, batch, classifier.num_embedded)
            scores.update(zip(indices, batch_scores, strict=True))
        return [scores[index] for index in range(len(queries))]

    def _score_batch(self, classifier: TaskClassifier, neighborhood: NeighborhoodFeatures) -> list[np.ndarray]:
        """Classes that have no known label on the graph are scored by a classifier that reads no label."""
        scores = classifier.compute_scores(neighborhood)
        if not classifier.reads_labels:
            return scores
        knows_all_classes = classifier.learners and not classifier.learners.on_vectors.has_absent_classes
        reference = classifier if knows_all_classes else self.general[UNLABELED_NODE]
        classes = classifier.classes or neighborhood.graph.label_names
        if not (unlabeled_classes := find_unlabeled_classes(neighborhood, classes, reference)):
            return scores
        masks = [np.array([choice in unlabeled_classes for choice in query.choices]) for query in neighborhood.queries]
        return [*map(merge_scores, scores, reference.compute_scores(neighborhood, use_labels=False), masks)]

    def fit_classifiers(self, sources: Sequence[ChoiceExamples], seed: int = 0) -> "ChoiceScorer":
        """Return a copy with a classifier fitted to each task in `sources`, replacing any earlier one for that task."""
        tasks: dict[Any, ChoiceExamples] = defaultdict(lambda: ChoiceExamples([], []))
        for queries, answers in (source for source in sources if source.queries):
            joined = tasks[create_untrained_classifier(self.general[queries[0].kind], queries).task]
            joined.queries.extend(queries)
            joined.answers.extend(answers)
        classifiers = [classifier for classifier in self.classifiers if classifier.task not in tasks]
        for (kind, *_), examples in tasks.items():
            classifiers.append(fit_task_classifier(self.general[kind], examples, self.encoder, seed))
        return replace(self, classifiers=classifiers)

    def fit_regressors(self, sources: Sequence[LabelExamples], seed: int = 0) -> "ChoiceScorer":
        """Return a copy with a regressor fitted to each of `sources`, replacing earlier ones that apply to it."""
        sources = [source for source in sources if source.queries]
        first_queries = [source.queries[0] for source in sources]
        regressors = [old for old in self.regressors if not any(map(old.is_applicable, first_queries))]
        regressors += [LabelRegressor.fit(source, self.encoder, seed) for source in sources]
        return replace(self, regressors=regressors)

    def replace_ensemble_weights(self, task: Any, decoder_weight: float, match_weight: float) -> "ChoiceScorer":
        """Return a copy in which the tuned classifier of `task` has these ensemble weights."""
        weights: dict[str, Any] = {"decoder_weight": decoder_weight, "match_weight": match_weight}
        classifiers = [replace(old, **weights) if old.task == task else old for old in self.classifiers]
        return replace(self, classifiers=classifiers)

    def to_stored(self) -> tuple[dict[str, Any], Arrays]:
        """Return the JSON fields and the arrays of a checkpoint."""
        arrays = {
            f"{index}.{name}": values
            for index, classifier in enumerate(self.classifiers)
            if classifier.learners
            for name, values in classifier.learners.to_arrays().items()
        }
        general = {name: _get_json_fields(classifier) for name, classifier in self.general.items()}
        for index, regressor in enumerate(self.regressors):
            arrays |= {f"estimator{index}.{name}": values for name, values in regressor.arrays.items()}
        classifiers, regressors = ([*map(_get_json_fields, group)] for group in (self.classifiers, self.regressors))
        return {"general": general, "heads": classifiers, "estimators": regressors}, arrays

    @property
    def digest(self) -> bytes:
        json_fields, arrays = self.to_stored()
        digest = hashlib.sha256(json.dumps(json_fields, sort_keys=True).encode())
        for name in sorted(arrays):
            digest.update(arrays[name].tobytes())
        return digest.digest()

    @staticmethod
    def from_stored(encoder: SentenceEncoder, json_fields: Any, arrays: Arrays) -> "ChoiceScorer":
        classifiers = [TaskClassifier(**fields) for fields in json_fields["heads"]]
        for index, classifier in enumerate(classifiers):
            if any(name.startswith("learned/") for name in classifier.weights):
                classifier.learners = LearnerEnsemble.from_arrays(select_arrays(arrays, str(index)))
        regressors = [
            LabelRegressor(**fields, arrays=select_arrays(arrays, f"estimator{index}"))
            for index, fields in enumerate(json_fields.get("estimators", ()))
        ]
        general = {name: TaskClassifier(**json_fields["general"][name]) for name in _read_general_classifiers()}
        return ChoiceScorer(encoder, general, classifiers, regressors)


def _get_json_fields(classifier: TaskClassifier | LabelRegressor) -> dict[str, Any]:
    return {name: value for name, value in vars(classifier).items() if name not in ("learners", "arrays")}
