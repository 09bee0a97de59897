"""Cheap push labels from the planar model, which complement those of the simulator."""

from dataclasses import dataclass, replace

import numpy as np

from pushgrasp.agents.affordance.agent import LearnedPolicy
from pushgrasp.agents.sampling.grid import ActionGrid
from pushgrasp.core.action import PUSH, ROTATIONS
from pushgrasp.perception.sensor import SensorModel
from pushgrasp.scenes.colors import assign_colors
from pushgrasp.sim.planar.push_values import evaluate_pushes
from pushgrasp.sim.planar.scene_footprints import apply_planar_poses, compute_scene_footprints
from pushgrasp.sim.rendering import TriangleScene, render_overhead
from pushgrasp.training.affordance.config import TrainingConfig
from pushgrasp.training.affordance.experience import LABELS_PER_CROP, Experience, create_crop_rows
from pushgrasp.training.affordance.scenes import load_block_shapes
from pushgrasp.training.curriculum import generate_flat_scene

LABEL_WEIGHT = 0.2
"""The weight of a surrogate label, relative to one from the simulator."""
TEMPERATURES = np.append(0.0, np.geomspace(0.1, 3.0, LABELS_PER_CROP - 1))
"""The softmax temperatures of the pushes that are sampled in each crop."""
GRASPABLE_VALUE = 0.6
"""The value above which a push has made the target graspable."""
MAX_PUSH_COUNT = 3
MAX_FINGER_PADDING = 0.006


@dataclass(frozen=True, eq=False)
class SurrogateCollector:
    """Appends crops with planar-model labels to `experience`."""

    config: TrainingConfig
    policy: LearnedPolicy
    experience: Experience
    rng: np.random.Generator

    def collect_episode(self) -> None:
        """Label one new scene, for as long as the greedy push fails, so that hard scenes yield most."""
        config, rng = self.config, self.rng
        cell = replace(config.cell, fixtures=())
        sensor = SensorModel() if rng.random() < config.randomisation.sensor_noise_fraction else None
        scene = assign_colors(generate_flat_scene(rng, load_block_shapes(config.meshes), cell), rng)
        assert isinstance(scene.target, int)
        # Half of the episodes have thicker fingers, so that the learned pushes leave a margin.
        padding = max(rng.uniform(-MAX_FINGER_PADDING, MAX_FINGER_PADDING), 0.0)
        sizes = {name: getattr(cell.gripper, name) + padding for name in ("finger_thickness", "finger_width")}
        gripper, poses = replace(cell.gripper, **sizes), scene.poses
        space = replace(self.policy.space, gripper=gripper, cell=cell, removals=False)
        for push_index in range(MAX_PUSH_COUNT):
            observation, _ = render_overhead(
                TriangleScene.from_scene(scene, poses), cell.workspace, scene.target
            )
            observation = sensor.corrupt_heightmap(observation, rng) if sensor else observation
            footprints = compute_scene_footprints(scene, poses)
            if footprints is None or not observation.target.any():
                return
            grid = space.grid(observation)
            for rotations in rng.permutation(ROTATIONS).reshape(2, -1):
                if not len(pixels := self._sample_pushes(grid, rotations)):
                    return
                values, planar_poses = evaluate_pushes(
                    footprints, scene.target, grid.get_actions(pixels), gripper, cell.workspace
                )
                self.experience.surrogate += create_crop_rows(
                    config.agent, grid, pixels, values, LABEL_WEIGHT
                )
                if not push_index:
                    self.experience.metrics["rehearsal/push value"].append(values[0])
                if values[0] > GRASPABLE_VALUE:
                    return
            if values[0] == 0:
                return
            poses = apply_planar_poses(poses, footprints, planar_poses[0])

    def _sample_pushes(self, grid: ActionGrid, rotations: np.ndarray) -> np.ndarray:
        """Return the pixels of softmax samples from the push maps at `rotations`, the highest logit first."""
        maps = self.policy.predictor.predict_maps(grid.crops[rotations])[PUSH].reshape(len(rotations), -1)
        logits_by_pixel: dict[int, float] = {}
        for rotation, logits in zip(rotations, maps, strict=True):
            if len(feasible := np.flatnonzero(grid.feasible[PUSH, rotation])):
                exponential = self.rng.standard_exponential((len(TEMPERATURES), len(feasible)), np.float32)
                pixels = feasible[
                    (logits[feasible] - TEMPERATURES[:, None] * np.log(exponential + 1e-30)).argmax(axis=1)
                ]
                logits_by_pixel |= dict(zip(rotation * logits.size + pixels, logits[pixels], strict=True))
        return np.array(sorted(logits_by_pixel, key=lambda pixel: -logits_by_pixel[pixel]), dtype=int)
