"""Temperature and nucleus (top-p) sampling."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class SamplingConfig:
    temperature: float
    top_p: float
    seed: int


class TokenSampler:
    """Samples one request's tokens from its own generator, so that they do not depend on the rest of the batch."""

    def __init__(self, config: SamplingConfig) -> None:
        self.config = config
        self._generator = torch.Generator().manual_seed(config.seed % 2**64)

    def __call__(self, logits: Tensor) -> int:
        """`logits` has shape [vocabulary]."""
        logits = logits.cpu().double()
        probabilities = ((logits - logits.max()) / self.config.temperature).softmax(-1)
        if self.config.top_p < 1:
            descending, tokens = probabilities.sort(descending=True, stable=True)
            nucleus_size = int(torch.searchsorted(descending.cumsum(0), self.config.top_p)) + 1
            probabilities[tokens[nucleus_size:]] = 0
        return int(torch.multinomial(probabilities, 1, generator=self._generator))
