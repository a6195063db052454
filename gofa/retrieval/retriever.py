"""The retriever: entity linking, path search, path scoring and answer selection for one question."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from gofa.embeddings.encoders import DEFAULT_ENCODER, get_sentence_encoder
from gofa.graphs.adjacency import Hidden
from gofa.graphs.graph import NOTHING_HIDDEN, Graph
from gofa.graphs.retrieval import MAX_NODES
from gofa.retrieval.answer_selection import AnswerSelector
from gofa.retrieval.config import RetrieverConfig, get_shipped_config, is_default_encoder
from gofa.retrieval.features import PathBatch, build_views
from gofa.retrieval.graph_view import GraphView
from gofa.retrieval.index import GraphIndex
from gofa.retrieval.intents import LinkedQuestion, link_question
from gofa.retrieval.interpretation import Interpreter
from gofa.retrieval.paths import find_paths
from gofa.retrieval.question import MAX_WORDS, ParsedQuestion
from gofa.retrieval.result import RetrievalResult
from gofa.retrieval.scorer import PathScorer
from gofa.retrieval.words import split_words
from gofa.settings import parse_settings

SHIPPED_WEIGHTS_PATH = Path(__file__).with_name("shipped.safetensors")
WEIGHT_PREFIX = "retriever."
_CPU = torch.device("cpu")


class Retriever:
    """Runs in float32 on the CPU, whatever the model's dtype and device. Thread-safe."""

    def __init__(self, encoder: str, width: int, seed: int = 0) -> None:
        """Initialize an untrained scorer for embeddings of size `width`. `encoder` is loaded on first use."""
        self.encoder = get_sentence_encoder(encoder)
        with torch.random.fork_rng(devices=[]):
            torch.random.default_generator.manual_seed(seed)
            self.scorer = PathScorer(width).float().eval()

    @classmethod
    def shipped(cls, encoder: str = DEFAULT_ENCODER) -> "Retriever":
        """Load the packaged weights. With a non-default `encoder`, the encoder-specific lexicon is left untrained."""
        weights = load_file(SHIPPED_WEIGHTS_PATH)
        if is_default_encoder(encoder):
            return cls.from_weights(encoder, weights)
        untrained = cls(encoder, get_sentence_encoder(encoder).width).weights
        return cls.from_weights(encoder, weights | {k: v for k, v in untrained.items() if ".lexicon." in k})

    @classmethod
    def from_weights(cls, encoder: str, weights: Mapping[str, Tensor], header: Any = None) -> "Retriever":
        """`weights` have their checkpoint names, which start with `WEIGHT_PREFIX`.

        `header` comes from `to_header`; None selects the shipped config. Raises `GofaError` if it is invalid.
        """
        retriever = cls(encoder, len(weights[f"{WEIGHT_PREFIX}lexicon.words"]))
        retriever.scorer.load_state_dict({name.removeprefix(WEIGHT_PREFIX): weight for name, weight in weights.items()})
        if header is not None:
            retriever.config = parse_settings(RetrieverConfig, header, "the retriever's config", literal=True)
        return retriever

    @cached_property
    def config(self) -> RetrieverConfig:
        """The stored or tuned config once one is assigned; until then the shipped one, adapted to the encoder."""
        return get_shipped_config(self.encoder)

    @property
    def is_fine_tuned(self) -> bool:
        """Whether the weights that every encoder shares differ from the packaged ones."""
        shipped_weights = load_file(SHIPPED_WEIGHTS_PATH)
        return not all(
            weight.equal(shipped_weights[name].to(weight))
            for name, weight in self.weights.items()
            if ".lexicon." not in name
        )

    def to_header(self) -> dict[str, Any]:
        return asdict(self.config)

    @property
    def weights(self) -> dict[str, Tensor]:
        return {WEIGHT_PREFIX + name: weight for name, weight in self.scorer.named_parameters()}

    @property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(json.dumps(self.to_header(), sort_keys=True).encode())
        for weight in self.weights.values():
            digest.update(weight.detach().numpy().data)
        return digest.hexdigest()[:16]

    def cache_word_vectors(self, questions: Iterable[str]) -> None:
        """Embed the words of `questions` in one batch, which is several times faster than per question."""
        self.encoder.encode(list({word.text: None for text in questions for word in split_words(text)[-MAX_WORDS:]}))

    def parse_question(self, graph: Graph, question: str) -> ParsedQuestion:
        return ParsedQuestion(
            question,
            GraphIndex.from_graph(graph, self.encoder),
            self.config,
            self.scorer.lexicon.compute_cosine_corrections,
        )

    def find(
        self,
        graph: Graph,
        question: str,
        about: Sequence[int] = (),
        hidden: Hidden = NOTHING_HIDDEN,
        max_nodes: int = MAX_NODES,
    ) -> RetrievalResult:
        """Answer `question` from `graph`, and return at most `max_nodes` nodes to read.

        `about` are indices of nodes that the question refers to. `hidden` edges are neither followed nor shown.
        """
        return self.build_selector(graph, question, about, hidden).select_answer(max_nodes)

    def build_selector(self, graph: Graph, question: str, about: Sequence[int], hidden: Hidden) -> AnswerSelector:
        parsed = self.parse_question(graph, question)
        linked, view = link_question(parsed, about, hidden), GraphView(parsed.index, hidden)
        return AnswerSelector(linked, view, partial(self._interpret, linked, view))

    def _interpret(self, linked: LinkedQuestion, view: GraphView) -> Interpreter:
        question, mentions = linked.question, linked.mentions
        paths = sorted(find_paths(question, mentions, view), key=lambda path: path.mention)
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            output = self.scorer(PathBatch.from_views(build_views(question, mentions, paths, view), _CPU))
        return Interpreter(question, mentions, view, paths, output, linked.intent.is_count)
