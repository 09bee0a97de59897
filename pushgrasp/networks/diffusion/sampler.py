"""DDPM and DDIM, as one update that differs only in how much fresh noise it adds."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, get_args

import torch

from pushgrasp.core.errors import InputError, create_choice_error
from pushgrasp.networks.diffusion.schedule import NOISE_LEVEL_COUNT, compute_alpha_bars

Method = Literal["ddpm", "ddim"]
VelocityPredictor = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
"""Maps (B, T, D) noisy sequences and their (B,) levels to the (B, T, D) predicted velocity."""


@dataclass(frozen=True)
class Sampler:
    """The reverse diffusion process, for sequences with values in [−1, 1]."""

    method: Method = "ddim"
    """DDPM adds fresh noise at each step; DDIM adds none."""
    steps: int = 10
    """The number of denoising steps, evenly spaced from the highest noise level."""
    temperature: float = 1.0
    """Scales the variance of all sampled noise. Below 1, samples concentrate on the likelier modes."""

    def __post_init__(self) -> None:
        if self.method not in get_args(Method):
            raise create_choice_error("sampler", self.method, get_args(Method))
        if not 1 <= self.steps <= NOISE_LEVEL_COUNT:
            raise InputError(f"denoising steps must be 1 to {NOISE_LEVEL_COUNT}, got {self.steps}")
        if not 0 <= self.temperature <= 1:
            raise InputError(f"temperature must be in [0, 1], got {self.temperature}")

    @torch.no_grad()
    def sample(
        self,
        predict_velocity: VelocityPredictor,
        shape: tuple[int, int, int],
        generator: torch.Generator,
        known: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """Return (B, T, D) sequences on `generator`'s device, starting with the (B, C, D) `known`."""

        def sample_noise() -> torch.Tensor:
            return math.sqrt(self.temperature) * torch.randn(
                shape, generator=generator, device=generator.device
            )

        levels = [round(NOISE_LEVEL_COUNT * step / self.steps) - 1 for step in range(self.steps, 0, -1)]
        alpha_bars = [*(compute_alpha_bars()[level] for level in levels), 1.0]
        noisy = inpaint(sample_noise(), known)
        for level, alpha_bar, next_alpha_bar in zip(levels, alpha_bars, alpha_bars[1:], strict=False):
            predicted = predict_velocity(noisy, torch.full(shape[:1], level, device=noisy.device))
            clean = (math.sqrt(alpha_bar) * noisy - math.sqrt(1 - alpha_bar) * predicted).clamp(-1, 1)
            noise = (noisy - math.sqrt(alpha_bar) * clean) / math.sqrt(1 - alpha_bar)
            added_variance = (
                (1 - next_alpha_bar) / (1 - alpha_bar) * (1 - alpha_bar / next_alpha_bar)
                if self.method == "ddpm"
                else 0.0
            )
            noisy = (
                math.sqrt(next_alpha_bar) * clean
                + math.sqrt(max(1 - next_alpha_bar - added_variance, 0.0)) * noise
            )
            noisy = inpaint(
                noisy + math.sqrt(added_variance) * sample_noise() if added_variance else noisy, known
            )
        return noisy


def inpaint(sequences: torch.Tensor, known: torch.Tensor | None) -> torch.Tensor:
    """Return (B, T, D) `sequences` with `known` (B, C, D) in place of the first C items."""
    return sequences if known is None else torch.cat([known, sequences[:, known.shape[1] :]], 1)
