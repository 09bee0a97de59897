"""The arrays of a dataset that only other learners read: outcomes, final observations and camera images."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

import numpy as np
from numpy.typing import ArrayLike

from pushgrasp.core.camera import Frame
from pushgrasp.core.observation import Observation
from pushgrasp.core.workspace import Workspace
from pushgrasp.envs.world import Step
from pushgrasp.sim.controller import Fault

FAULTS = (None, *get_args(Fault))
"""The fault for each value of `data/fault`. Any other fault has the next value."""
OUTCOME_DEFAULT_ROWS: dict[str, ArrayLike] = {"fault": -1, "target_position": np.full((2, 3), np.nan)}
"""The rows of the steps that a dataset recorded before it had these arrays."""
_TEXT_DTYPE = "<U128"


@dataclass(frozen=True, eq=False)
class EpisodeSummary:
    """What a dataset stores once for an episode. The defaults mean unknown."""

    target_name: str = ""
    outcome: str = ""
    final_observation: Observation | None = None
    """The observation after the last action."""
    final_frames: Sequence[Frame] = ()
    """The camera frames after the last action."""


def encode_outcomes(steps: Sequence[Step]) -> dict[str, np.ndarray]:
    """Return the arrays that describe the result of each of `steps`."""
    faults = [FAULTS.index(step.fault) if step.fault in FAULTS else len(FAULTS) for step in steps]
    return {
        "fault": np.array(faults, np.int8),
        "taken_count": np.array([len(step.taken) for step in steps], np.int16),
        "target_position": np.array([(step.target_before, step.target_after) for step in steps], np.float32),
    }


def encode_summaries(summaries: Sequence[EpisodeSummary], workspace: Workspace) -> dict[str, np.ndarray]:
    """Return the arrays with one row for each of `summaries`."""
    shape = workspace.shape
    unobserved = Observation(
        workspace, np.full(shape, np.nan), np.zeros((*shape, 3), np.uint8), np.zeros(shape, bool)
    )
    observations = [summary.final_observation or unobserved for summary in summaries]
    return {
        "target_name": np.array([summary.target_name for summary in summaries], _TEXT_DTYPE),
        "outcome": np.array([summary.outcome for summary in summaries], _TEXT_DTYPE),
        "final_height": np.array([observation.height for observation in observations], np.float16),
        "final_color": np.array([observation.color for observation in observations]),
        "final_target": np.array([observation.target for observation in observations]),
    }


def encode_frames(frames: Sequence[Frame], has_depth: bool) -> dict[str, np.ndarray]:
    """Return one row of each camera's arrays. Depth is in millimeters, and 0 where it is missing."""
    rows = {}
    for number, frame in enumerate(frames, 1):
        rows[f"camera_{number}_color"] = frame.color
        rows[f"camera_{number}_intrinsics"] = frame.camera.intrinsics.astype(np.float32)
        rows[f"camera_{number}_pose"] = frame.camera.world_from_camera.astype(np.float32)
        if has_depth:
            millimeters = np.rint(1000 * frame.depth)
            rows[f"camera_{number}_depth"] = np.where(millimeters < 2**16, millimeters, 0).astype(np.uint16)
    return rows


def stack_rows(rows: Sequence[dict[str, np.ndarray]], prefix: str = "") -> dict[str, np.ndarray]:
    """Return one array for each key of the first of `rows`. A later row that lacks the key has zeros."""
    return {
        prefix + name: np.array([row[name] if name in row else np.zeros_like(first) for row in rows])
        for name, first in rows[0].items()
    }
