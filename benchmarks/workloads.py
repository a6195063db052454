"""Models with random weights and samples for the speed benchmark. Nothing is downloaded."""

import gzip
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import transformers

from gofa import Gofa, GofaConfig, Graph, Sample, Target
from gofa.checkpoints.published import PROMPT_FORMAT, PUBLISHED_SETTINGS
from gofa.data.source import Source
from gofa.model.backbone.loading import load_tokenizer, wrap_backbone
from gofa.model.config import Lora
from gofa.tasks.draft import Draft
from gofa.tasks.mixture import Mixture

TOKENIZER = Path(__file__).parents[1] / "tests/parity/backbone"  # Mistral's
PRETRAINING_TASKS = {"completion": 4, "shortest_path": 3, "common_neighbours": 3}
QUESTION_TOKENS = 350
NODES_PER_QUESTION = 1.25  # as in Cora's test split


@dataclass(frozen=True)
class Shape:
    backbone: transformers.PreTrainedConfig
    gofa: GofaConfig


def _build_llama_config(width: int, num_layers: int, num_heads: int, vocabulary: int) -> transformers.PreTrainedConfig:
    return transformers.LlamaConfig(
        vocab_size=vocabulary,
        hidden_size=width,
        intermediate_size=width * 8 // 3,
        num_hidden_layers=num_layers,
        num_attention_heads=num_heads,
        num_key_value_heads=num_heads // 3,
        max_position_embeddings=8192,
        tie_word_embeddings=True,
    )


PUBLISHED = GofaConfig(
    "mistral-7b",
    num_memory_tokens=128,
    num_graph_layers=6,
    num_graph_heads=4096,
    compressor_lora=Lora(512),
    **PUBLISHED_SETTINGS,
)
SHAPES = {
    "tiny": Shape(_build_llama_config(96, 2, 3, 32000), GofaConfig("tiny", num_memory_tokens=2, num_graph_layers=2)),
    "small": Shape(_build_llama_config(384, 16, 6, 32000), GofaConfig("small")),
    "smollm2-135m": Shape(_build_llama_config(576, 30, 9, 49152), GofaConfig("smollm2-135m")),
    "mistral-7b": Shape(transformers.MistralConfig(sliding_window=None, rope_theta=1e6), PUBLISHED),
}


def build_random_model(shape: Shape, dtype: torch.dtype, device: torch.device, quantize: str = "none") -> Gofa:
    torch.manual_seed(0)
    with device:
        language_model = transformers.AutoModelForCausalLM.from_config(shape.backbone, dtype=dtype)
    tokenizer = load_tokenizer(str(TOKENIZER))
    return Gofa(shape.gofa, wrap_backbone(language_model, tokenizer, device, quantize), PROMPT_FORMAT)


def read_workload(path: Path) -> list[Sample]:
    """Gzipped JSON: `texts`, and `graphs` whose `nodes`, `edges` and `targets` hold indices into it."""
    workload = json.loads(gzip.decompress(path.read_bytes()))
    texts = workload["texts"]
    return [
        Sample(
            [texts[node] for node in graph["nodes"]],
            [(source, target, texts[text]) for source, target, text in graph["edges"]],
            [Target(target["node"], texts[target["prompt"]], texts[target["answer"]]) for target in graph["targets"]],
        )
        for graph in workload["graphs"]
    ]


class WorkloadGenerator:
    """Citation-like graphs whose words are single tokens, 150 to a text on average."""

    def __init__(self, tokenizer: transformers.PreTrainedTokenizerBase) -> None:
        pieces = tokenizer.convert_ids_to_tokens(range(300, 12000))
        self.words = [piece[1:] for piece in pieces if piece[0] in "▁Ġ" and piece[1:].isascii() and piece[1:].isalpha()]
        self.rng = np.random.default_rng(0)
        self.question = self.text(QUESTION_TOKENS - 8)

    def text(self, num_words: int) -> str:
        return " ".join(self.words[word] for word in self.rng.integers(len(self.words), size=num_words))

    def records(self, num_nodes: int, mean_words: int) -> tuple[list[dict], list[dict]]:
        lengths = (mean_words * 2 // 5, mean_words * 8 // 5)
        nodes = [{"id": str(node), "text": self.text(self.rng.integers(*lengths))} for node in range(num_nodes)]
        steps = [(node, step) for node in range(num_nodes) for step in self.rng.choice(40, 2, replace=False) + 1]
        pairs = [(node, (node + int(step)) % num_nodes) for node, step in steps if step % num_nodes]
        return nodes, [{"source": str(u), "target": str(v), "text": "These papers are linked."} for u, v in pairs]

    def graph(self, num_nodes: int) -> Graph:
        return Graph.from_records(*self.records(num_nodes, 150))

    def generate_pretraining(self, num_graphs: int) -> list[Sample]:
        mixture = Mixture([Source(self.graph(1000), PRETRAINING_TASKS)])
        return [mixture.get_sample(index) for index in range(num_graphs)]

    def generate_zero_shot(self, num_graphs: int) -> list[Sample]:
        def classify(draft: Draft, count: int) -> None:
            draft.ask(f"Paper {draft.tags[draft.roots[0]]} {self.question}", "", draft.roots)

        graph = self.graph(round(NODES_PER_QUESTION * num_graphs))
        mixture = Mixture([Source(graph, classify, nodes_per_hop=10, split="all")])
        return [mixture.get_sample(index) for index in range(num_graphs)]
