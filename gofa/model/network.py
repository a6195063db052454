"""The GOFA network (Kong et al., arXiv:2407.09709): the weights that it adds to a backbone, and its forward pass."""

import copy
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from gofa.data.sample import Sample, Target
from gofa.errors import GofaError
from gofa.kernels.devices import upload
from gofa.model.backbone.layers import Backbone
from gofa.model.base import BaseDecoder, PlainBackbone, group_by_sample
from gofa.model.batching.plans import Batch
from gofa.model.batching.prompt_format import PromptFormat, derive_prompt_format
from gofa.model.batching.tokenized import COPY, TokenizedSample, TokenizedTarget, Tokens
from gofa.model.batching.tokenizing import AUTOENCODING, SampleTokenizer, ScoringMode
from gofa.model.config import COMPRESSOR, DECODER, GofaConfig
from gofa.model.copying.attention import CopyAttention
from gofa.model.copying.selection import CopiedTokens, copy_tokens
from gofa.model.decoding import decoder
from gofa.model.decoding.prefix_cache import PrefixCache
from gofa.model.decoding.readout import DirectReadout, OutputMap, embed_keywords
from gofa.model.encoders.cache import StateCache
from gofa.model.encoders.compressor import Compressor
from gofa.model.encoders.graph_layer import GraphLayer
from gofa.model.encoders.hierarchy import summarize_trees
from gofa.model.encoders.message_passing import pass_messages
from gofa.model.weights import GRAPH_LAYERS, compute_group_digests, get_weight_group, is_statistic

NUM_MARKERS = 3  # autoencoding, continuation, question
READOUTS = ("output_map", "direct_readout")
# The values of a recipe's `train` key, and the weight groups that each selects.
TRAINABLE = {
    "graph": (GRAPH_LAYERS, *READOUTS),
    "decoder": (DECODER,),
    "compressor": ("embeddings", COMPRESSOR, *READOUTS),
}


class Network(BaseDecoder, nn.Module):
    """The encoder and decoder on a frozen `backbone`. It starts in eval mode, with the compressor frozen.

    Raises GofaError if `config` does not fit the backbone's sizes.
    """

    def __init__(self, config: GofaConfig, backbone: Backbone, prompt_format: PromptFormat | None = None) -> None:
        nn.Module.__init__(self)
        self.config = config = _resolve_config(config, backbone)
        self.backbone = backbone
        self.prompt_format = prompt_format or derive_prompt_format(backbone.tokenizer)
        self.sample_tokenizer = SampleTokenizer(backbone.tokenizer, self.prompt_format, config, backbone.max_positions)
        backbone.add_adapters({COMPRESSOR: config.compressor_lora, DECODER: config.decoder_lora})
        width, dtype = backbone.width, backbone.dtype
        num_graph_layers = config.num_graph_layers if config.encoder == "graph" else 0
        with backbone.device:
            layers = (GraphLayer(width, config, is_first=not index).to(dtype) for index in range(num_graph_layers))
            self.graph_layers = nn.ModuleList(layers)
            self.embeddings = nn.ParameterDict(self._initialize_embeddings())
            self.output_map = (
                OutputMap(width, config, self._measure_embedding_rms()).to(dtype) if config.map_output else None
            )
            self.direct_readout = DirectReadout(width).to(dtype) if config.direct_readout else None
            self.copy_attention = None
            if config.has_copy_attention:
                self.copy_attention = CopyAttention(width, num_graph_layers, config.num_copy_heads).to(dtype)
        self.compressor = Compressor(backbone, self.embeddings["memory"], num_graph_layers)
        self.prefix_cache = PrefixCache(backbone, DECODER)
        self._plain_backbone = PlainBackbone(backbone, self.sample_tokenizer)
        self.initial_digests = compute_group_digests(self.get_gofa_parameters())
        self.set_trainable({"graph", "decoder"})
        self.eval()

    def get_gofa_parameters(self) -> dict[str, nn.Parameter]:
        """Return every parameter except the backbone's, keyed by its name in a checkpoint."""
        parameters = {name: weight for name, weight in self.named_parameters() if not name.startswith("backbone.")}
        return parameters | self.backbone.adapters.parameters(COMPRESSOR) | self.backbone.adapters.parameters(DECODER)

    def get_part_parameters(self, parts: Collection[str]) -> dict[str, nn.Parameter]:
        """Return the trainable parameters of `parts`: any of `graph`, `decoder` and `compressor`."""
        if unknown := set(parts) - set(TRAINABLE):
            raise GofaError(f"{min(unknown)!r} is not a part of the model; the parts are {', '.join(TRAINABLE)}")
        groups = {group for part in parts for group in TRAINABLE[part]}
        parameters = self.get_gofa_parameters()
        return {
            name: parameters[name] for name in parameters if get_weight_group(name) in groups and not is_statistic(name)
        }

    def set_trainable(self, parts: Collection[str]) -> dict[str, nn.Parameter]:
        """Set `requires_grad` for the parameters of `parts` only, and return those parameters."""
        trainable = self.get_part_parameters(parts)
        for name, weight in self.get_gofa_parameters().items():
            weight.requires_grad_(name in trainable)
        return trainable

    @property
    def cache(self) -> StateCache:
        return self.compressor.cache

    def check_graph_layers(self) -> None:
        """Raise GofaError if `config` would not rebuild the graph layers, so that a checkpoint would load as others."""
        for layer in self.graph_layers:
            if type(layer) is not GraphLayer or not layer.matches_config(self.config):
                raise GofaError(
                    "a graph layer was replaced after the model was created, which a checkpoint cannot record; "
                    "set graph_layer to module:Class in the model's config instead"
                )

    def get_plain_backbone(self) -> PlainBackbone:
        return self._plain_backbone

    def tokenize(self, sample: Sample, scored: ScoringMode = "answer") -> TokenizedSample:
        return self.sample_tokenizer.tokenize_with_graph(sample, scored)

    def forward(self, batch: Batch) -> Tensor:
        """Return the negative log-likelihood [answer tokens] of every answer token in `batch`."""
        return self.compute_answer_losses(self._insert_copied_tokens(batch))

    def loss(self, samples: Sequence[Sample]) -> Tensor:
        """Return the differentiable mean loss over all answer tokens of `samples`, computed as one batch."""
        return self(Batch.from_samples([self.tokenize(sample) for sample in samples])).mean()

    def memory(self, samples: Sequence[Sample]) -> list[list[Tensor]]:
        """Return, for each sample, the encoder's output [K, D] at each target's node."""
        tokenized = [self.tokenize(sample, "nothing") for sample in samples]
        with self.inference_mode():
            memories = (
                memory
                for batch in self._build_batches(tokenized)
                for memory in self.encode(batch)[upload(batch.target_rows, self.backbone.device)]
            )
            return group_by_sample(memories, tokenized)

    def find_attended_nodes(self, samples: Sequence[Sample]) -> list[list[dict[int, float]]]:
        """Return, for each sample and target, the nodes whose tokens the decoder reads, with their probabilities.

        The result is empty for a target that copies nothing, and for a model without copy attention.
        """
        tokenized = [self.tokenize(sample, "nothing") for sample in samples]
        copies = (copied for sample in tokenized for copied in self._copy_tokens(sample.targets))
        return group_by_sample((copied.nodes if copied else {} for copied in copies), tokenized)

    def reconstruct(self, text: str) -> str:
        """Decode `text` from its memory alone, to show what the compressor preserves."""
        sample = Sample([text], [], [Target(0, "", task=AUTOENCODING)])
        return self.generate([sample], self.config.max_length)[0][0]

    def encode(self, batch: Batch) -> Tensor:
        """Return the encoder's output [NOGs or summaries, K, D]."""
        if batch.summaries:
            return summarize_trees(self.compressor, self._map_to_decoder_input, batch.summaries)
        return pass_messages(self.compressor, self.graph_layers, batch.graph)

    def build_decoder_input(self, batch: Batch) -> decoder.DecoderInput:
        texts = [summary.text for summary in batch.summaries] or batch.graph.nodes[: batch.graph.count_nodes_within(0)]
        memory = self.encode(batch)
        embeddings = decoder.embed_plan(
            self.backbone, batch.decoder, self._map_to_decoder_input(memory, texts), self.embeddings["markers"]
        )
        if self.direct_readout is None:
            return decoder.DecoderInput(embeddings)
        is_used = np.array([target.uses_direct_readout for sample in batch.samples for target in sample.targets])
        readout = self.direct_readout(memory)[upload(batch.target_rows, memory.device)]
        return decoder.DecoderInput(embeddings, readout * upload(is_used, memory.device)[:, None])

    def _build_batches(self, samples: Sequence[TokenizedSample]) -> Iterator[Batch]:
        return map(self._insert_copied_tokens, super()._build_batches(samples))

    def _copy_tokens(self, targets: Sequence[TokenizedTarget]) -> list[CopiedTokens | None]:
        graphs = [target.copy_graph for target in targets if target.copy_graph]
        if not graphs or self.copy_attention is None:
            return [None] * len(targets)
        embeddings, tokenize = self.backbone.embeddings.weight, self.sample_tokenizer.encode_texts
        copies = iter(copy_tokens(self.copy_attention, embeddings, graphs, tokenize, self.config.copy_tokens))
        return [next(copies) if target.copy_graph else None for target in targets]

    def _insert_copied_tokens(self, batch: Batch) -> Batch:
        """Replace the COPY tokens of `batch` by those that copy attention selects, and plan the decoder again."""
        targets = [target for sample in batch.samples for target in sample.targets]
        if not any(target.copy_graph for target in targets):
            return batch
        for index, (target, copied) in enumerate(zip(targets, self._copy_tokens(targets), strict=True)):
            if copied:
                start = target.context.index(COPY)
                context = target.context[:start] + copied.tokens + target.context[start + self.config.copy_tokens :]
                targets[index] = replace(target, context=context, copy_graph=None)
        by_sample = zip(batch.samples, group_by_sample(targets, batch.samples), strict=True)
        return Batch.from_samples([replace(sample, targets=sample_targets) for sample, sample_targets in by_sample])

    def _map_to_decoder_input(self, memory: Tensor, texts: Sequence[Tokens]) -> Tensor:
        memory = self.output_map(memory) if self.output_map else memory
        if not self.config.keyword_slots:
            return memory
        texts = [text[len(self.prompt_format.text_start) :] for text in texts]
        return memory + embed_keywords(self.backbone, texts, self.config.num_memory_tokens)

    def _embed_text(self, text: str) -> Tensor:
        (tokens,) = self.sample_tokenizer.encode_texts([text])
        return self.backbone.embeddings(torch.tensor(tokens, device=self.backbone.device))

    def _measure_embedding_rms(self) -> float:
        return float(self._embed_text("Words of the usual size.").float().square().mean().sqrt())

    def _initialize_embeddings(self) -> dict[str, Tensor]:
        num_slots = self.config.num_memory_tokens
        if self.config.memory_phrase:
            memory = self._embed_text(self.config.memory_phrase).repeat(num_slots, 1)[-num_slots:].clone()
        else:
            memory = (torch.randn(num_slots, self.backbone.width) * self._measure_embedding_rms()).to(
                self.backbone.dtype
            )
        return {"memory": memory, "markers": self._embed_text("\n")[-1].repeat(NUM_MARKERS, 1)}


def _resolve_config(config: GofaConfig, backbone: Backbone) -> GofaConfig:
    """Return a copy of `config` with the backbone's defaults filled in, validated against its sizes."""
    config = copy.deepcopy(config)
    if config.max_length + config.num_memory_tokens > backbone.max_positions:
        raise GofaError(
            f"max_length {config.max_length} and {config.num_memory_tokens} memory tokens "
            f"exceed the backbone's {backbone.max_positions} positions"
        )
    if config.encoder != "graph":
        return config
    config.num_graph_heads = config.num_graph_heads or backbone.config.num_attention_heads
    if backbone.width % config.num_graph_heads:
        raise GofaError(f"num_graph_heads ({config.num_graph_heads}) must divide the backbone's width {backbone.width}")
    if not 0 <= config.num_summing_heads <= config.num_graph_heads:
        raise GofaError(
            f"num_summing_heads must be from 0 to the {config.num_graph_heads} heads, not {config.num_summing_heads}"
        )
    if config.num_graph_layers > backbone.num_layers:
        raise GofaError(f"num_graph_layers is {config.num_graph_layers}, but the backbone has {backbone.num_layers}")
    return config
