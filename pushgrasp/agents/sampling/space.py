"""The candidate sampler: from an observation to one `ActionGrid` for each approach direction."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from pushgrasp.agents.sampling.config import GeometryConfig
from pushgrasp.agents.sampling.feasibility import FeasibilityChecker
from pushgrasp.agents.sampling.grasps import FEATURE_INDEX, FEATURE_SCALES
from pushgrasp.agents.sampling.grid import ActionGrid
from pushgrasp.agents.sampling.local_heightmap import LocalHeightmap, find_target_component
from pushgrasp.agents.sampling.obstacles import LOCAL_RESOLUTION, find_walls, remove_wall_fragments
from pushgrasp.agents.sampling.occluder import find_occluder
from pushgrasp.agents.sampling.rotations import (
    HALF_TURN,
    YAWS,
    CropConfig,
    append_half_turns,
    rotate_image,
    rotate_packed_image,
)
from pushgrasp.agents.sampling.tilt import Projection, project_heightmaps
from pushgrasp.core.action import GRASP, PUSH, PUSH_LENGTH, REMOVE, ROTATIONS, TRAVEL_HEIGHT
from pushgrasp.core.cell import Cell
from pushgrasp.core.gripper import Gripper
from pushgrasp.core.observation import Observation

_GRASP_REACH_MARGIN = 0.012
"""Meters beyond the target's outline within which grasps are sampled."""
_TILTED_PUSH_LATERAL_OFFSET = 0.04


class _Samples(NamedTuple):
    """The candidate arrays of an `ActionGrid`."""

    pixel_indices: np.ndarray
    tip_heights_mm: np.ndarray
    extents: np.ndarray
    grasp_features: np.ndarray = np.empty((0, len(FEATURE_SCALES)), np.float32)


_NO_SAMPLES = _Samples(np.empty(0, int), np.empty(0, np.int16), np.empty(0, np.float32))


@dataclass(frozen=True)
class ActionSpace:
    """Samples the actions at which `gripper` fits. It has no state, and involves no network."""

    gripper: Gripper
    config: CropConfig = field(default_factory=CropConfig)
    geometric_masks: bool = True
    """If false, every pixel is a candidate, at a height derived from its own surface."""
    pushes: bool = True
    cell: Cell | None = None
    """Provides fixtures and cameras. Without a cell, a surface that is too large to push counts as fixed."""
    removals: bool = False
    """Whether the agent supports removals. They also need a cell with a discard position."""
    geometry: GeometryConfig = field(default_factory=GeometryConfig)
    max_tilt: float = 0.0
    """The largest sampled angle from vertical, in degrees."""

    @property
    def primitive_count(self) -> int:
        """2 for push and grasp, or 3 with removals."""
        return len(self.cell.primitives) if self.cell and self.removals and self.geometric_masks else REMOVE

    def grid(self, observation: Observation, target_estimate: np.ndarray | None = None) -> ActionGrid:
        """Sample the vertical actions around the target or, if it is hidden, the (x, y) `target_estimate`."""
        visible = find_target_component(observation)
        estimate = observation.workspace.centre if target_estimate is None else target_estimate
        occluder = find_occluder(observation, visible, estimate, self.geometry.occluder)
        if visible is not None:
            grid = self._sample_vertical(observation, *visible)
            # A narrow mask that admits a grasp belongs to a thin object, not to an occluded one.
            if occluder is None or (self.geometric_masks and grid.has_candidates(GRASP)):
                return grid
        assert occluder is not None, "a hidden target always has an occluder"
        visible_mask = np.zeros_like(occluder.mask) if visible is None else visible[0]
        return self._sample_vertical(
            observation, occluder.mask, occluder.center, occluder.bottom_z, visible_mask
        )

    def sample_tilted_grids(self, vertical: ActionGrid) -> list[ActionGrid]:
        """Return the non-empty grids of the tilted approaches around the target of `vertical`.

        Around an occluded target, they hold only removals.
        """
        config, has_removals = self.geometry.tilt, self.primitive_count > REMOVE
        if not (self.max_tilt and self.geometric_masks and self.config.follow_target):
            return []
        angles = sorted({min(angle, self.max_tilt) for angle in config.angles})
        if vertical.is_target_occluded:
            angles = angles[-1:] * has_removals
        azimuths = 2 * np.pi * np.arange(config.azimuth_count) / config.azimuth_count
        directions = [
            (angle, azimuth) for angle in angles for azimuth in azimuths[:: 1 + (angle < angles[-1])]
        ]
        grids = [
            self._sample_tilted(
                vertical,
                projection,
                with_pushes=projection.tilt == angles[-1] and config.pushes and self.pushes,
                with_removals=projection.tilt == angles[-1] and has_removals,
            )
            for projection in project_heightmaps(vertical.local, directions)
        ]
        return [grid for grid in grids if len(grid.pixel_indices)]

    def _sample_vertical(
        self,
        observation: Observation,
        mask: np.ndarray,
        center: np.ndarray,
        sweep_height: float | None = None,
        visible_mask: np.ndarray | None = None,
    ) -> ActionGrid:
        """An occluded target has a `sweep_height`, above which pushes uncover it, and a `visible_mask`."""
        config, is_occluded = self.config, sweep_height is not None
        pivot = center if config.follow_target else observation.workspace.centre
        max_height = self.geometry.max_pushable_height[is_occluded]
        local = LocalHeightmap.from_observation(
            observation, mask, pivot, config.local_size, self.cell, max_height
        )
        samples = [_NO_SAMPLES]
        if not self.geometric_masks:
            samples.append(self._sample_without_masks(local, is_occluded))
        else:
            checker = self._create_checker(local, config.offsets)
            if self.pushes:
                samples.append(self._sample_pushes(checker, sweep_height))
            if not is_occluded and local.target.any():
                samples.append(self._sample_grasps(checker, GRASP, _measure_grasp_reach(local)))
            if self.primitive_count > REMOVE:
                # The estimate's disc is no object, so it must not mask the removal of what lies there.
                if visible_mask is not None:
                    true_local = LocalHeightmap.from_observation(
                        observation, visible_mask, pivot, config.local_size, self.cell
                    )
                    checker = self._create_checker(true_local, config.offsets)
                samples.append(self._sample_grasps(checker, REMOVE, self.geometry.removal_reach))
        return ActionGrid(
            config,
            self.geometry,
            self.gripper,
            observation.workspace,
            local,
            self.primitive_count,
            is_occluded,
            self.cell is None and _has_tall_neighbor(local, max_height),
            **_concatenate(samples)._asdict(),
        )

    def _sample_tilted(
        self, vertical: ActionGrid, projection: Projection, with_pushes: bool, with_removals: bool
    ) -> ActionGrid:
        local, offsets, samples = projection.local, self.config.offsets, [_NO_SAMPLES]
        is_visible = not vertical.is_target_occluded and bool(local.target.any())
        if with_pushes and is_visible:
            samples.append(self._sample_tilted_pushes(local))
        reaches = {GRASP: _measure_grasp_reach(local)} if is_visible else {}
        reaches |= {REMOVE: self.geometry.removal_reach} if with_removals else {}
        if reaches:
            # The estimate's disc is no object, so it must not mask the removal of what lies there.
            objects = local if is_visible else replace(local, target=np.zeros_like(local.target))
            checker = self._create_checker(objects, offsets[np.abs(offsets) <= max(reaches.values())])
            samples += [
                self._sample_grasps(checker, primitive, reach, row_stride=2)
                for primitive, reach in reaches.items()
            ]
        joined = _concatenate(samples)
        grid = replace(
            vertical,
            local=local,
            world_from_frame=projection.world_from_frame,
            learned_grasp_logits=None,
            **joined._asdict(),
        )
        # The features are private to this call, so they can be completed in place.
        features = joined.grasp_features
        grasps = slice(len(joined.pixel_indices) - len(features), None)
        _, rotations, rows, columns = np.unravel_index(joined.pixel_indices[grasps], grid.shape)
        x = offsets[columns] * np.cos(YAWS)[rotations] - offsets[rows] * np.sin(YAWS)[rotations]
        x_slope, _, z_slope, origin_z = projection.world_from_frame[2]
        tips_mm = 1000 * (origin_z + x_slope * x) + z_slope * joined.tip_heights_mm[grasps]
        for name, values in {
            "tip_height": (tips_mm - vertical.local.pile_base_mm).clip(0),
            "tilt": projection.tilt,
            "closing_axis_slope": np.abs(np.cos(YAWS))[rotations] * np.sin(np.radians(projection.tilt)),
        }.items():
            features[:, FEATURE_INDEX[name]] = values / FEATURE_SCALES[FEATURE_INDEX[name]]
        return grid

    def _create_checker(
        self, local: LocalHeightmap, offsets: np.ndarray, rotations: range = range(HALF_TURN)
    ) -> FeasibilityChecker:
        rotate = partial(rotate_packed_image, rotations=rotations)
        return FeasibilityChecker(local, self.gripper, self.geometry, rotate, offsets)

    def _sample_grasps(
        self, checker: FeasibilityChecker, primitive: int, reach: float, row_stride: int = 1
    ) -> _Samples:
        """Sample within `reach` meters of the center. Removals use every second pixel.

        `row_stride` omits further rows, which lie across the closing axis.
        """
        size, is_removal = self.config.size, primitive == REMOVE
        indices = np.flatnonzero(np.abs(checker.offsets) <= reach)[:: 1 + is_removal]
        grasps = checker.find_grasps(indices, is_removal, row_stride)
        rotation, row, column = grasps.pixels.astype(int)
        if base_mm := checker.local.pile_base_mm:
            # A pile that raises the target and its neighbors alike must not lower a grasp's score.
            heights = grasps.features[:, FEATURE_INDEX["tip_height"]]
            heights[:] = (heights - base_mm / FEATURE_SCALES[FEATURE_INDEX["tip_height"]]).clip(0)
        border = (size - len(checker.offsets)) // 2
        pixels = ((primitive * ROTATIONS + rotation) * size + row + border) * size + column + border
        return _Samples(pixels, grasps.tip_heights_mm, grasps.openings.astype(np.float32), grasps.features)

    def _sample_pushes(self, checker: FeasibilityChecker, sweep_height: float | None) -> _Samples:
        offsets, geometry = self.config.offsets, self.geometry
        max_along, max_across = geometry.push_start_bounds if self.config.follow_target else (1.0, 1.0)
        heights, (forward, backward) = checker.find_pushes(sweep_height or 0.0, max_across, max_along)
        tips, strokes = (append_half_turns(heights), append_half_turns(forward, backward))
        if sweep_height is not None and self.config.follow_target:
            first, last, max_across = geometry.sweep_start_bounds
            is_sweep = (
                (strokes > 0) & (first < offsets) & (offsets < last) & (np.abs(offsets) < max_across)[:, None]
            )
            if is_sweep.any():
                strokes *= is_sweep & (tips <= tips[is_sweep].min() + 1000 * geometry.sweep_height_tolerance)
        return _select_nonzero(tips, strokes / np.float32(1000))

    def _sample_tilted_pushes(self, local: LocalHeightmap) -> _Samples:
        """Sample the pushes that start behind the target, and move toward where the gripper leans."""
        checker = self._create_checker(local, self.config.offsets, range(1))
        tips, (strokes, _) = checker.find_pushes(0.0, _TILTED_PUSH_LATERAL_OFFSET, max_start_offset=0.0)
        return _select_nonzero(tips, strokes / np.float32(1000))

    def _sample_without_masks(self, local: LocalHeightmap, is_occluded: bool) -> _Samples:
        stride, geometry = self.config.stride, self.geometry
        is_inside, surface = (
            append_half_turns(
                rotate_image(
                    cv2.erode(image, np.ones((4, 4), np.uint8))[::stride, ::stride], self.config.size
                )
            )
            for image in (local.workspace_mask, local.estimated_height_mm)
        )
        height_offsets = np.array([1.5 * geometry.floor_margin, -geometry.grasp_depth])[:, None, None, None]
        tips = (surface + 1000 * height_offsets).clip(2000 * geometry.floor_margin, 1000 * TRAVEL_HEIGHT - 1)
        extents = np.zeros(tips.shape, np.float32)
        extents[PUSH] = PUSH_LENGTH * is_inside * self.pushes
        extents[GRASP, :HALF_TURN] = self.gripper.opening * is_inside[:HALF_TURN] * (not is_occluded)
        return _select_nonzero(tips.astype(np.int16), extents)


def _select_nonzero(tip_heights_mm: np.ndarray, extents: np.ndarray) -> _Samples:
    """Return the pixels with a non-zero extent, from dense arrays that begin at pixel 0."""
    pixels = np.flatnonzero(extents > 0)
    return _Samples(pixels, tip_heights_mm.take(pixels), extents.take(pixels))


def _concatenate(samples: list[_Samples]) -> _Samples:
    return _Samples(*map(np.concatenate, zip(*samples, strict=True)))


def _measure_grasp_reach(local: LocalHeightmap) -> float:
    """Return the radius, in meters, within which the grasps of the target of `local` lie."""
    pixels = local.target_hull - (len(local.target) - 1) / 2
    return float(np.hypot(*pixels.T).max()) * LOCAL_RESOLUTION + _GRASP_REACH_MARGIN


def _has_tall_neighbor(local: LocalHeightmap, max_height: float) -> bool:
    """Return whether a movable object within one push of the target is over `max_height` meters tall."""
    if not (is_tall := local.observed_height_mm > local.pile_base_mm + 1000 * max_height).any():
        return False
    walls = find_walls(
        local.observed_height_mm, local.color, local.target, local.workspace_mask, local.pile_base_mm > 0
    )
    is_near = cv2.distanceTransform(1 - local.target, cv2.DIST_L2, 3) < PUSH_LENGTH / LOCAL_RESOLUTION
    return bool((remove_wall_fragments(is_tall, walls) & is_near).any())
