"""Inverse dynamics: which push leads from one state to the next."""

import torch
from torch import nn
from torch.nn import functional

from pushgrasp.networks.diffusion.mlp import ResidualMlp

_GRID_SIZE = 20


class InverseDynamics(nn.Module):
    """Scores pushes for (sectors, channels) states, with one network applied to each cyclic shift.

    It classifies instead of regressing, as the mean of several pushes with one effect may not have it.
    """

    rolled_indices: torch.Tensor

    def __init__(self, sector_count: int, channel_count: int) -> None:
        super().__init__()
        self.register_buffer(
            "rolled_indices",
            (torch.arange(sector_count)[:, None] + torch.arange(sector_count)) % sector_count,
            False,
        )
        self.network = ResidualMlp(2 * sector_count * channel_count, _GRID_SIZE**2, width=128)

    def forward(self, state: torch.Tensor, next_state: torch.Tensor) -> torch.Tensor:
        """Return the (B, sectors, G, G) log-probabilities of the start, each grid in its sector's frame."""
        logits = self.network(torch.cat([state, next_state], 2)[:, self.rolled_indices].flatten(2))
        return logits.flatten(1).log_softmax(1).view(len(state), -1, _GRID_SIZE, _GRID_SIZE)

    def compute_loss(
        self, state: torch.Tensor, next_state: torch.Tensor, sector: torch.Tensor, start: torch.Tensor
    ) -> torch.Tensor:
        """Return the negative log-likelihood of pushes along the (B,) `sector`.

        `start` is (B, 2): the forward and the lateral position, from −1 to 1 across a grid.
        """
        grids = self(state, next_state)[torch.arange(len(state)), sector, None]
        return -functional.grid_sample(grids, start[:, None, None], "bilinear", "border", False).mean()
