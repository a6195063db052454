"""Errors for samples that exceed the backbone's context length, and a check of users' files before a run starts."""

from collections.abc import Iterator

import numpy as np
import pyarrow.compute as pc

from gofa.data.sample import Sample
from gofa.errors import GofaError
from gofa.model.batching.tokenized import TokenizedSample
from gofa.model.batching.tokenizing import SampleTokenizer
from gofa.progress import track_progress
from gofa.tasks.mixture import Mixture
from gofa.tasks.question_roots import QuestionRoots
from gofa.tasks.roots import ChatRoots
from gofa.tasks.sampler import Sampler


def describe_sample(sample: Sample) -> str:
    """Identify `sample` in an error message, by its name or by its subjects' ids."""
    if sample.name:
        return f"the sample {sample.name!r}"
    subjects = [node for target in sample.targets[:1] for node in sample.get_subjects(target)]
    ids = [sample.node_ids[node] for node in subjects[:2] if node < len(sample.node_ids)]
    return f"the sample about {' and '.join(map(repr, ids))}" if ids else "a sample"


def tokenize_sample(sample: Sample, tokenizer: SampleTokenizer) -> TokenizedSample:
    """Tokenize `sample` for training. A `GofaError` names the sample."""
    try:
        return tokenizer.tokenize_with_graph(sample, "answer")
    except GofaError as error:
        raise GofaError(f"{describe_sample(sample)}: {error}") from error


def check_row_lengths(mixture: Mixture, tokenizer: SampleTokenizer) -> None:
    """Tokenize each question or reply that may be too long (a token is at least one byte). Raises `GofaError`."""
    config = tokenizer.config
    safe_bytes = (tokenizer.max_positions - 2 * config.max_length - config.num_memory_tokens) // 2
    for sampler in (sampler for sampler in mixture.samplers if sampler.source.weight):
        for number, location in track_progress(
            [*_find_long_roots(sampler, safe_bytes)], "Measuring long answers", "rows"
        ):
            try:
                if sample := sampler.get_sample(number):
                    tokenize_sample(sample, tokenizer)
            except GofaError as error:
                raise GofaError(f"{location}: {error}") from error


def _find_long_roots(sampler: Sampler, safe_bytes: int) -> Iterator[tuple[int, str]]:
    """Yield the number and the file location of each root with more than `safe_bytes` of text."""
    roots, source = sampler.roots, sampler.source
    if isinstance(roots, QuestionRoots):
        texts = [roots.table["question"], roots.table["answer"]]
        texts += [pc.binary_join(roots.table["choices"], ", ")] if "choices" in roots.table.column_names else []
        sizes = np.sum([pc.binary_length(column).fill_null(0).to_numpy() for column in texts], axis=0)
        for number in np.flatnonzero(sizes[roots.items] > safe_bytes).tolist():
            yield number, f"{source.questions or source.graph_name}, data row {roots.items[number] + 1}"
    elif isinstance(roots, ChatRoots):
        is_long = sampler.graph.get_node_text_sizes() > safe_bytes // 2
        for index, part in enumerate(roots.items.tolist() if is_long.any() else ()):
            for turn in np.unique(np.flatnonzero(is_long[sampler.graph.get_part_nodes(part)]) // 2).tolist():
                if 0 < turn <= roots.starts[index + 1] - roots.starts[index]:
                    yield roots.starts.item(index) + turn - 1, f"{source.graph_name}, round {turn + 1}"
