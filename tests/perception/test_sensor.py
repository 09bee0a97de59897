from dataclasses import fields, replace

import numpy as np
import pytest

from pushgrasp.core.camera import Frame, create_standard_cameras
from pushgrasp.core.errors import InputError
from pushgrasp.core.observation import Observation
from pushgrasp.core.workspace import Workspace
from pushgrasp.perception.flying_points import drop_flying_points
from pushgrasp.perception.heightmap import fuse_frames
from pushgrasp.perception.sensor import SensorModel

NOISELESS = SensorModel(**{field.name: 0.0 for field in fields(SensorModel)})


def create_step_frame():
    depth = np.full((480, 640), 1.0, np.float32)
    depth[:, 320:] = 0.5
    return Frame(create_standard_cameras(Workspace())[0], np.full((480, 640, 3), 100, np.uint8), depth)


def create_block_observation():
    target = np.zeros((224, 224), bool)
    target[100:125, 100:125] = True
    return Observation(Workspace(), 0.05 * target, np.full((224, 224, 3), 100, np.uint8), target)


def test_noiseless_sensor_is_the_identity():
    frame, observation, rng = create_step_frame(), create_block_observation(), np.random.default_rng(0)
    actual = NOISELESS.corrupt(frame, rng)
    assert np.array_equal(actual.depth, frame.depth)
    assert np.array_equal(actual.color, frame.color)
    assert np.allclose(actual.camera.world_from_camera, frame.camera.world_from_camera)
    assert np.array_equal(NOISELESS.corrupt_heightmap(observation, rng).height, observation.height)


def test_noise_matches_its_parameters():
    actual = SensorModel().corrupt(create_step_frame(), np.random.default_rng(0))
    assert np.nanstd(actual.depth[:, :310]) == pytest.approx(0.002, rel=0.1)
    assert np.nanstd(actual.depth[:, 330:]) == pytest.approx(0.0005, rel=0.1)
    assert np.isnan(actual.depth[:, :310]).mean() == pytest.approx(0.02, abs=0.008)
    assert np.isnan(actual.depth[:, 319:321]).mean() == pytest.approx(0.3, abs=0.1)
    assert 0.55 < np.nanmean(actual.depth[:, 320]) < 0.75
    assert actual.color.std() == pytest.approx(4, rel=0.05)
    assert actual.color.mean() == pytest.approx(100, abs=0.05)


def test_missing_depth_stays_missing_and_does_not_bleed():
    frame = create_step_frame()
    frame.depth[100:200, 100:200] = np.nan
    actual = replace(NOISELESS, edge_bleed=2.0).corrupt(frame, np.random.default_rng(0))
    assert np.array_equal(np.isnan(actual.depth), np.isnan(frame.depth))
    assert np.nanmin(actual.depth[:, :300]) == pytest.approx(1.0, abs=1e-4)


def test_flying_points_are_dropped_and_surfaces_kept():
    frame = create_step_frame()
    assert np.array_equal(drop_flying_points(frame).depth, frame.depth)
    noisy = SensorModel().corrupt(frame, np.random.default_rng(0))
    before, after = (
        np.abs(actual.depth - frame.depth)[1:-1] for actual in (noisy, drop_flying_points(noisy))
    )
    assert np.nanmax(before) > 0.1
    assert np.nanmax(after) < 0.015
    assert np.isnan(after).mean() < np.isnan(before).mean() + 0.02


def test_calibration_error_is_constant_across_frames():
    sensor, frame, rng = SensorModel(), create_step_frame(), np.random.default_rng(0)
    error = sensor.sample_calibration_error(rng)
    first, second = (sensor.corrupt(frame, rng, error).camera.world_from_camera for _ in range(2))
    assert np.array_equal(first, second)
    assert 0 < np.abs(first - frame.camera.world_from_camera).max() < 0.01


def test_corrupted_heightmap_is_deterministic_and_preserves_the_scene():
    observation = create_block_observation()
    first, second = (SensorModel().corrupt_heightmap(observation, np.random.default_rng(1)) for _ in range(2))
    assert np.array_equal(first.height, second.height, equal_nan=True)
    assert np.array_equal(observation.height, create_block_observation().height)
    assert np.isnan(first.height).any()
    assert np.nanmedian(first.height[observation.target]) == pytest.approx(0.05, abs=0.005)
    assert np.linalg.norm(first.target_centre - observation.target_centre) < 0.005


@pytest.mark.parametrize("setting", [{"holes": 1.0}, {"depth_noise": -1.0}, {"edge_bleed": float("nan")}])
def test_invalid_parameter_raises_input_error(setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        SensorModel(**setting)


def test_fusion_keeps_the_heights_of_the_surround():
    frame, workspace = create_step_frame(), Workspace((0.4, 0.5), (-0.05, 0.05))
    frame = replace(frame, depth=np.where(frame.depth > 0.7, 1.3, 1.2).astype(np.float32))
    observation = fuse_frames([frame], [np.zeros((480, 640), bool)], workspace)
    assert observation.surround.shape == (100, 100)
    assert np.array_equal(observation.surround[25:75, 25:75], observation.height)
    assert np.allclose(observation.height, 0, atol=1e-4)
    assert np.allclose(observation.surround[:, 75:], 0.1, atol=1e-4)
