"""Diffusion Policy's input: a crop that is centered on the target, and aligned with its outline."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
import torch

from pushgrasp.agents.diffusion_policy.model import DiffusionPolicyConfig
from pushgrasp.agents.sampling.local_heightmap import LOCAL_RESOLUTION, LocalHeightmap, find_target_component
from pushgrasp.agents.sampling.occluder import OccluderConfig, create_disk_mask
from pushgrasp.agents.sampling.rotations import BACKGROUND_LEVEL, ESTIMATE_LEVEL, TARGET_LEVEL, CropConfig
from pushgrasp.core.action import PUSH, REMOVE, ActionBatch
from pushgrasp.core.cell import Cell
from pushgrasp.core.observation import Observation
from pushgrasp.networks.diffusion.actions import PlanarActions
from pushgrasp.networks.diffusion.encoder import CROP_RESOLUTION, CROP_SIZE

_HEIGHT_SCALE_MM = 50
_MAX_TARGET_HEIGHT_MM = 60
"""A crop's heights are lowered until the target's median is at most this, so that the depth of a pile does
not matter."""
_MAX_VERTICAL_MODEL_HEIGHT_MM = 120
"""Weights without tilt expect heights above the table up to this value, and no walls."""


def extract_local_heightmap(
    observation: Observation, center: np.ndarray | None = None, cell: Cell | None = None
) -> LocalHeightmap:
    """Return the local heightmap around the world (x, y) `center`, by default that of the visible target."""
    mask, centroid = find_target_component(observation) or (observation.target, observation.workspace.centre)
    return LocalHeightmap.from_observation(
        observation, mask, centroid if center is None else center, CropConfig().local_size, cell
    )


@dataclass(frozen=True, eq=False)
class TargetCrop:
    """The last To observations in one target-centered frame."""

    center: complex
    """The world position x + iy."""
    axis: complex
    """The world direction of ascending columns."""
    pixels: np.ndarray
    """(To, 2, S, S) uint8: the height in millimeters, and the mask."""

    @classmethod
    def from_observations(
        cls,
        observations: Sequence[Observation],
        config: DiffusionPolicyConfig,
        cell: Cell | None = None,
        target_estimate: np.ndarray | None = None,
    ) -> TargetCrop:
        """Crop `observations` around the last one's target, or around the world (x, y) `target_estimate`."""
        latest, level = observations[-1], TARGET_LEVEL
        if target_estimate is not None:
            mask = create_disk_mask(latest.workspace, target_estimate, OccluderConfig().radius)
            latest, level = replace(latest, target=mask), ESTIMATE_LEVEL
        cell = cell if config.supports_tilt else None
        local = extract_local_heightmap(latest, cell=cell)
        outline = cv2.findNonZero(local.target) if target_estimate is None else None
        axis = 1 + 0j if outline is None else np.exp(1j * np.radians(cv2.minAreaRect(outline)[2]))
        previous = [extract_local_heightmap(earlier, local.center, cell) for earlier in observations[:-1]]
        pixels = np.array(
            [
                _render_crop(frame, axis, level if frame is local else TARGET_LEVEL, config.supports_tilt)
                for frame in (*previous, local)
            ]
        )
        if not config.supports_tilt:
            pixels[:, 0] = pixels[:, 0].clip(max=_MAX_VERTICAL_MODEL_HEIGHT_MM)
        elif local.target.any():
            target_height = int(np.median(local.estimated_height_mm[local.target > 0]))
            base_height = max(target_height - _MAX_TARGET_HEIGHT_MM, 0)
            pixels[:, 0] = pixels[:, 0].clip(min=base_height) - base_height
        return cls(complex(*local.center), axis, pixels)

    def to_crop(self, actions: ActionBatch) -> PlanarActions:
        """Return world `actions` in the crop's frame."""
        stroke = np.linalg.norm(actions.end - actions.position, axis=1).clip(1e-6) * (
            actions.primitive == PUSH
        )
        position = (actions.position[:, :2] @ [1, 1j] - self.center) / self.axis
        heading = np.exp(1j * actions.yaw) / self.axis
        lean = -(actions.approach[:, :2] @ np.array([1, 1j])) / self.axis
        fields = (stroke, position, heading, actions.opening.copy(), actions.primitive == REMOVE, lean)
        return PlanarActions(*map(torch.from_numpy, fields))

    def to_world(self, actions: PlanarActions) -> PlanarActions:
        """Return `actions` of the crop's frame in the world frame."""
        return actions._replace(
            position=self.center + self.axis * actions.position,
            heading=self.axis * actions.heading,
            lean=self.axis * actions.lean,
        )


def normalize_pixels(pixels: torch.Tensor) -> torch.Tensor:
    """Convert (..., 2, S, S) uint8 `pixels` to floats of order 1."""
    height, mask = pixels.float().unbind(-3)
    return torch.stack([height / _HEIGHT_SCALE_MM, (mask - BACKGROUND_LEVEL) / BACKGROUND_LEVEL], -3)


def _render_crop(local: LocalHeightmap, axis: complex, target_level: int, marks_walls: bool) -> np.ndarray:
    is_background = local.workspace_mask > local.walls * marks_walls
    mask = np.where(local.target, np.uint8(target_level), is_background * np.uint8(BACKGROUND_LEVEL))
    size = round(len(mask) * LOCAL_RESOLUTION / CROP_RESOLUTION)
    resized = cv2.resize(
        cv2.merge([local.estimated_height_mm, mask]), (size, size), interpolation=cv2.INTER_AREA
    )
    corner = (1 + 1j) * ((size - 1) / 2 - axis * (CROP_SIZE - 1) / 2)
    affine = np.array([[axis.real, -axis.imag, corner.real], [axis.imag, axis.real, corner.imag]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(resized, affine, (CROP_SIZE, CROP_SIZE), flags=flags).transpose(2, 0, 1)
