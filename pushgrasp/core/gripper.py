"""Parallel-jaw grippers, defined by their dimensions."""

import json
from dataclasses import dataclass, fields
from numbers import Real
from pathlib import Path
from typing import NamedTuple

from pushgrasp.core.errors import InputError, create_choice_error


class Box(NamedTuple):
    """A gripper part in meters, with x along the closing axis and z from the fingertips to the flange."""

    x: float
    half_x: float
    half_y: float
    bottom: float
    top: float


@dataclass(frozen=True)
class Gripper:
    """Dimensions in meters, by default an RG2's. Thickness is along the closing axis, width across it."""

    opening: float = 0.085
    """The gap between the pads before a grasp."""
    finger_thickness: float = 0.0114
    finger_width: float = 0.020
    finger_length: float = 0.075
    """The distance from the fingertips to the body."""
    knuckle_height: float = 0.030
    """The distance from the fingertips beyond which a finger has the knuckle's dimensions."""
    knuckle_thickness: float | None = None
    """Measured outward from the pad's face; `finger_thickness` by default."""
    knuckle_width: float | None = None
    body_thickness: float = 0.076
    body_width: float = 0.075
    body_length: float = 0.148
    force: float = 40.0
    """The gripping force of each pad, in newtons."""
    adjustable: bool = False
    """Whether the policy chooses the opening of each grasp; otherwise it is always the full one."""

    def __post_init__(self) -> None:
        if not isinstance(self.adjustable, bool):
            raise InputError(f"adjustable must be true or false, got {self.adjustable!r}")
        for field in fields(self):
            value = getattr(self, field.name)
            if field.name == "adjustable" or (value is None and field.default is None):
                continue
            limit, unit = (1000.0, "newtons") if field.name == "force" else (0.3, "meters")
            if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) <= limit:
                raise InputError(f"{field.name} must be above 0 and at most {limit} {unit}, got {value!r}")
        if self.knuckle_height >= self.finger_length:
            raise InputError(
                f"knuckle_height must be less than finger_length ({self.finger_length}), "
                f"got {self.knuckle_height}"
            )

    @property
    def length(self) -> float:
        """The distance from the gripper's mounting face to the fingertips."""
        return self.finger_length + self.body_length

    @property
    def body(self) -> Box:
        return Box(0.0, self.body_thickness / 2, self.body_width / 2, self.finger_length, self.length)

    def compute_finger_boxes(self, opening: float) -> tuple[Box, Box]:
        """Return the pad and knuckle of the finger on the +x side, with the pads `opening` apart."""
        pad = self.finger_thickness / 2
        knuckle = (self.knuckle_thickness or self.finger_thickness) / 2
        knuckle_half_width = (self.knuckle_width or self.finger_width) / 2
        return (
            Box(opening / 2 + pad, pad, self.finger_width / 2, 0.0, self.knuckle_height),
            Box(opening / 2 + knuckle, knuckle, knuckle_half_width, self.knuckle_height, self.finger_length),
        )

    def compute_boxes(self, opening: float) -> list[Box]:
        """Return the +x pad and knuckle, the -x pad and knuckle, and the body, at this `opening`."""
        finger = self.compute_finger_boxes(opening)
        return [*finger, *(box._replace(x=-box.x) for box in finger), self.body]


GRIPPERS = {
    "rg2": Gripper(knuckle_thickness=0.024),
    "rg2-110": Gripper(opening=0.110, knuckle_thickness=0.024, adjustable=True),
    "panda": Gripper(
        opening=0.080,
        finger_thickness=0.016,
        finger_width=0.018,
        finger_length=0.046,
        knuckle_height=0.014,
        knuckle_thickness=0.026,
        knuckle_width=0.021,
        body_thickness=0.208,
        body_width=0.063,
        body_length=0.092,
        adjustable=True,
    ),
    "2f85": Gripper(
        finger_thickness=0.016,
        finger_width=0.022,
        finger_length=0.060,
        knuckle_height=0.040,
        knuckle_thickness=0.020,
        knuckle_width=0.028,
        body_thickness=0.150,
        body_length=0.102,
    ),
}


def find_gripper(gripper: str | Gripper) -> Gripper:
    """Return the preset with this name, the dimensions in this JSON file, or `gripper` itself."""
    if isinstance(gripper, Gripper):
        return gripper
    if str(gripper).lower().endswith(".json"):
        try:
            dimensions = dict(json.loads(Path(gripper).read_bytes()))
            dimensions.pop("firm_span", None)  # Files for version 0.1.0 may contain this key.
            return Gripper(**dimensions)
        except (OSError, TypeError, ValueError) as error:
            raise InputError(f"{gripper}: {error}") from error
    if str(gripper).lower() not in GRIPPERS:
        raise create_choice_error("gripper", gripper, (*GRIPPERS, "a .json file of sizes"))
    return GRIPPERS[gripper.lower()]
