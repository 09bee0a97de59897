"""Masks from the shipped SegNet."""

import numpy as np
import pytest
import torch

from pushgrasp.core.colors import NEUTRAL_COLORS, TARGET_COLORS
from pushgrasp.core.errors import InputError
from pushgrasp.envs.sensing import SensorConfig
from pushgrasp.evaluation.masks import score_masks
from pushgrasp.networks.segnet_layers import SegNetConfig, normalize_images
from pushgrasp.perception.segmenter import load_segmenter
from pushgrasp.perception.sensor import SensorModel
from pushgrasp.scenes import generators
from pushgrasp.scenes.arrangements import lone
from pushgrasp.scenes.suites import Limits, get_held_out_objects
from pushgrasp.storage.weights import SHIPPED_WEIGHTS_DIRECTORY, load_tensors
from pushgrasp.training.segmenter.labeled_frames import ColorFrameSource


@pytest.fixture(scope="module")
def segmenter():
    return load_segmenter()


@pytest.mark.parametrize("sensor", [None, SensorModel()])
def test_masks_are_accurate_without_false_positives(segmenter, sensor):
    rng = np.random.default_rng(1)
    score = score_masks(segmenter, [generators.packed(rng) for _ in range(10)], sensor=sensor)
    assert score.iou > 0.95
    assert score.empty_frames >= 20
    assert score.false_positive_frames == 0


@pytest.mark.parametrize("name", TARGET_COLORS)
def test_thin_region_is_found_in_an_image_of_any_size(segmenter, name):
    image = np.full((101, 135, 3), NEUTRAL_COLORS[1], np.uint8)
    image[:, 70:] = NEUTRAL_COLORS[2]
    assert not segmenter.predict_mask(image, name).any()
    image[30:50, 69:71] = np.multiply(TARGET_COLORS[name], 0.8)
    mask = segmenter.predict_mask(image, name)
    assert mask.shape == (101, 135)
    assert mask.sum() == mask[30:50, 69:71].sum() >= 30


def test_unknown_class_and_missing_weights_are_reported(segmenter, tmp_path):
    with pytest.raises(InputError, match="choose from red"):
        segmenter.predict_mask(np.zeros((32, 32, 3), np.uint8), "mauve")
    with pytest.raises(InputError, match="no such file"):
        load_segmenter(tmp_path)


@pytest.mark.slow
def test_sparse_inference_agrees_with_the_dense_model(segmenter):
    from segmentation_models_pytorch.base import SegmentationModel

    from pushgrasp.networks.segnet import SegNet

    model = SegNet(SegNetConfig())
    model.load_state_dict(load_tensors(SHIPPED_WEIGHTS_DIRECTORY / "segnet.safetensors", "segnet")[0])
    assert isinstance(model, SegmentationModel)
    color, labels = ColorFrameSource().sample_frame(np.random.default_rng(0))
    label = np.bincount(labels[labels > 0]).argmax()
    dense = model.predict(normalize_images(torch.from_numpy(color)[None])).argmax(1)[0].numpy() == label
    sparse = segmenter.predict_mask(color, segmenter.classes[label - 1])
    assert (dense & sparse).sum() / (dense | sparse).sum() > 0.97


def test_object_target_is_segmented_by_name_or_by_one_click(exact_task):
    body, requested_names = get_held_out_objects()[0], []
    scene = lone(np.random.default_rng(0), [body])

    def segment_first_object(frame, name):
        requested_names.append(name)
        return frame.objects == 0

    exact_task.sensing = SensorConfig(segmenter=segment_first_object)
    expected = exact_task.reset(scene, Limits(3), np.random.default_rng(0)).target
    assert requested_names == [body.name] * 2
    exact_task.sensing = SensorConfig("click")
    actual = exact_task.reset(scene, Limits(3), np.random.default_rng(0)).target
    assert (actual & expected).sum() > 0.8 * (actual | expected).sum()
    assert (exact_task.observe().target == actual).all()
    exact_task.sensing = SensorConfig()
    with pytest.raises(InputError, match=r"--masks click.*train-segmenter"):
        exact_task.reset(scene, Limits(3), np.random.default_rng(0))
