"""Locates the object that covers a fully or mostly occluded target."""

from dataclasses import dataclass

import cv2
import numpy as np

from pushgrasp.core.observation import Observation
from pushgrasp.core.workspace import Workspace


@dataclass(frozen=True)
class OccluderConfig:
    """Lengths in meters."""

    radius: float = 0.02
    """The radius of the disk that substitutes for the target's mask."""
    min_visible_width: float = 0.012
    """A target whose visible part is narrower than this may be occluded."""
    min_thickness: float = 0.012
    """The minimum height of an occluder above the visible part of the target."""
    assumed_thickness: float = 0.023
    """The assumed thickness of the occluder of a fully occluded target."""
    assumed_target_height: float = 0.05
    """The assumed maximum height of a fully occluded target."""


@dataclass(frozen=True, eq=False)
class Occluder:
    """The estimated position of the object that covers the target."""

    center: np.ndarray
    """World (x, y)."""
    bottom_z: float
    """The z of its bottom face, in meters. A push above it moves the occluder but not the target."""
    mask: np.ndarray
    """(H, W) bool: the disk that substitutes for the target's mask."""


def find_occluder(
    observation: Observation,
    visible_target: tuple[np.ndarray, np.ndarray] | None,
    estimated_position: np.ndarray,
    config: OccluderConfig,
) -> Occluder | None:
    """Return the target's occluder, or None if the target is not occluded.

    Args:
        observation: The current heightmap.
        visible_target: The target's (H, W) mask and world (x, y) centroid, or None if it is not visible.
        estimated_position: The world (x, y) that is used if `visible_target` is None.
        config: The size thresholds.
    """
    workspace, height = observation.workspace, observation.height
    if visible_target is None:
        disk = create_disk_mask(workspace, estimated_position, config.radius)
        top = float(np.fmax.reduce(height[disk], initial=0.0))
        underside = min(top - config.assumed_thickness, config.assumed_target_height)
        return Occluder(estimated_position, underside, disk)
    mask, centroid = visible_target
    kernel = np.ones((max(round(config.min_visible_width / workspace.resolution), 1),) * 2, np.uint8)
    target_heights = height[mask & np.isfinite(height)]
    if not len(target_heights) or cv2.erode(mask.view(np.uint8), kernel).any():
        return None
    top = float(np.median(target_heights))
    higher_pixels = np.argwhere(
        create_disk_mask(workspace, centroid, 2 * config.radius) & (height > top + config.min_thickness)
    )
    if len(higher_pixels) * workspace.resolution**2 < config.radius**2:
        return None
    center = workspace.to_world(higher_pixels.mean(axis=0))
    return Occluder(center, top, create_disk_mask(workspace, center, config.radius))


def create_disk_mask(workspace: Workspace, center: np.ndarray, radius: float) -> np.ndarray:
    """Return the (H, W) bool mask of the pixels within `radius` meters of the world (x, y) `center`."""
    mask = np.zeros(workspace.shape, np.uint8)
    row, column = workspace.to_cell(center).tolist()
    cv2.circle(mask, (column, row), round(radius / workspace.resolution), 1, cv2.FILLED)
    return mask.view(bool)
