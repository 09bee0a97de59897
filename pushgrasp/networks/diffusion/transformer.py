"""The causal transformer, which reads the observation by cross-attention."""

from collections.abc import Sequence

import torch
from torch import nn
from torch.nn import functional

from pushgrasp.networks.diffusion.level_embedding import LevelEmbedding

_HEAD_COUNT = 2


class Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.key_value = nn.Linear(width, width), nn.Linear(width, 2 * width)
        self.output_projection = nn.Linear(width, width)

    def forward(self, tokens: torch.Tensor, memory: torch.Tensor, causal: bool) -> torch.Tensor:
        query = self.query(tokens).unflatten(2, (_HEAD_COUNT, -1)).transpose(1, 2)
        key, value = self.key_value(memory).unflatten(2, (2 * _HEAD_COUNT, -1)).transpose(1, 2).chunk(2, 1)
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=causal)
        return self.output_projection(attended.transpose(1, 2).flatten(2))


class DecoderLayer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.self_attention, self.cross_attention = Attention(width), Attention(width)
        self.expand, self.contract = nn.Linear(width, 4 * width), nn.Linear(2 * width, width)

    def forward(self, tokens: torch.Tensor, memory: torch.Tensor) -> torch.Tensor:
        normalized = self.norms[0](tokens)
        tokens = tokens + self.self_attention(normalized, normalized, causal=True)
        tokens = tokens + self.cross_attention(self.norms[1](tokens), memory, causal=False)
        value, gate = self.expand(self.norms[2](tokens)).chunk(2, 2)
        return tokens + self.contract(value * functional.silu(gate))


class CausalTransformer(nn.Module):
    """A decoder with one layer for each of `widths`, which must all be equal."""

    def __init__(self, size: int, length: int, condition: tuple[int, int], widths: Sequence[int]) -> None:
        super().__init__()
        width = widths[0]
        self.level = LevelEmbedding(width)
        self.memory_projection = nn.Linear(condition[1], width)
        self.memory_position_embedding = nn.Parameter(0.1 * torch.randn(condition[0], width))
        # Cross-attention alone is slow to start learning, so each token also begins with a summary.
        self.summary = nn.Linear(condition[0] * condition[1], length * width)
        self.input_projection = nn.Linear(size, width)
        self.layers = nn.ModuleList(DecoderLayer(width) for _ in widths)
        self.output_projection = nn.Linear(width, size)

    def forward(self, noisy: torch.Tensor, level: torch.Tensor, condition: torch.Tensor) -> torch.Tensor:
        """Return the velocity of the (B, length, size) `noisy`, given (B,) `level` and `condition`."""
        level_embedding = self.level(level)[:, None]
        memory = self.memory_projection(condition) + self.memory_position_embedding + level_embedding
        tokens = self.input_projection(noisy) + level_embedding
        tokens = tokens + self.summary(condition.flatten(1)).view_as(tokens)
        for layer in self.layers:
            tokens = layer(tokens, memory)
        return self.output_projection(tokens)
