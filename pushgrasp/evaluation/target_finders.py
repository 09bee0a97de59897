"""Conversion of a user's choice of target into a function that masks it in each new capture."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from pushgrasp.core.camera import Frame
from pushgrasp.core.errors import create_choice_error
from pushgrasp.core.workspace import Workspace
from pushgrasp.envs.real import TargetFinder
from pushgrasp.hardware.simulated import SimulatedRig
from pushgrasp.hardware.terminal import print_message
from pushgrasp.scenes.scene import Scene

Target = str | tuple[float, ...] | TargetFinder
"""A name or a description; a click (u, v) or a box (u0, v0, u1, v1) in the first camera; or a function."""


def create_segmenter_finder(frames: list[Frame], name: str, weights: Path | None) -> TargetFinder:
    """Return the finder of the segmenter's class `name`. Raise `InputError` if it has no such class."""
    from pushgrasp.perception.segmenter import load_segmenter

    segment = load_segmenter(weights)
    segment(frames[0], name)
    return lambda new_frames: [segment(frame, name) for frame in new_frames]


def create_text_finder(
    text: str, workspace: Workspace, show_image: Callable[[np.ndarray], Path]
) -> TargetFinder:
    """Return the finder of the object in `workspace` that `text` describes.

    `show_image` stores an RGB image of objects that match equally well, and returns its path.
    """
    from pushgrasp.perception.text_tracking import TextTracker
    from pushgrasp.viz.matches import draw_matches

    tracker = TextTracker(text, workspace)

    def track_target(new_frames: Sequence[Frame]) -> Sequence[np.ndarray]:
        masks = tracker.update(new_frames)
        if tracker.ties:
            path = show_image(draw_matches(new_frames, tracker.ties))
            print_message(f"{len(tracker.ties)} objects match {text!r} equally. They are drawn in {path}.")
        return masks

    return track_target


def create_selection_finder(frames: list[Frame], selection: tuple[float, ...]) -> TargetFinder:
    """Return the finder that tracks the object at a click or in a box of `frames[0]`."""
    from pushgrasp.perception.selection import select
    from pushgrasp.perception.tracking import Follower

    mask = select(frames[0], box=selection) if len(selection) == 4 else select(frames[0], click=selection)
    tracker = Follower(frames, [mask, *[None] * (len(frames) - 1)])

    def track_target(new_frames: Sequence[Frame]) -> Sequence[np.ndarray]:
        return tracker.masks if new_frames is frames else tracker.update(new_frames)

    return track_target


class GroundTruth:
    """The true masks and positions of the objects of `scene`, which is loaded in the simulator of `rig`."""

    def __init__(self, rig: SimulatedRig, scene: Scene) -> None:
        self._rig, self.scene = rig, scene
        self._assigned_indices: set[int] = set()

    def create_finder(self, index: int) -> TargetFinder:
        """Return the finder of `scene.bodies[index]`."""
        return lambda _: [np.asarray(camera.last_frame.objects == index) for camera in self._rig.cameras]

    def find_object(self, name: str) -> int:
        """Return the index of the most visible object called `name` that no earlier call has returned.

        Case, punctuation and a leading article are ignored. A block that is the target has its color's name.
        """
        names = {
            index: str(self.scene.target_name) if index == self.scene.target else body.display_name
            for index, body in enumerate(self.scene.bodies)
            if index not in self._assigned_indices
        }
        matches = [index for index, other in names.items() if _split_name(other) == _split_name(name)]
        if not matches:
            raise create_choice_error("object", name, sorted(set(names.values())))
        index = max(matches, key=lambda index: sum(map(np.count_nonzero, self.create_finder(index)([]))))
        self._assigned_indices.add(index)
        return index

    def measure_positions(self) -> np.ndarray:
        """Let the objects come to rest, and return their (N, 3) centers of mass; NaN for a deleted one."""
        poses = self._rig.settle_objects()
        centers = np.full((len(poses), 3), np.nan)
        for index in np.flatnonzero(np.isfinite(poses[:, 0])):
            body = self.scene.bodies[index]
            offset = Rotation.from_quat(poses[index, 3:]).apply(body.shape.centroid * body.scale)
            centers[index] = poses[index, :3] + offset
        return centers


def _split_name(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"^\s*(the|an?)\s+", "", name.casefold()))
