"""Rendered frames of a user's objects, each labeled with its name."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from pushgrasp.core.camera import Camera
from pushgrasp.core.cell import Cell
from pushgrasp.core.errors import InputError
from pushgrasp.scenes.everyday import generate_objects
from pushgrasp.scenes.packing import compute_stable_orientations
from pushgrasp.scenes.placement import find_free_area
from pushgrasp.scenes.scene import Body, Scene
from pushgrasp.scenes.suites import SeedStream
from pushgrasp.sim.rendering import DEFAULT_LOOK, TriangleScene, render_frame
from pushgrasp.training.segmenter.labeled_frames import (
    IGNORE_LABEL,
    LabeledFrame,
    add_photometric_noise,
    sample_render_settings,
)

IMAGE_SIZE = 320
"""The side in pixels of the region of a camera's image that is rendered."""
DISTRACTOR_COUNT = 200
"""The number of generated objects without a class. Each frame contains one of them."""


class ObjectFrameSource:
    """Random clutter of `objects`, seen from near the cameras of `cell`."""

    is_single_instance = True

    def __init__(self, objects: Sequence[Body], cell: Cell) -> None:
        self.classes = tuple(body.name.lower() for body in objects)
        if not len(set(self.classes)) == len(objects) < IGNORE_LABEL:
            raise InputError(
                f"SegNet learns at most {IGNORE_LABEL - 1} objects, whose names differ in more than case; "
                f"got {len(objects)} objects with {len(set(self.classes))} names"
            )
        self._objects, self._cell = objects, cell
        self._distractors = generate_objects(SeedStream.TRAINING.create_rng(0), DISTRACTOR_COUNT)
        self._stable_orientations = [compute_stable_orientations(body.shape) for body in objects]

    def sample_frame(self, rng: np.random.Generator) -> LabeledFrame:
        area = find_free_area(self._cell)
        center = area.centre + rng.uniform(-0.3, 0.3, 2) * (area.high - area.low)
        spread = rng.uniform(0.09, 0.15)
        indices = rng.permutation(len(self._objects))[: rng.integers(8, 17)]
        bodies = [
            _orient_randomly(self._objects[index], self._stable_orientations[index], rng) for index in indices
        ]
        bodies.append(_orient_randomly(self._distractors[rng.integers(DISTRACTOR_COUNT)], [], rng))
        # Interpenetrating objects need no physics, and occlude each other as in a heap.
        positions = center + rng.uniform(-spread, spread, (len(bodies), 2))
        bodies = [
            body.translate(np.append(position, rng.exponential(0.015) - body.vertices[:, 2].min()))
            for body, position in zip(bodies, positions, strict=True)
        ]
        scene = Scene("", tuple(bodies), fixtures=self._cell.fixtures)
        render_settings = DEFAULT_LOOK if rng.random() < 0.3 else sample_render_settings(rng)
        frame = render_frame(
            TriangleScene.from_scene(scene), self._sample_camera(center, rng), render_settings
        )
        assert frame.objects is not None
        # The distractor, and pixels with object index -1, get label 0.
        labels = np.pad(indices + 1, (0, 2)).astype(np.uint8).take(frame.objects)
        return LabeledFrame(
            add_photometric_noise(frame.color, rng) if rng.random() < 0.6 else frame.color, labels
        )

    def _sample_camera(self, center: np.ndarray, rng: np.random.Generator) -> Camera:
        """Return a camera near one of the cell's, as an object's size in pixels helps to identify it."""
        camera = self._cell.cameras[rng.integers(len(self._cell.mounts))]
        pose, focal_length = camera.world_from_camera, camera.intrinsics[0, 0] * rng.uniform(0.9, 1.1)
        eye = pose[:3, 3] + rng.normal(0, 0.05 * pose[2, 3], 3)
        return Camera.looking_at(
            eye, np.append(center, 0.02), -pose[:3, 1], focal_length, (IMAGE_SIZE, IMAGE_SIZE)
        )


def _orient_randomly(body: Body, stable_orientations: Sequence[Rotation], rng: np.random.Generator) -> Body:
    """Return `body` at the origin, near a stable orientation half of the time, and otherwise in any."""
    rotation = Rotation.from_quat(rng.normal(size=4))
    if len(stable_orientations) and rng.random() < 0.5:
        tilt = Rotation.from_rotvec(rng.normal(0, 0.15, 3))
        yaw = Rotation.from_rotvec([0, 0, rng.uniform(0, 2 * np.pi)])
        rotation = tilt * yaw * stable_orientations[int(rng.integers(len(stable_orientations)))]
    return replace(body, pose=np.concatenate([np.zeros(3), rotation.as_quat()]))
