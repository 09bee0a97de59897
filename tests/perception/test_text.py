"""Targets in words. Except in the last test, SAM and SigLIP are replaced by models that use only color."""

import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
from PIL import Image

import pushgrasp
from pushgrasp.cli.predict import Options, run
from pushgrasp.core.cell import PAPER
from pushgrasp.core.errors import BackendError, InputError
from pushgrasp.envs.sensing import convert_name_to_text
from pushgrasp.perception import object_index, object_selector, siglip, text_matching
from pushgrasp.perception.sam import Proposals
from pushgrasp.perception.text_tracking import TextTracker
from pushgrasp.scenes.scene import Body, Scene
from pushgrasp.scenes.shapes import BLOCKS
from pushgrasp.sim.rendering import TriangleScene, render_frame

COLORS = {"red": (220, 30, 30), "green": (30, 220, 30), "blue": (30, 30, 220)}
CENTER = np.append(PAPER.workspace.centre, 0)
OVERHEAD = pushgrasp.Camera.looking_at(CENTER + np.array([0, 0, 0.7]), CENTER, (0, 1, 0), 400, (240, 320))
OBLIQUE = pushgrasp.Camera.looking_at(CENTER + np.array([0.45, 0.1, 0.5]), CENTER, (0, 0, 1), 400, (240, 320))


class FloodFillSam:
    """Proposes the connected pixels of the clicked chromaticity."""

    def __init__(self, color, *_):
        self._chromaticity = color / color.sum(axis=-1, keepdims=True).clip(1)

    def propose_masks(self, point):
        column, row = point
        similar = np.abs(self._chromaticity - self._chromaticity[row, column]).max(axis=-1) < 0.05
        _, labels = cv2.connectedComponents(similar.view(np.uint8))
        return Proposals(np.where(labels == labels[row, column], 9.0, -9.0)[None], np.ones(1))

    def decode_mask(self, logits):
        return logits > 0


class ColorSiglip:
    """Embeds an object as its mean color, and a text as the color that it names."""

    embedded_count = 0

    def embed_text(self, text):
        return np.array([name in text for name in COLORS], float)

    def embed_objects(self, color, masks):
        self.embedded_count += len(masks)
        means = np.array([color[mask].mean(axis=0) for mask in masks])
        return means / np.linalg.norm(means, axis=1, keepdims=True)

    def compute_logits(self, object_embedding, text_embeddings):
        return 30 * (text_embeddings @ object_embedding) - 30


@pytest.fixture(autouse=True)
def _clear_shared_index(monkeypatch):
    monkeypatch.setattr(text_matching.SHARED_INDEX, "_states", {})


@pytest.fixture
def model(monkeypatch):
    model = ColorSiglip()
    monkeypatch.setattr(object_selector, "EncodedImage", FloodFillSam)
    for module in (object_index, text_matching):
        monkeypatch.setattr(module, "load_siglip", lambda: model)
    return model


def create_box(name, x, y=0.0, size=(0.04, 0.04, 0.04)):
    cube = BLOCKS["cube"]
    pose = np.array([*(CENTER + np.array([x, y, size[2] / 2])), 0, 0, 0, 1])
    return Body(cube, pose, tuple(size / cube.extent), COLORS[name])


def render_bodies(*bodies, camera=OVERHEAD):
    return render_frame(TriangleScene.from_scene(Scene("", bodies)), camera)


def assert_is_body(mask, frame, index):
    expected = frame.objects == index
    assert (mask & expected).sum() > 0.85 * (mask | expected).sum()


def test_text_selects_its_object_and_nothing_if_it_is_absent(model):
    frame = render_bodies(create_box("red", -0.08), create_box("blue", 0.05))
    assert_is_body(pushgrasp.select(frame, text="The RED box"), frame, 0)
    assert_is_body(pushgrasp.select(frame, text="something blue"), frame, 1)
    absent = pushgrasp.select(frame, text="green box")
    assert (absent.shape, absent.dtype, absent.any()) == ((240, 320), bool, False)
    assert model.embedded_count == 2


def test_flat_object_is_found_by_its_color(model):
    frame = render_bodies(create_box("red", 0, size=(0.08, 0.02, 0.001)))
    assert_is_body(pushgrasp.select(frame, text="red strip"), frame, 0)


def test_frame_without_objects_or_depth_matches_nothing(model):
    frame = render_bodies(create_box("red", 5.0))
    for depth in (frame.depth, np.zeros_like(frame.depth)):
        assert not pushgrasp.select(replace(frame, depth=depth), text="red box").any()


def test_large_frame_gives_a_mask_of_its_own_size(model, monkeypatch):
    monkeypatch.setattr(object_index, "MAX_PIXEL_COUNT", 200 * 150)
    frame = render_bodies(create_box("red", -0.08, size=(0.08, 0.08, 0.04)), create_box("blue", 0.05))
    assert_is_body(pushgrasp.select(frame, text="red box"), frame, 0)


def test_only_moved_objects_are_embedded_again(model):
    stationary = (create_box("red", -0.1), create_box("green", 0.0, 0.1))
    frame = render_bodies(*stationary, create_box("blue", 0.05))
    pushgrasp.select(frame, text="blue box")
    moved = render_bodies(*stationary, create_box("blue", 0.12))
    # A camera driver may reuse its buffers.
    frame.color[:], frame.depth[:] = moved.color, moved.depth
    assert_is_body(pushgrasp.select(frame, text="blue box"), moved, 2)
    assert_is_body(pushgrasp.select(frame, text="red box"), moved, 0)
    assert model.embedded_count == 4
    assert not pushgrasp.select(render_bodies(*stationary), text="blue box").any()


def test_tracker_reports_hidden_until_found_and_then_tracks(model):
    def render_cameras(*bodies):
        return [render_bodies(*bodies, camera=camera) for camera in (OVERHEAD, OBLIQUE)]

    tracker, neighbor = TextTracker("red box", PAPER.workspace), create_box("blue", 0.08)
    assert not np.any(tracker.update(render_cameras(neighbor)))
    target = create_box("red", -0.05)
    for bodies in ((neighbor, target), (neighbor, target, create_box("red", 0.0, 0.1))):
        frames, embedded_count = render_cameras(*bodies), model.embedded_count
        for mask, frame in zip(tracker.update(frames), frames, strict=True):
            assert_is_body(mask, frame, 1)
        assert tracker.ties == ()
    assert model.embedded_count == embedded_count


def test_tracker_ignores_objects_outside_the_workspace(model):
    frames = [render_bodies(create_box("red", 0.15))]
    assert np.any(TextTracker("red box").update(frames))
    assert not np.any(TextTracker("red box", pushgrasp.Workspace((0.4, 0.6))).update(frames))


def test_predict_reports_and_draws_a_tie_and_refuses_an_absent_object(model, tmp_path, caplog):
    frame = render_bodies(create_box("red", -0.08), create_box("red", 0.08), create_box("blue", 0, 0.1))
    Image.fromarray(frame.color).save(tmp_path / "color.png")
    np.save(tmp_path / "depth.npy", frame.depth)
    np.savetxt(tmp_path / "intrinsics.txt", OVERHEAD.intrinsics)
    paths = (tmp_path / name for name in ("out", "color.png", "depth.npy", "intrinsics.txt"))
    options = Options(*paths, text="red box", agent="scripted")
    run(options)
    assert "2 objects match 'red box' equally" in caplog.text
    assert json.loads((options.out / "action.json").read_text())["equal_matches"] == 2
    assert set(frame.objects[np.asarray(Image.open(options.out / "mask.png")) > 0]) in ({0}, {1})
    assert (np.asarray(Image.open(options.out / "overlay.png")) == (80, 220, 255)).all(axis=-1).any()
    with pytest.raises(InputError, match="no object in the frame matches --text 'green box'"):
        run(replace(options, text="green box"))
    assert not (options.out / "action.json").exists()


def test_text_masks_ask_for_the_target_by_name(model, exact_task):
    scene = Scene("", (replace(create_box("red", -0.08), name="003_red_box"), create_box("blue", 0.05)), 0)
    exact_task.sensing = replace(exact_task.sensing, masks="text")
    observation = exact_task.reset(scene, pushgrasp.Limits(3), np.random.default_rng(0))
    assert observation.target_centre == pytest.approx(CENTER[:2] - (0.08, 0), abs=0.005)


@pytest.mark.parametrize(
    ("name", "expected"), [("004_tea_tin", "tea tin"), ("jar-07", "jar"), ("red", "red block"), ("12", "12")]
)
def test_names_are_converted_to_text(name, expected):
    assert convert_name_to_text(name) == expected


@pytest.mark.parametrize(
    ("prompt", "message"),
    [
        ({"text": " . "}, "printable words"),
        ({"text": "jar\udcff"}, "printable words"),
        ({"text": "jar " * 100}, "at most 200 characters"),
        ({"text": 5}, "must be a string"),
        ({"text": "jar", "click": (1, 1)}, "exactly one"),
    ],
)
def test_invalid_text_raises_input_error(prompt, message):
    with pytest.raises(InputError, match=message):
        pushgrasp.select(render_bodies(create_box("red", 0)), **prompt)


def test_directory_without_model_raises_backend_error(monkeypatch, tmp_path):
    monkeypatch.setenv(siglip.MODEL_VARIABLE, str(tmp_path))
    with pytest.raises(BackendError, match=r"cannot be loaded.*PUSHGRASP_SIGLIP"):
        siglip.load_siglip()


@pytest.mark.slow
def test_pretrained_models_select_by_name():
    frame = render_bodies(create_box("red", -0.08), create_box("blue", 0.05), camera=OBLIQUE)
    assert_is_body(pushgrasp.select(frame, text="the blue cube"), frame, 1)
    assert not pushgrasp.select(frame, text="a teddy bear").any()
    with pytest.raises(InputError, match="at most 64 tokens"):
        pushgrasp.select(frame, text="1 " * 60)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Grasp a ball", "a ball"),
        ("Could you please hand me the red mug?", "a red mug"),
        ("I need something to eat.", "something to eat"),
        ("pick up my wallet", "a wallet"),
        ("hand saw", "a hand saw"),
        ("guitar pick", "a guitar pick"),
    ],
)
def test_request_is_reduced_to_its_object(text, expected):
    assert text_matching.create_prompt(text) == f"a photo of {expected}."
