"""The data of an episode that pages and figures display."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pushgrasp.agents.policy import Decision
from pushgrasp.agents.sampling.rotations import compute_workspace_indices, resample_to_workspace
from pushgrasp.core.camera import Camera
from pushgrasp.core.cell import Cell
from pushgrasp.core.gripper import Gripper
from pushgrasp.core.observation import Observation
from pushgrasp.viz.paths import compute_action_polylines, compute_unexecuted_polylines

if TYPE_CHECKING:
    from pushgrasp.safety.specification import Specification
    from pushgrasp.safety.verdict import Verdict


class CameraImage(NamedTuple):
    """A color image and the camera that captured it."""

    camera: Camera
    color: np.ndarray
    """(H, W, 3) uint8 RGB."""

    @property
    def tilt(self) -> float:
        """The angle between the optical axis and the downward vertical, in degrees."""
        return float(np.degrees(np.arccos(np.clip(-self.camera.world_from_camera[2, 2], -1, 1))))


@dataclass(frozen=True, eq=False)
class RecordedStep:
    """One step of an episode or, if `decision` is None, the final state of a failed episode."""

    observation: Observation
    camera_images: tuple[CameraImage, ...]
    """One image for each camera of the cell, or none."""
    decision: Decision | None
    result: str
    """A sentence that states the result of the step."""
    reason: str = ""
    """A sentence that explains the decision."""
    forbidden_samples: np.ndarray | None = None
    """(N,) bool: the samples of the decision that the rules forbid."""
    push_fraction: float = 1.0
    """The fraction of a push's stroke that was executed."""

    @property
    def oblique_image(self) -> CameraImage | None:
        """The image of the camera with the largest tilt."""
        return max(self.camera_images, key=lambda image: image.tilt, default=None)

    def compute_polylines(self, gripper: Gripper) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Return the (N, 3) polylines of the executed action, and those of a push's unexecuted remainder."""
        if self.decision is None:
            return [], []
        return (
            compute_action_polylines(self.decision.action, gripper, self.push_fraction),
            compute_unexecuted_polylines(self.decision.action, self.push_fraction),
        )

    def export_arrays(self) -> dict[str, np.ndarray]:
        """Return the displayed data by name, omitting what the agent does not provide.

        `values`, `feasible` and `allowed` have shape (P, 16, S, S), in the rotated crops of `Affordances`.
        `upright` has shape (P, 16, H, W), is aligned with `height`, and is NaN outside the crops.
        """
        observation, decision = self.observation, self.decision
        arrays: dict[str, np.ndarray | None]
        arrays = {"color": observation.color, "height": observation.height, "target": observation.target}
        arrays |= {f"camera_{index}": image.color for index, image in enumerate(self.camera_images)}
        arrays["camera"] = self.oblique_image and self.oblique_image.color
        if decision is not None:
            arrays |= {"approach": np.array(decision.action.approach), "pose": decision.action.pose}
            if (maps := decision.maps) is not None:
                indices = compute_workspace_indices(
                    maps.centre, maps.cell, maps.values.shape[-1], observation.workspace
                )
                arrays |= {"values": maps.values, "feasible": maps.feasible, "allowed": maps.allowed}
                arrays |= {"centre": maps.centre, "cell": np.array(maps.cell)}
                arrays["upright"] = resample_to_workspace(maps.values, indices, np.nan)
                arrays["upright_allowed"] = resample_to_workspace(maps.allowed, indices, False)
            if (choice := decision.choice) is not None:
                arrays |= {"probabilities": choice.probabilities, "critics": choice.critics}
            if (samples := decision.samples) is not None:
                arrays |= {f"sample_{name}": array for name, array in vars(samples).items()}
                arrays["sample_pose"] = samples.pose
            arrays |= {"belief": decision.belief, "sample_forbidden": self.forbidden_samples}
        return {name: array for name, array in arrays.items() if array is not None}


@dataclass(frozen=True, eq=False, kw_only=True)
class Recording:
    """One episode of one agent."""

    scene: str
    round_index: int | None = None
    """None if no seed reproduces the episode, as on a real robot."""
    seed: int = 0
    target_name: str | None = None
    agent: str
    outcome: str
    failure_reason: str | None = None
    action_count: int
    """The total number of actions. Only the first steps of a long episode are recorded."""
    recorded_steps: tuple[RecordedStep, ...]
    cell: Cell
    spec: Specification | None = None
    verdicts: tuple[Verdict, ...] = ()
    """One verdict for each rule of `spec`, or none if the motion was not measured."""
    whole_workspace: bool = False
    """Whether the maps extend beyond the crops that the agent used."""

    @property
    def round_label(self) -> str:
        """The round and the seed, or "" if there is no round."""
        return "" if self.round_index is None else f"round {self.round_index} of seed {self.seed}"

    @property
    def episode_label(self) -> str:
        """The scene, the round and the seed."""
        return ", ".join(filter(None, (self.scene, self.round_label)))

    @property
    def outcome_label(self) -> str:
        """The outcome, with a remark if a rule was violated."""
        return self.outcome + ("" if all(verdict.satisfied for verdict in self.verdicts) else ", rule broken")

    @property
    def height_scale_mm(self) -> int:
        """The upper end of the height scale: the largest observed height, rounded up to 50 mm."""
        max_height = max(float(np.nan_to_num(step.observation.height).max()) for step in self.recorded_steps)
        return 50 * max(math.ceil(max_height / 0.05), 2)

    @property
    def summary(self) -> str:
        """One line with the episode, the agent and the outcome."""
        count = f"{self.action_count} action{'s' * (self.action_count != 1)}"
        reason = f" ({self.failure_reason})" if self.failure_reason not in (None, self.outcome) else ""
        return f"{self.episode_label}, {self.agent}: {self.outcome_label} after {count}{reason}"
