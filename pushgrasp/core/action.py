"""Robot actions. Lengths are meters in the world frame, and z is the height above the table.

Every primitive descends from `TRAVEL_HEIGHT` along its `approach` and retreats along the same direction. A
push translates the closed gripper to `end`, with the closing axis across the stroke. A grasp closes the
fingers. A removal is a grasp of an object other than the target, which is carried to the discard position.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from pushgrasp.core.errors import InputError, create_choice_error
from pushgrasp.core.pose import (
    MAX_TILT,
    TILT_TOLERANCE,
    VERTICAL_APPROACH,
    compute_gripper_pose,
    compute_tilt,
)

PUSH_LENGTH = 0.10
TRAVEL_HEIGHT = 0.25
ROTATIONS = 16

Point = tuple[float, float, float]
Primitive = Literal["push", "grasp", "remove", "wait"]
PRIMITIVES: tuple[Primitive, ...] = ("push", "grasp", "remove")
PUSH, GRASP, REMOVE = 0, 1, 2
"""The index of each primitive in `PRIMITIVES` and along every array axis of primitives."""


@dataclass(frozen=True)
class Action:
    """One push, grasp or removal. Only a shield with `decoding="filter"` issues the primitive `wait`."""

    primitive: Primitive
    position: Point
    """The midpoint of the fingertips."""
    yaw: float
    """The azimuth of the push direction or of the closing axis, in radians from +x toward +y."""
    end: Point | None = None
    """The final position of a push."""
    opening: float | None = None
    """The gap between the pads during the approach: 0 for a push, and None for the gripper's full opening."""
    approach: Point = VERTICAL_APPROACH
    """The unit vector along which the gripper advances, at most 45° from the downward vertical."""

    def __post_init__(self) -> None:
        if self.primitive not in (*PRIMITIVES, "wait"):
            raise create_choice_error("primitive", self.primitive, PRIMITIVES)
        if (self.end is None) == (self.primitive == "push"):
            raise InputError(
                f"end is required for a push and invalid otherwise, got end={self.end} for a {self.primitive}"
            )
        object.__setattr__(self, "yaw", float(self.yaw))
        if not math.isfinite(self.yaw):
            raise InputError(f"yaw must be finite, got {self.yaw}")
        self._validate_opening()
        for name in ("position", "approach") if self.end is None else ("position", "approach", "end"):
            point = tuple(float(value) for value in getattr(self, name))
            if len(point) != 3 or not all(map(math.isfinite, point)):
                raise InputError(f"{name} must be a finite (x, y, z), got {point}")
            object.__setattr__(self, name, point)
        if self.end is not None and (stroke := math.dist(self.position, self.end)) > PUSH_LENGTH + 1e-6:
            raise InputError(f"a push is at most {PUSH_LENGTH} m from position to end, got {stroke:.3f} m")
        if self.approach != VERTICAL_APPROACH:
            self._validate_approach()

    def _validate_opening(self) -> None:
        if self.primitive == "push":
            if self.opening:
                raise InputError(f"opening must be 0 or None for a push, got {self.opening} m")
            object.__setattr__(self, "opening", 0.0)
        elif self.opening is not None:
            if not 0 < self.opening < math.inf:
                raise InputError(f"opening must be positive meters for a grasp, got {self.opening}")
            object.__setattr__(self, "opening", float(self.opening))

    def _validate_approach(self) -> None:
        norm = math.hypot(*self.approach)
        if abs(norm - 1) > 0.01:
            raise InputError(f"approach must be a unit vector, got {self.approach} with norm {norm:.3g}")
        if self.tilt > MAX_TILT + TILT_TOLERANCE:
            raise InputError(
                f"approach must be within {MAX_TILT:g}° of (0, 0, -1), got {self.approach} ({self.tilt:.1f}°)"
            )
        if abs(norm - 1) > 1e-12:
            object.__setattr__(self, "approach", tuple(value / norm for value in self.approach))

    @property
    def tilt(self) -> float:
        """The angle between `approach` and the downward vertical, in degrees."""
        return 0.0 if self.approach == VERTICAL_APPROACH else float(compute_tilt(self.approach))

    @property
    def closing_yaw(self) -> float:
        """The azimuth of the closing axis, in radians. For a push, it is perpendicular to the stroke."""
        return (
            self.yaw
            if self.end is None
            else float(_compute_closing_yaw(True, self.position, self.end, self.yaw))
        )

    @property
    def pose(self) -> np.ndarray:
        """The (4, 4) world pose of the fingertips' midpoint: z along `approach`, x along the closing axis."""
        return compute_gripper_pose(self.position, self.closing_yaw, self.approach)

    def to_json(self) -> dict[str, Any]:
        """Return the fields that are not None, and `pose`, as JSON values."""
        values = {
            "primitive": self.primitive,
            "position": list(self.position),
            "yaw": self.yaw,
            "end": self.end and list(self.end),
            "opening": self.opening,
            "approach": list(self.approach),
            "pose": self.pose.tolist(),
        }
        return {name: value for name, value in values.items() if value is not None}


@dataclass(frozen=True, eq=False)
class ActionBatch:
    """N candidate actions as arrays. The fields have the meanings of the fields of `Action`."""

    primitive: np.ndarray
    """(N,) PUSH, GRASP or REMOVE."""
    position: np.ndarray
    """(N, 3)."""
    yaw: np.ndarray
    """(N,)."""
    end: np.ndarray
    """(N, 3); equal to `position` for a grasp or a removal."""
    opening: np.ndarray
    """(N,); NaN for the gripper's full opening."""
    approach: np.ndarray
    """(N, 3)."""

    def __init__(
        self,
        primitive: np.ndarray,
        position: np.ndarray,
        yaw: np.ndarray,
        end: np.ndarray,
        opening: ArrayLike = np.nan,
        approach: ArrayLike = VERTICAL_APPROACH,
    ) -> None:
        """`opening` and `approach` are broadcast to the N candidates."""
        vars(self).update(primitive=primitive, position=position, yaw=yaw, end=end)
        vars(self).update(
            opening=np.broadcast_to(opening, len(yaw)), approach=np.broadcast_to(approach, (len(yaw), 3))
        )

    @classmethod
    def from_actions(cls, actions: Sequence[Action]) -> ActionBatch:
        """Stack `actions`, none of which may be a `wait`."""
        return cls(
            np.array([PRIMITIVES.index(action.primitive) for action in actions]),
            np.array([action.position for action in actions]),
            np.array([action.yaw for action in actions]),
            np.array([action.end or action.position for action in actions]),
            np.array([action.opening for action in actions], dtype=float),
            np.reshape([action.approach for action in actions], (-1, 3)),
        )

    @classmethod
    def concatenate(cls, batches: Sequence[ActionBatch]) -> ActionBatch:
        """Join `batches` in order."""
        return cls(
            *(np.concatenate([getattr(batch, field.name) for batch in batches]) for field in fields(cls))
        )

    def take(self, indices: np.ndarray) -> ActionBatch:
        """Return the candidates at integer `indices`, or those of a Boolean mask."""
        return ActionBatch(*(getattr(self, field.name)[indices] for field in fields(self)))

    @property
    def closing_yaw(self) -> np.ndarray:
        """(N,) `Action.closing_yaw` of each candidate."""
        return _compute_closing_yaw(self.primitive == PUSH, self.position, self.end, self.yaw)

    @property
    def pose(self) -> np.ndarray:
        """(N, 4, 4) `Action.pose` of each candidate."""
        return compute_gripper_pose(self.position, self.closing_yaw, self.approach)

    def __len__(self) -> int:
        return len(self.yaw)

    def __getitem__(self, index: int) -> Action:
        return Action(
            PRIMITIVES[self.primitive[index]],
            tuple(self.position[index]),
            self.yaw[index],
            tuple(self.end[index]) if self.primitive[index] == PUSH else None,
            None if np.isnan(self.opening[index]) else self.opening[index],
            tuple(self.approach[index]),
        )


def _compute_closing_yaw(
    is_push: ArrayLike, position: ArrayLike, end: ArrayLike, yaw: ArrayLike
) -> np.ndarray:
    """Return `yaw` for a grasp, and the stroke azimuth (`yaw` for a zero stroke) minus 90° for a push."""
    stroke = np.subtract(end, position)
    x, y = stroke[..., 0], stroke[..., 1]
    return np.where(is_push, np.where((x != 0) | (y != 0), np.arctan2(y, x), yaw) - np.pi / 2, yaw)
