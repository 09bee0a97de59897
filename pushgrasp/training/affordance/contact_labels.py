"""Cheap labels for many grasps of one state: the contact model's predictions from the true geometry.

A simulated grasp in a pile costs as much as a thousand of them. The contact model learns from the simulated
grasps, and the networks that see only the heightmap learn from it.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import nn

from pushgrasp.agents.sampling.grasps import FEATURE_INDEX, FEATURE_SCALES
from pushgrasp.agents.sampling.grid import ActionGrid
from pushgrasp.agents.sampling.patches import compute_refiner_inputs
from pushgrasp.core.action import ActionBatch
from pushgrasp.sim.grasp_contacts import GraspContacts
from pushgrasp.training.affordance.config import TrainingConfig

SAMPLE_TEMPERATURES = (0.4, 1.5)
"""Half of the labeled grasps are sampled among the best, whose errors a policy would otherwise select."""
_SATURATED_LOGIT = 2.5


@dataclass(frozen=True, eq=False)
class ContactLabeler:
    """Labels grasps in the scene of `contacts` with `model`, the contact model."""

    config: TrainingConfig
    model: nn.Module
    contacts: GraspContacts
    surface_error: float
    """The largest distance, in meters, by which an object may extend beyond its observed surface."""
    rng: np.random.Generator

    def sample_grasps(self, grids: list[ActionGrid], count: int) -> list[tuple[ActionGrid, np.ndarray]]:
        """Return up to `count` grasps and `count` removals, as grids with indices into their features."""
        counts = [len(grid.grasp_features) for grid in grids]
        logits = np.concatenate([np.asarray(grid.learned_grasp_logits) for grid in grids])
        is_removal = (
            np.concatenate([grid.grasp_features[:, FEATURE_INDEX["is_removal"]] for grid in grids]) > 0
        )
        samples = [
            rows[self.sample_rows(logits[rows], count // 2, temperature)]
            for rows in (np.flatnonzero(is_removal), np.flatnonzero(~is_removal))
            for temperature in SAMPLE_TEMPERATURES
        ]
        rows, starts = np.unique(np.concatenate(samples)), np.cumsum([0, *counts])
        groups = np.split(rows, np.searchsorted(rows, starts[1:-1]))
        return [(grid, group - start) for grid, group, start in zip(grids, groups, starts, strict=False)]

    def sample_rows(self, logits: np.ndarray, count: int, temperature: float) -> np.ndarray:
        """Return up to `count` distinct indices, as softmax samples of `logits`."""
        noise = -np.log(self.rng.standard_exponential(len(logits), np.float32) + 1e-30)
        keys = np.minimum(logits, _SATURATED_LOGIT) + temperature * noise
        return np.argpartition(-keys, count)[:count] if len(keys) > count else np.arange(len(keys))

    @torch.inference_mode()
    def label_grasps(self, samples: list[tuple[ActionGrid, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
        """Return the refiner's (N, F) inputs and the (N,) labels of `samples`, under execution noise."""
        inputs = np.concatenate([compute_refiner_inputs(grid, indices) for grid, indices in samples])
        actions = ActionBatch.concatenate(
            [
                grid.take_actions(indices + len(grid.pixel_indices) - len(grid.grasp_features))
                for grid, indices in samples
            ]
        )
        floor_clearances = self.config.agent.geometry.get_floor_clearance(actions.position)
        offsets = self.config.exploration.sample_offsets(actions.approach, floor_clearances, self.rng)
        errors = self.rng.uniform(-self.surface_error / 2, self.surface_error, len(actions)).clip(0)
        features = self.contacts.compute_features(
            replace(actions, position=actions.position + offsets), samples[0][0].gripper, errors
        )
        depths = inputs[:, FEATURE_INDEX["depth"]] * FEATURE_SCALES[FEATURE_INDEX["depth"]] / 1000
        probabilities = self.model(torch.from_numpy(features))[:, 0].sigmoid().numpy()
        factors = self.config.rewards.compute_depth_factor(depths, floor_clearances)
        return inputs, (probabilities * factors).astype(np.float32)
