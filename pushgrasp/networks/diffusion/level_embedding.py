"""The sinusoidal embedding of the noise level."""

import torch
from torch import nn

from pushgrasp.networks.diffusion.schedule import NOISE_LEVEL_COUNT

_FREQUENCY_COUNT = 16


class LevelEmbedding(nn.Module):
    """Maps (B,) integer noise levels to (B, width)."""

    sinusoids: torch.Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        phase = torch.arange(NOISE_LEVEL_COUNT)[:, None] * torch.logspace(-0.3, -2, _FREQUENCY_COUNT)
        self.register_buffer("sinusoids", torch.cat([phase.sin(), phase.cos()], 1), persistent=False)
        self.project = nn.Linear(2 * _FREQUENCY_COUNT, width)

    def forward(self, level: torch.Tensor) -> torch.Tensor:
        return self.project(self.sinusoids[level])
