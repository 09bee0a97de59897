"""The push, grasp and removal primitives as waypoints, for simulation and hardware alike."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from pushgrasp.control.solids import compute_overhang
from pushgrasp.control.waypoints import MotionLimits, Phase, Waypoint
from pushgrasp.core.action import TRAVEL_HEIGHT, Action
from pushgrasp.core.cell import Cell
from pushgrasp.core.errors import InputError
from pushgrasp.core.gripper import Gripper
from pushgrasp.core.pose import TILT_TOLERANCE, project_to_height

TRAVEL_LIMITS = MotionLimits(speed=0.5, acceleration=4.0)
DESCENT_LIMITS = MotionLimits(speed=0.2, acceleration=4.0, force_limit=20.0)
PUSH_LIMITS = MotionLimits(speed=0.35, acceleration=4.0, force_limit=150.0)
"""A deceleration below that of sliding friction prevents overshoot. 150 N is the UR5's protective stop."""
RETREAT_LIMITS = MotionLimits(speed=0.8, acceleration=8.0)
BACK_OFF_LIMITS = MotionLimits(speed=0.05, acceleration=4.0)
BACK_OFF_DISTANCE = 0.004
"""The distance by which a jammed push reverses, in meters."""
RELEASE_CLEARANCE = 0.002
"""The height above the grasp height at which an object is released, in meters."""
MIN_DELIVERY_HEIGHT = 0.005
"""The height above the surface at which the fingers stop if their load has touched nothing, in meters."""
HOLD_TIME = 1.0
"""The time after the lift at which a grasped object must still be held, in seconds."""


def plan_waypoints(action: Action, cell: Cell) -> tuple[Waypoint, ...]:
    """Return the waypoints of `action`: travel, descend, push or close, and retreat. A `wait` has none.

    The descent and the retreat run along `action.approach`, from and to `TRAVEL_HEIGHT`.

    Raises:
        InputError: `cell` does not permit the action.
    """
    if action.primitive == "wait":
        return ()
    _validate_action(action, cell)
    yaw, approach = action.closing_yaw, action.approach
    descent = Waypoint("descend", action.position, yaw, approach, DESCENT_LIMITS)
    retreat = plan_retreat(descent)
    entry = Waypoint(
        "travel", retreat.position, yaw, approach, TRAVEL_LIMITS, get_opening(action, cell.gripper)
    )
    if action.end is None:
        return entry, descent, Waypoint("close", action.position, yaw, approach, DESCENT_LIMITS, 0.0), retreat
    push = Waypoint("push", action.end, yaw, approach, PUSH_LIMITS)
    return entry, descent, push, plan_retreat(push)


def plan_placement(action: Action, cell: Cell) -> tuple[Waypoint, ...]:
    """Return the waypoints that put down what the grasp or removal `action` has lifted.

    The orientation and the height are those of the grasp, so the object lands as it lay. It goes to
    `cell.discard`, or back to its initial position in a cell that has none.
    """
    if not cell.discard:
        return plan_return(action, cell)
    position = (*cell.discard, action.position[2] + RELEASE_CLEARANCE)
    return _plan_release(action, cell, position, is_retraced=False)


def plan_return(action: Action, cell: Cell) -> tuple[Waypoint, ...]:
    """Return the waypoints that put the load of `action` back where it was grasped."""
    return _plan_release(action, cell, np.add(action.position, (0, 0, RELEASE_CLEARANCE)), is_retraced=True)


def plan_delivery(action: Action, cell: Cell, xy: ArrayLike, surface_height: float) -> tuple[Waypoint, ...]:
    """Return the waypoints that put the load of `action` on a surface, with the fingertips above `xy`.

    The load may have lain on other objects, so its depth below the fingertips is unknown. The descent
    therefore ends just above `surface_height`, and relies on its force limit to stop at contact.
    """
    overhang = compute_overhang(cell.gripper, get_opening(action, cell.gripper), action.pose[2, :3])
    position = np.append(xy, surface_height + overhang + MIN_DELIVERY_HEIGHT)
    return _plan_release(action, cell, position, is_retraced=False)


def _plan_release(action: Action, cell: Cell, position: ArrayLike, is_retraced: bool) -> tuple[Waypoint, ...]:
    """Return the travel, descent, release at `position` and retreat, in the orientation of `action`.

    A descent that `is_retraced` follows the approach axis. Any other is vertical.
    """
    entry, descent, *_ = plan_waypoints(action, cell)
    descent = _move_waypoint(descent, "descend", position, DESCENT_LIMITS)
    release = replace(descent, phase="release", opening=entry.opening)
    retreat = plan_retreat(descent)
    if is_retraced or action.tilt == 0:
        return replace(retreat, phase="travel", limits=TRAVEL_LIMITS), descent, release, retreat
    # A tilted descent from the travel height is often out of reach there, so only the fingers' withdrawal
    # from the object follows the approach axis.
    height = min(descent.position[2] + cell.gripper.finger_length, TRAVEL_HEIGHT)
    clear = project_to_height(descent.position, descent.approach, height)
    return (
        _move_waypoint(descent, "travel", (*descent.position[:2], TRAVEL_HEIGHT), TRAVEL_LIMITS),
        descent,
        release,
        _move_waypoint(descent, "retreat", clear, RETREAT_LIMITS),
        _move_waypoint(descent, "retreat", (*clear[:2], TRAVEL_HEIGHT), RETREAT_LIMITS),
    )


def plan_retreat(waypoint: Waypoint, position: ArrayLike | None = None) -> Waypoint:
    """Return the retreat to `TRAVEL_HEIGHT` from `waypoint`, or from the `position` at which it stopped."""
    start = waypoint.position if position is None else position
    goal = project_to_height(start, waypoint.approach, TRAVEL_HEIGHT)
    return _move_waypoint(waypoint, "retreat", goal, RETREAT_LIMITS)


def plan_back_off(descent: Waypoint, position: np.ndarray) -> Waypoint:
    """Return the move toward the start of a push that jammed at `position`.

    Retreating while the fingers are under load would launch the jammed objects.
    """
    offset = descent.position - position
    fraction = BACK_OFF_DISTANCE / max(float(np.linalg.norm(offset)), BACK_OFF_DISTANCE)
    return _move_waypoint(descent, "retreat", position + offset * fraction, BACK_OFF_LIMITS)


def get_opening(action: Action, gripper: Gripper) -> float:
    """Return the gap between the pads during the descent. Only an adjustable gripper obeys a grasp's."""
    if action.primitive == "push":
        return 0.0
    return min(action.opening, gripper.opening) if action.opening and gripper.adjustable else gripper.opening


def _move_waypoint(waypoint: Waypoint, phase: Phase, position: ArrayLike, limits: MotionLimits) -> Waypoint:
    x, y, z = np.asarray(position, float).tolist()
    return Waypoint(phase, (x, y, z), waypoint.closing_yaw, waypoint.approach, limits)


def _validate_action(action: Action, cell: Cell) -> None:
    for _, _, z in (action.position, action.end or action.position):
        if not 0 <= z <= TRAVEL_HEIGHT:
            raise InputError(f"an action's z must be in [0, {TRAVEL_HEIGHT}] m above the table, got {z:.3f}")
    if action.primitive not in cell.primitives:
        raise InputError(f"the primitive is remove, but the cell {cell.name} has no discard place")
    if action.opening is not None and action.opening > cell.gripper.opening + 1e-6:
        raise InputError(f"the gripper opens {cell.gripper.opening:g} m, got opening = {action.opening:g} m")
    if action.tilt > cell.max_tilt + TILT_TOLERANCE:
        raise InputError(
            f"the action is tilted by {action.tilt:.1f}°, but the cell {cell.name} has "
            f"max_tilt = {cell.max_tilt:g}; raise it in the cell file or with --max-tilt"
        )
