"""Decision Diffuser (Ajay et al., 2023): diffusion over states alone, steered by classifier-free guidance."""

import torch
from torch import nn
from torch.nn import functional

from pushgrasp.networks.diffusion.denoiser import Denoiser, DenoiserConfig
from pushgrasp.networks.diffusion.mlp import ResidualMlp
from pushgrasp.networks.diffusion.sampler import Sampler, inpaint
from pushgrasp.networks.diffusion.schedule import add_noise

_WIDTH = 128


class StatePlanner(nn.Module):
    """Samples plans of `horizon` states of `size` values in [−1, 1]. The first `history` are observed.

    A condition is a vector of `condition_size` values, and the zero vector is unconditional.
    """

    def __init__(
        self, size: int, condition_size: int, horizon: int, history: int, denoiser: DenoiserConfig
    ) -> None:
        super().__init__()
        self.horizon, self.history = horizon, history
        # The known states are also part of the context, which conditions every layer.
        self.context = ResidualMlp(condition_size + history * size, _WIDTH)
        self.denoiser = Denoiser(denoiser, horizon, size, (1, _WIDTH))

    def compute_loss(
        self, states: torch.Tensor, conditions: torch.Tensor, dropout: float = 0.25
    ) -> torch.Tensor:
        """Return the loss for (B, horizon, size) `states`. A fraction `dropout` of `conditions` is zeroed."""
        known = states[:, : self.history]
        keep_mask = torch.rand_like(conditions[:, :1]) >= dropout
        noisy, level, velocity = add_noise(states)
        predicted = self.denoiser(
            inpaint(noisy, known), level, self._encode_context(conditions * keep_mask, known)
        )
        return functional.mse_loss(predicted[:, self.history :], velocity[:, self.history :])

    @torch.no_grad()
    def plan(
        self,
        known: torch.Tensor,
        conditions: torch.Tensor,
        weights: torch.Tensor,
        sampler: Sampler,
        generator: torch.Generator,
    ) -> torch.Tensor:
        """Return (B, horizon, size) plans that continue the (B, history, size) `known` states.

        Follows ε∅ + Σᵢ wᵢ·(εᵢ − ε∅) over N `conditions` and their (N,) `weights`. Positive weights compose
        as AND, and a negative one is a NOT. Velocities combine as the noises do.
        """
        conditions = functional.pad(conditions, (0, 0, 1, 0))
        weights = torch.cat([1 - weights.sum(0, keepdim=True), weights])
        term_count = len(weights)
        context = self._encode_context(
            conditions.repeat_interleave(len(known), 0), known.repeat(term_count, 1, 1)
        )

        def predict_guided_velocity(noisy: torch.Tensor, level: torch.Tensor) -> torch.Tensor:
            velocities = self.denoiser(noisy.repeat(term_count, 1, 1), level.repeat(term_count), context)
            return torch.tensordot(weights, velocities.unflatten(0, (term_count, -1)), 1)

        return sampler.sample(
            predict_guided_velocity, (len(known), self.horizon, known.shape[2]), generator, known
        )

    def _encode_context(self, conditions: torch.Tensor, known: torch.Tensor) -> torch.Tensor:
        # Scale the conditions up, as a single 1 among a hundred state values is learned slowly.
        return self.context(torch.cat([8 * conditions, known.flatten(1)], 1))[:, None]
