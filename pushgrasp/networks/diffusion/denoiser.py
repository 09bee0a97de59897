"""A common interface to the U-Net and the transformer denoiser."""

from dataclasses import dataclass
from typing import Literal, get_args

import torch
from torch import nn

from pushgrasp.core.errors import InputError, create_choice_error
from pushgrasp.networks.diffusion.transformer import CausalTransformer
from pushgrasp.networks.diffusion.unet import TemporalUnet

Architecture = Literal["unet", "transformer"]


@dataclass(frozen=True)
class DenoiserConfig:
    architecture: Architecture = "unet"
    widths: tuple[int, ...] = (64, 128)
    """The U-Net's channels at each depth, or the width of each of the transformer's layers."""
    patch: int = 1
    """The number of consecutive steps per token. The cost is inversely proportional to it."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "widths", tuple(self.widths))
        if self.architecture not in get_args(Architecture):
            raise create_choice_error("denoiser", self.architecture, get_args(Architecture))
        if self.architecture == "transformer" and len(set(self.widths)) != 1:
            raise InputError(f"widths must all be equal for a transformer, got {self.widths}")


class Denoiser(nn.Module):
    """Predicts the velocity of (B, length, size) sequences from their level and a (B, *condition) context."""

    def __init__(self, config: DenoiserConfig, length: int, size: int, condition: tuple[int, int]) -> None:
        super().__init__()
        is_unet = config.architecture == "unet"
        multiple = config.patch * (2 ** (len(config.widths) - 1) if is_unet else 1)
        if length % multiple:
            raise InputError(f"the horizon must be a multiple of {multiple} for this denoiser, got {length}")
        self.token_count = length // config.patch
        self.network = (
            TemporalUnet(size * config.patch, condition, config.widths)
            if is_unet
            else CausalTransformer(size * config.patch, self.token_count, condition, config.widths)
        )

    def forward(self, noisy: torch.Tensor, level: torch.Tensor, condition: torch.Tensor) -> torch.Tensor:
        return self.network(noisy.reshape(len(noisy), self.token_count, -1), level, condition).view_as(noisy)
