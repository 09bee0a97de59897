"""Conversion of a simulator's state into an observation."""

import contextlib
import functools
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

import cv2
import numpy as np

from pushgrasp.core.camera import Frame
from pushgrasp.core.cell import Cell
from pushgrasp.core.colors import TARGET_COLORS
from pushgrasp.core.errors import InputError, create_choice_error
from pushgrasp.core.observation import Observation
from pushgrasp.perception.flying_points import drop_flying_points
from pushgrasp.perception.heightmap import fuse_frames
from pushgrasp.perception.sensor import SensorModel
from pushgrasp.sim.rendering import TriangleScene, render_overhead
from pushgrasp.sim.robot import Robot

if TYPE_CHECKING:
    from pushgrasp.perception.object_index import ObjectIndex
    from pushgrasp.perception.segmenter import Segmenter
    from pushgrasp.perception.text_tracking import TextTracker
    from pushgrasp.perception.tracking import Follower

MaskSource = Literal["segnet", "click", "text", "truth", "exact"]
MIN_CLICK_SIZE = 5
"""The side, in pixels, of the smallest square of the target that a user can click."""


@dataclass(frozen=True)
class SensorConfig:
    """The source of a task's heightmaps and target masks."""

    masks: MaskSource = "segnet"
    """Camera frames with segmented, tracked or ground-truth masks; or an orthographic rendering."""
    noise: SensorModel | None = None
    segmenter: Path | Segmenter | None = None
    """SegNet weights or a segmenter, which replaces the shipped one."""
    text: str | None = None
    """With text masks, the query that replaces the target's name."""

    def __post_init__(self) -> None:
        if self.masks not in get_args(MaskSource):
            raise create_choice_error("masks", self.masks, get_args(MaskSource))


class ObservationBuilder:
    """Builds the observations of one episode, with its calibration errors and mask tracker."""

    def __init__(self, sensing: SensorConfig, cell: Cell, rng: np.random.Generator) -> None:
        self._sensing, self._workspace, self._rng = sensing, cell.workspace, rng
        self._cameras = cell.cameras
        self._calibration_errors = [
            sensing.noise.sample_calibration_error(rng) if sensing.noise else None for _ in self._cameras
        ]
        self.frames: list[Frame] = []
        """The last observation's frames, one for each camera; empty with exact masks."""
        self.masks: list[np.ndarray] = []
        """The target's (H, W) bool mask in each frame."""
        self._clicked = False
        self._tracker: Follower | None = None
        self._text_tracker: TextTracker | None = None
        self._tracked_target: int | None = None

    def observe(self, robot: Robot, target: int | None) -> Observation:
        """Return the observation of the robot's scene, in which body `target` is masked."""
        noise = self._sensing.noise
        if self._sensing.masks == "exact":
            surfaces = TriangleScene.from_scene(robot.scene.without_overhead_fixtures(), robot.poses)
            observation, _ = render_overhead(surfaces, self._workspace, target)
            return noise.corrupt_heightmap(observation, self._rng) if noise else observation
        self.frames = [robot.simulator.capture(camera) for camera in self._cameras]
        if noise:
            self.frames = [
                drop_flying_points(noise.corrupt(frame, self._rng, error))
                for frame, error in zip(self.frames, self._calibration_errors, strict=True)
            ]
        self.masks = self._compute_masks(target, robot.scene.target_name) or [
            np.zeros(frame.depth.shape, bool) for frame in self.frames
        ]
        return fuse_frames(self.frames, self.masks, self._workspace)

    def _compute_masks(self, target: int | None, name: str | None) -> list[np.ndarray] | None:
        """Return the target's mask in each frame, or None if there is no target or it is not tracked."""
        if target is None:
            return None
        if target != self._tracked_target:
            self._tracked_target, self._clicked, self._tracker, self._text_tracker = target, False, None, None
        if self._sensing.masks == "text":
            return self._track_text(self._sensing.text or convert_name_to_text(str(name)))
        if self._sensing.masks == "truth":
            return [np.asarray(frame.objects == target) for frame in self.frames]
        if self._sensing.masks == "click":
            if not self._clicked:
                return self._simulate_click(target)
            return self._tracker.update(self.frames) if self._tracker else None
        segmenter = self._sensing.segmenter
        if segmenter is None and name not in TARGET_COLORS:
            raise InputError(
                f"the shipped SegNet knows seven colors, not {name!r}: use --masks click, text or truth, "
                "or pass the output of train-segmenter --objects DIR as --segmenter"
            )
        segment = segmenter if callable(segmenter) else _load_cached_segmenter(segmenter)
        return [segment(frame, str(name)) for frame in self.frames]

    @functools.cached_property
    def _object_index(self) -> ObjectIndex:
        """Each episode has its own index, so that its result does not depend on earlier episodes."""
        from pushgrasp.perception.object_index import ObjectIndex

        return ObjectIndex()

    def _track_text(self, text: str) -> list[np.ndarray]:
        from pushgrasp.perception.text_tracking import TextTracker

        self._text_tracker = self._text_tracker or TextTracker(text, self._workspace, self._object_index)
        return self._text_tracker.update(self.frames)

    def _simulate_click(self, target: int) -> list[np.ndarray] | None:
        """Click the target once, as soon as it is visible, in the frame that shows most of it."""
        from pushgrasp.perception.frame_features import find_innermost_pixel
        from pushgrasp.perception.selection import select
        from pushgrasp.perception.tracking import Follower

        kernel = np.ones((MIN_CLICK_SIZE, MIN_CLICK_SIZE), np.uint8)
        regions = [
            cv2.erode(np.asarray(frame.objects == target, np.uint8), kernel) > 0 for frame in self.frames
        ]
        frame_index = int(np.argmax([region.sum() for region in regions]))
        if not regions[frame_index].any():
            return None
        self._clicked = True
        masks: list[np.ndarray | None] = [None] * len(regions)
        # A click that selects nothing is not repeated: the target is lost.
        with contextlib.suppress(InputError):
            masks[frame_index] = select(self.frames[frame_index], find_innermost_pixel(regions[frame_index]))
            self._tracker = Follower(self.frames, masks)
        return self._tracker.masks if self._tracker else None


def convert_name_to_text(name: str) -> str:
    """Return the query for a target's `name`: "004_tea_tin" gives "tea tin", and "red" gives "red block"."""
    if name in TARGET_COLORS:
        return f"{name} block"
    return " ".join(word for word in re.split(r"[\s_-]+", name) if word and not word.isdigit()) or name


@functools.lru_cache(maxsize=2)
def _load_cached_segmenter(path: Path | None) -> Segmenter:
    from pushgrasp.perception.segmenter import load_segmenter

    return load_segmenter(path)
