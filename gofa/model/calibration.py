"""Data-dependent initialization of a new model's standardizers, before the first training step."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import cast

import torch

from gofa.data.sample import Sample
from gofa.model.batching.receptive_field import compute_target_distances
from gofa.model.config import DECODER
from gofa.model.encoders.compressor import MemoryStage
from gofa.model.encoders.standardizer import Standardizer
from gofa.model.network import Network
from gofa.model.weights import COPY_ATTENTION, GRAPH_LAYERS, find_trained_groups

MAX_TEXTS = 128
# On a CPU, calibration reads a few seconds' worth of tokens: it needs diverse texts, not whole neighborhoods.
MAX_CPU_COST = 2e10  # tokens x layers x width squared: 2,000 tokens of SmolLM2-135M
MAX_NODES, MIN_SAMPLES = 3, 16


def calibrate_standardizers(model: Network, samples: Sequence[Sample]) -> None:
    """Set each standardizer's mean and standard deviation from `samples`, unless trained weights depend on them."""
    trained = find_trained_groups(model.get_gofa_parameters(), model.initial_digests)
    shrunk = _shrink_samples(model, samples)
    if model.copy_attention and COPY_ATTENTION not in trained:
        model.copy_attention.standardizer.calibrate(model.backbone.embeddings.weight)
    layer_standardizers = [
        cast(Standardizer, layer.standardizer) for layer in model.graph_layers if model.config.standardize
    ]
    if (
        layer_standardizers
        and GRAPH_LAYERS not in trained
        and (DECODER not in trained or not layer_standardizers[0].mean.any())
    ):
        if shrunk is samples:
            texts = model.sample_tokenizer.encode_truncated(
                [*dict.fromkeys(text for sample in samples for text in sample.nodes)][:MAX_TEXTS]
            )
        else:
            texts = [*dict.fromkeys(text for sample in shrunk for text in model.tokenize(sample, "nothing").nodes)]
        with model.inference_mode():
            states, _ = model.compressor.compute_states(texts, [])
            memories = MemoryStage(model.backbone, states).run_without_messages(len(layer_standardizers) - 1)
        for standardizer, memory in zip(layer_standardizers, memories, strict=True):
            standardizer.calibrate(memory)
    readout_standardizers = [
        part.standardizer for part in (model.output_map, model.direct_readout) if part and part.standardizer
    ]
    if readout_standardizers and not trained:
        outputs = torch.stack([memory for memories in model.memory(shrunk) for memory in memories])
        for standardizer in readout_standardizers:
            standardizer.calibrate(outputs[:, -len(standardizer.mean) :])


def _shrink_samples(model: Network, samples: Sequence[Sample]) -> Sequence[Sample]:
    """Above MAX_CPU_COST, keep one target of each sample with its MAX_NODES nearest nodes, and then fewer samples."""

    def count_tokens(sample: Sample) -> int:
        return sum(map(len, model.tokenize(sample, "nothing").nodes))

    backbone = model.backbone
    max_tokens = MAX_CPU_COST / (backbone.num_layers * backbone.width**2)
    if backbone.device.type != "cpu" or sum(map(count_tokens, samples)) <= max_tokens:
        return samples
    shrunk, num_tokens = [], 0
    for index, sample in enumerate(samples):
        sample = replace(sample, targets=[sample.targets[index % len(sample.targets)]])
        nodes = set(islice(compute_target_distances(sample, model.config.num_graph_layers), MAX_NODES))
        edges = [edge for edge in sample.edges if nodes.issuperset(edge[:2])]
        shrunk.append(replace(sample, edges=edges))
        num_tokens += count_tokens(shrunk[-1])
        if num_tokens > max_tokens and len(shrunk) >= MIN_SAMPLES:
            break
    return shrunk
