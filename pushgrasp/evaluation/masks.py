"""Accuracy of a segmenter on simulated frames."""

import time
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from pushgrasp.core.cell import PAPER, Cell
from pushgrasp.perception.segmenter import Segmenter
from pushgrasp.perception.sensor import SensorModel
from pushgrasp.scenes.colors import assign_colors
from pushgrasp.scenes.scene import Scene
from pushgrasp.sim.rendering import DEFAULT_LOOK, Look, TriangleScene, render_frame

SMALL_MASK_PIXELS = (10, 200)
"""The pixel-count range of a barely visible target. A fully visible face has at least 1,200 pixels."""


@dataclass(frozen=True)
class MaskScore:
    """The result of `score_masks`."""

    frames: int
    """The number of frames in which the target is visible."""
    iou: float
    """The mean intersection over union in those frames."""
    small_mask_frames: int
    """The number of frames in which the target's pixel count is within `SMALL_MASK_PIXELS`."""
    small_mask_detections: int
    """The number of those frames in which the predicted mask overlaps the target."""
    empty_frames: int
    """The number of frames without the target."""
    false_positive_frames: int
    """The number of those frames with a non-empty predicted mask."""
    milliseconds: float
    """The median CPU time of one call."""


def score_masks(
    segmenter: Segmenter,
    scenes: Iterable[Scene],
    seed: int = 0,
    sensor: SensorModel | None = None,
    look: Look = DEFAULT_LOOK,
    cell: Cell = PAPER,
) -> MaskScore:
    """Score `segmenter` on each of `scenes`, with and without its target, through the cameras of `cell`.

    The `target` of each scene must be an index.
    """
    rng = np.random.default_rng(seed)
    counts, durations = [], []
    for uncolored_scene in scenes:
        scene = assign_colors(uncolored_scene, rng)
        assert isinstance(scene.target, int)
        assert scene.target_name
        poses_without_target = scene.poses
        poses_without_target[scene.target] = np.nan
        for surfaces in (
            TriangleScene.from_scene(scene),
            TriangleScene.from_scene(scene, poses_without_target),
        ):
            for camera in cell.cameras:
                frame = render_frame(surfaces, camera, look)
                truth = frame.objects == scene.target
                frame = sensor.corrupt(frame, rng) if sensor else frame
                start = time.process_time()
                mask = segmenter(frame, scene.target_name)
                durations.append(time.process_time() - start)
                counts.append([np.count_nonzero(pixels) for pixels in (truth, truth & mask, truth | mask)])
    target_area, intersection, union = np.array(counts).T
    is_small = (target_area >= SMALL_MASK_PIXELS[0]) & (target_area <= SMALL_MASK_PIXELS[1])
    return MaskScore(
        frames=int((target_area > 0).sum()),
        iou=float(np.mean(intersection[target_area > 0] / union[target_area > 0])),
        small_mask_frames=int(is_small.sum()),
        small_mask_detections=int((intersection[is_small] > 0).sum()),
        empty_frames=int((target_area == 0).sum()),
        false_positive_frames=int((union[target_area == 0] > 0).sum()),
        milliseconds=1000 * float(np.median(durations)),
    )
