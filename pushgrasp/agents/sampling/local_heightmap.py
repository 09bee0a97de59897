"""A crop of an observation around the target, at a fixed resolution that is independent of the workspace."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from pushgrasp.agents.sampling.obstacles import (
    LOCAL_RESOLUTION,
    MAX_HEIGHT_MM,
    estimate_pile_base,
    estimate_shadow_heights,
    estimate_shadow_slope,
    find_walls,
    rasterize_fixtures,
)
from pushgrasp.core.cell import Cell
from pushgrasp.core.observation import Observation
from pushgrasp.perception.heightmap import fill_pinholes

MAX_COMPONENT_DISTANCE = 0.15
"""Mask components farther than this many meters from the largest one belong to another object."""
TARGET_EXTRAPOLATION = 0.016
"""The distance in meters by which a target that the workspace's boundary truncates is extrapolated."""
NOISE_THRESHOLD, SMOOTHING_SIGMA = 0.0004, 0.007
"""The median second difference above which heights are filtered, and the filter's range sigma, in meters."""
_TABLE_TOLERANCE_MM = 3
_KERNEL_3X3 = np.ones((3, 3), np.uint8)


@dataclass(frozen=True, eq=False)
class LocalHeightmap:
    """Square uint8 images with rows along y. Heights are millimeters above the table; masks are 0 or 1."""

    center: np.ndarray
    """The world (x, y) of the images' center."""
    observed_height_mm: np.ndarray
    """The observed height; 0 where unobserved."""
    estimated_height_mm: np.ndarray
    """The height with unobserved pixels estimated from their neighbors."""
    max_height_mm: np.ndarray
    """The height above which each pixel is known to be free."""
    color: np.ndarray
    target: np.ndarray
    workspace_mask: np.ndarray
    """The mask of the workspace."""
    mapped_mask: np.ndarray
    """The mask of the workspace and of the observed part of its surround."""
    unobserved_mask: np.ndarray
    """The mask of pixels without an observed height."""
    walls: np.ndarray
    """The mask of obstacles that cannot or must not be moved."""
    voids: np.ndarray
    """The mask of unobserved pixels in no occlusion shadow: beyond the table's edge or the field of view."""
    floor_height_mm: int = 0
    """The height of the fixture that supports the target, such as a bin's floor; 0 for the table."""
    pile_base_mm: int = 0
    """In a saved frame, the height of the low points of a pile that covers the floor; otherwise 0."""

    @cached_property
    def target_hull(self) -> np.ndarray:
        """(N, 2) int32: the column and row of each corner of the convex hull of a non-empty `target`."""
        contours, _ = cv2.findContours(self.target, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        return cv2.convexHull(np.concatenate(contours)).reshape(-1, 2)

    @classmethod
    def from_observation(
        cls,
        observation: Observation,
        target: np.ndarray,
        point: np.ndarray,
        size: int,
        cell: Cell | None = None,
        max_pushable_height: float = np.inf,
    ) -> LocalHeightmap:
        """Crop `size` × `size` pixels of `observation`, centered on the pixel corner nearest to `point`.

        Args:
            observation: The source heightmap.
            target: (H, W) bool mask over the observation.
            point: A world (x, y).
            size: The side of the crop, in pixels.
            cell: Its fixtures are the walls. Without a cell, walls are inferred from the heightmap.
            max_pushable_height: Without a cell, objects that rise more than this many meters above the floor
                or the pile's base are walls too, because a push would topple them.
        """
        workspace = observation.workspace
        center = (
            workspace.low + np.round((point - workspace.low) / workspace.resolution) * workspace.resolution
        )
        coordinates = center + (np.arange(size)[:, None] - (size - 1) / 2) * LOCAL_RESOLUTION * (1 + 1e-9)
        indices = workspace.to_cell(coordinates)
        # Outside the workspace, the border pixels are replicated.
        rows, columns = indices.clip(0, np.subtract(workspace.shape, 1)).T
        color = observation.color.take(rows, axis=0).take(columns, axis=1)
        mask = target.take(rows, axis=0).take(columns, axis=1).view(np.uint8)
        height, mapped = _sample_height(observation, indices)
        fill_pinholes(height, color, mask)
        unobserved = np.isnan(height)
        height_mm = (np.fmax(_denoise_height(height), 0) * 1000 + 0.5).clip(0, MAX_HEIGHT_MM).astype(np.uint8)
        height_mm[unobserved] = 0
        in_workspace = np.outer(rows == indices[:, 0], columns == indices[:, 1]).view(np.uint8)
        if (overshoot := np.abs(indices - np.column_stack([rows, columns])) * workspace.resolution).any():
            excess = (overshoot[:, :1] > TARGET_EXTRAPOLATION) | (overshoot[:, 1] > TARGET_EXTRAPOLATION)
            excess &= mask.view(bool) & (mapped == 0)
            # The mask extends outside the workspace only where the surround shows an object.
            mask = mask * ~excess * (in_workspace | (height_mm > _TABLE_TOLERANCE_MM))
            height_mm = height_mm * ~excess

        walls, fixture_height_mm, floor_z = np.zeros_like(mask), None, 0.0
        is_saved_frame = observation.height_bound is not None
        pile_base_mm = estimate_pile_base(height_mm, in_workspace > unobserved) if is_saved_frame else 0
        if cell is None:
            walls = find_walls(height_mm, color, mask, in_workspace, in_pile=pile_base_mm > 0)
            walls |= height_mm > pile_base_mm + 1000 * max_pushable_height
        elif cell.fixtures:
            target_height = float(np.fmax.reduce(height[mask.view(bool)], initial=0.0))
            fixture_height_mm, walls, floor_z = rasterize_fixtures(cell, coordinates, point, target_height)
            # A wall's height is known, whereas an unobserved part of a floor may hold an object.
            unobserved &= walls == 0
            height_mm = np.maximum(height_mm, fixture_height_mm * ~unobserved)

        estimated, upper_bound, voids = height_mm, height_mm, np.zeros_like(mask)
        if unobserved.any():
            slope = estimate_shadow_slope(cell, center)
            estimated, upper_bound, voids = estimate_shadow_heights(height_mm, unobserved, slope)
            if observation.height_bound is not None:
                bound = observation.height_bound.take(rows, axis=0).take(columns, axis=1)
                bound_mm = np.where(in_workspace > voids, 1000 * bound, MAX_HEIGHT_MM).clip(0, MAX_HEIGHT_MM)
                upper_bound = np.minimum(
                    upper_bound, np.maximum(np.ceil(bound_mm).astype(np.uint8), height_mm)
                )
                estimated = np.minimum(estimated, upper_bound)
            mapped &= in_workspace | ~unobserved
            upper_bound = upper_bound * (in_workspace | (1 - voids))
            closed_mask = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, _KERNEL_3X3, iterations=2)
            mask = np.where(unobserved, closed_mask, mask)
            if fixture_height_mm is not None:
                estimated = np.maximum(estimated, fixture_height_mm)
                upper_bound = np.maximum(upper_bound, fixture_height_mm)
        return cls(
            center,
            height_mm,
            estimated,
            upper_bound,
            color,
            mask,
            in_workspace,
            mapped,
            unobserved.view(np.uint8),
            walls,
            voids * in_workspace,
            min(round(1000 * floor_z), MAX_HEIGHT_MM),
            pile_base_mm,
        )


def _sample_height(observation: Observation, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (S, S) height at the (S, 2) row and column `indices`, and the mask of in-range pixels."""
    height, border = observation.height, 0
    if observation.surround is not None:
        height, (row_count, column_count) = np.array(observation.surround, np.float32), height.shape
        border = (len(height) - row_count) // 2
        height[border : border + row_count, border : border + column_count] = observation.height
    if (stride := round(LOCAL_RESOLUTION / observation.workspace.resolution)) > 1:
        # Max pooling keeps a thin obstacle that subsampling would skip.
        pooled = cv2.dilate(np.nan_to_num(height, nan=-np.inf), np.ones((stride, stride), np.uint8))
        height = np.where(pooled < -1, np.nan, pooled)
    clipped = (indices + border).clip(0, np.subtract(height.shape, 1))
    in_range = np.outer(*(clipped == indices + border).T).view(np.uint8)
    return height.take(clipped[:, 0], axis=0).take(clipped[:, 1], axis=1), in_range


def _denoise_height(height: np.ndarray) -> np.ndarray:
    """Filter sensor noise, which would raise the fingertips off the table and resemble pushable objects."""
    filtered = np.nan_to_num(height.clip(0, MAX_HEIGHT_MM / 1000), nan=-0.1)
    # Planar faces have no second difference, and edges are too few to affect its median.
    if np.median(np.abs(np.diff(filtered[::4, ::2], 2))) < NOISE_THRESHOLD:
        return height
    for _ in range(2):
        filtered = cv2.bilateralFilter(filtered, 7, SMOOTHING_SIGMA, 4)
    return filtered


def find_target_component(observation: Observation) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the target's (H, W) mask without distant components and its world (x, y) centroid.

    Returns None if the target is not visible.
    """
    left, top, width, height = cv2.boundingRect(observation.target.view(np.uint8))
    if not width:
        return None
    region = np.s_[top : top + height, left : left + width]
    _, labels, stats, centroids = cv2.connectedComponentsWithStats(
        observation.target[region].astype(np.uint8)
    )
    areas, centroids = stats[1:, cv2.CC_STAT_AREA], np.add(centroids[1:], (left, top))
    distances = np.linalg.norm(centroids - centroids[areas.argmax()], axis=1)
    is_near = distances * observation.workspace.resolution < MAX_COMPONENT_DISTANCE
    centroid = np.average(centroids[is_near], axis=0, weights=areas[is_near])
    mask = np.zeros_like(observation.target)
    mask[region] = np.append(False, is_near).take(np.asarray(labels, np.int32))
    return mask, observation.workspace.to_world(centroid[::-1])
