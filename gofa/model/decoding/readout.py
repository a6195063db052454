"""Maps from the encoder's output to the decoder: input embeddings, and a residual for the output head's input."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import linear, rms_norm

from gofa.kernels.devices import upload
from gofa.model.backbone.layers import Backbone
from gofa.model.batching.tokenized import Tokens
from gofa.model.config import GofaConfig
from gofa.model.encoders.standardizer import EPS, Standardizer

INITIAL_SCALE_WITH_KEYWORDS = 0.3
IDENTITY_SCALE = 0.5
LEARNED_SCALE = 0.15  # at 1, one Adam step on the readout weight would move a logit by several nats


class OutputMap(nn.Module):
    """A trained linear map from memories [N, K, D] to input embeddings [N, K, D] with an RMS near `embedding_rms`."""

    def __init__(self, width: int, config: GofaConfig, embedding_rms: float) -> None:
        super().__init__()
        self.standardizer = Standardizer(config.num_memory_tokens, width) if config.standardize else None
        self.weight = nn.Parameter(torch.eye(width) * (INITIAL_SCALE_WITH_KEYWORDS if config.keyword_slots else 1))
        self.bias = nn.Parameter(torch.zeros(config.num_memory_tokens, width))
        self.scale = nn.Parameter(torch.tensor([embedding_rms]))

    def forward(self, memory: Tensor) -> Tensor:
        memory = self.standardizer(memory) if self.standardizer else memory
        return (linear(rms_norm(memory, memory.shape[-1:], eps=EPS), self.weight) + self.bias) * self.scale


class DirectReadout(nn.Module):
    """Maps memories [N, K, D] to vectors [N, D] that are added to the output head's input at every answer position.

    The last slot is the backbone's hidden state for the token after the memory phrase. Its deviation from the
    calibrated mean raises the logits of tokens related to the text, before any training. This path trains in far
    fewer steps than one through the frozen decoder's input.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.standardizer = Standardizer(1, width)
        self.weight = nn.Parameter(torch.zeros(width, width))

    def forward(self, memory: Tensor) -> Tensor:
        last_slot = memory[:, -1]
        standardized = self.standardizer(last_slot)
        scale = (
            self.standardizer.spread
            * torch.linalg.vector_norm(last_slot, dim=-1, keepdim=True)
            * last_slot.shape[-1] ** -0.5
        )
        return scale * (IDENTITY_SCALE * standardized + LEARNED_SCALE * linear(standardized, self.weight))


def embed_keywords(backbone: Backbone, texts: Sequence[Tokens], num_slots: int) -> Tensor:
    """Return [texts, K, D]: the embedding of the rarest token in each of a text's K spans, or zero for an empty span.

    A frozen decoder can copy these from the first step on. Subword vocabularies are sorted roughly by frequency,
    so the highest token id is taken as the rarest.
    """
    keywords = [
        max(text[start:end], default=-1)
        for text in texts
        for start, end in pairwise(len(text) * slot // num_slots for slot in range(num_slots + 1))
    ]
    tokens = upload(np.array(keywords, np.int64).reshape(-1, num_slots), backbone.device)
    return backbone.embeddings(tokens.clamp(min=0)) * (tokens >= 0)[..., None]
