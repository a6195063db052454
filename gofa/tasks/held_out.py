"""A fixed set of one task's samples, for validation, evaluation and inspection."""

from collections.abc import Iterable

from gofa.data.graph_sample import GraphSample
from gofa.data.hashing import hash_sample, hash_value
from gofa.progress import show_progress
from gofa.tasks.sampler import Sampler

_MAX_CACHED_SAMPLES = 4096  # the rest are regenerated on demand


class HeldOutSet:
    """A seeded subset of up to `limit` samples, with their root `numbers` and a `hash_value` of their content."""

    def __init__(self, sampler: Sampler, limit: int | None) -> None:
        self.sampler, self.task = sampler, sampler.name
        self.numbers: list[int] = []
        self.num_skipped, self.digest = 0, ""
        self._cache: dict[int, GraphSample] = {}
        total = min(len(sampler.roots), limit or len(sampler.roots))
        with show_progress(f"Drawing the {sampler.split} samples of {self.task}", total, "samples") as meter:
            for number, sample in sampler.iter_samples() if limit != 0 else ():
                if sample is None:
                    self.num_skipped += 1
                    continue
                self.numbers.append(number)
                self.digest = hash_value([self.digest, hash_sample(sample)])
                if len(self._cache) < _MAX_CACHED_SAMPLES:
                    self._cache[number] = sample
                meter.update()
                if len(self.numbers) == limit:
                    break

    def get_samples(self, numbers: Iterable[int] | None = None) -> list[GraphSample]:
        """Return the samples of the root `numbers`, or all samples."""
        drawn = (
            self._cache.get(n) or self.sampler.get_sample(n) for n in (self.numbers if numbers is None else numbers)
        )
        return [sample for sample in drawn if sample]
