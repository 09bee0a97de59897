"""The feasible candidates of one approach direction, on a grid of rotations and pixels around the target."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from pushgrasp.agents.sampling.config import GeometryConfig
from pushgrasp.agents.sampling.grasps import score_grasps_heuristically
from pushgrasp.agents.sampling.local_heightmap import LocalHeightmap
from pushgrasp.agents.sampling.rotations import (
    HALF_TURN,
    YAWS,
    CropConfig,
    append_half_turns,
    crop_to_world,
    encode_channels,
    rotate_image,
)
from pushgrasp.core.action import GRASP, PUSH, ROTATIONS, Action, ActionBatch
from pushgrasp.core.gripper import Gripper
from pushgrasp.core.pose import VERTICAL_APPROACH
from pushgrasp.core.workspace import Workspace

INFEASIBLE_LOGIT = -8.0
"""The value of `ActionGrid.grasp_logits` at a pixel without a grasp."""


@dataclass(frozen=True, eq=False)
class ActionGrid:
    """N candidates, ordered by pixel. A pixel is a flat index into [primitive, rotation, row, column].

    A grasp or removal equals its twin, which is rotated by 180°. The candidate arrays list only the first
    eight rotations of those, once for each opening. The dense arrays cover all sixteen.
    """

    config: CropConfig
    geometry: GeometryConfig
    gripper: Gripper
    workspace: Workspace
    local: LocalHeightmap
    primitive_count: int
    is_target_occluded: bool
    """Whether the target is hidden or nearly so, and `local.target` marks only its estimated position."""
    has_topple_risk: bool
    """Whether there is no cell, and a tall movable object is within one push of the target."""
    pixel_indices: np.ndarray
    """(N,) ascending."""
    tip_heights_mm: np.ndarray
    """(N,) in the grid's frame."""
    extents: np.ndarray
    """(N,) meters: the stroke of a push, or the opening of a grasp or removal."""
    grasp_features: np.ndarray
    """(M, F) `GRASP_FEATURES` of the last M candidates. These are the grasps and removals, if masked."""
    world_from_frame: np.ndarray | None = None
    """(4, 4) for a tilted approach, in whose frame `local` is. None for the vertical approach."""
    learned_grasp_logits: np.ndarray | None = None
    """(M,) the grasp scorer's logits, once a policy has attached them."""

    @property
    def shape(self) -> tuple[int, int, int, int]:
        """(P, 16, S, S)."""
        return (self.primitive_count, ROTATIONS, self.config.size, self.config.size)

    @cached_property
    def actions(self) -> ActionBatch:
        """The N candidates in the world frame."""
        return self._create_actions(self.pixel_indices, self.tip_heights_mm, self.extents)

    @cached_property
    def candidate_logits(self) -> np.ndarray:
        """(N,) the geometric quality of each grasp or removal, learned or else heuristic; 0 for a push."""
        logits = self.learned_grasp_logits
        logits = score_grasps_heuristically(self.grasp_features) if logits is None else logits
        return np.concatenate([np.zeros(len(self.pixel_indices) - len(logits), np.float32), logits])

    @cached_property
    def feasible(self) -> np.ndarray:
        """(P, 16, S, S) bool: whether the gripper fits."""
        return self._best_candidates >= 0

    @cached_property
    def grasp_logits(self) -> np.ndarray:
        """(P, 16, S, S) the `candidate_logits` of each pixel's best opening, or `INFEASIBLE_LOGIT`."""
        return np.append(self.candidate_logits, np.float32(INFEASIBLE_LOGIT)).take(self._best_candidates)

    @cached_property
    def crops(self) -> np.ndarray:
        """(16, S, S, 6) uint8: color, height in millimeters, mask, and the unobserved fraction."""
        return append_half_turns(self._render_crops(range(HALF_TURN)))

    @cached_property
    def border_occupancy(self) -> float:
        """The fraction of a 2 cm band around the target that other objects fill."""
        target = self.local.target
        band = cv2.dilate(target, np.ones((21, 21), np.uint8)) > target
        return float((self.local.observed_height_mm[band] > 10).mean()) if band.any() else 0.0

    def render_crop(self, rotation: int | np.integer) -> np.ndarray:
        """Return `crops[rotation]` without rendering the other rotations."""
        (crop,) = self._render_crops(range(rotation % HALF_TURN, rotation % HALF_TURN + 1))
        return crop if rotation < HALF_TURN else crop[::-1, ::-1]

    def get_primitive_slice(self, primitive: int) -> slice:
        """Return the range of the candidates of `primitive`."""
        plane = ROTATIONS * self.config.size**2
        return slice(*np.searchsorted(self.pixel_indices, (primitive * plane, (primitive + 1) * plane)))

    def has_candidates(self, primitive: int) -> bool:
        """Return whether any action of `primitive` is feasible."""
        rows = self.get_primitive_slice(primitive)
        return bool(rows.stop > rows.start)

    def get_actions(self, pixel_indices: np.ndarray) -> ActionBatch:
        """Return the actions at (N,) feasible `pixel_indices`. A grasp has its pixel's best opening."""
        rows = self._best_candidates.take(pixel_indices)
        return self._create_actions(pixel_indices, self.tip_heights_mm[rows], self.extents[rows])

    def take_actions(self, rows: np.ndarray) -> ActionBatch:
        """Return `actions.take(rows)` without creating the other actions."""
        return self._create_actions(self.pixel_indices[rows], self.tip_heights_mm[rows], self.extents[rows])

    def get_action(self, pixel_index: int | np.integer) -> Action:
        """Return the action at one feasible `pixel_index`."""
        return self.get_actions(np.array([pixel_index]))[0]

    @cached_property
    def _best_candidates(self) -> np.ndarray:
        """(P, 16, S, S) the index of each pixel's candidate with the highest logit, or -1."""
        indices = np.full(self.shape, -1, np.int32)
        pushes = self.get_primitive_slice(PUSH)
        # Where a pixel occurs several times, the last assignment remains.
        order = np.append(
            np.arange(pushes.stop), pushes.stop + np.argsort(self.candidate_logits[pushes.stop :])
        )
        indices.flat[self.pixel_indices[order]] = order
        indices[GRASP:, HALF_TURN:] = indices[GRASP:, :HALF_TURN, ::-1, ::-1]
        return indices

    @cached_property
    def _channels(self) -> list[np.ndarray]:
        return encode_channels(self.local, self.config, self.is_target_occluded)

    def _render_crops(self, rotations: range) -> np.ndarray:
        rotated = [
            rotate_image(image, self.config.size, cv2.INTER_LINEAR, rotations) for image in self._channels
        ]
        return np.concatenate(rotated, axis=-1)

    def _create_actions(
        self, pixels: np.ndarray, tip_heights_mm: np.ndarray, extents: np.ndarray
    ) -> ActionBatch:
        primitive, *pixel = np.unravel_index(pixels, self.shape)
        center = self.local.center if self.world_from_frame is None else np.zeros(2)
        xy = crop_to_world(center, self.config.resolution, self.config.size, tuple(pixel))
        position, yaw = np.column_stack([xy, tip_heights_mm / 1000]), YAWS[pixel[0]]
        if self.world_from_frame is None:
            return create_actions(self.workspace, self.gripper, primitive, position, yaw, extents)
        axes, origin = self.world_from_frame[:3, :3], self.world_from_frame[:3, 3]
        heading = np.column_stack([np.cos(yaw), np.sin(yaw)]) @ axes[:2, :2].T
        yaw = np.arctan2(heading[:, 1], heading[:, 0]) % (2 * np.pi)
        position = position @ axes.T + origin
        return create_actions(self.workspace, self.gripper, primitive, position, yaw, extents, -axes[:, 2])


def create_actions(
    workspace: Workspace,
    gripper: Gripper,
    primitive: np.ndarray,
    position: np.ndarray,
    yaw: np.ndarray,
    extents: np.ndarray,
    approach: np.ndarray | tuple[float, float, float] = VERTICAL_APPROACH,
) -> ActionBatch:
    """Return N actions within the workspace. `extents` are strokes or openings; 0 is the full opening."""
    is_push, extents = primitive == PUSH, extents.astype(float).round(6)
    start, end = position.copy(), position.copy()
    strokes, heading = extents * is_push, (np.cos(yaw), np.sin(yaw))
    for axis, (low, high) in enumerate((workspace.x, workspace.y)):
        start[:, axis] = coordinate = position[:, axis].clip(low, high)
        distance = np.where(heading[axis] > 0, high - coordinate, coordinate - low)
        strokes = np.minimum(strokes, distance / np.maximum(np.abs(heading[axis]), 1e-9))
    for axis in range(2):
        end[:, axis] = start[:, axis] + strokes * heading[axis]
    is_partial = (extents > 0) & (extents < gripper.opening - 1e-5)
    openings = np.where(is_push, 0.0, np.where(is_partial, extents, gripper.opening))
    return ActionBatch(primitive, start, yaw, end, openings, approach)
