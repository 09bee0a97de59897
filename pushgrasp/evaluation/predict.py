"""`predict`: the next action for one real RGB-D frame."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np

from pushgrasp.agents.policy import Policy, RankedAction, validate_action_count
from pushgrasp.core.action import Action
from pushgrasp.core.cell import PAPER
from pushgrasp.core.errors import InputError
from pushgrasp.core.gripper import Gripper, find_gripper
from pushgrasp.evaluation.prediction_files import write_prediction
from pushgrasp.perception.capture import Capture
from pushgrasp.perception.tabletop import Tabletop, validate_cell
from pushgrasp.viz.matches import draw_matches
from pushgrasp.viz.overlay import draw_overlay

if TYPE_CHECKING:
    from pushgrasp.perception.text_matching import TextMatch
    from pushgrasp.safety.shield import Shield

FORMAT_VERSION = 1
ZERO_TOLERANCE = 0.005
"""A table within this many meters of the world's z = 0 is treated as lying at it."""


@dataclass(frozen=True, eq=False)
class Prediction:
    """An action and the frame for which it was predicted."""

    action: Action
    """In the world frame, including z: that of the pose, or that of the table if there was no pose."""
    tabletop: Tabletop
    gripper: Gripper
    policy_action: Action | None = None
    """The same action as the policy proposed it, with z above the table."""
    candidates: tuple[RankedAction, ...] = ()
    """With `top`: the ranked actions in the world frame, of which the first is `action`."""
    policy_candidates: tuple[RankedAction, ...] = ()
    """The same candidates as the policy ranked them."""
    ties: tuple[TextMatch, ...] = ()
    """The objects that match the target's text equally, of which the first is the target."""

    def record_execution(self, policy: Policy, candidate_index: int = 0) -> None:
        """Report to `policy` that the action was executed, so that it counts as tried and in the rules.

        Call it before the next `predict`, which otherwise reports the action itself if `policy` has rules.
        `candidate_index` is the index into `candidates`, if another one than the first was executed.
        """
        actions = [self.policy_action or self.action, *(item.action for item in self.policy_candidates[1:])]
        if not 0 <= candidate_index < len(actions):
            raise InputError(f"candidate_index must be from 0 to {len(actions) - 1}, got {candidate_index}")
        policy.record_action(self.tabletop.view, actions[candidate_index])

    def discard(self, policy: Policy) -> None:
        """Report to `policy` that the action was not executed, so that the next `predict` ignores it."""
        shield = getattr(policy, "shield", None)
        if shield and shield.pending_proposal and shield.pending_proposal[0] is self.policy_action:
            shield.pending_proposal = None

    @property
    def summary(self) -> str:
        """A one-line description of the action."""
        action = self.action
        position = ", ".join(f"{value:.3f}" for value in action.position)
        tilt = f", tilt {action.tilt:.0f} deg" if action.tilt else ""
        opening = f", open {1000 * action.opening:.0f} mm" if action.opening else ""
        yaw, frame_name = math.degrees(action.yaw), _get_frame_name(self.tabletop)
        return f"{action.primitive} at ({position}) m, yaw {yaw:.0f} deg{tilt}{opening}, {frame_name} frame"

    def to_json(self) -> dict[str, Any]:
        """Return the contents of action.json: the action in the world frame and in the camera frame."""
        action, floor = self.action, self.tabletop.table
        camera_pose = floor.camera.world_from_camera
        candidates = [
            {
                **candidate.action.to_json(),
                "value": candidate.value,
                "in_camera": _transform_to_camera(candidate.action, camera_pose),
            }
            for candidate in self.candidates
        ]
        return {
            **action.to_json(),
            "version": FORMAT_VERSION,
            "frame": _get_frame_name(self.tabletop),
            "table_z": float(floor.compute_z(np.array(action.position[:2]))),
            "table_tilt": floor.tilt,
            "world_from_camera": camera_pose.tolist(),
            "in_camera": _transform_to_camera(action, camera_pose),
            **({"candidates": candidates} if candidates else {}),
            **({"equal_matches": len(self.ties)} if self.ties else {}),
        }

    def overlay(self) -> np.ndarray:
        """Return the action drawn on the color image and the heightmap, shape (H, W, 3), uint8 RGB."""
        tabletop, alternatives = self.tabletop, [candidate.action for candidate in self.candidates[1:]]
        frame = tabletop.frame
        return draw_overlay(
            replace(frame, color=draw_matches([frame], self.ties)) if self.ties else frame,
            tabletop.mask,
            tabletop.view,
            self.action,
            self.gripper,
            self.summary,
            alternatives,
        )

    def save(self, folder: str | Path, capture: Capture | None = None) -> list[Path]:
        """Write the action, the overlay and the target's mask to the directory `folder`; return their paths.

        No file is overwritten. With the frame's `capture`, the mask is mapped to the saved color image.
        """
        mask = self.tabletop.mask if capture is None else capture.distort_mask(self.tabletop.mask)
        overlay_png, mask_png = (
            cv2.imencode(".png", image)[1].tobytes()
            for image in (self.overlay()[..., ::-1], mask.astype(np.uint8) * 255)
        )
        return write_prediction(Path(folder), self.to_json(), overlay_png, mask_png)


def predict(
    tabletop: Tabletop,
    policy: Policy,
    gripper: str | Gripper | None = None,
    spec_z_from_table: bool = False,
    *,
    top: int | None = None,
) -> Prediction:
    """Return the next action of `policy`, or raise `NoActionError` if there is none.

    The action is only a proposal: report its outcome with `Prediction.record_execution` or `discard`. If
    `policy` has rules, an unreported one counts as executed once a frame with different depth follows.

    Args:
        tabletop: The result of `observe`.
        policy: Its rules and its cell, if any, must be defined in the frame's world coordinates.
        gripper: The default is the gripper for which the policy was loaded.
        spec_z_from_table: Confirms that the rules' heights are relative to a table that is not at z = 0.
        top: The maximum number of ranked actions in `Prediction.candidates`, which is otherwise empty.
    """
    if top is not None:
        validate_action_count(top, "top")
    space = getattr(policy, "space", None)
    policy_gripper = getattr(space, "gripper", None)
    gripper = find_gripper(gripper or policy_gripper or (tabletop.cell or PAPER).gripper)
    if policy_gripper not in (None, gripper):
        raise InputError("the policy was loaded for another gripper: pass the same gripper to load_policy")
    if (cell := getattr(space, "cell", None)) and (target := tabletop.view.target_centre) is not None:
        validate_cell(cell, tabletop.table, target, tabletop.posed)
    if shield := getattr(policy, "shield", None):
        _validate_rule_frame(shield, tabletop, spec_z_from_table)
        _record_pending_proposal(policy, shield, tabletop.frame.depth)
    ranked = () if top is None else tuple(policy.rank_actions(tabletop.view, top))
    action = (ranked[0] if ranked else policy.propose(tabletop.view)).action
    if shield:
        shield.pending_proposal = (action, tabletop.view, tabletop.frame.depth)
    to_world = tabletop.table.transform_to_world
    candidates = tuple(replace(item, action=to_world(item.action, gripper)) for item in ranked)
    return Prediction(to_world(action, gripper), tabletop, gripper, action, candidates, ranked)


def describe_camera(tabletop: Tabletop) -> str:
    """Return the assumed camera pose and table height as text, for comparison with the real ones."""
    pose = tabletop.table.camera.world_from_camera
    x, y, z = np.round(pose[:3, 3], 3) + 0.0
    angle = math.degrees(math.acos(np.clip(-pose[2, 2], -1, 1)))
    qualifier = "" if tabletop.table.is_visible else " (assumed, as objects cover it)"
    return (
        f"camera at ({x:.3f}, {y:.3f}, {z:.3f}) m in the {_get_frame_name(tabletop)} frame, looking "
        f"{angle:.0f} deg from straight down; table at z = {round(tabletop.table_z, 3) + 0.0:.3f}{qualifier}"
    )


def _transform_to_camera(action: Action, camera_pose: np.ndarray) -> dict[str, Any]:
    """Return the points, directions and pose of the world `action` in the camera frame, as JSON values."""
    rotation, origin = camera_pose[:3, :3], camera_pose[:3, 3]
    points = {"position": action.position, **({"end": action.end} if action.end else {})}
    direction = (math.cos(action.yaw), math.sin(action.yaw), 0) if action.end else action.pose[:3, 0]
    return {
        **{name: ((point - origin) @ rotation).tolist() for name, point in points.items()},
        "approach": (action.approach @ rotation).tolist(),
        "direction": (direction @ rotation).tolist(),
        "pose": np.linalg.solve(camera_pose, action.pose).tolist(),
    }


def _get_frame_name(tabletop: Tabletop) -> str:
    return "world" if tabletop.posed else "table"


def _record_pending_proposal(policy: Policy, shield: Shield, depth: np.ndarray) -> None:
    """Record the unreported proposal of `shield` as executed, unless it was made for the same `depth`."""
    if shield.pending_proposal is not None:
        action, observation, previous_depth = shield.pending_proposal
        if not np.array_equal(depth, previous_depth, equal_nan=True):
            shield.pending_proposal = None
            policy.record_action(observation, action)


def _validate_rule_frame(shield: Shield, tabletop: Tabletop, z_from_table: bool) -> None:
    """Raise `InputError` if the rules may refer to another coordinate frame than that of `tabletop`."""
    if shield.decoding == "off":
        return
    spec = shield.spec
    if not tabletop.posed and (spec.regions or spec.signals & {"x", "y", "z", "target_x", "target_y"}):
        raise InputError("the specification uses world coordinates, so it needs --pose")
    if ("z" in spec.signals or spec.regions) and abs(tabletop.table_z) > ZERO_TOLERANCE and not z_from_table:
        raise InputError(
            f"heights in the specification count from the table, which is at z = {tabletop.table_z:.3f} "
            "in the pose's frame: write them so, and add --spec-z-from-table (Python: spec_z_from_table=True)"
        )
