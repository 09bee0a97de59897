"""A residual MLP."""

import torch
from torch import nn


class ResidualMlp(nn.Module):
    """Maps (..., `input_size`) to (..., `output_size`)."""

    def __init__(self, input_size: int, output_size: int, width: int = 192, block_count: int = 2) -> None:
        super().__init__()
        self.input_projection = nn.Linear(input_size, width)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width))
            for _ in range(block_count)
        )
        self.output_projection = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, output_size))

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        features = self.input_projection(values)
        for block in self.blocks:
            features = features + block(features)
        return self.output_projection(features)
