"""Diffusion Policy's training objective: the effective actions of the demonstrations."""

import math
from collections.abc import Iterable, Iterator

import numpy as np
import torch

from pushgrasp.agents.diffusion_policy.crop import TargetCrop, normalize_pixels
from pushgrasp.agents.diffusion_policy.model import DiffusionPolicyModel
from pushgrasp.agents.search import Search, SearchMemory
from pushgrasp.core.action import GRASP, REMOVE
from pushgrasp.core.errors import InputError, NoActionError
from pushgrasp.networks.diffusion.actions import PlanarActions
from pushgrasp.networks.diffusion.encoder import CROP_RESOLUTION, CROP_SIZE, create_lattice, sample_crops
from pushgrasp.training.diffusion.demonstrations import Demonstration

MIN_CHANGED_AREA = 2e-4
"""The area of heightmap, in square meters, that a push or removal must change to be imitated."""


class ImitationObjective:
    """Computes the losses of `model` on batches sampled from `demonstrations`."""

    def __init__(self, model: DiffusionPolicyModel, demonstrations: Iterable[Demonstration]) -> None:
        self._model, self._config, horizons = model, model.config.training, model.horizons
        pixels, plans, weights = [], [], []
        for episode in demonstrations:
            last_step = len(episode.observations) - 1
            for step, target_estimate in _select_effective_steps(episode):
                history = [
                    episode.observations[max(step - age, 0)] for age in reversed(range(horizons.observed))
                ]
                crop = TargetCrop.from_observations(history, model.config, episode.cell, target_estimate)
                plan_steps = np.minimum(step + np.arange(horizons.predicted), last_step)
                pixels.append(crop.pixels)
                detour_count = np.clip(last_step - step - 1, 0, 2) if episode.succeeded else 2
                weights.append(self._config.detour_discount**detour_count)
                plans.append([field[plan_steps] for field in crop.to_crop(episode.actions)])
        if not pixels:
            raise InputError("no demonstration succeeds, so there is nothing to imitate")
        device = next(model.parameters()).device
        self._pixels = torch.from_numpy(np.array(pixels)).to(device)
        length, position, heading, opening, is_removal, lean = (
            torch.stack(fields).to(device) for fields in zip(*plans, strict=True)
        )
        self._plans = PlanarActions(
            length.float(),
            position.to(torch.complex64),
            heading.to(torch.complex64),
            opening.float(),
            is_removal,
            lean.to(torch.complex64),
        )
        self._weights = torch.tensor(weights, device=device)
        self._lattice = create_lattice(CROP_SIZE, CROP_SIZE, CROP_RESOLUTION).to(device)

    def compute_losses(self) -> dict[str, torch.Tensor]:
        """Return the denoising loss of one random batch."""
        crops, plans = self.sample_batch(self._config.batch_size)
        encoded_plans = plans.encode()[..., : self._model.action_size]
        return {"denoising": self._model.compute_loss(crops, encoded_plans, self._config.noise_level_count)}

    def sample_batch(self, batch_size: int) -> tuple[torch.Tensor, PlanarActions]:
        """Return `batch_size` crops and their plans, randomly mirrored, rotated and translated together."""
        config, shape = self._config, (batch_size, 1)
        with self._pixels.device:
            indices = torch.multinomial(self._weights, batch_size, replacement=True)
            angle = torch.randint(4, shape) * math.pi / 2 + config.rotation_noise_std * torch.randn(shape)
            angle += (torch.rand(shape) < config.uniform_rotation_fraction) * torch.rand(shape) * math.pi / 2
            rotation = torch.exp(1j * angle)
            translation = config.translation_noise_std * torch.randn(shape, dtype=torch.complex64)
            is_mirrored, is_grasp_reversed = torch.rand(2, *shape) < 0.5
        pixels = self._pixels[indices]
        length, position, heading, opening, is_removal, lean = (field[indices] for field in self._plans)
        pixels = torch.where(is_mirrored[..., None, None, None], pixels.flip(-2), pixels)
        position, heading, lean = (
            torch.where(is_mirrored, field.conj(), field) for field in (position, heading, lean)
        )
        heading = torch.where(is_grasp_reversed & (length == 0), -heading, heading)
        source_points = rotation[..., None] * self._lattice + translation[..., None]
        crops = sample_crops(normalize_pixels(pixels).flatten(1, 2), source_points).view(pixels.shape)
        position, heading = (position - translation) * rotation.conj(), heading * rotation.conj()
        return crops, PlanarActions(length, position, heading, opening, is_removal, lean * rotation.conj())


def _select_effective_steps(episode: Demonstration) -> Iterator[tuple[int, np.ndarray | None]]:
    """Yield each step to imitate, with the search's estimate of the target's position if it is hidden.

    Of a failed episode, only the removals that are known to have taken an object are imitated.
    """
    is_removal = episode.actions.primitive == REMOVE
    has_removed = is_removal & (episode.taken_counts > 0)
    is_failed_removal = is_removal & (episode.taken_counts == 0)
    if not (episode.succeeded or has_removed.any()):
        return
    search, memory = Search(cell=episode.cell), SearchMemory()
    observations, actions = episode.observations, episode.actions
    is_ever_hidden = not all(observation.target.any() for observation in observations)
    for step, observation in enumerate(observations):
        try:
            estimate = None if observation.target.any() else search.locate_target(observation, memory)[1]
        except NoActionError:
            return
        is_in_crop = (
            estimate is None
            or np.linalg.norm(actions.position[step, :2] - estimate) < CROP_SIZE * CROP_RESOLUTION / 2
        )
        if not episode.succeeded:
            is_effective = has_removed[step]
        elif step == len(observations) - 1:
            is_effective = estimate is None
        else:
            is_effective = has_removed[step] or (
                actions.primitive[step] != GRASP
                and not is_failed_removal[step]
                and observations[step + 1].compute_changed_area(observation) > MIN_CHANGED_AREA
            )
        if is_effective and is_in_crop:
            yield step, estimate
        if is_ever_hidden:
            memory = search.update_memory(memory, observation, actions[step], estimate)
