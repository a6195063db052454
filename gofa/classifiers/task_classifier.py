"""The classifier of one task: a weighted sum of choice features and, after fitting, of learned class scores."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gofa.classifiers.choice_features import LABEL_FEATURE_PREFIX, ChoiceFeatures, compute_choice_features
from gofa.classifiers.feature_tables import FeatureTables, build_feature_tables
from gofa.classifiers.graph_weights import fit_graph_weights
from gofa.classifiers.known_labels import find_known_nodes, has_known_label
from gofa.classifiers.learner_ensemble import LearnerEnsemble
from gofa.classifiers.neighborhood_features import NUM_EMBEDDED, NeighborhoodFeatures, group_queries
from gofa.classifiers.queries import LINK, NODE, QUESTION, RELATION, Query
from gofa.classifiers.score_weights import compute_segment_log_softmax, fit_score_weights
from gofa.embeddings.encoders import SentenceEncoder
from gofa.graphs import Graph
from gofa.progress import show_progress

_MAX_QUERIES, _MAX_RELATION_QUERIES, _MAX_SCORES = 8_000, 40_000, 1_500_000
_MAX_EMBEDDED_NODES = 20_000
_MAX_CLASSES, _MIN_EXAMPLES_PER_CLASS = 512, 3
_NUM_FOLDS, _MAX_OUT_OF_FOLD_ROWS = 4, 4_000


class ChoiceExamples(NamedTuple):
    """Queries of one kind, and the index of each one's answer among its choices."""

    queries: list[Query]
    answers: list[int]


@dataclass
class TaskClassifier:
    """`weights` maps feature names to weights. All fields but `learners` are stored in checkpoints by name.

    A choice's ensemble score is `decoder_weight` x the decoder's log-likelihood + `match_weight` x this classifier's.
    A tuned classifier applies to queries whose choices are among `classes` and, if `relations` is set, to graphs whose
    edge texts have that hash. `weights_without_labels` replaces `weights` on a graph with no known label.
    """

    kind: str
    weights: dict[str, float]
    decoder_weight: float = 0.0
    match_weight: float = 1.0
    classes: list[str] = field(default_factory=list)
    relations: str = ""
    num_embedded: int = NUM_EMBEDDED
    learners: LearnerEnsemble | None = None
    weights_without_labels: dict[str, float] = field(default_factory=dict)

    def is_applicable(self, query: Query) -> bool:
        if query.kind != self.kind or (self.relations and self.relations != hash_relations(query.graph)):
            return False
        return not self.classes or set(query.choices).issubset(self.classes)

    @property
    def default_decoder_weight(self) -> float:
        """Until validation shows a gain, the decoder counts only for free-form questions, which no learner reads."""
        return float(self.kind == QUESTION and not self.learners)

    @property
    def task(self) -> tuple[str, str, frozenset[str]]:
        return self.kind, self.relations, frozenset(self.classes)

    @property
    def reads_labels(self) -> bool:
        """Whether the scores depend on the training labels of the queried graph."""
        return any(name.startswith(LABEL_FEATURE_PREFIX) for name in self.weights)

    def compute_scores(self, neighborhood: NeighborhoodFeatures, use_labels: bool = True) -> list[np.ndarray]:
        """Return the log-probabilities of each query's choices. Without `use_labels`, as if no label were known."""
        graph, queries = neighborhood.graph, neighborhood.queries
        use_labels = use_labels and self.reads_labels and len(find_known_nodes(graph)) > 0
        weights = self.weights if use_labels else self.weights_without_labels or self.weights
        features = compute_choice_features(neighborhood, weights, self.classes)
        if self.learners:
            class_scores = self.learners.compute_scores(build_feature_tables(neighborhood, features, use_labels))
            features |= self.select_choice_features(class_scores, queries)
        table, sizes = np.stack([features[name] for name in weights]), [len(query.choices) for query in queries]
        total = np.array([*weights.values()]) @ table
        if use_labels and not self.classes:
            # A training node gets the general weights, since its label was used to fit the graph's weights.
            is_new = ~has_known_label(graph, np.array([query.subjects[0] for query in queries]))
            if is_new.any():
                total = np.where(np.repeat(is_new, sizes), fit_graph_weights(neighborhood, weights) @ table, total)
        return neighborhood.split_by_query(compute_segment_log_softmax(total, sizes))

    def select_choice_features(self, class_scores: dict[str, np.ndarray], queries: Sequence[Query]) -> ChoiceFeatures:
        """Flatten `class_scores`, each `[queries, classes]`, to one entry per choice."""
        class_indices = {name: index for index, name in enumerate(self.classes)}
        rows = np.repeat(np.arange(len(queries)), [len(query.choices) for query in queries])
        columns = [class_indices[choice] for query in queries for choice in query.choices]
        return {name: scores[rows, columns] for name, scores in class_scores.items()}


@lru_cache(maxsize=8)
def hash_relations(graph: Graph) -> str:
    return hashlib.sha256(json.dumps(sorted(relation.text for relation in graph.relations)).encode()).hexdigest()[:16]


def get_example_limit(kind: str, num_classes: int) -> int:
    """Relations get more examples, since they are learned mostly from edges, which need no embedding."""
    return min(_MAX_RELATION_QUERIES if kind == RELATION else _MAX_QUERIES, _MAX_SCORES // max(num_classes, 1))


def find_shared_classes(queries: Sequence[Query]) -> list[str]:
    """Return all distinct choices, or none if `queries` are free-form questions that rarely share their choices."""
    classes = list(dict.fromkeys(choice for query in queries for choice in query.choices))
    return [] if queries[0].kind == QUESTION and len(classes) * _MIN_EXAMPLES_PER_CLASS > len(queries) else classes


def create_untrained_classifier(general: TaskClassifier, queries: Sequence[Query]) -> TaskClassifier:
    """Return a classifier for the task of `queries`, with the weights of the `general` one."""
    classes = find_shared_classes(queries)
    relations = hash_relations(queries[0].graph) if general.kind == LINK or not classes else ""
    num_embedded = max(compute_embedding_limit(queries), 0 if general.kind == RELATION else 1)
    return TaskClassifier(general.kind, general.weights, general.decoder_weight, 1.0, classes, relations, num_embedded)


def compute_embedding_limit(queries: Sequence[Query]) -> int:
    """Return how many texts each role of each query may embed, so that the total is bounded on a large graph."""
    if sum(graph.num_nodes for graph in {query.graph for query in queries}) <= _MAX_EMBEDDED_NODES:
        return NUM_EMBEDDED
    return min(_MAX_EMBEDDED_NODES // sum(len(query.roles) for query in queries), NUM_EMBEDDED)


def fit_task_classifier(
    general: TaskClassifier, examples: ChoiceExamples, encoder: SentenceEncoder, seed: int = 0
) -> TaskClassifier:
    """Fit the learners, then weight all features on out-of-fold scores, so that no validation split is needed."""
    classifier, num_examples = create_untrained_classifier(general, examples.queries), len(examples.queries)
    learns_classes = 0 < len(classifier.classes) <= min(_MAX_CLASSES, num_examples / _MIN_EXAMPLES_PER_CLASS)
    queries, answers, features, tables = list[Query](), list[int](), list[ChoiceFeatures](), list[FeatureTables]()
    with show_progress("Computing features of the training questions", num_examples, "questions") as meter:
        for batch in group_queries(examples.queries):
            neighborhood = NeighborhoodFeatures(encoder, [examples.queries[i] for i in batch], classifier.num_embedded)
            features.append(compute_choice_features(neighborhood, general.weights, classifier.classes))
            tables += [build_feature_tables(neighborhood, features[-1])] if learns_classes else []
            queries += neighborhood.queries
            answers += [examples.answers[i] for i in batch]
            meter.update(len(batch))
    columns = {name: np.concatenate([batch[name] for batch in features]) for name in features[0]}
    folds = np.random.default_rng(seed).permutation(num_examples) % _NUM_FOLDS
    folds[folds * num_examples >= _MAX_OUT_OF_FOLD_ROWS * _NUM_FOLDS] = -1
    if learns_classes:
        class_indices = {name: index for index, name in enumerate(classifier.classes)}
        class_ids = np.array([class_indices[query.choices[i]] for query, i in zip(queries, answers, strict=True)])
        with show_progress("Fitting the classifier"):
            classifier.learners, out_of_fold_scores = LearnerEnsemble.fit(
                FeatureTables.concatenate(tables), class_ids, len(class_indices), folds, seed, classifier.kind
            )
        columns |= classifier.select_choice_features(out_of_fold_scores, queries)
    sizes, is_scored = np.array([len(query.choices) for query in queries]), folds >= 0

    def fit_feature_weights(names: list[str]) -> dict[str, float]:
        scores = np.stack([columns[name] for name in names], axis=1)[np.repeat(is_scored, sizes)]
        prior = np.array([general.weights.get(name, 0.0) for name in names])
        fitted = fit_score_weights(scores, sizes[is_scored], np.array(answers)[is_scored], prior)
        return dict(zip(names, fitted.tolist(), strict=True))

    classifier.weights = fit_feature_weights([*columns])
    if classifier.kind == NODE:
        text_features = [name for name in columns if not name.startswith(LABEL_FEATURE_PREFIX)]
        classifier.weights_without_labels = fit_feature_weights(text_features)
    classifier.decoder_weight = classifier.default_decoder_weight
    return classifier
