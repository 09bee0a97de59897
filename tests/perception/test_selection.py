import threading
from dataclasses import replace

import cv2
import huggingface_hub
import numpy as np
import pytest

import pushgrasp
from pushgrasp.core.errors import BackendError, InputError
from pushgrasp.perception import sam
from pushgrasp.perception.depth_edges import segment_depth
from pushgrasp.perception.frame_features import find_innermost_pixel

CAMERA = pushgrasp.Camera(np.array([[300, 0, 159.5], [0, 300, 119.5], [0, 0, 1]]), np.eye(4), (240, 320))
CARTON, LEFT, RIGHT = np.s_[40:110, 40:130], np.s_[140:180, 180:220], np.s_[140:180, 220:260]


@pytest.fixture(scope="module")
def frame():
    """Return an overhead frame of a carton with a white and a black print, and of two flush blocks."""
    color, depth = np.full((240, 320, 3), 90, np.uint8), np.full((240, 320), 0.6, np.float32)
    color[CARTON], color[LEFT], color[RIGHT] = (40, 80, 200), (210, 50, 40), (60, 170, 70)
    depth[CARTON], depth[LEFT], depth[RIGHT] = 0.54, 0.56, 0.56
    color[55:80, 55:85], color[80:98, 98:118], depth[80:98, 98:118] = 245, 10, 0
    return pushgrasp.Frame(CAMERA, color, depth)


def compute_iou(mask, region):
    expected = np.zeros_like(mask)
    expected[region] = True
    return (mask & expected).sum() / (mask | expected).sum()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("prompt", "region"),
    [
        ({"click": (70, 67)}, CARTON),
        ({"click": (108, 89)}, CARTON),
        ({"click": (200, 160)}, LEFT),
        ({"box": (262, 182, 218, 138)}, RIGHT),
    ],
)
def test_prompt_selects_one_whole_object(frame, prompt, region):
    assert compute_iou(pushgrasp.select(frame, **prompt), region) > 0.9


@pytest.mark.parametrize("min_height", [0.002, 0.02])
def test_click_on_wraparound_label_selects_the_whole_tube(min_height):
    color, depth = np.full((240, 320, 3), (40, 110, 95), np.uint8), np.full((240, 320), 0.45, np.float32)
    tube = np.s_[105:136, 105:215]
    color[tube], color[105:136, 148:178] = (35, 35, 58), 235
    depth[tube] -= np.linspace(min_height, 0.025, 110).clip(max=0.02)
    assert compute_iou(pushgrasp.select(pushgrasp.Frame(CAMERA, color, depth), (162, 120)), tube) > 0.9


@pytest.mark.parametrize(
    ("prompt", "message"),
    [
        ({}, "exactly one"),
        ({"click": (320, 10)}, "outside the 320×240"),
        ({"click": (np.nan, 10)}, "outside"),
        ({"click": (1, 2, 3)}, "2 numbers"),
        ({"box": (400, 10, 500, 50)}, "empty, or outside"),
        ({"click": (80, 190)}, "table or a wall"),
    ],
)
def test_invalid_prompt_raises_input_error(frame, prompt, message):
    with pytest.raises(InputError, match=message):
        pushgrasp.select(frame, **prompt)


def test_depth_regions_split_at_discontinuities_and_ignore_prints(frame):
    regions = segment_depth(replace(frame, depth=np.where(frame.depth > 0, frame.depth, np.nan))).regions
    assert regions[67, 70] == regions[45, 120] != regions[20, 20]
    assert compute_iou(regions == regions[160, 200], np.s_[140:180, 180:260]) > 0.95


@pytest.mark.slow
def test_real_objects_are_selected_whole(public_data):
    directory = public_data / "osd"
    capture = pushgrasp.read_capture(
        directory / "50.color.png", directory / "50.depth.png", directory / "intrinsics.txt"
    )
    labels = cv2.imread(str(directory / "50.labels.png"), cv2.IMREAD_UNCHANGED)
    objects = [labels == label for label in np.unique(labels)[1:]]
    assert (
        np.mean(
            [
                compute_iou(pushgrasp.select(capture.frame, find_innermost_pixel(expected)), expected)
                for expected in objects
            ]
        )
        > 0.85
    )


def test_download_timeout_raises_backend_error(monkeypatch):
    release_event = threading.Event()
    monkeypatch.setenv(sam.MODEL_VARIABLE, "nobody/no-model")
    monkeypatch.setitem(sam.DOWNLOAD_TIMEOUTS, "config.json", 0.01)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *_: release_event.wait())
    with pytest.raises(BackendError, match=r"nobody/no-model.*not downloaded.*PUSHGRASP_SAM"):
        sam.load_sam()
    release_event.set()


def test_directory_without_model_raises_backend_error(monkeypatch, tmp_path):
    monkeypatch.setenv(sam.MODEL_VARIABLE, str(tmp_path))
    with pytest.raises(BackendError, match=r"cannot be loaded.*config\.json"):
        sam.load_sam()
