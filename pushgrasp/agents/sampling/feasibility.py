"""Collision-free pushes and grasps on a rotated local heightmap, from the gripper's dimensions alone."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache

import cv2
import numpy as np

from pushgrasp.agents.sampling import packing, profiles
from pushgrasp.agents.sampling.config import GeometryConfig
from pushgrasp.agents.sampling.grasps import (
    FEATURE_INDEX,
    FEATURE_SCALES,
    PROFILE_FEATURE_COUNT,
    sample_grasps,
)
from pushgrasp.agents.sampling.local_heightmap import LocalHeightmap
from pushgrasp.agents.sampling.obstacles import LOCAL_RESOLUTION
from pushgrasp.agents.sampling.pushes import sample_pushes
from pushgrasp.core.action import PUSH_LENGTH, TRAVEL_HEIGHT
from pushgrasp.core.gripper import Gripper

_TARGET_FEATURES = slice(PROFILE_FEATURE_COUNT, FEATURE_INDEX["finger_thickness"])
_TARGET_BORDER = 4
"""The number of pixels around the target that its features read."""


@dataclass(frozen=True, eq=False)
class GraspCandidates:
    """N feasible grasps. One pixel may have several, with different openings."""

    pixels: np.ndarray
    """(3, N) rotation, row and column."""
    openings: np.ndarray
    """(N,) meters."""
    tip_heights_mm: np.ndarray
    """(N,)."""
    features: np.ndarray
    """(N, F) float32 `GRASP_FEATURES`, divided by their scales."""


@dataclass(frozen=True, eq=False)
class FeasibilityChecker:
    """A local heightmap in R gripper frames. The gripper pushes or closes along ascending columns."""

    local: LocalHeightmap
    gripper: Gripper
    geometry: GeometryConfig
    rotate: Callable[[np.ndarray, int], np.ndarray]
    """Maps an (S, S, 4) image of `local` and a size to the (R, size, size, 4) pixels of the frames."""
    offsets: np.ndarray
    """(C,) meters from a frame's origin to the rows, and to the columns, of the sampled pixels."""

    def find_pushes(
        self, min_height: float = 0.0, max_lateral_offset: float = 1.0, max_start_offset: float = 1.0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return (R, C, C) tip heights and (2, R, C, C) forward and backward strokes, in millimeters.

        A stroke of 0 marks an infeasible push. Pushes run above `min_height` meters, and within
        `max_lateral_offset` meters of a frame's x axis. They start less than `max_start_offset` meters past
        its origin.
        """
        geometry, floor_margin = self.geometry, 1.5 * self.geometry.floor_margin
        limits = _convert_to_mm(
            geometry.push_margin,
            floor_margin,
            max(min_height, 0.001) + floor_margin,
            geometry.knuckle_height_tolerance,
            geometry.min_obstacle_height,
            geometry.push_reach,
            PUSH_LENGTH,
            geometry.min_push_distance,
            geometry.wall_gap,
            geometry.table_edge_clearance,
            max_lateral_offset,
            max_start_offset,
            geometry.pile_compliance,
        )
        has_barriers = bool(self.local.walls.any() or self.local.voids.any())
        centers = self._get_pixel_coordinates(self.offsets)
        planes = packing.unpack_planes(self._pixels)
        tips, strokes = sample_pushes(
            planes,
            centers,
            _get_gripper_sizes(self.gripper),
            limits,
            has_barriers,
            self.local.floor_height_mm,
        )
        is_inside = packing.find_inside_pixels(self._pixels, centers.astype(int))
        return tips, strokes * ((tips < 1000 * TRAVEL_HEIGHT) & is_inside)

    def find_grasps(
        self, indices: np.ndarray, is_removal: bool = False, row_stride: int = 1
    ) -> GraspCandidates:
        """Return the grasps at the rows and columns `indices`: of the target, or of any other object.

        Only every `row_stride`-th of those rows is sampled.
        """
        geometry, gripper = self.geometry, self.gripper
        margin = self._size // 2 - round(np.abs(self.offsets[indices]).max() / LOCAL_RESOLUTION)
        top, left = (max(margin - radius, 0) for radius in self._radii)
        compliance_radius = round(geometry.finger_compliance / LOCAL_RESOLUTION)
        planes = packing.unpack_grasp_planes(self._pixels, (top, left), is_removal, compliance_radius)
        partial_openings = [opening for opening in geometry.openings if opening < gripper.opening - 0.008]
        openings = np.array([*partial_openings * gripper.adjustable, gripper.opening])
        limits = _convert_to_mm(
            geometry.grasp_margin, geometry.floor_margin, geometry.grasp_depth, geometry.min_grasp_depth
        )
        centers = self._get_pixel_coordinates(self.offsets[indices])
        is_inside = packing.find_inside_pixels(self._pixels, centers.astype(int))
        grasps, measured = sample_grasps(
            planes,
            centers[::row_stride] - top,
            centers - left,
            np.ascontiguousarray(is_inside[:, ::row_stride]),
            1000 * openings,
            _get_gripper_sizes(gripper),
            limits,
        )
        order = np.argsort(grasps[:, 0], kind="stable")
        grasps, measured = grasps.take(order, axis=0), measured.take(order, axis=0)
        rotation, row, column, opening_index, tips = grasps.T
        pixels = np.stack([rotation, indices[::row_stride][row], indices[column]])
        features = np.zeros((len(grasps), len(FEATURE_SCALES)), np.float32)
        features[:, :PROFILE_FEATURE_COUNT] = measured
        features[:, FEATURE_INDEX["finger_thickness"]] = 1000 * gripper.finger_thickness
        features[:, FEATURE_INDEX["is_removal"]] = is_removal
        if not is_removal and len(grasps):
            tops = measured[:, FEATURE_INDEX["tip_height"]] + measured[:, FEATURE_INDEX["depth"]]
            features[:, _TARGET_FEATURES] = self._compute_target_features(pixels, tops)
        return GraspCandidates(pixels, openings[opening_index], tips, features / FEATURE_SCALES)

    def compute_hover_heights(self) -> np.ndarray:
        """Return (R,) tip heights in millimeters that clear everything between the open fingers."""
        pad, _ = self.gripper.compute_finger_boxes(self.gripper.opening)
        rows, columns = (
            slice(*profiles.get_pixel_range(self._size / 2, -1000 * half - 2, 1000 * half + 2))
            for half in (pad.half_y, pad.x + pad.half_x)
        )
        body_height = (self._pixels[:, rows, columns] >> 8).astype(np.uint8)
        return body_height.max(axis=(1, 2)) + _convert_to_mm(self.geometry.floor_margin)

    def _compute_target_features(self, pixels: np.ndarray, tops: np.ndarray) -> np.ndarray:
        """Return the (N, 7) features that relate the grasps at `pixels` and heights `tops` to the target."""
        centroids = packing.compute_target_centroids(self._pixels)
        centroids = (centroids - (self._size - 1) / 2) * LOCAL_RESOLUTION
        hull = self.local.target_hull
        low, high = np.maximum(hull.min(axis=0) - _TARGET_BORDER, 0), hull.max(axis=0) + _TARGET_BORDER + 1
        window = np.s_[low[1] : high[1], low[0] : high[0]]
        target, height = self.local.target[window], self.local.observed_height_mm[window]
        target_height = height * target
        hull_mask = cv2.fillConvexPoly(np.zeros_like(target_height), hull - low, 1)
        margin = cv2.dilate(target, packing.MASK_MARGIN_KERNEL)
        border = cv2.dilate(margin, packing.MASK_MARGIN_KERNEL) > margin
        nearby_height = cv2.dilate(target_height, np.ones((11, 11), np.uint8))
        is_covering = border & (height > np.maximum(nearby_height, 4))
        is_load = (hull_mask > margin) & (height > 0.5 * target_height.max())
        features = np.empty((len(tops), 7), np.float32)
        features[:, :2] = 1000 * np.abs(self.offsets[pixels[:0:-1]].T - centroids[pixels[0]])
        features[:, 2] = target_height.max() - tops
        features[:, 3:] = (
            profiles.PIXEL_MM * np.sqrt(np.count_nonzero(target)),
            profiles.PIXEL_MM * cv2.minEnclosingCircle(hull)[1],
            np.count_nonzero(is_covering) / max(int(np.count_nonzero(border)), 1),
            np.count_nonzero(is_load) / max(int(np.count_nonzero(hull_mask)), 1),
        )
        return features

    @cached_property
    def _pixels(self) -> np.ndarray:
        """(R, S, S) uint32: the pixels of `packing.pack_heightmap` in each gripper frame."""
        return self.rotate(packing.pack_heightmap(self.local), self._size).view("<u4")[..., 0]

    @cached_property
    def _radii(self) -> tuple[int, int]:
        """The distances in pixels, across and along the closing axis, at which a candidate reads the map."""
        margin = max(self.geometry.grasp_margin, self.geometry.push_margin, 0.008)
        across, along = (int((reach + margin) / LOCAL_RESOLUTION) + 2 for reach in _get_reaches(self.gripper))
        return across, along

    @cached_property
    def _size(self) -> int:
        push_reach = (self.gripper.finger_width / 2 + self.geometry.push_reach) / LOCAL_RESOLUTION
        return 2 * int(np.abs(self.offsets).max() / LOCAL_RESOLUTION + max(self._radii[1], push_reach) + 2)

    def _get_pixel_coordinates(self, offsets: np.ndarray) -> np.ndarray:
        return (self._size / 2 + offsets / LOCAL_RESOLUTION).round(6)


@lru_cache(maxsize=16)
def _get_reaches(gripper: Gripper) -> tuple[float, float]:
    """Return the meters that the open `gripper` and the features span across and along the closing axis."""
    boxes = gripper.compute_boxes(gripper.opening)
    across = max(0.03, *(box.half_y for box in boxes))
    return across, max(0.04, across, *(box.x + box.half_x for box in boxes))


@lru_cache(maxsize=16)
def _get_gripper_sizes(gripper: Gripper) -> np.ndarray:
    """Return the `sizes` of the kernels: the dimensions of a pad, a knuckle and the body, in millimeters."""
    pad, knuckle = gripper.compute_finger_boxes(0.0)
    parts = [(box.bottom, 2 * box.half_x, 2 * box.half_y) for box in (pad, knuckle, gripper.body)]
    return _convert_to_mm(*np.ravel(parts)[1:])


def _convert_to_mm(*meters: float) -> np.ndarray:
    return (1000 * np.array(meters)).round(6)
