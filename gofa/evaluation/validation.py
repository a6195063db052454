"""The metrics that training reports on held-out samples."""

from collections.abc import Mapping, Sequence

from accelerate import PartialState
from accelerate.utils import gather_object

from gofa.data import formats
from gofa.data.sample import Sample
from gofa.evaluation.metrics import Prediction, summarize_predictions
from gofa.evaluation.scorer import ScoringConfig, rescore_prediction, score_samples
from gofa.inference.trained_model import TrainedModel

_REPORTED = ("loss", "perplexity", "rmse", "rmse_of_mean", "unparsed", "accuracy", "decoder_accuracy", "f1", "micro_f1")
_ANSWER_PREFIXES = ["The shortest path distance is inf.", formats.NO_NEIGHBOURS_ANSWER.partition(" between")[0]]


def validate(model: TrainedModel, sets: Mapping[str, Sequence[Sample]]) -> dict[str, float]:
    """Return `"<set>/<metric>"` values. Call on every rank; all get the same result."""
    return summarize_validation(predict_validation_sets(model, sets))


def predict_validation_sets(model: TrainedModel, sets: Mapping[str, Sequence[Sample]]) -> dict[str, list[Prediction]]:
    """Return one prediction for each target. Call on every rank: each scores a shard, and all get the whole."""
    state = PartialState()
    max_new_tokens = max(model.count_tokens(_ANSWER_PREFIXES)) + 1
    scoring = ScoringConfig(max_new_tokens=max_new_tokens, mark_open_answers=False, always_decode=True)
    predictions = {}
    for name, samples in sets.items():
        start, stop = (len(samples) * (state.process_index + end) // state.num_processes for end in (0, 1))
        shard = score_samples(model, samples[start:stop], scoring)
        predictions[name] = gather_object([prediction for of_sample in shard for prediction in of_sample])
    return predictions


def summarize_validation(sets: Mapping[str, Sequence[Prediction]]) -> dict[str, float]:
    """Return `"<set>/<metric>"` values. Where a classifier answers, `decoder_accuracy` is the decoder's alone."""
    metrics: dict[str, float] = {}
    for name, predictions in sets.items():
        summary = summarize_predictions(predictions)
        if any(prediction.routes for prediction in predictions):
            by_decoder = [rescore_prediction(p, p.routes["decoder"]) if p.routes else p for p in predictions]
            summary["decoder_accuracy"] = summarize_predictions(by_decoder)["accuracy"]
        metrics |= {f"{name}/{metric}": float(summary[metric]) for metric in _REPORTED if metric in summary}
    return metrics
