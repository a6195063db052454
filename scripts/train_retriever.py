"""Train the retriever that comes with the package, from scratch.

    python scripts/train_retriever.py SIMPLEQUESTIONS WEBQUESTIONS OUT [--steps 5120] [--encoder NAME]

It trains on synthetic graphs and two sets of real questions, whose sources docs/retrieval.md lists.
The same command resumes an unfinished run. Copy OUT/shipped.safetensors into gofa/retrieval/ to ship it.
"""

import logging
from functools import lru_cache
from pathlib import Path

import numpy as np
import typer
from real_questions import build_question_graphs, filter_answerable, read_simple_questions, read_web_questions

from gofa import Gofa, GofaConfig
from gofa.checkpoints.format import write_tensors
from gofa.data.ordering import get_shuffled_index
from gofa.embeddings.encoders import DEFAULT_ENCODER, SentenceEncoder, get_sentence_encoder
from gofa.graphs.text import humanize_relation
from gofa.retrieval.result import RetrieverExample
from gofa.retrieval.retriever import SHIPPED_WEIGHTS_PATH, Retriever
from gofa.synthetic.domain_graphs import SyntheticGraph, read_domains
from gofa.synthetic.entity_names import get_all_entity_names
from gofa.training.recipe import Recipe
from gofa.training.retriever_trainer import ReplayBlocks, RetrieverTrainer

WORLDS_AT_ONCE, QUESTIONS_PER_WORLD, REAL_EVERY = 34, 100, 9
NESTED_FIELD, NESTED_WEIGHT = "family", 4  # where people nest most, and with the same words: "her son's son"
NUM_HELD_OUT = 150
BLOCKS = ReplayBlocks(size=32768, num_passes=5)
LEXICON_SCALE = 0.65  # the lexicon overfits the training relations


class ExampleStream:
    """An unbounded stream of examples by index. `held_out` are real questions that it excludes."""

    def __init__(self, simple: Path, web: Path, sentences: SentenceEncoder) -> None:
        self.fields = [*read_domains(), *[NESTED_FIELD] * (NESTED_WEIGHT - 1)]
        self._get_world_examples = lru_cache(2 * WORLDS_AT_ONCE)(self._write_world)
        texts = [
            humanize_relation(text) for links in read_domains().values() for link in links for text, _ in link.texts
        ]
        sentences.encode([*texts, *get_all_entity_names()])  # one batch is several times faster than many
        templates = filter_answerable([*read_simple_questions(simple), *read_web_questions(web)], sentences)
        real = [
            RetrieverExample(graph, question, answers, num_steps=1)
            for graph, questions in build_question_graphs(templates, np.random.default_rng(0))
            for question, answers in questions
        ]
        real = [real[index] for index in np.random.default_rng(0).permutation(len(real))]
        self.held_out, self.real = real[:NUM_HELD_OUT], real[NUM_HELD_OUT:]

    def __call__(self, number: int) -> RetrieverExample:
        if number % REAL_EVERY == 0:
            return self.real[get_shuffled_index(number // REAL_EVERY, len(self.real), "real")]
        turn, index = divmod(number, WORLDS_AT_ONCE * QUESTIONS_PER_WORLD)
        return self._get_world_examples(turn * WORLDS_AT_ONCE + index % WORLDS_AT_ONCE)[index // WORLDS_AT_ONCE]

    def _write_world(self, number: int) -> list[RetrieverExample]:
        rng = np.random.default_rng(number)
        world = SyntheticGraph(self.fields[number % len(self.fields)], rng, realistic=True)
        written = [world.draw_question(rng) for _ in range(QUESTIONS_PER_WORLD)]
        return [
            RetrieverExample(world.graph, question.text, question.answers, num_steps=question.num_steps)
            for question in written
        ]


def main(simple: Path, web: Path, output_directory: Path, steps: int = 5120, encoder: str = DEFAULT_ENCODER) -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("gofa").setLevel(logging.INFO)
    sentences = get_sentence_encoder(encoder)
    examples = ExampleStream(simple, web, sentences)
    recipe = Recipe(
        data=[], model={"backbone": "random:tiny"}, output_dir=str(output_directory), max_steps=steps,
        samples_per_step=32, learning_rate=7e-3, warmup_steps=20, final_rate_fraction=0.02, weight_decay=0.1,
        validate_every=1000,
    )  # fmt: skip
    header = Gofa.create(GofaConfig("random:tiny", sentence_encoder=encoder)).to_checkpoint()
    untrained, protocols = Retriever(encoder, sentences.width), [{"real": len(examples.real)}]
    trainer = RetrieverTrainer(recipe, untrained, examples, protocols, examples.held_out, header, BLOCKS)
    print(trainer.run())
    trained = trainer.trained_retriever
    trained.scorer.lexicon.scale_weights(LEXICON_SCALE)
    write_tensors(
        {name: weight.half() for name, weight in trained.weights.items()}, output_directory / SHIPPED_WEIGHTS_PATH.name
    )


if __name__ == "__main__":
    typer.run(main)
