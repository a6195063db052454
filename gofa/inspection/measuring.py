"""Computes all metrics of a report, as JSON-serializable data."""

from dataclasses import replace

from gofa.api.gofa import Gofa
from gofa.data.graph_sample import remove_evidence
from gofa.errors import GofaError
from gofa.evaluation.scorer import ScoringConfig
from gofa.inspection import ablations, components, compression, influence, layers, variants
from gofa.inspection.ablations import Metrics
from gofa.inspection.questions import InspectionSet
from gofa.progress import show_progress


def measure(model: Gofa, questions: InspectionSet) -> Metrics:
    """Return the metrics that `write_report` draws. Raises `GofaError` if the recipe does not fit `model`."""
    questions = questions.adapt_to_model(model.record, model.retriever)
    recipe, evaluation_set, samples = questions.recipe, questions.evaluation_set, questions.samples
    sampler, config = evaluation_set.sampler, model.config
    if recipe.max_length not in (None, config.max_length):
        raise GofaError(f"the recipe needs the model to be loaded with max_length={recipe.max_length}")
    options = {"choices": recipe.scoring, "max_new_tokens": recipe.max_new_tokens, "method": recipe.method}
    is_paper = sampler.source.protocol == "paper"
    scoring = ScoringConfig.from_options(model, recipe.query_model, paper_parsing=is_paper, **options)
    predictions = components.predict_without(model, samples, scoring, None)
    usage = components.find_components(model, samples, scoring)
    ablated = {name: components.predict_without(model, samples, scoring, name) for name in usage if usage[name]}
    conditions = {"with_graph": predictions, "alone": ablated[components.GRAPH]}
    # Generating the answers that the retriever gives would take most of the report's time, so they get only a loss.
    is_retrieved = any(sample.targets[0].candidates for sample in samples)
    network_scoring = replace(scoring, use_classifier=False, mark_open_answers=not is_retrieved)
    network_results = ablations.predict_variants(model, [*map(remove_evidence, samples)], network_scoring, recipe.seed)
    requested_samples = [(sample, f"from the {split} split") for sample, split in questions.requested_samples]
    ids = list(dict.fromkeys(name for sample in samples for name in variants.get_subject_ids(sample)))
    texts = sampler.graph.node_texts(sampler.graph.node_indices(ids))
    with show_progress("Measuring the layers, the neighbors' effects and the compression"):
        model_metrics = {
            "gates": layers.get_gates(model),
            "similarity": layers.compute_similarities(model, samples),
            "samples": [
                {"reason": reason, **influence.explain_sample(model, sample, scoring)}
                for sample, reason in requested_samples or influence.select_examples(samples, conditions)
            ],
            "compression": compression.compute_losses_by_length(model, texts, recipe.seed),
        }
    return {
        "model": {
            **{key: getattr(config, key) for key in ("backbone", "encoder", "num_memory_tokens", "max_length")},
            "stage": model.stage,
            "dtype": str(model.backbone.dtype).removeprefix("torch."),
            "fingerprint": model.fingerprint,
            "reach": max(ablations.get_receptive_hops(model, sample) for sample in samples),
        },
        "data": {
            "name": evaluation_set.name,
            "task": evaluation_set.task,
            "nodes": sampler.graph.num_nodes,
            "edges": sampler.graph.num_edges,
            "samples": len(evaluation_set.numbers),
            "available": len(sampler.roots),
            "skipped": evaluation_set.num_skipped,
            "seed": recipe.seed,
            "notes": sampler.graph.notes,
            "protocol": evaluation_set.protocol,
            "settings": evaluation_set.settings,
            "leak": evaluation_set.leak,
        },
        **components.summarize_components(predictions, usage, ablated),
        "structure": ablations.summarize_by_variant(network_results),
        "degrees": ablations.summarize_by_degree(sampler, samples, conditions),
        "classes": ablations.summarize_by_class(conditions),
        **model_metrics,
    }
