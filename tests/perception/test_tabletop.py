import math
from dataclasses import replace

import cv2
import numpy as np
import pytest
from rendered_frames import (
    BLUE,
    GRAY,
    OBLIQUE,
    OVERHEAD,
    TARGET_XY,
    create_box,
    render_bodies,
    transform_world,
)

from pushgrasp.core.camera import Camera
from pushgrasp.core.errors import InputError
from pushgrasp.perception.capture import read_capture
from pushgrasp.perception.tabletop import observe


def get_target_offsets(observation):
    return observation.workspace.to_world(np.argwhere(observation.target)) - TARGET_XY


def test_eroded_mask_gains_the_fringe_but_not_the_neighbor():
    frame = render_bodies(create_box(), create_box((0.05, 0)), camera=OVERHEAD)
    eroded = cv2.erode((frame.objects == 0).view(np.uint8), np.ones((13, 13), np.uint8)).view(bool)
    offsets = get_target_offsets(observe(frame, eroded).view)
    assert offsets.min(axis=0) == pytest.approx((-0.025, -0.025), abs=0.002)
    assert offsets[:, 0].max() < 0.026


def test_adjacent_thin_wall_is_not_fringe():
    frame = render_bodies(create_box(), create_box((0, 0.029), (0.3, 0.008, 0.05), GRAY), camera=OVERHEAD)
    observation = observe(frame, frame.objects == 0).view
    wall_pixel = tuple(observation.workspace.to_cell(np.add(TARGET_XY, (0, 0.029))))
    assert observation.height[wall_pixel] == pytest.approx(0.05, abs=0.002)
    assert get_target_offsets(observation)[:, 1].max() < 0.027


def test_low_sides_outside_the_mask_belong_to_the_target():
    frame = render_bodies(create_box(), create_box(size=(0.0625, 0.0625, 0.0125)), camera=OVERHEAD)
    observation = observe(frame, frame.objects == 0).view
    assert not ((observation.height > 0.004) & ~observation.target).any()


@pytest.mark.parametrize("drop", [0.03, 0.7])
def test_region_beyond_the_table_edge_is_unobserved(drop):
    frame = render_bodies(create_box(), camera=OVERHEAD)
    frame.depth[:, 520:] += drop
    observation = observe(frame, frame.objects == 0).view
    x = observation.workspace.to_world(np.stack(np.indices(observation.height.shape), -1))[..., 0]
    assert np.isnan(observation.height[x > TARGET_XY[0] + 0.2]).all()
    assert not np.isnan(observation.height[x < TARGET_XY[0] + 0.19]).any()


def test_sparse_oblique_depth_leaves_only_the_occlusion_shadow():
    camera = Camera.looking_at((1.2, 0.03, 0.55), (*TARGET_XY, 0), (0, 0, 1), focal=300, shape=(240, 320))
    frame = render_bodies(create_box(), camera=camera)
    frame.depth[np.random.default_rng(0).random(frame.depth.shape) < 0.4] = np.nan
    observation = observe(frame, frame.objects == 0).view
    pixels = np.argwhere(np.isnan(observation.height[8:-8, 8:-8])) + 8
    x, y = (observation.workspace.to_world(pixels) - TARGET_XY).T
    in_shadow = (np.abs(y) < 0.04) & (x > -0.11) & (x < -0.015)
    assert np.count_nonzero(in_shadow) * 4e-6 > 0.002
    assert np.count_nonzero(~in_shadow) < 25


def test_height_bound_follows_the_camera_ray_and_covers_a_hidden_object():
    camera = Camera.looking_at((1.02, 0.03, 0.6), (*TARGET_XY, 0), (0, 0, 1), focal=615)
    hidden_box = create_box((-0.06, 0), (0.02, 0.02, 0.04), BLUE)
    frame = render_bodies(create_box(size=(0.05, 0.05, 0.1)), hidden_box, camera=camera)
    assert not (frame.objects == 1).any()
    observation = observe(frame, frame.objects == 0).view
    pixel = tuple(observation.workspace.to_cell(np.add(TARGET_XY, (-0.061, 0))))
    ray_height = 0.1 - 0.036 * 0.5 / 0.525
    assert ray_height - 0.002 < observation.height_bound[pixel] < ray_height + 0.006


@pytest.mark.parametrize("depth", [np.nan, 0.3])
def test_missing_or_false_depth_on_the_target_is_filled(depth):
    frame = render_bodies(create_box(), camera=OVERHEAD)
    frame.depth[225:255, 305:335] = np.nan
    frame.depth[235:245, 315:325] = depth
    observation = observe(frame, frame.objects == 0).view
    assert observation.target[tuple(observation.workspace.to_cell(TARGET_XY))]
    assert observation.height[observation.target] == pytest.approx(0.05, abs=0.001)


def test_sparse_readings_are_used_only_if_they_are_above_the_background():
    frame = render_bodies(create_box(), camera=OVERHEAD)
    mask = frame.objects == 0
    frame.depth[222:][mask[222:]] = np.nan
    observation = observe(frame, mask).view
    assert np.ptp(get_target_offsets(observation), axis=0) == pytest.approx((0.05, 0.05), abs=0.004)
    frame.depth[:222] = 0.6
    with pytest.raises(InputError, match="depth is missing on 8"):
        observe(frame, mask)


def test_invalid_input_raises_input_error_with_its_cause():
    frame = render_bodies()
    mask, click = frame.objects == 0, tuple(OBLIQUE.project((*TARGET_XY, 0.05))[:2])
    for invalid_frame, prompt, message in [
        (replace(frame, depth=frame.depth * 10), {"mask": mask}, "depth unit"),
        (replace(frame, depth=frame.depth / 10), {"click": click}, "depth unit"),
        (replace(frame, depth=frame.depth[:240]), {"mask": mask}, "sizes do not match"),
        (replace(frame, depth=np.where(mask, 0, frame.depth)), {"mask": mask}, "depth is missing"),
        (
            replace(frame, depth=np.where(mask, frame.depth, 0)),
            {"mask": mask, "posed": False},
            "no flat table",
        ),
        (frame, {"mask": mask[:, :320]}, "sizes do not match"),
        (frame, {"mask": mask & False}, "empty"),
        (frame, {"mask": frame.objects >= 0}, "2 separate objects"),
        (frame, {"mask": np.roll(mask, 150, axis=0)}, "too thin"),
        (frame, {"click": (100, 500)}, "outside"),
        (transform_world(frame, np.diag([2.0, 2, 2, 1])), {"mask": mask}, "rigid"),
    ]:
        with pytest.raises(InputError, match=message):
            observe(invalid_frame, **prompt)


def test_two_real_cameras_locate_the_same_flashlight(public_data):
    directory, centers = public_data / "captures" / "tote", []
    for index, click in enumerate([(305, 315), (318, 210)]):
        names = ("input-{}.color.png", "input-{}.depth.png", "camera-{}.intrinsics.txt", "camera-{}.pose.txt")
        paths = [directory / name.format(index) for name in names]
        with pytest.raises(InputError, match="depth unit"):
            observe(read_capture(*paths).frame, click=click)
        frame = read_capture(*paths, depth_scale=0.0001).frame
        red, _, blue = cv2.split(frame.color.astype(np.int16))
        disk = cv2.circle(np.zeros((480, 640), np.uint8), click, 45, 1, cv2.FILLED) > 0
        observation = observe(frame, disk & (blue > red)).view
        assert 0.012 < np.median(observation.height[observation.target]) < 0.03
        centers.append(observation.target_centre)
    assert math.dist(*centers) < 0.04
