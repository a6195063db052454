"""The batches of each optimizer step, built in loader workers.

Step s always holds the samples from index s * samples_per_step. Every rank draws all of them as text and partitions
them by estimated length, so the ranks agree without communication. Each rank tokenizes only its partition.
"""

import heapq
import itertools
import multiprocessing
import os
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import TypeVar

from torch.utils.data import DataLoader, Dataset

from gofa.data.sample import Sample
from gofa.errors import GofaError
from gofa.model.batching.plans import Batch
from gofa.model.batching.tokenized import TokenizedSample
from gofa.model.batching.tokenizing import SampleTokenizer
from gofa.tasks.mixture import Mixture
from gofa.training.long_samples import describe_sample, tokenize_sample

Item = TypeVar("Item")
CHARACTERS_PER_TOKEN = 4
# Just after a collective, its thread enters Python to free tensors. A worker forked in that instant inherits the lock
# on the interpreter's thread list, and hangs before it runs any code (CPython 3.11).
FORK_DELAY_SECONDS = 1.0


@dataclass(frozen=True)
class StepInput:
    """One rank's part of a step. Only `num_skipped` covers all ranks."""

    batches: list[Batch]
    answer_tokens_by_task: dict[str, int]
    num_skipped: int = 0
    num_cut_texts: int = 0
    largest_sample: str = ""

    @property
    def num_answers(self) -> int:
        return sum(len(sample.targets) for batch in self.batches for sample in batch.samples)


def partition_by_cost(items: Sequence[Item], num_partitions: int, cost: Callable[[Item], int]) -> list[list[Item]]:
    """Assign `items`, in order of decreasing `cost`, to whichever partition has the lowest total cost."""
    partitions: list[list[Item]] = [[] for _ in range(num_partitions)]
    loads = [(0, partition) for partition in range(num_partitions)]
    for item_cost, item in sorted(((cost(item), item) for item in items), key=lambda pair: -pair[0]):
        load, partition = loads[0]
        partitions[partition].append(item)
        heapq.heapreplace(loads, (load + item_cost, partition))
    return partitions


def plan_batches(samples: Sequence[TokenizedSample], token_budget: int) -> list[Batch]:
    """Split `samples` into the fewest balanced batches within `token_budget`. A larger sample forms its own batch."""
    min_batches = sum(min(sample.num_tokens, token_budget) for sample in samples) // token_budget
    for num_batches in itertools.count(max(1, min_batches)):
        plan = partition_by_cost(samples, num_batches, attrgetter("num_tokens"))
        if all(len(batch) < 2 or sum(sample.num_tokens for sample in batch) <= token_budget for batch in plan):
            break
    return [Batch.from_samples(batch) for batch in plan if batch]


@dataclass
class StepDataset(Dataset):
    mixture: Mixture
    tokenizer: SampleTokenizer
    samples_per_step: int
    token_budget: int
    rank: int = 0
    num_ranks: int = 1

    def __getitem__(self, step: int) -> StepInput | GofaError:
        """A `GofaError` is returned rather than raised, since the loader would wrap it in a traceback."""
        try:
            samples = [self._get_sample(step * self.samples_per_step + i) for i in range(self.samples_per_step)]
            rank_samples = partition_by_cost(samples, self.num_ranks, self._estimate_tokens)[self.rank]
            tokenized_samples = [tokenize_sample(sample, self.tokenizer) for sample in rank_samples]
        except GofaError as error:
            return error
        counts: Counter[str] = Counter()
        for target in (target for sample in tokenized_samples for target in sample.targets):
            counts[target.task] += len(target.answers[0])
        return StepInput(
            plan_batches(tokenized_samples, self.token_budget),
            dict(sorted(counts.items())),
            sum(sample.num_skipped for sample in samples),
            sum(sample.num_cut_texts for sample in tokenized_samples),
            describe_sample(rank_samples[0]) if rank_samples else "",
        )

    def _get_sample(self, index: int) -> Sample:
        try:
            return self.mixture.get_sample(index)
        except GofaError as error:
            raise GofaError(f"sample {index:,} of the run: {error}") from error
        except Exception as error:  # a bug in a user's task: keep its traceback
            raise RuntimeError(f"sample {index:,} of the run: {error!r}") from error

    def _estimate_tokens(self, sample: Sample) -> int:
        config = self.tokenizer.config
        node_tokens = sum(min(len(text) // CHARACTERS_PER_TOKEN, config.max_length) for text in sample.nodes)
        decoder_tokens = (
            sum(len(target.prompt) + len(target.answer) for target in sample.targets) // CHARACTERS_PER_TOKEN
        )
        return node_tokens + decoder_tokens + config.num_memory_tokens * (len(sample.nodes) + len(sample.targets))

    def load_steps(self, steps: range, num_workers: int) -> Generator[StepInput, None, None]:
        if num_workers and self.num_ranks > 1:
            time.sleep(FORK_DELAY_SECONDS)
        loader = DataLoader(
            self, batch_size=None, sampler=steps, num_workers=num_workers, worker_init_fn=_initialize_worker
        )
        for step in loader:
            if isinstance(step, GofaError):
                raise step
            yield step


def _initialize_worker(worker: int) -> None:
    """Ignore signals, which the trainer handles after its current step, and exit when the trainer's process does."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
