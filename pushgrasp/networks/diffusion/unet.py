"""The 1-D temporal U-Net, conditioned by FiLM.

Sequences stay (B, T, C) throughout, and convolutions are matrix products: on sequences this short, that is
faster on a CPU than `Conv1d`.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional

from pushgrasp.networks.diffusion.level_embedding import LevelEmbedding

_CONTEXT_WIDTH = 128


class TemporalConvolution(nn.Linear):
    """A zero-padded convolution along T with kernel size 3."""

    def __init__(self, width: int) -> None:
        super().__init__(3 * width, width)

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        padded = functional.pad(input, (0, 0, 1, 1))
        return super().forward(torch.cat([padded[:, :-2], input, padded[:, 2:]], 2))


class FilmBlock(nn.Module):
    """Two convolutions and a skip; the context scales and shifts each channel between them."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.first, self.second = TemporalConvolution(width), TemporalConvolution(width)
        self.film = nn.Linear(_CONTEXT_WIDTH, 2 * width)

    def forward(self, features: torch.Tensor, context: torch.Tensor) -> torch.Tensor:
        scale, shift = self.film(context)[:, None].chunk(2, 2)
        modulated = torch.addcmul(shift, self.first(self.norm(features)), 1 + scale)
        return features + self.second(functional.silu(modulated))


class TemporalUnet(nn.Module):
    """A U-Net with one stage for each of `widths`. Each stage after the first halves the length."""

    def __init__(self, size: int, condition: tuple[int, int], widths: Sequence[int]) -> None:
        super().__init__()
        self.level = LevelEmbedding(_CONTEXT_WIDTH)
        self.condition = nn.Linear(condition[0] * condition[1], _CONTEXT_WIDTH)
        self.input_projection = nn.Linear(size, widths[0])
        self.down = nn.ModuleList(FilmBlock(width) for width in widths)
        self.up = nn.ModuleList(FilmBlock(width) for width in widths)
        self.downsample = nn.ModuleList(nn.Linear(2 * fine, coarse) for fine, coarse in pairwise(widths))
        self.upsample = nn.ModuleList(nn.Linear(coarse, 2 * fine) for fine, coarse in pairwise(widths))
        self.output_projection = nn.Linear(widths[0], size)

    def forward(self, noisy: torch.Tensor, level: torch.Tensor, condition: torch.Tensor) -> torch.Tensor:
        """Return the velocity of the (B, T, size) `noisy`, given (B,) `level` and `condition`."""
        context = functional.silu(self.level(level) + self.condition(condition.flatten(1)))
        return self.output_projection(self._run_stage(0, self.input_projection(noisy), context))

    def _run_stage(self, depth: int, features: torch.Tensor, context: torch.Tensor) -> torch.Tensor:
        features = self.down[depth](features, context)
        if depth < len(self.downsample):
            coarse = self.downsample[depth](features.unflatten(1, (-1, 2)).flatten(2))
            coarse = self._run_stage(depth + 1, coarse, context)
            features = features + self.upsample[depth](coarse).view_as(features)
        return self.up[depth](features, context)
