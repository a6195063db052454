"""Tokenization of samples, pruned to what can reach a node of generation (NOG). This runs in loader workers."""

import itertools
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from gofa.data.formats import FROM_PROMPT, TO_PROMPT
from gofa.data.node_ids import TAG
from gofa.data.sample import MAX_SAMPLE_NODES, Sample, Target
from gofa.errors import GofaError
from gofa.model.batching.copy_graphs import build_copy_graph
from gofa.model.batching.prompt_format import PromptFormat
from gofa.model.batching.receptive_field import compute_target_distances
from gofa.model.batching.roles import (
    Roles,
    apply_roles,
    assign_roles,
    remove_long_option_list,
    select_marked_nodes,
    swap_id_spellings,
)
from gofa.model.batching.tokenized import (
    COPY,
    MEMORY,
    QUESTION_MARKER,
    TEXT_MARKER,
    Summary,
    TokenizedSample,
    TokenizedTarget,
    Tokens,
)
from gofa.model.batching.trees import sample_tree
from gofa.model.config import GofaConfig
from gofa.model.copying.plan import CopyGraph
from gofa.model.locking import PicklableLock

MAX_SAMPLE_EDGES = 1_000_000
MAX_TEXT_CHARACTERS = 1_000_000
MAX_CACHED_CHARACTERS = 20_000_000
# The compressor's tasks, in which the decoder never gets the text itself.
AUTOENCODING, CONTINUATION, INSTRUCTION = "autoencoding", "continuation", "instruction"
COMPRESSOR_TASKS = (AUTOENCODING, CONTINUATION, INSTRUCTION)
SEPARATOR = "\n\n"
# Tasks whose answer is a node's text, which the encoder truncates to `max_length` tokens.
VERBATIM_TASKS = ("retrieve_content",)
QUERY_GENERATION = "query_generation"

ScoringMode = Literal["answer", "choices", "nothing"]


class SampleTokenizer:
    """Converts samples to token ids. Methods raise GofaError for input beyond the limits in docs/model.md."""

    def __init__(self, tokenizer: Any, prompt_format: PromptFormat, config: GofaConfig, max_positions: int) -> None:
        self.tokenizer = tokenizer
        self.format = prompt_format
        self.config = config
        self.max_positions = max_positions
        self._cached_tokens: dict[str, Tokens] = {}
        self._num_cached_characters = 0
        self._lock = PicklableLock()

    def encode_texts(self, texts: Iterable[str]) -> list[Tokens]:
        """Tokenize `texts` without special tokens: a literal `</s>` stays four characters."""
        texts = list(texts)
        with self._lock:
            return self._encode_with_cache(texts)

    def _encode_with_cache(self, texts: list[str]) -> list[Tokens]:
        if self._num_cached_characters > MAX_CACHED_CHARACTERS:
            self._cached_tokens, self._num_cached_characters = {}, 0
        if new_texts := [text for text in dict.fromkeys(texts) if text not in self._cached_tokens]:
            for text in new_texts:
                _check_text(text)
            encoding = self.tokenizer(
                [*map(self._convert_id_spelling, new_texts)],
                add_special_tokens=False,
                split_special_tokens=True,
                return_attention_mask=False,
                verbose=False,
            )
            self._cached_tokens.update(zip(new_texts, map(tuple, encoding["input_ids"]), strict=True))
            self._num_cached_characters += sum(map(len, new_texts))
        return [self._cached_tokens[text] for text in texts]

    def decode_tokens(self, tokens: Sequence[int]) -> str:
        with self._lock:
            return self._convert_id_spelling(self.tokenizer.decode(tokens, skip_special_tokens=True))

    def _convert_id_spelling(self, text: str) -> str:
        return swap_id_spellings(text) if self.config.question_first else text

    def encode_truncated(self, texts: Iterable[str], keep_end: Container[int] = ()) -> list[Tokens]:
        """Tokenize `texts` for the compressor, within `max_length`. Indices in `keep_end` are truncated on the left."""
        start = tuple(self.format.text_start)
        max_tokens = self.config.max_length - len(start)
        full_texts = self.encode_texts(texts)
        return [
            start + (text[-max_tokens:] if index in keep_end else text[:max_tokens])
            for index, text in enumerate(full_texts)
        ]

    def tokenize_with_graph(self, sample: Sample, scored: ScoringMode) -> TokenizedSample:
        """Tokenize `sample` for the GOFA network. `scored` selects what becomes each target's `answers`."""
        _check_sample(sample)
        roles = [self._assign_roles(sample, target) for target in sample.targets]
        return (self._tokenize_graph if self.config.encoder == "graph" else self._tokenize_trees)(sample, roles, scored)

    def tokenize_for_copy_loss(self, sample: Sample) -> list[tuple[str, CopyGraph]]:
        """Return the task name and the aligned copy graph of each target of `sample` that uses copy attention."""
        _check_sample(sample)
        return [
            (target.task, graph)
            for target in sample.targets
            if (graph := self._build_copy_graph(sample, target, self._assign_roles(sample, target), is_aligned=True))
        ]

    def _assign_roles(self, sample: Sample, target: Target) -> Roles:
        return assign_roles(sample, target) if self.config.question_first else Roles(target.prompt, "", {})

    def _build_copy_graph(self, sample: Sample, target: Target, roles: Roles, is_aligned: bool) -> CopyGraph | None:
        """Choices are scored, not copied, and the compressor's tasks test the memory alone."""
        if (
            not self.config.has_copy_attention
            or target.choices
            or target.hides_prompt
            or target.task in COMPRESSOR_TASKS
        ):
            return None
        return build_copy_graph(sample, target, roles, self.config, self.encode_texts, is_aligned)

    def _tokenize_graph(self, original: Sample, roles: list[Roles], scored: ScoringMode) -> TokenizedSample:
        sample = apply_roles(original, roles) if self.config.question_first else original
        sample = replace(sample, edges=[]) if sample.blocks_messages else sample
        depth = self.config.num_graph_layers
        distances = compute_target_distances(sample, depth)
        new_indices = {node: index for index, node in enumerate(distances)}
        edge_texts: dict[str, int] = {}
        edges = [
            (new_indices[source], new_indices[target], edge_texts.setdefault(text, len(edge_texts)))
            for source, target, text in sample.edges
            if distances.get(target, depth) < depth
        ]
        keep_end = {new_indices[node] for node in sample.keep_end if node in new_indices}
        full_texts = [*(sample.nodes[node] for node in distances), *edge_texts]
        texts = self.encode_truncated(full_texts, keep_end)
        targets = [
            self._tokenize_memory_target(original, target, target_roles, (new_indices[target.node],), scored)
            for target, target_roles in zip(original.targets, roles, strict=True)
        ]
        # The decoder reads all of a question, whatever its prompt node holds.
        questions = {target_roles.question for target_roles in roles}
        max_tokens = self.config.max_length - len(self.format.text_start)
        return TokenizedSample(
            targets,
            self._count_encoder_tokens(texts),
            texts[: len(new_indices)],
            [*distances.values()],
            np.array(edges, np.int64).reshape(-1, 3),
            texts[len(new_indices) :],
            num_cut_texts=self._count_truncated(
                (text for text in full_texts if text not in questions), max_tokens, targets
            ),
            marks=[
                (new_indices[node], mark)
                for target, target_roles in zip(original.targets, roles, strict=True)
                for mark, node in enumerate(
                    select_marked_nodes(original, target, target_roles) if self.config.mark_subjects else ()
                )
                if node in new_indices
            ],
        )

    def _count_truncated(self, texts: Iterable[str], max_tokens: int, targets: list[TokenizedTarget]) -> int:
        num_truncated_answers = sum(answer[-1] != self.format.eos for target in targets for answer in target.answers)
        return num_truncated_answers + sum(len(text) > max_tokens for text in self.encode_texts(texts))

    def _tokenize_trees(self, sample: Sample, roles: list[Roles], scored: ScoringMode) -> TokenizedSample:
        input_texts: set[str] = set()
        summaries: list[Summary] = []
        targets = []
        # Edge texts are informative only if they differ.
        includes_edge_texts = len({text for _, _, text in sample.edges} - {TO_PROMPT, FROM_PROMPT}) > 1
        (separator,) = self.encode_texts([SEPARATOR])
        for target, target_roles in zip(sample.targets, roles, strict=True):
            summary_indices: dict[int, int] = {}
            tree = sample_tree(sample, target, self.config.fan_outs)
            if target.task in COMPRESSOR_TASKS:
                tree = {target.node: [(target.node, "")]}  # a summary holds the children's texts only
            for parent, children in reversed(tree.items()):
                child_summaries = tuple(summary_indices[child] for child, _ in children if child in summary_indices)
                child_texts = [
                    f"{edge}: " * bool(includes_edge_texts and edge) + sample.nodes[child] for child, edge in children
                ]
                input_texts.update(child_texts)
                text = (*self.format.text_start, *(MEMORY,) * self.config.num_memory_tokens * len(child_summaries))
                text += tuple(
                    token
                    for child in self.encode_texts(child_texts)
                    for token in (*child[: self.config.max_length], *separator)
                )
                if len(text) + self.config.num_memory_tokens > self.max_positions:
                    raise GofaError(
                        f"{len(children)} neighbours take {len(text)} tokens, but the backbone reads at most "
                        f"{self.max_positions}; lower fan_outs or max_length"
                    )
                summary_indices[parent] = len(summaries)
                summaries.append(
                    Summary(
                        max((summaries[child].height + 1 for child in child_summaries), default=0),
                        child_summaries,
                        text,
                    )
                )
            memories = tuple(summary_indices.values())[0 if self.config.read_all_summaries else -1 :]
            targets.append(self._tokenize_memory_target(sample, target, target_roles, memories, scored))
        cost = self._count_encoder_tokens([summary.text for summary in summaries])
        num_truncated = self._count_truncated(input_texts, self.config.max_length, targets)
        return TokenizedSample(targets, cost, summaries=summaries, num_cut_texts=num_truncated)

    def _count_encoder_tokens(self, texts: Sequence[Tokens]) -> int:
        return sum(map(len, texts)) + len(texts) * self.config.num_memory_tokens

    def _tokenize_memory_target(
        self, sample: Sample, target: Target, roles: Roles, memories: tuple[int, ...], scored: ScoringMode
    ) -> TokenizedTarget:
        if target.task == QUERY_GENERATION:
            # As a query model, the decoder reads no memory: only the schema, which targets share, and the question.
            schema, question = self.encode_texts([target.context, target.prompt])
            opening, context = (*self.format.before_question, *schema), (*question, *self.format.after_question)
            return replace(
                self._tokenize_target(target, memories, opening, context, "", scored), uses_direct_readout=False
            )
        memory = (MEMORY,) * self.config.num_memory_tokens * len(memories)
        copy_graph = self._build_copy_graph(sample, target, roles, is_aligned=False)
        evidence = self._encode_evidence(target.evidence) + (COPY,) * (self.config.copy_tokens if copy_graph else 0)
        reads_text = self.config.read_targets or self.config.encoder == "hierarchy"
        if target.hides_prompt:
            opening = tuple(self.format.before_question)
            return self._tokenize_target(target, memories, opening, (*memory, QUESTION_MARKER), "", scored)
        if not target.prompt:
            if target.task == AUTOENCODING:
                return self._tokenize_target(target, memories, (), (*memory, TEXT_MARKER), "", scored)
            if target.task == CONTINUATION:
                return self._tokenize_target(target, memories, (), memory, "", scored)
            # The first token is the backbone's attention sink. If it is a memory slot, gradients are unstable.
            opening = tuple(self.format.text_start or [self.format.eos]) * self.config.question_first
            if not (reads_text or evidence or target.reads_text):
                return self._tokenize_target(target, memories, opening, memory, "", scored)
            text = sample.nodes[target.node]
            context = memory + evidence + self.encode_texts([text])[0][-self.config.max_length :]
            separator = _get_continuation_separator(text)
            tokenized = self._tokenize_target(target, memories, opening, context, separator, scored)
            return replace(tokenized, copy_graph=copy_graph)
        subject_tokens = self._encode_subject_texts(sample, target) if reads_text and target.task != INSTRUCTION else ()
        # The IDs behind the roles matter only if the answer, or something else that is read, has any.
        needs_key = subject_tokens or not target.choices or any(map(TAG.search, (*target.choices, *target.evidence)))
        question, key = self.encode_texts([roles.question, roles.key if needs_key else ""])
        before, after = (question, key) if self.config.question_first else ((), question)
        context = (*memory, QUESTION_MARKER, *subject_tokens, *evidence, *after, *self.format.after_question)
        tokenized = self._tokenize_target(
            target, memories, (*self.format.before_question, *before), context, "", scored
        )
        # The direct readout biases the same logits at every position. That helps to name one node's topic, but
        # degrades sentences built from evidence about several nodes.
        uses_direct_readout = not evidence or len(sample.get_subjects(target)) == 1
        return replace(tokenized, uses_direct_readout=uses_direct_readout, copy_graph=copy_graph)

    def select_evidence(self, lines: Sequence[str]) -> Sequence[str]:
        """Return the leading `lines` that fit in `evidence_tokens`, and at least the first, which is then truncated."""
        lengths = itertools.accumulate(map(len, self.encode_texts(f"{line}\n" for line in lines)))
        budget = self.config.evidence_tokens
        return lines[: max(sum(length <= budget for length in lengths), 1)] if budget else ()

    def _encode_evidence(self, lines: Sequence[str]) -> Tokens:
        line_tokens = self.encode_texts(f"{line}\n" for line in self.select_evidence(lines))
        return tuple(itertools.chain(*line_tokens))[: self.config.evidence_tokens]

    def tokenize_without_graph(self, sample: Sample, scored: ScoringMode) -> TokenizedSample:
        """Tokenize `sample` for the plain backbone: each target's `evidence` and `context` replace the memory."""
        targets = []
        for target in sample.targets:
            pieces = (
                "\n".join(self.select_evidence(target.evidence) or target.evidence),
                target.context,
                remove_long_option_list(target),
            )
            (text,) = self.encode_texts([SEPARATOR.join(filter(None, pieces))])
            if target.prompt:
                opening, context = tuple(self.format.before_question), (*text, *self.format.after_question)
                targets.append(self._tokenize_target(target, (), opening, context, "", scored))
            else:
                context = (*self.format.text_start, *text) or (self.format.eos,)
                targets.append(
                    self._tokenize_target(target, (), (), context, _get_continuation_separator(target.context), scored)
                )
        return TokenizedSample(targets)

    def _encode_subject_texts(self, sample: Sample, target: Target) -> Tokens:
        """Tokenize the texts of the target's subjects, within `2 * max_length` tokens in total."""
        texts = [sample.nodes[node] for node in sample.get_subjects(target) if sample.nodes[node] != target.prompt]
        max_tokens = min(self.config.max_length, 2 * self.config.max_length // max(1, len(texts)))
        separator, *tokenized = self.encode_texts([SEPARATOR, *texts])
        return tuple(token for text in tokenized if max_tokens for token in (*text[:max_tokens], *separator))

    def _tokenize_target(
        self,
        target: Target,
        memories: tuple[int, ...],
        opening: Tokens,
        context: Tokens,
        separator: str,
        scored: ScoringMode,
    ) -> TokenizedTarget:
        limit = self.config.max_length if not target.prompt or target.task in VERBATIM_TASKS else None
        eos = self.format.eos
        answers = []
        if scored == "answer":
            (answer,) = self.encode_texts([separator + target.answer.removeprefix(separator)])
            answers = [(*answer, eos)[:limit]]
        elif scored == "choices":
            if not target.choices:
                raise GofaError(f"the question {target.prompt[-60:]!r} has no choices to score")
            answers = [(*choice, eos) for choice in self.encode_texts(separator + choice for choice in target.choices)]
        length = len(opening) + len(context) + max(map(len, answers), default=1) - 1
        if length > self.max_positions:
            raise GofaError(
                f"the question ending {target.prompt[-60:]!r} takes {length} tokens with its answer, "
                f"but the backbone reads at most {self.max_positions}"
            )
        return TokenizedTarget(target.task, memories, opening, context, answers)


def _get_continuation_separator(text: str) -> str:
    """Return the separator between `text` and its continuation."""
    return " " if text[-1:].strip() else ""


def _check_sample(sample: Sample) -> None:
    for count, limit, unit in (
        (len(sample.nodes), MAX_SAMPLE_NODES, "nodes"),
        (len(sample.edges), MAX_SAMPLE_EDGES, "edges"),
    ):
        if count > limit:
            raise GofaError(f"a sample has {count:,} {unit}; the limit is {limit:,}")
    if not sample.targets:
        raise GofaError("a sample has no targets")
    referenced_nodes = {target.node for target in sample.targets}.union(*(edge[:2] for edge in sample.edges))
    if unknown := referenced_nodes.difference(range(len(sample.nodes))):
        raise GofaError(f"a sample with {len(sample.nodes)} nodes has an edge or a target at node {min(unknown)}")


def _check_text(text: str) -> None:
    if len(text) > MAX_TEXT_CHARACTERS:
        raise GofaError(f"the text {text[:40]!r}... has {len(text):,} characters; the limit is {MAX_TEXT_CHARACTERS:,}")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise GofaError(f"the text {text[:40]!r} is not valid Unicode: {error.reason}") from error
