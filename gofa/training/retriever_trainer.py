"""Training the retriever's path scorer with the shared loop. It needs no backbone."""

from collections.abc import Callable, Generator, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from gofa.checkpoints.format import Checkpoint
from gofa.data.ordering import get_shuffled_index
from gofa.resumable import Record
from gofa.retrieval.examples import EncodedExample, compute_loss_sum, encode_example
from gofa.retrieval.result import RetrieverExample
from gofa.retrieval.retriever import WEIGHT_PREFIX, Retriever
from gofa.training.base_trainer import BaseTrainer, RankStepOutput
from gofa.training.recipe import Recipe
from gofa.training.retriever_calibration import compute_path_accuracy

STAGE = "retriever"
_LEXICON_SCHEDULE = (*[(1, 1)] * 4, (0.5, 0.5), (1, 0), (0.5, 0), (0, 0))  # `uses_lexicon`, cycled over the examples


@dataclass(frozen=True)
class ReplayBlocks:
    """Path search costs more than a gradient step, so each block of `size` examples is used `num_passes` times."""

    size: int = 4096
    num_passes: int = 3

    def get_example_number(self, index: int) -> int:
        """Map an `index` in the training order to an example. A block's later passes are shuffled."""
        block, offset = divmod(index, self.size * self.num_passes)
        return block * self.size + (offset if offset < self.size else get_shuffled_index(offset, self.size, STAGE))


_DEFAULT_BLOCKS = ReplayBlocks()


class RetrieverTrainer(BaseTrainer):
    """`get_example` maps a number to an example, or to None to skip it. `protocols` describe the examples' sources.

    Checkpoints have the header of `template` and only the retriever's weights. `retriever` is not modified, and
    proposes the paths throughout the run, so that an example depends only on its number.
    """

    def __init__(
        self,
        recipe: Recipe,
        retriever: Retriever,
        get_example: Callable[[int], RetrieverExample | None],
        protocols: Sequence[Record],
        validation_examples: Sequence[RetrieverExample],
        template: Checkpoint,
        blocks: ReplayBlocks = _DEFAULT_BLOCKS,
    ) -> None:
        super().__init__(recipe, STAGE)
        self.retriever, self.validation_examples, self._template = retriever, validation_examples, template
        self._get_example, self._blocks = lru_cache(blocks.size)(get_example), blocks
        self._get_encoded_example = lru_cache(blocks.size)(self._encode_example)
        self.has_validation = bool(validation_examples)
        self.check_identity(protocols, retriever.fingerprint)
        self.scorer = deepcopy(retriever.scorer).to(self.ranks.device).train()
        weights = {WEIGHT_PREFIX + name: weight for name, weight in self.scorer.named_parameters()}
        stored = Checkpoint.read(self.resume_directory).retriever if self.resume_directory else None
        self.start_engine(weights, stored.weights if stored else {})

    @property
    def trained_retriever(self) -> Retriever:
        return Retriever.from_weights(
            self.retriever.encoder.name, self.engine.working_weights, self.retriever.to_header()
        )

    def _encode_example(self, number: int) -> EncodedExample | None:
        example, rng = self._get_example(number), np.random.default_rng((self.recipe.seed, number))
        return encode_example(example, self.retriever, rng) if example else None

    def load_steps(self, steps: range) -> Generator[list[EncodedExample | None], None, None]:
        size, rank, num_ranks = self.recipe.samples_per_step, self.ranks.process_index, self.ranks.num_processes
        for step in steps:
            numbers = {index: self._blocks.get_example_number(index) for index in range(step * size, (step + 1) * size)}
            numbers = {index: number for index, number in numbers.items() if number % num_ranks == rank}
            examples = filter(None, map(self._get_example, numbers.values()))
            self.retriever.cache_word_vectors(example.question for example in examples)
            encoded = {index: self._get_encoded_example(number) for index, number in numbers.items()}
            yield [
                example and replace(example, uses_lexicon=_LEXICON_SCHEDULE[index % len(_LEXICON_SCHEDULE)])
                for index, example in encoded.items()
            ]

    def accumulate_gradients(self, step: list[EncodedExample | None]) -> RankStepOutput:
        examples = [example for example in step if example]
        loss = torch.zeros((), device=self.ranks.device)
        if examples:
            loss = compute_loss_sum(self.scorer, examples)
            loss.backward()
        return RankStepOutput(loss.detach()[None], {"paths": len(examples)}, len(step) - len(examples))

    def validate(self) -> dict[str, float]:
        retriever = self.trained_retriever
        retriever.cache_word_vectors(example.question for example in self.validation_examples)
        return {"paths/accuracy": compute_path_accuracy(retriever, self.validation_examples)}

    def to_checkpoint(self, master_weights: dict[str, Tensor]) -> Checkpoint:
        retriever = Retriever.from_weights(self.retriever.encoder.name, master_weights, self.retriever.to_header())
        return replace(self._template, stage=STAGE, weights={}, retriever=retriever)
