"""Per-channel standardization of memories."""

import torch
from torch import Tensor, nn
from torch.nn.functional import rms_norm

EPS = 1e-6
MIN_VARIANCE = 1e-4


class Standardizer(nn.Module):
    """RMS-normalizes memories [N, K, D], then subtracts `mean` [K, D] and divides by `spread`, a standard deviation.

    In a pretrained backbone about 96% of a memory state is the same for every text, which leaves a new linear layer
    almost no signal. Until `calibrate` is called this is a plain RMS norm.
    """

    def __init__(self, num_slots: int, width: int) -> None:
        super().__init__()
        self.mean = nn.Parameter(torch.zeros(num_slots, width), requires_grad=False)
        self.spread = nn.Parameter(torch.ones(num_slots, width), requires_grad=False)

    def forward(self, memory: Tensor) -> Tensor:
        return (rms_norm(memory, memory.shape[-1:], eps=EPS) - self.mean) / self.spread

    @torch.no_grad()
    def calibrate(self, memory: Tensor) -> None:
        variance, mean = torch.var_mean(rms_norm(memory.float(), memory.shape[-1:], eps=EPS), dim=0, correction=0)
        self.mean.copy_(mean)
        # The floor prevents a channel with no variance in `memory` from being amplified on other inputs.
        self.spread.copy_((variance + 0.1 * variance.mean() + MIN_VARIANCE).sqrt())
