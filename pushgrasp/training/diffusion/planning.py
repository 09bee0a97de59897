"""Decision Diffuser's training objective: the state sequences of all pushes, each with one condition."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch

from pushgrasp.agents.decision_diffuser.conditions import LABELS, compute_satisfied_labels
from pushgrasp.agents.decision_diffuser.model import DecisionDiffuserModel
from pushgrasp.agents.decision_diffuser.states import StateTracker
from pushgrasp.agents.diffusion_policy.crop import extract_local_heightmap
from pushgrasp.agents.sampling.rotations import YAWS
from pushgrasp.core.action import PUSH, ROTATIONS
from pushgrasp.core.errors import InputError
from pushgrasp.training.diffusion.demonstrations import Demonstration


class PlanBatch(NamedTuple):
    states: torch.Tensor
    """(B, horizon, ROTATIONS, channels)."""
    returns: torch.Tensor
    """(B,)."""
    sectors: torch.Tensor
    """(B,) the rotation index of each plan's first push."""
    starts: torch.Tensor
    """(B, 2) that push's start relative to the target, along and across the stroke, over `push_range`."""


class PlanningObjective:
    """Computes the losses of `model` on batches sampled from `demonstrations`."""

    def __init__(self, model: DecisionDiffuserModel, demonstrations: Iterable[Demonstration]) -> None:
        self._model, self._config = model, model.config.training
        rows = [row for episode in demonstrations for row in self._extract_plans(episode)]
        if not rows:
            raise InputError("no demonstration has a push with its target visible before and after")
        device = next(model.parameters()).device
        self._plans = PlanBatch(
            *(torch.tensor(np.array(column), device=device) for column in zip(*rows, strict=True))
        )

    def compute_losses(self) -> dict[str, torch.Tensor]:
        """Return the denoising loss and the weighted inverse dynamics loss of one random batch."""
        config, current_index = self._config, self._model.config.history - 1
        states, returns, sectors, starts = self.sample_batch(config.batch_size)
        with states.device:
            # Every plan satisfies at least one label, as it has one of the two skills.
            label_indices = torch.multinomial(compute_satisfied_labels(states[:, current_index:]).float(), 1)[
                :, 0
            ]
            labels = torch.eye(len(LABELS))[label_indices]
            uses_return = torch.rand(config.batch_size, 1) < config.return_conditioned_fraction
        conditions = torch.cat(
            [torch.stack([returns, 1 - returns], 1) * uses_return, labels * ~uses_return], 1
        )
        transitions = states[: config.inverse_batch_size, current_index : current_index + 2]
        state, next_state = (transitions + config.state_noise * torch.randn_like(transitions)).unbind(1)
        inverse_loss = self._model.inverse.compute_loss(
            state, next_state, sectors[: config.inverse_batch_size], starts[: config.inverse_batch_size]
        )
        denoising_loss = self._model.states.compute_loss(
            states.flatten(2), conditions, config.condition_dropout
        )
        return {"denoising": denoising_loss, "inverse": config.inverse_weight * inverse_loss}

    def sample_batch(self, batch_size: int) -> PlanBatch:
        """Return `batch_size` plans, each randomly mirrored and rotated."""
        plans = self._plans
        with plans.states.device:
            indices = torch.randint(len(plans.states), (batch_size,))
            rotation = torch.randint(ROTATIONS, (batch_size,))
            mirror_sign = 2 * torch.randint(2, (batch_size,)) - 1
            source_sectors = mirror_sign[:, None] * (torch.arange(ROTATIONS) - rotation[:, None]) % ROTATIONS
        return PlanBatch(
            plans.states[indices[:, None], :, source_sectors].transpose(1, 2),
            plans.returns[indices],
            (mirror_sign * plans.sectors[indices] + rotation) % ROTATIONS,
            plans.starts[indices] * torch.stack([mirror_sign.abs(), mirror_sign], 1),
        )

    def _extract_plans(self, episode: Demonstration) -> list[tuple]:
        """Return one row of `PlanBatch` for each push with the target visible before and after."""
        config, tracker, actions = self._model.config, StateTracker(), episode.actions
        heightmaps = {
            step: extract_local_heightmap(observation)
            for step, observation in enumerate(episode.observations)
            if observation.target.any()
        }
        states = {
            step: tracker.encode_state(episode.observations[step], local)
            for step, local in heightmaps.items()
        }
        push_steps = [step for step in states if actions.primitive[step] == PUSH and step + 1 in states]
        trajectory = [*push_steps, *(step + 1 for step in push_steps[-1:])]
        rows = []
        for push_index, step in enumerate(push_steps):
            indices = (push_index + 1 - config.history + np.arange(config.horizon)).clip(
                0, len(trajectory) - 1
            )
            window = np.array([states[trajectory[index]] for index in indices])
            window[config.history] = states[step + 1]
            discounted_return = episode.succeeded * self._config.discount ** (len(actions) - step - 2)
            sector = round(actions.yaw[step] / YAWS[1]) % ROTATIONS
            offset = complex(*(actions.position[step, :2] - heightmaps[step].center))
            start = offset * np.exp(-1j * YAWS[sector]) / config.push_range
            rows.append(
                (
                    window,
                    np.float32(discounted_return),
                    sector,
                    np.array([start.real, start.imag], np.float32),
                )
            )
        return rows
