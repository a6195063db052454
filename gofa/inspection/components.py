"""The model as it really answers, and each component's share: what its score loses without that component."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from gofa.api.gofa import Gofa
from gofa.data.graph_sample import GraphSample
from gofa.data.sample import Sample
from gofa.evaluation.baselines.backbone import build_baseline_inputs
from gofa.evaluation.comparison import compute_paired_difference
from gofa.evaluation.metrics import Prediction
from gofa.evaluation.recipe_keys import NO_COPY, NO_EVIDENCE, NO_GRAPH_LAYERS
from gofa.evaluation.scorer import ScoringConfig, score_samples
from gofa.evaluation.sets import CHUNK_SIZE
from gofa.inference.prediction import Method, runs_decoder, select_method
from gofa.inspection.ablations import Metrics, summarize_answers
from gofa.progress import show_progress

GRAPH, EVIDENCE, GRAPH_LAYERS, COPY_ATTENTION, CLASSIFIER = (
    "graph", "evidence", "graph layers", "copy attention", "classifier"
)  # fmt: skip
# The baseline of `gofa eval` that removes each component.
_BASELINES = {
    GRAPH: "gofa-sn",
    EVIDENCE: NO_EVIDENCE,
    GRAPH_LAYERS: NO_GRAPH_LAYERS,
    COPY_ATTENTION: NO_COPY,
    CLASSIFIER: "decoder",
}


def find_components(model: Gofa, samples: Sequence[GraphSample], scoring: ScoringConfig) -> dict[str, bool]:
    """Return each of the model's components, and whether any answer to `samples` depends on it."""
    targets = [sample.targets[0] for sample in samples]
    is_decoded = [runs_decoder(model, target, scoring) for target in targets]
    components = {
        GRAPH: True,
        EVIDENCE: scoring.method != Method.DECODER
        and any(
            target.candidates or (decodes and (target.evidence or target.reads_text))
            for target, decodes in zip(targets, is_decoded, strict=True)
        ),
    }
    if len(model.graph_layers):
        components[GRAPH_LAYERS] = any(is_decoded)
    if model.config.has_copy_attention:
        components[COPY_ATTENTION] = any(is_decoded)
    if model.choice_scorer:
        components[CLASSIFIER] = any(select_method(model, target, scoring) is Method.CLASSIFIER for target in targets)
    return components


def predict_without(
    model: Gofa, samples: Sequence[GraphSample], scoring: ScoringConfig, component: str | None
) -> list[Prediction]:
    """Return a prediction for each sample, made without `component`, or by the whole model for None."""
    inputs: Sequence[Sample] = samples
    if component == CLASSIFIER:
        scoring = replace(scoring, use_classifier=False)
    elif component == COPY_ATTENTION:
        inputs = [replace(sample, blocks_copying=True) for sample in samples]
    elif component:
        _, inputs, _ = build_baseline_inputs(_BASELINES[component], model, samples)
    predictions = []
    with show_progress(f"Answering without the {component}" if component else "Answering", len(samples)) as meter:
        for start in range(0, len(samples), CHUNK_SIZE):
            chunk = slice(start, start + CHUNK_SIZE)
            predictions += [first for first, *_ in score_samples(model, samples[chunk], scoring, inputs[chunk])]
            meter.update(len(samples[chunk]))
    return predictions


def summarize_components(
    predictions: Sequence[Prediction], components: dict[str, bool], ablated: dict[str, list[Prediction]]
) -> Metrics:
    """`ablated` has the predictions without each component in use. A `gain` is eval's paired difference."""
    rows = []
    for component, is_used in components.items():
        row: Metrics = {"component": component, "baseline": _BASELINES[component], "is_used": is_used}
        if is_used:
            gain = compute_paired_difference(dict(enumerate(predictions)), dict(enumerate(ablated[component])))
            row |= {"without": summarize_answers(ablated[component]), "gain": gain}
        rows.append(row)
    methods = Counter(prediction.method for prediction in predictions)
    return {"score": summarize_answers(predictions), "methods": dict(methods.most_common()), "components": rows}
