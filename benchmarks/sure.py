"""What `gofa predict --sure` costs in accuracy, and saves: python benchmarks/sure.py MODEL GRAPH [--nodes N]"""

import json
from dataclasses import replace
from typing import Annotated

import numpy as np
import typer

from gofa import Gofa, Graph

LEVELS = (0.0, 0.6, 0.8, 0.9, 1.0)


def main(
    model: str,
    graph: str,
    nodes: Annotated[int, typer.Option(help="A seeded subset of the test nodes.")] = 200,
    equal: Annotated[bool, typer.Option(help="Count the decoder as much as the classifier.")] = False,
) -> None:
    """The decoder runs once per node. A level uses its answer where the classifier's probability is at most that."""
    loaded, loaded_graph = Gofa.from_pretrained(model), Graph.load(graph)
    if equal:
        classifiers = [
            replace(classifier, decoder_weight=0.5, match_weight=0.5) for classifier in loaded.choice_scorer.classifiers
        ]
        loaded.choice_scorer = replace(loaded.choice_scorer, classifiers=classifiers)
    test_nodes = np.random.default_rng(0).permutation(loaded_graph.get_split_nodes("test"))[:nodes]
    truth = np.array(loaded_graph.label_names)[loaded_graph.labels[test_nodes]]
    classifier_rows, ensemble_rows = (
        loaded.predict(loaded_graph, loaded_graph.node_ids(test_nodes), sure=sure) for sure in (0, 1)
    )
    alone, together = (np.array([row["prediction"] for row in rows]) for rows in (classifier_rows, ensemble_rows))
    for level in LEVELS:
        is_decoded = np.array([row["probability"] for row in classifier_rows]) <= level
        answers = np.where(is_decoded, together, alone)
        masks = {"decoded": is_decoded, "right": answers == truth, "changed": answers != together}
        print(
            json.dumps(
                {"sure": level, "nodes": len(test_nodes)} | {key: int(mask.sum()) for key, mask in masks.items()}
            )
        )


if __name__ == "__main__":
    typer.run(main)
