"""Fit the classifiers' general weights, which a new model starts with, and write them into the package.

    python scripts/fit_general_weights.py DATA

DATA holds the prepared graphs of docs/results.md. cora_cane and fb15k237 are the zero-shot sets, and must stay out.
"""

import json
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gofa import Graph
from gofa.classifiers.choice_features import LABEL_FEATURE_PREFIX, compute_choice_features
from gofa.classifiers.choice_scorer import GENERAL_WEIGHTS_PATH, UNLABELED_NODE
from gofa.classifiers.neighborhood_features import NeighborhoodFeatures
from gofa.classifiers.queries import LINK, NODE, QUESTION, RELATION
from gofa.classifiers.score_weights import fit_score_weights
from gofa.classifiers.task_classifier import ChoiceExamples
from gofa.data.source import Source
from gofa.embeddings.encoders import get_sentence_encoder
from gofa.tasks.classifier_examples import collect_choice_examples
from gofa.tasks.registry import open_source_graphs
from gofa.tasks.sampler import Sampler

NUM_EXAMPLES = 1000
# Strong regularization, since the weights must transfer to other graphs.
PENALTY = 10.0
# The names of WordNet's and UMLS's relations say little about their ends, unlike most. So they can't teach these two,
# which cost 1.5 points on them.
FIXED_WEIGHTS = {RELATION: {"text/0": 3.0, "edge texts": 1.0}}
FIXED_WEIGHTS[LINK] = {"unlinked types": -10.0}  # these graphs have one node type


def collect_examples(graph: Graph, task: str, split: str = "train", **settings: Any) -> ChoiceExamples:
    (source,) = open_source_graphs([Source(graph, task, **settings)])
    return collect_choice_examples(Sampler(source, split, "", hide_links=task != NODE), limit=NUM_EXAMPLES)


def relabel_graph(graph: Graph, names: Sequence[str], num_known: int) -> Graph:
    """With other names for the labels, and fewer of them known. The other training nodes become `val`."""
    nodes = range(graph.num_nodes)
    ids, splits = graph.node_ids(nodes), np.full(graph.num_nodes, "test", object)
    splits[graph.get_split_nodes("train")], splits[graph.get_split_nodes("train")[:num_known]] = "val", "train"
    rows = zip(ids, graph.node_texts(nodes), graph.labels, splits, strict=True)
    return Graph.from_records(
        [{"id": i, "text": text, "label": names[n], "split": split} for i, text, n, split in rows],
        [
            {"source": ids[one], "target": ids[other]}
            for one, other in zip(graph.edge_sources, graph.edge_targets, strict=True)
        ],
    )


def fit_weights(kind: str, sets: Sequence[ChoiceExamples], without: str | None = None, signed: bool = True) -> dict:
    batches = [NeighborhoodFeatures(get_sentence_encoder(), examples.queries) for examples in sets]
    features = [compute_choice_features(batch, [LABEL_FEATURE_PREFIX]) for batch in batches]
    names = [name for name in features[0] if not (without and name.startswith(without))]
    scores = np.concatenate([np.stack([examples[name] for name in names], axis=1) for examples in features])
    sizes = np.array([len(query.choices) for examples in sets for query in examples.queries])
    answers = np.concatenate([examples.answers for examples in sets])
    prior = np.array([FIXED_WEIGHTS.get(kind, {}).get(name, 0.0) for name in names])
    weights = fit_score_weights(scores, sizes, answers, prior, np.where(prior != 0, 1e6, PENALTY), signed)
    return {"kind": kind, "weights": dict(zip(names, weights.round(2).tolist(), strict=True))}


def main(data: Path) -> None:
    papers, short_papers, words, terms = (
        Graph.load(data / name) for name in ("citeseer", "citeseer_two_words", "wn18rr", "umls")
    )
    nodes = [collect_examples(papers, NODE), collect_examples(short_papers, NODE)]
    # Users' labels are often numbers, which match no text.
    numbered = collect_examples(relabel_graph(short_papers, "012345", NUM_EXAMPLES), NODE)
    scarce = collect_examples(relabel_graph(short_papers, papers.label_names, 120), NODE, "val")
    free = [
        examples._replace(queries=[replace(query, kind=QUESTION) for query in examples.queries]) for examples in nodes
    ]
    general = {
        NODE: fit_weights(NODE, [*nodes, numbered, scarce], signed=False),
        UNLABELED_NODE: fit_weights(NODE, nodes, without=LABEL_FEATURE_PREFIX),
        RELATION: fit_weights(
            RELATION, [collect_examples(words, RELATION), collect_examples(terms, RELATION, ways=10)]
        ),
        LINK: fit_weights(LINK, [collect_examples(graph, LINK) for graph in (papers, short_papers)])
        | {"num_embedded": 9},
        # A free question may ask anything, and only the decoder reads it.
        QUESTION: fit_weights(QUESTION, free[:1]) | {"decoder_weight": 1.0},
    }
    GENERAL_WEIGHTS_PATH.write_text(json.dumps(general, indent=2) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
