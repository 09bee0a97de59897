"""RGB images with a class label per pixel, on which SegNet trains, and the randomization of rendered ones."""

import colorsys
from dataclasses import replace
from typing import NamedTuple, Protocol

import cv2
import numpy as np

from pushgrasp.core.camera import Camera
from pushgrasp.core.cell import PAPER, Cell
from pushgrasp.core.colors import NEUTRAL_COLORS, TARGET_COLORS
from pushgrasp.perception.sensor import add_color_noise, sample_smooth_noise
from pushgrasp.scenes import generators
from pushgrasp.scenes.placement import find_free_area
from pushgrasp.scenes.scene import Color, Scene
from pushgrasp.scenes.suites import sample_fitting_scene
from pushgrasp.sim.rendering import DEFAULT_LOOK, Look, TriangleScene, render_frame

IGNORE_LABEL = 255
"""The label of pixels that the loss ignores."""
_CLASS_HSV = np.array([colorsys.rgb_to_hsv(*np.divide(rgb, 255)) for rgb in TARGET_COLORS.values()])
_HUE_GAPS = np.diff(_CLASS_HSV[:, 0], append=_CLASS_HSV[0, 0] + 1)
"""The distance from each class's hue to the next one's, as a fraction of the hue circle."""


class LabeledFrame(NamedTuple):
    color: np.ndarray
    """(H, W, 3) uint8 RGB."""
    labels: np.ndarray
    """(H, W) uint8: 0 for the background, k + 1 for class k, or `IGNORE_LABEL`."""


class FrameSource(Protocol):
    classes: tuple[str, ...]
    is_single_instance: bool
    """Whether each class is one object."""

    def sample_frame(self, rng: np.random.Generator) -> LabeledFrame:
        """Return one random training frame."""


class ColorFrameSource:
    """Generated block scenes with random colors, table, lighting and viewpoint, labeled by target color."""

    is_single_instance = False

    def __init__(self, cell: Cell = PAPER) -> None:
        self.classes, self._cell = tuple(TARGET_COLORS), cell

    def sample_frame(self, rng: np.random.Generator) -> LabeledFrame:
        scene = _sample_scene(rng, self._cell)
        labels = rng.integers(1, len(self.classes) + 1, len(scene.bodies))
        labels *= rng.random(len(scene.bodies)) < 0.6
        bodies = tuple(
            replace(body, color=_sample_label_color(label, rng))
            for body, label in zip(scene.bodies, labels, strict=True)
        )
        frame = render_frame(
            TriangleScene.from_scene(replace(scene, bodies=bodies)),
            _sample_camera(rng, self._cell),
            sample_render_settings(rng),
        )
        assert frame.objects is not None
        pixel_labels = np.append(labels, 0).astype(np.uint8).take(frame.objects)
        _draw_thin_strokes(frame.color, pixel_labels, rng)
        return LabeledFrame(add_photometric_noise(frame.color, rng), pixel_labels)


def sample_render_settings(rng: np.random.Generator) -> Look:
    """Return random table and background colors, lighting and white balance."""
    red, green, blue = np.exp(rng.normal(0, 0.035, 3))
    ambient = rng.uniform(0.3, 0.75)
    return Look(
        table=DEFAULT_LOOK.table if rng.random() < 0.15 else _sample_background_color(rng),
        background=_sample_background_color(rng),
        light=(rng.normal(0, 0.5), rng.normal(0, 0.5), rng.uniform(0.4, 1)),
        ambient=ambient,
        diffuse=rng.uniform(0.8, 1.25) - ambient,
        tint=(red, green, blue),
    )


def add_photometric_noise(color: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the image `color` with uneven lighting and grain, blur, and noise, each applied at random."""
    if rng.random() < 0.6:
        shape = color.shape[:2]
        shading = rng.uniform(0, 0.2) * sample_smooth_noise(shape, int(rng.integers(20, 120)), rng)
        grain = rng.uniform(0, 0.06) * sample_smooth_noise(shape, int(rng.integers(2, 10)), rng)
        gain = (rng.uniform(0.7, 1.1) + shading + grain).clip(0.45, 1.2)
        color = cv2.multiply(color, cv2.merge([gain] * 3), dtype=cv2.CV_8U)
    if rng.random() < 0.35:
        color = cv2.GaussianBlur(color, (0, 0), rng.uniform(0.3, 1.0))
    return add_color_noise(color, rng.uniform(0, 8), rng) if rng.random() < 0.7 else color


def _sample_scene(rng: np.random.Generator, cell: Cell) -> Scene:
    shapes, quantile = generators.ShapeDistribution(varied=True), rng.random()
    if quantile < 0.6:
        generate_scene = generators.packed if quantile < 0.3 else generators.covered
        return sample_fitting_scene(lambda rng: generate_scene(rng, shapes, cell=cell), rng)
    # Interpenetrating blocks need no physics, and show more thin regions than a settled pile.
    scene = generators.pile(rng, shapes, count=int(rng.integers(8, 30)), cell=cell)
    poses = scene.poses
    poses[:, 2] = rng.uniform(0.01, 0.05, len(poses))
    return scene.with_poses(poses)


def _sample_camera(rng: np.random.Generator, cell: Cell) -> Camera:
    """Return a camera with a 288×384 image, which is quick to render and still covers most of a scene."""
    tilt, azimuth, distance = rng.uniform(0, 1.0), rng.uniform(0, 2 * np.pi), rng.uniform(0.6, 1.3)
    horizontal = np.array([np.cos(azimuth), np.sin(azimuth), 0])
    center = np.append(find_free_area(cell).centre, 0.02)
    eye = center + distance * (np.sin(tilt) * horizontal + (0, 0, np.cos(tilt)))
    return Camera.looking_at(eye, center, -horizontal, distance * rng.uniform(650, 1300), (288, 384))


def _sample_label_color(label: int, rng: np.random.Generator) -> Color:
    return _sample_class_color(label - 1, rng) if label else _sample_background_color(rng)


def _sample_class_color(class_index: int, rng: np.random.Generator) -> Color:
    """Return a color near the class's nominal one, and well separated from the neighboring classes."""
    hue, saturation, value = _CLASS_HSV[class_index]
    range_below, range_above = np.minimum(0.22 * _HUE_GAPS[[class_index - 1, class_index]], 15 / 360)
    return _convert_hsv_to_rgb(
        hue + rng.triangular(-range_below, 0, range_above),
        min(saturation * rng.triangular(0.8, 1, 1.3), 1),
        min(value * rng.triangular(0.6, 1, 1.25), 1),
    )


def _sample_background_color(rng: np.random.Generator) -> Color:
    """Return a color that is much less saturated than the class nearest in hue, or far in hue from all."""
    if rng.random() < 0.35:
        return NEUTRAL_COLORS[rng.integers(len(NEUTRAL_COLORS))]
    hue = rng.random()
    distances = np.abs((_CLASS_HSV[:, 0] - hue + 0.5) % 1 - 0.5)
    max_saturation = 1.0 if distances.min() > 30 / 360 else 0.55 * _CLASS_HSV[distances.argmin(), 1]
    return _convert_hsv_to_rgb(hue, rng.uniform(0, max_saturation), rng.uniform(0.08, 1))


def _convert_hsv_to_rgb(hue: float, saturation: float, value: float) -> Color:
    red, green, blue = (round(255 * channel) for channel in colorsys.hsv_to_rgb(hue % 1, saturation, value))
    return red, green, blue


def _draw_thin_strokes(color: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> None:
    """Draw labeled strokes in place. They resemble an almost occluded target, which scenes rarely show."""
    center = np.array(labels.shape[::-1]) / 2
    for _ in range(rng.integers(30)):
        label = int(rng.integers(len(TARGET_COLORS) + 2)) % (len(TARGET_COLORS) + 1)
        rgb = np.multiply(_sample_label_color(label, rng), rng.uniform(0.55, 1))
        start = rng.normal(center, 60)
        end, width = start + rng.normal(0, 12, 2), rng.normal(0, 0.8, 2)
        corners = np.rint([start, end, end + width, start + width]).astype(np.int32)
        cv2.fillConvexPoly(color, corners, rgb.tolist())
        cv2.fillConvexPoly(labels, corners, (label,))
