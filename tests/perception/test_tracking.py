from dataclasses import replace

import numpy as np
import pytest

from pushgrasp.core.camera import Camera
from pushgrasp.core.cell import PAPER
from pushgrasp.core.errors import InputError
from pushgrasp.perception import object_selector
from pushgrasp.perception.flying_points import drop_flying_points
from pushgrasp.perception.sensor import SensorModel
from pushgrasp.perception.tracking import Follower
from pushgrasp.scenes.scene import Body, Scene
from pushgrasp.scenes.shapes import BLOCKS
from pushgrasp.sim.rendering import TriangleScene, render_frame

RED, BLUE = (200, 50, 40), (50, 90, 200)
CENTER = np.append(PAPER.workspace.centre, 0)
OVERHEAD = Camera.looking_at(CENTER + np.array([0, 0, 0.7]), CENTER, (0, 1, 0), 400, (240, 320))
OBLIQUE = Camera.looking_at(CENTER + np.array([0.45, 0.1, 0.5]), CENTER, (0, 0, 1), 400, (240, 320))


def create_box(x, y, color, size=(0.04, 0.04, 0.04), z=0.0):
    cube = BLOCKS["cube"]
    pose = np.array([*(CENTER + np.array([x, y, z + size[2] / 2])), 0, 0, 0, 1])
    return Body(cube, pose, tuple(size / cube.extent), color)


def render_frames(*bodies, cameras=(OVERHEAD,)):
    return [render_frame(TriangleScene.from_scene(Scene("", bodies)), camera) for camera in cameras]


def create_tracker(frames):
    """Return a tracker of body 0, whose mask is given only in the first camera."""
    return Follower(remove_labels(frames), [frames[0].objects == 0] + [None] * (len(frames) - 1))


def remove_labels(frames):
    return [replace(frame, objects=None) for frame in frames]


def assert_masks_match(masks, frames):
    for mask, frame in zip(masks, frames, strict=True):
        expected = frame.objects == 0
        assert (mask & expected).sum() > 0.8 * (mask | expected).sum()


def test_stationary_target_needs_no_sam_despite_noise_and_exposure(monkeypatch):
    monkeypatch.setattr(object_selector, "EncodedImage", None)
    rng, sensor = np.random.default_rng(0), SensorModel(calibration_shift=0, calibration_tilt=0)
    before, after = (
        drop_flying_points(
            sensor.corrupt(render_frames(create_box(0, 0, RED), create_box(x, 0, RED))[0], rng)
        )
        for x in (0.06, -0.09)
    )
    after = replace(after, color=(0.7 * after.color).astype(np.uint8))
    assert_masks_match(create_tracker([before]).update(remove_labels([after])), [after])


def test_identical_object_at_the_previous_target_position_is_not_matched():
    cameras = (OVERHEAD, OBLIQUE)
    before = render_frames(create_box(0, 0, RED), create_box(0, -0.055, RED), cameras=cameras)
    after = render_frames(create_box(0.005, 0.06, RED), create_box(0, 0.01, RED), cameras=cameras)
    tracker = create_tracker(before)
    assert_masks_match(tracker.masks, before)
    assert_masks_match(tracker.update(remove_labels(after)), after)


def test_occluded_target_has_empty_mask_and_is_reacquired():
    def create_lid(x):
        return create_box(x, 0, BLUE, (0.08, 0.08, 0.01), z=0.04)

    tracker = create_tracker(
        render_frames(create_box(0, 0, RED), create_box(0, 0.08, RED), create_lid(-0.12))
    )
    assert not tracker.update(
        remove_labels(render_frames(create_box(0, 0, RED), create_box(0.03, 0.09, RED), create_lid(0)))
    )[0].any()
    after = render_frames(create_box(0.025, 0, RED), create_box(0.03, 0.09, RED), create_lid(0.13))
    assert_masks_match(tracker.update(remove_labels(after)), after)


def test_ambiguous_match_gives_empty_mask():
    tracker = create_tracker(render_frames(create_box(0.04, 0, RED), create_box(-0.04, 0, RED)))
    assert not tracker.update(
        remove_labels(render_frames(create_box(0, 0.05, RED), create_box(0, -0.05, RED)))
    )[0].any()


def test_invalid_input_raises_input_error():
    frames = render_frames(create_box(0, 0, RED))
    with pytest.raises(InputError, match="nothing above the table"):
        Follower(frames, [frames[0].objects < 0])
    with pytest.raises(InputError, match="has shape"):
        Follower(frames, [np.ones((4, 4), bool)])
    with pytest.raises(InputError, match="same cameras"):
        create_tracker(frames).update(frames * 2)
