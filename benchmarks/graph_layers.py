"""Do trained graph layers improve on the classifier, and does a sentence vector in the memory slots help them?

    python benchmarks/graph_layers.py data/citeseer [--passes 2]

A linear head on the prompt node's memory stands in for the decoder, which would take five times as long. All scores
are on the validation nodes. The ensemble weights are fitted on one half of those and scored on the other, in turn.
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch
import typer
from scipy.special import log_softmax
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

sys.path.insert(0, str(Path(__file__).parents[1]))

from gofa import Gofa, GofaConfig, Graph, Sample
from gofa.classifiers.score_weights import fit_score_weights
from gofa.data.source import Source
from gofa.embeddings.vectors import GraphVectors
from gofa.model.batching.plans import Batch
from gofa.model.calibration import calibrate_standardizers
from gofa.tasks.mixture import Mixture
from gofa.training.classifier_stage import fit_classifiers

BACKBONE, BATCH_SIZE, LEARNING_RATE, VECTOR_WEIGHT = "HuggingFaceTB/SmolLM2-135M-Instruct", 16, 3e-4, 0.5


class Probe:
    def __init__(self, model: Gofa, graph: Graph, with_vectors: bool) -> None:
        self.model, self.graph, self.with_vectors = model, graph, with_vectors
        vectors = torch.tensor(
            GraphVectors.from_graph(graph, model.choice_scorer.encoder).embed_nodes(np.arange(graph.num_nodes))
        )
        rotation = torch.nn.init.orthogonal_(torch.empty(vectors.shape[1], model.backbone.width))
        self.vectors = normalize(vectors - vectors.mean(0)) @ rotation
        self.head = torch.nn.Linear(model.backbone.width, len(graph.label_names))
        torch.nn.init.zeros_(self.head.weight)

    def compute_logits(self, samples: list[Sample]) -> Tensor:
        model, batch = self.model, Batch.from_samples([self.model.tokenize(sample, "nothing") for sample in samples])
        texts = model.sample_tokenizer.encode_truncated(
            text for sample in samples for text in sample.nodes[: len(sample.node_ids)]
        )
        nodes = self.graph.node_indices([node_id for sample in samples for node_id in sample.node_ids])
        by_text, blank = dict(zip(texts, self.vectors[nodes], strict=True)), torch.zeros(model.backbone.width)
        added = torch.stack([by_text.get(text, blank) for text in batch.graph.nodes])[:, None] * self.with_vectors
        model.graph_layers[0].add_subject_marks = lambda memory, _: (
            memory + VECTOR_WEIGHT * memory.norm(dim=-1, keepdim=True) * added
        )
        return self.head(model.direct_readout.standardizer(model.encode(batch)[batch.target_rows, -1]))


def get_answer_indices(samples: list[Sample]) -> np.ndarray:
    return np.array([target.choices.index(target.answer) for (target,) in (sample.targets for sample in samples)])


def cross_fit_ensemble(probe: np.ndarray, classifier_scores: np.ndarray, answers: np.ndarray) -> np.ndarray:
    both, scores = np.stack((probe, classifier_scores), -1), np.empty_like(classifier_scores)
    for half in (0, 1):
        known = both[1 - half :: 2]
        sizes, prior = np.full(len(known), classifier_scores.shape[1]), np.array([0.0, 1.0])
        scores[half::2] = both[half::2] @ fit_score_weights(
            known.reshape(-1, 2), sizes, answers[1 - half :: 2], prior, 0.1
        )
    return scores


def main(graph_directory: str, passes: int = 2) -> None:
    graph = Graph.load(graph_directory)
    mixture = Mixture([Source(graph, "node", hops=2, instruction=False)])
    (validation_samples,) = mixture.draw_held_out_samples("val", None).values()
    model, answers = Gofa.create(GofaConfig(BACKBONE, max_length=64)), get_answer_indices(validation_samples)
    fit_classifiers(model, mixture)
    classifier_scores = log_softmax(
        np.stack(model.choice_scorer.score_choices([sample.targets[0].query for sample in validation_samples])), 1
    )
    calibrate_standardizers(model, [*map(mixture.get_sample, range(32))])
    weights = model.set_trainable({"graph"})
    initial = {name: weight.detach().clone() for name, weight in weights.items()}
    num_steps = passes * len(mixture.samplers[0].roots) // BATCH_SIZE
    for with_vectors in (False, True):
        torch.manual_seed(0)
        for name, weight in weights.items():
            weight.data.copy_(initial[name])
        probe = Probe(model, graph, with_vectors)
        trained = [*weights.values(), *probe.head.parameters()]
        optimizer = torch.optim.AdamW(trained, LEARNING_RATE, weight_decay=0.1, fused=True)
        for step in range(num_steps):
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * min((step + 1) / 10, 1 - step / num_steps)
            samples = [mixture.get_sample(step * BATCH_SIZE + index) for index in range(BATCH_SIZE)]
            cross_entropy(probe.compute_logits(samples), torch.tensor(get_answer_indices(samples))).backward()
            torch.nn.utils.clip_grad_norm_(trained, 0.5)
            optimizer.step()
            optimizer.zero_grad()
        with torch.no_grad():
            chunks = (
                validation_samples[start : start + BATCH_SIZE]
                for start in range(0, len(validation_samples), BATCH_SIZE)
            )
            alone = torch.cat([probe.compute_logits(chunk) for chunk in chunks]).log_softmax(1).numpy()
        routes = {
            "graph_layers": alone,
            "match": classifier_scores,
            "both": cross_fit_ensemble(alone, classifier_scores, answers),
        }
        accuracies = {name: float((scores.argmax(1) == answers).mean()) for name, scores in routes.items()}
        print(json.dumps({"with_vectors": with_vectors, "nodes": len(answers), **accuracies}), flush=True)


if __name__ == "__main__":
    typer.run(main)
