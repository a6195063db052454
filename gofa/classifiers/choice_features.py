"""Features that compare each choice with its query's neighborhood, and have the same meaning on every graph.

A feature is a flat array with one entry per choice of each query, in order. Feature names are stored in checkpoints.
"""

from collections.abc import Collection, Sequence
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from gofa.classifiers.class_prototypes import embed_classes, self_train_prototypes
from gofa.classifiers.link_types import LinkTypes
from gofa.classifiers.neighborhood_features import NeighborhoodFeatures
from gofa.classifiers.queries import LINK, NODE, RELATION
from gofa.classifiers.walks import drop_empty_columns, find_common_neighbors
from gofa.embeddings.encoders import normalize_rows

ChoiceFeatures = dict[str, np.ndarray]

LABEL_FEATURE_PREFIX = "labels/"  # of the features that read known labels
_SHARE_SMOOTHING, _WALK_SMOOTHING = 0.05, 0.001
_MAX_AVERAGED_RELATIONS = 1024
_WORDS_WITHOUT_TOPIC = {"yes", "no", "true", "false", "maybe"}


class ChoiceTable:
    """All choices of a batch: `rows` holds each one's query index, and `name_indices` its index in `names`."""

    def __init__(self, neighborhood: NeighborhoodFeatures) -> None:
        self._neighborhood = neighborhood
        all_choices = [choice for query in neighborhood.queries for choice in query.choices]
        self._index_by_name = {name: index for index, name in enumerate(dict.fromkeys(all_choices))}
        self.names = list(self._index_by_name)
        self.name_indices = np.array([self._index_by_name[choice] for choice in all_choices])
        self.rows = np.repeat(
            np.arange(len(neighborhood.queries)), [len(query.choices) for query in neighborhood.queries]
        )

    @cached_property
    def vectors(self) -> np.ndarray:
        return self._neighborhood.statistics.embed_names(self.names)

    def compute_cosines(self, vectors: np.ndarray, choice_vectors: np.ndarray | None = None) -> np.ndarray:
        """Return each choice's dot product with its query's row of `vectors`, `[queries, width]`."""
        return (vectors @ (self.vectors if choice_vectors is None else choice_vectors).T)[self.rows, self.name_indices]

    def gather_columns(self, table: csr_array, names: Sequence[str]) -> np.ndarray:
        """Return each choice's entry of `table`, `[queries, len(names)]`, summed over the columns with its name."""
        name_indices = np.array([self._index_by_name.get(name, -1) for name in names], np.int64)
        (columns,) = np.nonzero(name_indices >= 0)
        by_name = csr_array((np.ones(len(columns)), (columns, name_indices[columns])), (len(names), len(self.names)))
        return (table @ by_name).toarray()[self.rows, self.name_indices]


def compute_choice_features(
    neighborhood: NeighborhoodFeatures, weight_names: Collection[str], classes: Sequence[str] = ()
) -> ChoiceFeatures:
    """Return the features of the batch's kind by name. `classes` are the possible labels; the graph's by default.

    A node query gets only the groups of features that `weight_names` refer to.
    """
    choices = ChoiceTable(neighborhood)
    if neighborhood.kind == NODE:
        features = _compute_node_features(neighborhood, choices, classes, is_self_trained="text/0" in weight_names)
        reads_labels = any(name.startswith(LABEL_FEATURE_PREFIX) for name in weight_names)
        return features | (_compute_label_features(neighborhood, choices) if reads_labels else {})
    if neighborhood.kind == LINK:
        return _compute_link_features(neighborhood)
    return (_compute_relation_features if neighborhood.kind == RELATION else _compute_question_features)(
        neighborhood, choices
    )


def _compute_smoothed_log(shares: np.ndarray) -> np.ndarray:
    """A log-probability that is shifted to be 0 for a share of 0."""
    return np.log1p(shares / _SHARE_SMOOTHING)


def _compute_question_features(neighborhood: NeighborhoodFeatures, choices: ChoiceTable) -> ChoiceFeatures:
    has_topic = np.array([name.casefold() not in _WORDS_WITHOUT_TOPIC for name in choices.names])[choices.name_indices]
    (role,) = neighborhood.roles
    return {
        "text/0": has_topic * choices.compute_cosines(role.subject_vectors),
        "text/near": has_topic * choices.compute_cosines(role.neighbor_vectors),
    }


def _compute_node_features(
    neighborhood: NeighborhoodFeatures, choices: ChoiceTable, classes: Sequence[str], is_self_trained: bool
) -> ChoiceFeatures:
    """Classifiers stored by release 0.2.0 have weights for self-trained prototypes, under the names `text/...`."""
    (role,), prefix, prototypes = neighborhood.roles, "prototype", embed_classes(neighborhood, choices.names)
    if is_self_trained:
        refined = self_train_prototypes(neighborhood, classes or neighborhood.graph.label_names)
        pairs = zip(choices.names, prototypes, strict=True)
        prefix, prototypes = "text", np.stack([refined.get(name, prototype) for name, prototype in pairs])
    return {
        f"{prefix}/0": choices.compute_cosines(role.subject_vectors, prototypes),
        f"{prefix}/near": choices.compute_cosines(role.neighbor_vectors, prototypes),
    }


def _compute_label_features(neighborhood: NeighborhoodFeatures, choices: ChoiceTable) -> ChoiceFeatures:
    (role,), names, features = neighborhood.roles, neighborhood.graph.label_names, {}
    for distance, shares in role.label_shares.items():
        features[f"{LABEL_FEATURE_PREFIX}{distance}"] = _compute_smoothed_log(choices.gather_columns(shares, names))
    subjects = np.array([query.subjects[0] for query in neighborhood.queries])
    for distance, vectors in (("0", role.subject_vectors), ("near", role.neighbor_vectors)):
        scores = csr_array(neighborhood.statistics.label_regression.compute_scores(vectors, subjects))
        features[f"{LABEL_FEATURE_PREFIX}by text/{distance}"] = choices.gather_columns(scores, names)
    return features


def _compute_relation_features(neighborhood: NeighborhoodFeatures, choices: ChoiceTable) -> ChoiceFeatures:
    """An edge is `alike` if, like the queried edge, it points away from the source or toward the target."""
    graph, statistics = neighborhood.graph, neighborhood.statistics
    features = {
        "text/0": choices.compute_cosines(neighborhood.roles[0].subject_vectors + neighborhood.roles[1].subject_vectors)
    }
    counts = statistics.count_relations(neighborhood.queries[0].hidden.splits)
    names = [relation.name for relation in graph.relations]
    totals = choices.gather_columns(csr_array(counts[None] / 1.0)[np.zeros(len(neighborhood.queries), int)], names)
    features["frequency"] = np.log1p(totals)
    centered_vectors = embed_relation_names(neighborhood, choices.names)
    for is_target, role in enumerate(neighborhood.roles):
        for (distance, incoming), shares in role.relation_shares.items():
            direction = "alike" if incoming == is_target else "opposite"
            role_features = {}
            if distance == "0":
                role_features[f"edges/{direction}/0"] = np.log1p(
                    choices.gather_columns(shares, names) * role.degrees[choices.rows]
                )
            if distance == "0" and direction == "alike":
                role_features["edge texts"] = choices.compute_cosines(
                    average_relation_vectors(neighborhood, shares), centered_vectors
                )
            elif direction == "alike":
                role_features[f"edges/alike/{distance}"] = _compute_smoothed_log(choices.gather_columns(shares, names))
            features |= {name: features.get(name, 0) + values for name, values in role_features.items()}
    return features


def embed_relation_names(neighborhood: NeighborhoodFeatures, names: Sequence[str]) -> np.ndarray:
    """Embed `names`, `[names, width]`, centered on the graph's relation names, which often share a prefix."""
    counts = neighborhood.statistics.count_relations(neighborhood.queries[0].hidden.splits)
    top_relations = np.argsort(-counts, kind="stable")[:_MAX_AVERAGED_RELATIONS]
    top_names = [neighborhood.graph.get_relation(relation).name for relation in top_relations]
    return normalize_rows(
        neighborhood.statistics.embed_names(names) - neighborhood.statistics.embed_names(top_names).mean(axis=0)
    )


def average_relation_vectors(neighborhood: NeighborhoodFeatures, shares: csr_array) -> np.ndarray:
    """Return unit vectors, `[queries, width]`, of the relation names averaged by `shares`, `[queries, relations]`."""
    weights, relations = drop_empty_columns(shares)
    return normalize_rows(
        weights
        @ embed_relation_names(neighborhood, [neighborhood.graph.get_relation(relation).name for relation in relations])
    )


def _compute_link_features(neighborhood: NeighborhoodFeatures) -> ChoiceFeatures:
    """Each feature has its value for "yes", and is 0 for "no"."""
    source, target = neighborhood.roles
    features = {
        "bias": np.ones(len(neighborhood.queries)),
        "common neighbours": np.log1p([len(find_common_neighbors(query)) for query in neighborhood.queries]),
        "degrees": np.log1p(source.degrees) + np.log1p(target.degrees),
        "text/0": (normalize_rows(source.subject_vectors) * normalize_rows(target.subject_vectors)).sum(axis=1),
        "text/near": (
            normalize_rows(source.subject_vectors + source.neighbor_vectors)
            * normalize_rows(target.subject_vectors + target.neighbor_vectors)
        ).sum(axis=1),
    }
    for source_steps, target_steps in ((1, 1), (1, 2), (2, 2), (2, 3), (3, 3)):
        overlap = source.rings[source_steps] * target.rings[target_steps]
        overlap += source.rings[target_steps] * target.rings[source_steps]
        features[f"walks/{source_steps + target_steps}"] = np.log1p(overlap.sum(axis=1) / _WALK_SMOOTHING)
    link_types = LinkTypes.from_graph(neighborhood.graph, neighborhood.queries[0].hidden.splits)
    sources, targets = np.array([query.subjects for query in neighborhood.queries]).T
    features["unlinked types"] = 1.0 - link_types.is_linkable(sources, targets)
    return {name: np.stack([np.zeros_like(values), values], axis=1).ravel() for name, values in features.items()}
