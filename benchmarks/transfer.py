"""Fine-tune on 64 examples of three new tasks for equal time, from a pre-trained model and from scratch.

    python benchmarks/transfer.py gofa-mini data/wn18rr data/expla_graph [--seconds 30]

Only the decoder answers: a classifier or a retriever would be the same for both.
"""

import json
import sys
import time
from pathlib import Path
from statistics import fmean, stdev

import torch
import typer

sys.path.insert(0, str(Path(__file__).parents[1]))

from gofa import Gofa, Sample
from gofa.data.source import Source
from gofa.evaluation.metrics import Z_95
from gofa.evaluation.scorer import ScoringConfig, score_samples
from gofa.model.calibration import calibrate_standardizers
from gofa.tasks.declaration import task
from gofa.tasks.draft import Draft
from gofa.tasks.mixture import Mixture
from gofa.tasks.roots import PairRoots

NUM_EXAMPLES, BATCH_SIZE, LEARNING_RATE = 64, 4, 3e-4


@task(PairRoots, alone=True)
def ask_hidden_link(draft: Draft, count: int) -> None:
    """Whether a link was removed between two nodes."""
    question = "Should node {} and node {} be linked?".format(*(draft.tags[root] for root in draft.roots))
    draft.ask(question, "Yes." if draft.root.truth else "No.", draft.roots, choices=["No.", "Yes."])


def ask_degree(draft: Draft, count: int) -> None:
    """A node's number of neighbours, which only the graph layers can tell."""
    (root,), choices = draft.roots, ["1.", "2.", "3.", "4."]
    if (answer := f"{len(draft.neighbours[root])}.") in choices:
        draft.ask(f"How many neighbours does node {draft.tags[root]} have?", answer, [root], choices=choices)


def ask_edge_target(draft: Draft, count: int) -> None:
    """Write the text at the far end of an edge of a small graph, from the evidence."""
    forward = [edge for edge in draft.edges if sum(other[::2] == edge[::2] for other in draft.edges) == 1]
    if forward:
        source, target, text = draft.shuffled(forward)[0]
        question = f'Complete the triple with one concept: ("{draft.texts[source]}", "{text}", ?)'
        lines = [f"({draft.texts[a]}; {relation}; {draft.texts[b]})" for a, b, relation in draft.edges]
        draft.ask(question, draft.texts[target], [source], label=draft.texts[target], evidence=draft.shuffled(lines))


def tune_and_score(
    model: Gofa, examples: list[Sample], test_samples: list[Sample], seconds: float
) -> tuple[list[bool], int]:
    """Return each test sample's correctness and the step count. The memory cache is filled before the clock starts."""
    calibrate_standardizers(model, examples)
    model.memory(examples)
    weights = model.set_trainable({"graph", "decoder"}).values()
    optimizer, steps, initial = torch.optim.AdamW(weights, LEARNING_RATE, fused=True), 0, time.process_time()
    while (spent := time.process_time() - initial) < seconds:
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * min((steps + 1) / 4, 1.05 - spent / seconds)
        first = steps * BATCH_SIZE % len(examples)
        model.loss(examples[first : first + BATCH_SIZE]).backward()
        torch.nn.utils.clip_grad_norm_(weights, 0.5)
        optimizer.step()
        optimizer.zero_grad()
        steps += 1
    predictions = score_samples(model, test_samples, ScoringConfig(max_new_tokens=12))
    return [bool(prediction.correct) for (prediction,) in predictions], steps


def main(initial: str, network: str, arguments: str, seconds: float = 30, num_scored: int = 80) -> None:
    sources = [
        Source(network, ask_hidden_link, hops=1, nodes_per_hop=6),
        Source(network, ask_degree, hops=1),
        Source(arguments, ask_edge_target),
    ]
    for source in sources:
        mixture = Mixture([source])
        examples = [*map(mixture.get_sample, range(NUM_EXAMPLES))]
        (test_samples,) = mixture.draw_held_out_samples("test", num_scored).values()
        pretrained = Gofa.from_pretrained(initial)
        fresh = Gofa.create(pretrained.config, quantize=pretrained.backbone.quantization)
        (pretrained_correct, pretrained_steps), (scratch_correct, scratch_steps) = (
            tune_and_score(m, examples, test_samples, seconds) for m in (pretrained, fresh)
        )
        differences = [a - b for a, b in zip(pretrained_correct, scratch_correct, strict=True)]
        metrics = {
            "task": source.task.__name__,
            "pretrained": fmean(pretrained_correct),
            "from_scratch": fmean(scratch_correct),
        }
        metrics |= {
            "margin_95": Z_95 * stdev(differences) / len(differences) ** 0.5,
            "steps": [pretrained_steps, scratch_steps],
        }
        print(json.dumps(metrics), flush=True)


if __name__ == "__main__":
    typer.run(main)
