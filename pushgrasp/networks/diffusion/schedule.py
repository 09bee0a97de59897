"""The squared-cosine noise schedule (Nichol and Dhariwal, 2021)."""

import functools
import math

import torch

NOISE_LEVEL_COUNT = 100
"""Noise levels run from 0, almost clean, to `NOISE_LEVEL_COUNT` − 1, pure noise."""
_OFFSET = 0.008
_MAX_BETA = 0.999


@functools.cache
def compute_alpha_bars() -> tuple[float, ...]:
    """Return ᾱ, the fraction of the variance that is signal, for each level."""
    curve = [
        math.cos((k / NOISE_LEVEL_COUNT + _OFFSET) / (1 + _OFFSET) * math.pi / 2) ** 2
        for k in range(NOISE_LEVEL_COUNT + 1)
    ]
    alpha_bars = [1.0]
    for level in range(NOISE_LEVEL_COUNT):
        alpha_bars.append(alpha_bars[-1] * max(curve[level + 1] / curve[level], 1 - _MAX_BETA))
    return tuple(alpha_bars[1:])


def add_noise(clean: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Return the (B, T, D) `clean` at random noise levels, those (B,) levels, and the target velocity.

    The velocity, √ᾱ·ε − √(1 − ᾱ)·x, still determines the sample at the last level, where ε does not.
    """
    level = torch.randint(NOISE_LEVEL_COUNT, clean.shape[:1], device=clean.device)
    alpha_bar = clean.new_tensor(compute_alpha_bars())[level, None, None]
    signal_scale, noise_scale, noise = alpha_bar.sqrt(), (1 - alpha_bar).sqrt(), torch.randn_like(clean)
    return signal_scale * clean + noise_scale * noise, level, signal_scale * noise - noise_scale * clean
