"""Scores the network on ablated subgraphs, and groups predictions by ablation, degree and class."""

import math
import random
import sys
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean, stdev
from typing import Any

from scipy.special import stdtrit

from gofa.api.gofa import Gofa
from gofa.data.graph_sample import GraphSample
from gofa.errors import GofaError
from gofa.evaluation.metrics import Prediction, summarize_predictions
from gofa.evaluation.scorer import ScoringConfig, score_samples
from gofa.evaluation.sets import CHUNK_SIZE
from gofa.graphs import SPLITS, Hidden
from gofa.inspection import variants
from gofa.progress import show_progress
from gofa.tasks.sampler import Sampler

SHUFFLED, RANDOM_NEIGHBORS = "edges shuffled", "random neighbours"
Metrics = dict[str, Any]
VariantPredictions = dict[int | str, list[Prediction]]
Conditions = Mapping[str, Sequence[Prediction]]  # the keys are "with_graph" and "alone"


def get_receptive_hops(model: Gofa, sample: GraphSample) -> int:
    """Return the number of hops that the model reads. The step to a prompt node takes one graph layer."""
    if model.config.encoder == "hierarchy":
        return len(model.config.fan_outs)
    return len(model.graph_layers) - (sample.targets[0].node >= len(sample.node_ids))


def restrict_to_receptive_field(model: Gofa, sample: GraphSample) -> GraphSample:
    return variants.restrict_to_hops(sample, max(1, get_receptive_hops(model, sample)))


def predict_variants(
    model: Gofa, samples: Sequence[GraphSample], scoring: ScoringConfig, seed: int
) -> VariantPredictions:
    """Return predictions by hop count (the largest is the whole sample) and for each applicable control."""
    rng, receptive_samples = random.Random(seed), [restrict_to_receptive_field(model, sample) for sample in samples]
    max_hops = max(
        (max(1, *variants.compute_hop_distances(s).values()) for s in receptive_samples if variants.get_graph_edges(s)),
        default=0,
    )
    samples_by_variant: dict[int | str, Sequence[GraphSample]] = {
        hops: [variants.restrict_to_hops(sample, hops) for sample in samples] for hops in range(max_hops)
    }
    samples_by_variant[max_hops] = samples
    if max_hops:
        samples_by_variant[SHUFFLED] = [variants.shuffle_edges(sample, rng) for sample in receptive_samples]
    random_nodes = variants.collect_random_nodes(receptive_samples)
    randomized = [
        changed for sample in receptive_samples if (changed := variants.replace_neighbors(sample, random_nodes, rng))
    ]
    passes = [samples_by_variant]
    if random_nodes and len(randomized) == len(samples):
        # Runs last, when the states of the texts taken from other samples are cached.
        passes.append({RANDOM_NEIGHBORS: randomized})
    results: VariantPredictions = {}
    with show_progress("Scoring the network by hops", len(samples) * sum(map(len, passes)), "questions") as meter:
        for variant_samples in passes:
            for start in range(0, len(samples), CHUNK_SIZE):
                chunks = {name: changed[start : start + CHUNK_SIZE] for name, changed in variant_samples.items()}
                for name, predictions in _predict_distinct(model, chunks, scoring).items():
                    results.setdefault(name, []).extend(predictions)
                    meter.update(len(predictions))
    return results


def _predict_distinct(
    model: Gofa, chunks: Mapping[int | str, Sequence[GraphSample]], scoring: ScoringConfig
) -> VariantPredictions:
    """Score each distinct sample once, since an ablation may leave a sample unchanged."""
    keys = {name: [(row, frozenset(s.edges)) for row, s in enumerate(chunk)] for name, chunk in chunks.items()}
    distinct = {key: sample for name in chunks for key, sample in zip(keys[name], chunks[name], strict=True)}
    predictions = dict(zip(distinct, score_samples(model, list(distinct.values()), scoring), strict=True))
    return {name: [predictions[key][0] for key in keys[name]] for name in chunks}


def get_full_graph_predictions(results: VariantPredictions) -> list[Prediction]:
    return results[max(name for name in results if isinstance(name, int))]


def compute_answer_loss(prediction: Prediction) -> float:
    """In nats: of the true choice among those offered, or else the mean over the true answer's tokens."""
    if prediction.is_choice and prediction.probabilities:
        return -math.log(max(prediction.probabilities[prediction.truth], sys.float_info.min))
    loss = (prediction.nll or 0.0) + (prediction.eos_nll or 0.0)
    if not math.isfinite(loss):
        raise GofaError("the model's losses are not numbers: its weights are damaged, or its dtype overflows")
    return loss / max(1, prediction.num_tokens + (prediction.eos_nll is not None))


def summarize_answers(predictions: Sequence[Prediction]) -> Metrics:
    """Return eval's metrics, and `answer_loss` if all predictions have one. A retrieved answer has none."""
    metrics = {"questions": len(predictions), **summarize_predictions(predictions)}
    if all(prediction.is_choice or prediction.nll is not None for prediction in predictions):
        metrics["answer_loss"] = fmean(map(compute_answer_loss, predictions))
    return metrics


def compute_paired_change(values: Sequence[float], references: Sequence[float]) -> Metrics | None:
    """The mean difference with Student's 95% interval, which needs two pairs."""
    changes = [value - reference for value, reference in zip(values, references, strict=True)]
    if len(changes) < 2:
        return None
    mean, radius = fmean(changes), float(stdtrit(len(changes) - 1, 0.975)) * stdev(changes) / math.sqrt(len(changes))
    return {"mean": mean, "low": mean - radius, "high": mean + radius}


def summarize_by_variant(results: VariantPredictions) -> list[Metrics]:
    reference = get_full_graph_predictions(results)
    losses = [*map(compute_answer_loss, reference)]
    return [
        {
            "variant": name if isinstance(name, str) else f"{name} hop{'s' * (name != 1)}",
            "hops": name if isinstance(name, int) else None,
            "is_whole": predictions is reference,
            **summarize_answers(predictions),
            "loss_change": None
            if predictions is reference
            else compute_paired_change([*map(compute_answer_loss, predictions)], losses),
        }
        for name, predictions in results.items()
    ]


def _summarize_by_group(groups: Sequence[Any], conditions: Conditions) -> list[tuple[Any, Metrics]]:
    rows = defaultdict(list)
    for row, group in enumerate(groups):
        rows[group].append(row)
    return [
        (
            group,
            {
                condition: summarize_answers([predictions[row] for row in rows[group]])
                for condition, predictions in conditions.items()
            },
        )
        for group in sorted(rows)
    ]


def summarize_by_degree(sampler: Sampler, samples: Sequence[GraphSample], conditions: Conditions) -> list[Metrics]:
    """In bins of 0, 1, 2-3, 4-7 and so on, by the lowest degree among a question's nodes, without held-out links."""
    graph, hidden = sampler.graph, Hidden(SPLITS[1:] if sampler.hide_links else ())
    degrees = [
        min(
            (graph.get_degree(node, hidden) for node in graph.node_indices(variants.get_subject_ids(sample))), default=0
        )
        for sample in samples
    ]
    return [
        {"lowest": 2**bits // 2, "highest": 2**bits - 1, **metrics}
        for bits, metrics in _summarize_by_group([degree.bit_length() for degree in degrees], conditions)
    ]


def summarize_by_class(conditions: Conditions) -> Metrics | None:
    """`confusion` lists the cells that are not 0. None unless the questions have choices."""
    predictions = conditions["with_graph"]
    if not all(prediction.is_choice for prediction in predictions):
        return None
    cells = Counter((prediction.truth, prediction.predicted) for prediction in predictions)
    return {
        "results": [
            {"class": name, **metrics}
            for name, metrics in _summarize_by_group([p.truth for p in predictions], conditions)
        ],
        "confusion": [{"truth": t, "predicted": p, "count": count} for (t, p), count in cells.most_common()],
    }
