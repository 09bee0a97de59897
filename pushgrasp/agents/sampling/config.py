"""The parameters of the candidate sampler."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from pushgrasp.agents.sampling.occluder import OccluderConfig
from pushgrasp.core.errors import InputError
from pushgrasp.core.pose import MAX_TILT


@dataclass(frozen=True)
class TiltConfig:
    """The tilted approach directions that are sampled where the cell's `max_tilt` is above 0."""

    angles: tuple[float, ...] = (15.0, 30.0)
    """Degrees from vertical, each clipped to `max_tilt`. Removals and pushes use only the largest."""
    azimuth_count: int = 8
    """Evenly spaced directions for the largest angle. The smaller angles use every second one."""
    grasp_threshold: float = 0.7
    """Tilted actions are sampled only if the value of the best vertical grasp is below this."""
    pushes: bool = False
    """Whether to sample tilted pushes, which drag an object toward the side that the gripper leans to."""

    def __post_init__(self) -> None:
        if not all(0 < angle <= MAX_TILT for angle in self.angles) or len(self.angles) > 8:
            raise InputError(f"tilt.angles must be at most 8 values in (0, {MAX_TILT:g}], got {self.angles}")
        if not 1 <= self.azimuth_count <= 32:
            raise InputError(f"tilt.azimuth_count must be in [1, 32], got {self.azimuth_count}")


@dataclass(frozen=True)
class GeometryConfig:
    """The limits of the geometric masks, in meters."""

    grasp_margin: float = 0.002
    """The lateral clearance around the open fingers."""
    push_margin: float = 0.002
    """The lateral clearance around the closed fingers."""
    floor_margin: float = 0.002
    """The clearance below the gripper. Pushes keep 1.5 times this value."""
    finger_compliance: float = 0.0
    """The distance by which a descending pad may overlap a movable neighbor, which it then displaces."""
    grasp_depth: float = 0.040
    """The maximum depth of the fingertips below the top of the grasped object."""
    min_grasp_depth: float = 0.012
    """The minimum of that depth, or half of the object's height if that is less."""
    openings: tuple[float, ...] = (0.025, 0.045, 0.065, 0.085)
    """The openings of an adjustable gripper, in addition to its full opening."""
    removal_reach: float = 0.072
    """The maximum distance of a removal from the target's center, along each crop axis."""
    knuckle_height_tolerance: float = 0.012
    """The distance by which a knuckle may raise a push above the pads' lowest feasible height."""
    min_obstacle_height: float = 0.005
    """The height above the fingertips that an object must reach to be pushed."""
    push_reach: float = 0.05
    """The distance within which a push must make contact."""
    push_start_bounds: tuple[float, float] = (0.04, 0.08)
    """The maximum offset of a push's start from the target's center: along the stroke, and across it."""
    min_push_distance: float = 0.025
    """The distance that a push must move an object when a wall shortens the stroke."""
    wall_gap: float = 0.012
    """The clearance between a pushed object and a wall."""
    pile_compliance: float = 0.0
    """If positive, a push toward a wall may close the gaps at its own height and then compress the pile by
    this distance. If 0, it may close only the gaps of bare table."""
    table_edge_clearance: float = 0.08
    """The clearance between a pushed object and the table's edge."""
    max_pushable_height: tuple[float, float] = (0.12, 0.18)
    """Without a cell, taller objects count as fixed. The second value applies while the target is hidden."""
    sweep_start_bounds: tuple[float, float, float] = (-0.08, -0.01, 0.018)
    """For a push that uncovers the target: the start's range along the stroke, and its limit across it."""
    sweep_height_tolerance: float = 0.008
    """The height by which such a push may exceed the lowest one."""
    occluder: OccluderConfig = field(default_factory=OccluderConfig)
    tilt: TiltConfig = field(default_factory=TiltConfig)

    def get_floor_clearance(self, position: ArrayLike) -> np.ndarray:
        """Return the height of each (..., 3) `position` above the lowest grasp that the masks allow."""
        return (np.asarray(position)[..., 2] - self.floor_margin).clip(0)
