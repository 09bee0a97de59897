"""Observations, actions and executed steps shared by the tests of `pushgrasp.safety`."""

from types import SimpleNamespace

import numpy as np

from pushgrasp import Action, Observation, Workspace
from pushgrasp.core.action import TRAVEL_HEIGHT
from pushgrasp.core.gripper import GRIPPERS
from pushgrasp.core.motion import Motion
from pushgrasp.core.pose import VERTICAL_APPROACH, compute_approach, project_to_height
from pushgrasp.safety.specification import load_specification
from pushgrasp.safety.verdict import compute_verdict

GLASS_REGION = "region glass: x in [0.60, 0.66], y in [-0.03, 0.03], z in [0, 0.12]\n"
KEEP_OUT_RULE = GLASS_REGION + "always(clearance(glass) >= 0.01)"
BOX_RULE = "always(not(x >= 0.55 and x <= 0.6 and y >= 0 and y <= 0.05))"
TOWARD_NEGATIVE_X = tuple(compute_approach(30, np.pi))
TOWARD_POSITIVE_X = tuple(compute_approach(30, 0))


def create_observation(x=0.5, y=0.0, visible=True):
    """Return the observation of a single 4 cm cube at (x, y)."""
    workspace = Workspace()
    points = workspace.to_world(np.stack(np.indices(workspace.shape), axis=-1))
    cube = (np.abs(points - (x, y)) < 0.02).all(axis=-1)
    return Observation(workspace, cube * 0.04, np.zeros((*workspace.shape, 3), np.uint8), cube & visible)


def create_push(x, y, yaw, z=0.01, approach=VERTICAL_APPROACH):
    end = (x + 0.1 * np.cos(yaw), y + 0.1 * np.sin(yaw), z)
    return Action("push", (x, y, z), yaw, end, approach=approach)


def create_grasp(x=0.5, y=0.0, yaw=0.0, approach=VERTICAL_APPROACH):
    return Action("grasp", (x, y, 0.01), yaw, approach=approach)


def create_step(action, error=0.0, lifted=False, target_after=(0.5, 0.0, 0.02), fraction=1.0):
    """Return the step of a robot that executes `fraction` of the stroke of `action`, offset by `error`."""
    motion = None
    if action.primitive != "wait":
        start = np.array(action.position)
        end = start + fraction * ((action.end or action.position) - start)
        entry, retreat = (project_to_height(point, action.approach, TRAVEL_HEIGHT) for point in (start, end))
        opening = np.array([0.085, 0.085, 0, 0]) * (action.primitive != "push")
        tip = np.array([entry, start, end, retreat]) + error
        motion = Motion(tip, np.full(4, action.closing_yaw), opening, np.array(action.approach))
    return SimpleNamespace(
        action=action,
        motion=motion,
        target_before=np.array([0.5, 0.0, 0.02]),
        target_after=np.array(target_after),
        taken=(1,),
        lifted_target=lifted,
    )


def evaluate_steps(text, *steps, gripper="rg2"):
    return compute_verdict(load_specification(text), GRIPPERS[gripper], steps)
