"""Leave-one-out attribution: each question is scored again without each node."""

import math
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from gofa.api.gofa import Gofa
from gofa.data.formats import NODE_PREFIX
from gofa.data.graph_sample import GraphSample
from gofa.data.node_ids import replace_tags
from gofa.evaluation.metrics import Prediction
from gofa.evaluation.scorer import ScoringConfig, score_samples
from gofa.inference.prediction import Method, select_method
from gofa.inspection import variants
from gofa.inspection.ablations import Conditions, Metrics, compute_answer_loss, get_receptive_hops
from gofa.model.batching.trees import sample_tree

MAX_DRAWN_NODES = 40
MAX_SHOWN_CHARACTERS = 2000
_MAX_FIXED_SUBJECTS = 2


class _Outcome(NamedTuple):
    """The answer to one ablation. `support` and `probability` refer to the answer on the unchanged sample."""

    answer: str
    support: float
    probability: float | None = None


def select_examples(samples: Sequence[GraphSample], conditions: Conditions) -> list[tuple[GraphSample, str]]:
    """Return the questions whose score gains most and least from the graph, and the median one, each with a reason."""
    pairs = zip(conditions["with_graph"], conditions["alone"], strict=True)
    gains = [_score_prediction(with_graph) - _score_prediction(alone) for with_graph, alone in pairs]
    linked = [row for row, sample in enumerate(samples) if variants.get_graph_edges(sample)]
    rows = sorted(linked or range(len(samples)), key=gains.__getitem__)
    reasons = {
        rows[-1]: "the graph helps most" if gains[rows[-1]] > 0 else "the graph hurts least",
        rows[0]: "the graph hurts most" if gains[rows[0]] < 0 else "the graph helps least",
        rows[len(rows) // 2]: "a typical question",
    }
    return [(samples[row], reasons[row]) for row in sorted(reasons, key=gains.__getitem__, reverse=True)]


def _score_prediction(prediction: Prediction) -> float:
    if prediction.error is not None:
        return -abs(prediction.error)
    if prediction.correct is not None and not prediction.is_choice:
        return float(prediction.correct)
    return math.exp(-compute_answer_loss(prediction))


def explain_sample(model: Gofa, sample: GraphSample, scoring: ScoringConfig) -> Metrics:
    """Return the model's answer, and the sample's nodes by decreasing `effect`: the nats that it loses without each.

    `effect` is None outside the receptive field, for the one or two nodes that the question is about, and for an answer
    that is neither chosen nor generated. `attention` is the node's probability under copy attention.
    """
    target, subjects, hops = sample.targets[0], variants.get_subjects(sample), variants.compute_hop_distances(sample)
    method = select_method(model, target, scoring)
    receptive_nodes = _find_receptive_nodes(model, sample) if method is Method.DECODER else {*hops}
    nodes = sorted(hops, key=lambda node: node not in receptive_nodes)[:MAX_DRAWN_NODES]
    is_about_group = len(subjects) > _MAX_FIXED_SUBJECTS or len(subjects) == len(sample.node_ids) > 1
    fixed = [] if is_about_group else subjects
    has_effects = bool(target.choices) or method is Method.DECODER
    removed = [node for node in nodes if has_effects and node in receptive_nodes and node not in fixed]
    score_variants = _score_choices if target.choices else _score_generation if has_effects else _score_directly
    samples = [sample, *(variants.remove_node(sample, node) for node in removed)]
    prediction, (original, *others) = score_variants(model, samples, scoring)
    outcomes = dict(zip(removed, others, strict=True))
    effects = {node: original.support - outcome.support for node, outcome in outcomes.items()}
    attention = model.find_attended_nodes([sample])[0][0] if method is Method.DECODER else {}
    nodes.sort(key=lambda node: (node not in fixed, node not in receptive_nodes, -abs(effects.get(node, 0))))
    changed_answers = {node: outcome.answer for node, outcome in outcomes.items() if outcome.answer != original.answer}
    return {
        "name": sample.name,
        "about": variants.get_subject_ids(sample),
        "question": _format_text(sample, target.prompt),
        "truth": _format_text(sample, prediction.truth),
        "answer": original.answer,
        "method": method.value,
        "evidence": [*model.sample_tokenizer.select_evidence(target.evidence)],
        "correct": prediction.correct,
        "probability": original.probability,
        "nodes": [
            {
                "id": sample.node_ids[node],
                "text": _format_text(sample, sample.nodes[node].removeprefix(NODE_PREFIX.format(sample.tags[node]))),
                "hops": hops[node],
                "is_read": node in receptive_nodes,
                "is_subject": node in fixed,
                "is_answer": sample.node_ids[node] in (prediction.ids or ()),
                "attention": attention.get(node),
                "effect": effects.get(node),
                "probability_without": outcomes[node].probability if node in outcomes else None,
                "answer_without": changed_answers.get(node),
            }
            for node in nodes
        ],
        "edges": [
            {"source": sample.node_ids[source], "target": sample.node_ids[end], "text": _format_text(sample, text)}
            for source, end, text in variants.get_graph_edges(variants.restrict_to_nodes(sample, nodes))
        ],
        "nodes_left_out": len(sample.node_ids) - len(nodes),
    }


def _score_directly(
    model: Gofa, samples: Sequence[GraphSample], scoring: ScoringConfig
) -> tuple[Prediction, list[_Outcome]]:
    """For an answer of the retriever, a query or a regressor."""
    ((prediction,),) = score_samples(model, samples, scoring)
    return prediction, [_Outcome(prediction.predicted or "", 0.0)]


def _score_choices(
    model: Gofa, samples: Sequence[GraphSample], scoring: ScoringConfig
) -> tuple[Prediction, list[_Outcome]]:
    """The support of a choice is its log-odds, which still move when its probability is all but 1."""
    predictions, outcomes = [targets[0] for targets in score_samples(model, samples, scoring)], []
    for prediction in predictions:
        others = dict(prediction.probabilities or {})
        original = others.pop(predictions[0].predicted or "")
        log_odds = math.log(original + sys.float_info.min) - math.log(sum(others.values()) + sys.float_info.min)
        outcomes.append(_Outcome(prediction.predicted or "", log_odds, original))
    return predictions[0], outcomes


def _score_generation(
    model: Gofa, samples: Sequence[GraphSample], scoring: ScoringConfig
) -> tuple[Prediction, list[_Outcome]]:
    """The support of an open answer is its log-likelihood."""
    sample = samples[0]
    ((answer_text,),) = model.active_decoder.generate([sample], scoring.max_new_tokens)
    losses = model.active_decoder.token_losses(
        [replace(variant, targets=[replace(sample.targets[0], answer=answer_text)]) for variant in samples]
    )
    outcomes = [_Outcome(_format_text(sample, answer_text), -float(loss.token_nll.sum())) for (loss,) in losses]
    return score_samples(model, [sample], scoring)[0][0], outcomes


def _find_receptive_nodes(model: Gofa, sample: GraphSample) -> set[int]:
    """Return the nodes with a directed path to the target within the receptive field, or in the hierarchy's tree."""
    receptive_nodes = set(variants.get_subjects(sample))
    if model.config.encoder == "hierarchy":
        tree = sample_tree(sample, sample.targets[0], model.config.fan_outs)
        return receptive_nodes | {child for children in tree.values() for child, _ in children}
    for _ in range(get_receptive_hops(model, sample)):
        receptive_nodes |= {source for source, end, _ in sample.edges if end in receptive_nodes}
    return receptive_nodes


def _format_text(sample: GraphSample, text: str) -> str:
    text = replace_tags(text, dict(zip(sample.tags, sample.node_ids, strict=True)))
    return text if len(text) <= MAX_SHOWN_CHARACTERS else f"{text[:MAX_SHOWN_CHARACTERS]}…"
