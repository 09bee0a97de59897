"""Diffusion Policy (Chi et al., 2023): action sequences sampled by denoising, given observations."""

from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional

from pushgrasp.core.errors import InputError
from pushgrasp.networks.diffusion.denoiser import Denoiser, DenoiserConfig
from pushgrasp.networks.diffusion.mlp import ResidualMlp
from pushgrasp.networks.diffusion.sampler import Sampler, VelocityPredictor
from pushgrasp.networks.diffusion.schedule import add_noise


@dataclass(frozen=True)
class Horizons:
    observed: int = 2
    """To: the number of observations that condition a plan."""
    predicted: int = 16
    """Tp: the number of actions in a plan, starting with the current one."""
    executed: int = 8
    """Ta: the number of actions executed before replanning."""

    def __post_init__(self) -> None:
        if self.observed < 1 or not 1 <= self.executed <= self.predicted:
            raise InputError(f"horizons need observed ≥ 1 and 1 ≤ executed ≤ predicted, got {self}")


class Encoder(nn.Module):
    """Encodes (B, To, ...) observations into the denoiser's condition."""

    shape: tuple[int, int]
    """The condition's token count and width."""

    def compute_condition(
        self, observations: torch.Tensor, encoded: torch.Tensor, noisy: torch.Tensor
    ) -> torch.Tensor:
        """Return the (B·R, *shape) condition of R `noisy` plans per observation, from `forward`'s output."""
        return encoded.repeat_interleave(len(noisy) // len(encoded), 0)


class StateEncoder(Encoder):
    """Encodes observations that are vectors of `size` values."""

    def __init__(self, observed: int, size: int, width: int = 96) -> None:
        super().__init__()
        self.shape = (observed, width)
        self.network = ResidualMlp(observed * size, observed * width)

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        return self.network(observations.flatten(1)).unflatten(1, self.shape)


class DiffusionPolicy(nn.Module):
    """A policy over actions of `action_size` values, each scaled to [−1, 1]."""

    def __init__(
        self, encoder: Encoder, action_size: int, horizons: Horizons, denoiser: DenoiserConfig
    ) -> None:
        super().__init__()
        self.encoder, self.action_size, self.horizons = encoder, action_size, horizons
        self.denoiser = Denoiser(denoiser, horizons.predicted, action_size, encoder.shape)

    def compute_loss(
        self, observations: torch.Tensor, actions: torch.Tensor, sample_count: int = 1
    ) -> torch.Tensor:
        """Return the loss for (B, To, ...) `observations` and the next (B, Tp, action_size) `actions`.

        Each sequence is noised `sample_count` times, with one pass of the encoder.
        """
        noisy, level, velocity = add_noise(actions.repeat_interleave(sample_count, 0))
        return functional.mse_loss(self._bind_denoiser(observations)(noisy, level), velocity)

    @torch.no_grad()
    def plan(
        self, observations: torch.Tensor, sampler: Sampler, generator: torch.Generator, sample_count: int = 1
    ) -> torch.Tensor:
        """Return (B·`sample_count`, Tp, action_size) actions for (B, To, ...) `observations`."""
        shape = (len(observations) * sample_count, self.horizons.predicted, self.action_size)
        return sampler.sample(self._bind_denoiser(observations), shape, generator)

    def _bind_denoiser(self, observations: torch.Tensor) -> VelocityPredictor:
        encoded = self.encoder(observations)

        def predict_velocity(noisy: torch.Tensor, level: torch.Tensor) -> torch.Tensor:
            return self.denoiser(noisy, level, self.encoder.compute_condition(observations, encoded, noisy))

        return predict_velocity
