import cv2
import numpy as np
import OpenEXR
import pytest
from PIL import Image

from pushgrasp.core.errors import InputError
from pushgrasp.perception.image_files import read_color, read_depth, read_mask

MILLIMETERS = np.array([[700, 0], [65535, 1250]], np.uint16)
METERS = np.array([[0.7, np.nan], [np.nan, 1.25]], np.float32)
DISK = cv2.circle(np.zeros((120, 160), np.uint8), (70, 50), 25, 1, cv2.FILLED)


def write_image(directory, name, array):
    np.save(directory / name, array) if name.endswith(".npy") else Image.fromarray(array).save(
        directory / name
    )
    return directory / name


@pytest.mark.parametrize(
    ("name", "stored", "scale"),
    [
        ("depth.png", MILLIMETERS, None),
        ("depth.tiff", METERS, None),
        ("depth.npy", MILLIMETERS[..., None], None),
        ("depth.npy", np.array([[0.7, np.inf], [-1, 1.25]]), None),
        ("depth.npy", METERS * 1000, 0.001),
        ("depth.png", np.array([[7000, 0], [0, 12500]], np.uint16), 0.0001),
    ],
)
def test_depth_is_converted_to_meters(tmp_path, name, stored, scale):
    depth = read_depth(write_image(tmp_path, name, stored), scale)
    assert depth.dtype == np.float32
    assert np.allclose(depth, METERS, equal_nan=True)


@pytest.mark.parametrize("stored", [DISK, np.dstack([DISK] * 3)])
def test_8_bit_depth_raises_input_error(tmp_path, stored):
    with pytest.raises(InputError, match="raw depth"):
        read_depth(write_image(tmp_path, "depth.png", stored))


@pytest.mark.parametrize(
    ("name", "stored"),
    [
        ("mask.png", DISK),
        ("mask.png", DISK.astype(bool)),
        ("mask.jpg", 255 * DISK),
        ("mask.png", cv2.GaussianBlur(255 * DISK, (0, 0), 1)),
        ("mask.png", np.dstack([0 * DISK, 200 * DISK, 0 * DISK, np.full_like(DISK, 255)])),
        ("mask.png", np.dstack([np.full_like(DISK, 90)] * 3 + [255 * DISK])),
        ("mask.npy", DISK[None].astype(bool)),
        ("mask.npy", DISK.astype(np.float32)),
    ],
)
def test_common_mask_encodings_are_read(tmp_path, name, stored):
    assert np.count_nonzero(read_mask(write_image(tmp_path, name, stored)) != DISK) <= 8


OTHER_DISK = np.roll(DISK, 60, axis=1)


@pytest.mark.parametrize(
    ("name", "stored", "label", "listed"),
    [
        ("mask.png", 3 * DISK + 7 * OTHER_DISK, 3, "3 and 7"),
        (
            "mask.png",
            1001 * DISK.astype(np.uint16) + 1000 * OTHER_DISK.astype(np.uint16),
            1001,
            "1000 and 1001",
        ),
        ("mask.npy", 2 * DISK + np.pad(np.ones((4, 4), int), ((0, 116), (0, 156))), 2, "1 and 2"),
        ("mask.png", 255 * np.dstack([0 * DISK, OTHER_DISK, DISK]), 255, "255 and 65280"),
    ],
)
def test_label_image_lists_its_labels_and_one_can_be_selected(tmp_path, name, stored, label, listed):
    path = write_image(tmp_path, name, stored)
    with pytest.raises(InputError, match=f"several labels, {listed}.*--mask-label"):
        read_mask(path)
    assert np.array_equal(read_mask(path, label), DISK)
    with pytest.raises(InputError, match=f"no label 9.*{listed}"):
        read_mask(path, 9)


def write_exr(path, channels):
    OpenEXR.File({}, {name: np.ascontiguousarray(pixels) for name, pixels in channels.items()}).write(
        str(path)
    )
    return path


@pytest.mark.parametrize(
    "channels",
    [
        {"R": METERS},
        {"Y": METERS.astype(np.float16)},
        {"R": METERS, "G": METERS, "B": METERS, "A": np.ones_like(METERS)},
        {"R": 2 * METERS, "G": 3 * METERS, "B": METERS, "Z": METERS},
        {"Layer.Normal.Z": 2 * METERS, "Layer.Depth.Z": np.nan_to_num(METERS, nan=1e10)},
    ],
)
def test_exr_depth_channel_is_read(tmp_path, channels):
    depth = read_depth(write_exr(tmp_path / "depth.exr", channels))
    assert np.allclose(depth, METERS, atol=1e-3, equal_nan=True)


def test_ambiguous_or_truncated_exr_raises_input_error(tmp_path):
    path = write_exr(tmp_path / "depth.exr", {"R": METERS, "G": 2 * METERS})
    with pytest.raises(InputError, match="differing channels G, R"):
        read_depth(path)
    contents = path.read_bytes()
    for length in (len(contents) - 10, 20, 0):
        path.write_bytes(contents[:length])
        with pytest.raises(InputError, match="not a valid image"):
            read_depth(path)


def test_rgba_and_indexed_images_are_converted_to_rgb(tmp_path):
    rgba = np.full((4, 6, 4), (200, 30, 10, 255), np.uint8)
    Image.fromarray(rgba[..., :3]).quantize().save(tmp_path / "indexed.png")
    for path in (write_image(tmp_path, "color.png", rgba), tmp_path / "indexed.png"):
        assert np.array_equal(read_color(path), rgba[..., :3])


def test_truncated_pickled_and_oversized_files_raise_input_error(tmp_path):
    path = write_image(tmp_path, "cut.png", DISK)
    path.write_bytes(path.read_bytes()[:100])
    for invalid_path in (path, write_image(tmp_path, "objects.npy", np.array([[{}]]))):
        with pytest.raises(InputError, match="not a valid image"):
            read_mask(invalid_path)
    Image.new("1", (5000, 5000)).save(tmp_path / "huge.png")
    with pytest.raises(InputError, match="limit"):
        read_mask(tmp_path / "huge.png")
