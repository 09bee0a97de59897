"""The encoding of an action in [−1, 1]: stroke, position, heading vector, opening, removal flag and lean.

Positions, headings and leans are complex numbers, x + iy, in the frame of a crop centered on the target.
"""

import math
from typing import NamedTuple

import torch

from pushgrasp.core.action import PUSH_LENGTH
from pushgrasp.core.pose import MAX_TILT

ACTION_SIZE, VERTICAL_SIZE, POSE_SIZE = 9, 7, 5
"""Weights of version 1 predict only the first `POSE_SIZE` values, and of version 2 `VERTICAL_SIZE`."""
_MAX_LEAN = math.sin(math.radians(MAX_TILT))
_MAX_OPENING = 0.12
"""Meters."""
_INNER_RADIUS, _OUTER_RADIUS = 0.08, 0.15
"""Meters. Positions within about `_INNER_RADIUS` of the center, where grasps lie, get a finer encoding."""
_POSITION_SCALE = 1 + _INNER_RADIUS / _OUTER_RADIUS
_MIN_STROKE_FRACTION = 0.2
"""The stroke code is −1 for a grasp, and for a push its fraction of `PUSH_LENGTH`, at least this."""


class PlanarActions(NamedTuple):
    length: torch.Tensor
    """The stroke in meters; 0 for a grasp or removal."""
    position: torch.Tensor
    """Meters."""
    heading: torch.Tensor
    opening: torch.Tensor
    """Meters; NaN where unspecified."""
    is_removal: torch.Tensor
    """Bool: whether a grasp is a removal."""
    lean: torch.Tensor
    """The horizontal component of the unit vector from the fingertips to the wrist; 0 if vertical."""

    def encode(self) -> torch.Tensor:
        """Return the (..., 9) codes."""
        stroke = torch.where(self.length > 0, (self.length / PUSH_LENGTH).clamp(min=_MIN_STROKE_FRACTION), -1)
        position = _POSITION_SCALE * self.position / (self.position.abs() + _INNER_RADIUS)
        pose = [stroke, position.real, position.imag, self.heading.real, self.heading.imag]
        grasp_codes = [
            2 * self.opening.nan_to_num(_MAX_OPENING) / _MAX_OPENING - 1,
            2.0 * self.is_removal - 1,
        ]
        lean = self.lean / _MAX_LEAN
        return torch.stack([*pose, *grasp_codes, lean.real, lean.imag], -1).clamp(-1, 1).float()

    @classmethod
    def decode(cls, codes: torch.Tensor) -> PlanarActions:
        """Decode (..., 5), (..., 7) or (..., 9) `codes`, which may be out of range."""
        stroke, x, y, cos, sin, *optional_codes = codes.unbind(-1)
        zeros = torch.zeros_like(x)
        opening, removes = optional_codes[:2] or (torch.full_like(x, torch.nan), zeros)
        lean = _MAX_LEAN * torch.complex(*(optional_codes[2:] or (zeros, zeros)))
        position = torch.complex(x, y)
        position = _INNER_RADIUS * position / (_POSITION_SCALE - position.abs().clamp(max=1))
        heading = torch.polar(torch.ones_like(cos), torch.atan2(sin, cos))
        length = PUSH_LENGTH * stroke.clamp(_MIN_STROKE_FRACTION, 1) * (stroke > 0)
        return cls(length, position, heading, _MAX_OPENING * (opening + 1) / 2, removes > 0, lean)
