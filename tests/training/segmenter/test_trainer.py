"""`train-segmenter` and its frame sources."""

import itertools
import signal
from dataclasses import replace

import numpy as np
import pytest
import torch
import trimesh
from PIL import Image

from pushgrasp.cli.train_segmenter import Options, run
from pushgrasp.core.cell import PAPER
from pushgrasp.core.errors import InputError
from pushgrasp.networks.segnet_layers import PRETRAINED_STRIDES, PretrainedEncoder
from pushgrasp.perception.segmenter import load_segmenter
from pushgrasp.scenes.suites import get_held_out_objects
from pushgrasp.storage.weights import read_description
from pushgrasp.training.segmenter import trainer
from pushgrasp.training.segmenter.directory_frames import DirectoryFrameSource
from pushgrasp.training.segmenter.object_frames import ObjectFrameSource


def create_square_frame(rng):
    """Return the image and labels of a teal and a brown square on gray. Neither color is a shipped class."""
    labels = np.zeros((64, 80), np.uint8)
    for label, (row, column) in enumerate(rng.integers(0, 40, (2, 2)), 1):
        labels[row : row + 22, column : column + 22] = label
    return np.array([(120, 120, 120), (20, 170, 170), (130, 70, 20)], np.uint8)[labels], labels


@pytest.fixture
def frames_directory(tmp_path):
    directory, rng = tmp_path / "frames", np.random.default_rng(0)
    for index in range(8):
        for name, image in zip(("images", "labels"), create_square_frame(rng), strict=True):
            (directory / name).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(directory / name / f"{index}.png")
    (directory / "classes.txt").write_bytes("\ufeff_background_\r\nMug\r\n\r\ncarton\r\n".encode())
    return directory


@pytest.mark.slow
def test_user_classes_are_learned(frames_directory, tmp_path):
    options = Options(tmp_path / "run", frames_directory, steps=100, device="cpu")
    run(options)
    color, labels = create_square_frame(np.random.default_rng(99))
    actual, expected = load_segmenter(options.out).predict_mask(color, "mug"), labels == 1
    assert (actual & expected).sum() / (actual | expected).sum() > 0.9
    with pytest.raises(InputError, match="not empty"):
        run(options)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (np.full((64, 80), 3, np.uint8), "has label 3"),
        (np.zeros((32, 80), np.uint8), r"label image .*5\.png"),
        (np.zeros((64, 80, 3), np.uint8), "one integer per pixel"),
    ],
)
def test_invalid_labels_are_refused_before_training(frames_directory, labels, message):
    Image.fromarray(labels).save(frames_directory / "labels" / "5.png")
    with pytest.raises(InputError, match=message):
        DirectoryFrameSource(frames_directory)


def test_reserved_labelme_classes_are_skipped(frames_directory):
    (frames_directory / "classes.txt").write_text("__ignore__\n_background_\nmug\nbowl\n")
    assert DirectoryFrameSource(frames_directory).classes == ("mug", "bowl")


def test_rendered_objects_have_the_label_of_their_name():
    red, blue = (
        replace(body, color=rgb)
        for body, rgb in zip(get_held_out_objects(), [(220, 0, 0), (0, 0, 220)], strict=False)
    )
    source, rng = ObjectFrameSource([red, blue], PAPER), np.random.default_rng(0)
    assert source.classes == (red.name, blue.name)
    frames = [source.sample_frame(rng) for _ in range(4)]
    color, labels = (np.concatenate(arrays) for arrays in zip(*frames, strict=True))
    assert [color[labels == label].mean(axis=0).argmax() for label in (1, 2)] == [0, 2]


def test_cropped_features_are_aligned_with_the_cropped_image():
    rng, coordinates = np.random.default_rng(0), np.indices((256, 192), np.uint8)
    color = np.stack([*coordinates, coordinates[0]], axis=-1)
    features = [torch.from_numpy(coordinates[None, :, ::stride, ::stride]) for stride in PRETRAINED_STRIDES]
    for _ in range(20):
        crop = trainer._sample_crop(trainer._Sample(color, coordinates[0], features), 128, rng)
        assert crop.labels.shape == (128, 128)
        for maps, stride in zip(crop.features, PRETRAINED_STRIDES, strict=True):
            assert np.array_equal(maps[0].permute(1, 2, 0), crop.color[::stride, ::stride, :2])


@pytest.mark.slow
def test_signal_stops_training_on_objects_and_keeps_the_weights(tmp_path, monkeypatch):
    (objects := tmp_path / "objects").mkdir()
    trimesh.creation.box((30, 40, 50)).export(objects / "Brick.stl")
    sample_frame, frame_counter = ObjectFrameSource.sample_frame, itertools.count()

    def sample_frame_and_signal(self, rng):
        if next(frame_counter) == 12:
            signal.raise_signal(signal.SIGTERM)
        return sample_frame(self, rng)

    pretrained_tensors = PretrainedEncoder().backbone.model.state_dict()
    monkeypatch.setattr(trainer, "load_pretrained", lambda *_: pretrained_tensors)
    monkeypatch.setattr(ObjectFrameSource, "sample_frame", sample_frame_and_signal)
    with pytest.raises(KeyboardInterrupt):
        run(
            Options(tmp_path / "run", objects=objects, object_unit="mm", minutes=60, cell="bin", device="cpu")
        )
    segmenter = load_segmenter(tmp_path / "run")
    assert segmenter.classes == ("brick",)
    assert segmenter.predict_mask(np.zeros((50, 70, 3), np.uint8), "brick").shape == (50, 70)
    # The pretrained encoder is frozen, including its running statistics, and is stored in the file.
    for name, tensor in segmenter.network.encoder.pretrained.backbone.model.state_dict().items():
        assert torch.equal(tensor.half(), pretrained_tensors[name].half()), name
    assert read_description(tmp_path / "run" / "segnet.safetensors")["training"]["completed_steps"] == 3
