"""How copy attention's accuracy depends on the amount and the tasks of pre-training.

    python benchmarks/copy_learning.py GRAPH FIGURE.png

Run it in the directory that holds the data/ of `pretrain/mini`. Each point is one run of that recipe's copy stage. The
score is the percentage of GRAPH's validation questions for which exactly the answer's nodes are selected.
"""

import tempfile
from collections import defaultdict
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import typer
from matplotlib.figure import Figure

from gofa import Gofa, GofaConfig
from gofa.data.source import Source
from gofa.model.copying.plan import CopyGraph
from gofa.model.copying.selection import select_nodes
from gofa.recipes import list_shipped_configs, load_recipe
from gofa.settings import parse_settings
from gofa.tasks.mixture import Mixture
from gofa.tasks.registry import select_tasks
from gofa.training.copy_stage import SAMPLES_PER_STEP, train_copy_attention
from gofa.training.recipe import Recipe

TASK_GROUPS = {
    "completion": {"completion"},
    "structure": {"shortest_path", "common_neighbours"},
    "retrieval": {"retrieve_id", "retrieve_content"},
    "chat": {"chat"},
}
STEP_COUNTS, ABLATION_STEPS, NUM_QUESTIONS = (2, 8, 32, 128), 128, 200


def measure_selection_accuracy(model: Gofa, graphs: list[CopyGraph]) -> float:
    num_right = 0
    selections = select_nodes(model.copy_attention, model.backbone.embeddings.weight, graphs)
    for graph, heads in zip(graphs, selections, strict=True):
        expected = defaultdict(set)
        for head, nodes in graph.alignment.spans:
            expected[head].update(nodes)
        actual = [(head.mode, set(head.nodes)) for head in heads]
        num_right += actual == [(graph.alignment.mode, expected[head]) for head in sorted(expected)]
    return 100 * num_right / len(graphs)


def draw_figure(by_samples: dict[int, dict[str, float]], by_ablation: dict[str, dict[str, float]], path: Path) -> None:
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    curve, bars = figure.subplots(1, 2, sharey=True)
    for index, task in enumerate(next(iter(by_samples.values()))):
        curve.plot(list(by_samples), [scores[task] for scores in by_samples.values()], marker="o", label=task)
        positions = [group + 0.2 * (index - 1.5) for group in range(len(by_ablation))]
        bars.bar(positions, [scores[task] for scores in by_ablation.values()], width=0.2)
    curve.set(xscale="log", xlabel="pre-training samples", ylabel="exact node selection, %", ylim=(0, 103))
    bars.set(xticks=range(len(by_ablation)), xticklabels=list(by_ablation), xlabel="pre-training task left out")
    curve.legend(loc="lower right")
    figure.savefig(path, dpi=90)


def main(graph: str, figure: Path) -> None:
    recipe = load_recipe(Recipe, list_shipped_configs()["pretrain/mini"])
    model = Gofa.create(parse_settings(GofaConfig, recipe.model, "model"), quantize="none")
    model.copy_attention.standardizer.calibrate(model.backbone.embeddings.weight)
    initial_weights, tokenize = (
        deepcopy(model.copy_attention.state_dict()),
        model.sample_tokenizer.tokenize_for_copy_loss,
    )
    scored_tasks = sorted(TASK_GROUPS["structure"] | TASK_GROUPS["retrieval"])
    validation_sets = {
        task: [copy_graph for sample in samples for _, copy_graph in tokenize(sample)]
        for task, samples in Mixture([Source(graph, scored_tasks)]).draw_held_out_samples("val", NUM_QUESTIONS).items()
    }

    def train_and_score(sources: list[Source], num_steps: int, name: str) -> dict[str, float]:
        model.copy_attention.load_state_dict(initial_weights)
        with tempfile.TemporaryDirectory() as directory:
            train_copy_attention(model, replace(recipe, output_dir=directory), Mixture(sources), num_steps)
        scores = {task: measure_selection_accuracy(model, graphs) for task, graphs in validation_sets.items()}
        print(f"{name}: " + ", ".join(f"{task} {score:.0f}" for task, score in scores.items()), flush=True)
        return scores

    by_samples = {
        steps * SAMPLES_PER_STEP: train_and_score(recipe.data, steps, f"{steps * SAMPLES_PER_STEP} samples")
        for steps in STEP_COUNTS
    }
    by_ablation = {"none": by_samples[ABLATION_STEPS * SAMPLES_PER_STEP]}
    for group, tasks in TASK_GROUPS.items():
        sources = [source for source in recipe.data if select_tasks(source)[0].name not in tasks]
        by_ablation[group] = train_and_score(sources, ABLATION_STEPS, f"without {group}")
    draw_figure(by_samples, by_ablation, figure)


if __name__ == "__main__":
    typer.run(main)
