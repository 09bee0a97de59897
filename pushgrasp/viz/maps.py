"""The colors of all map images, and a compact image of one decision for training logs."""

import math

import cv2
import numpy as np
from numpy.typing import ArrayLike

from pushgrasp.agents.policy import Affordances, Decision
from pushgrasp.agents.sampling.rotations import compute_workspace_indices, resample_to_workspace
from pushgrasp.core.action import PRIMITIVES
from pushgrasp.core.gripper import Gripper
from pushgrasp.core.observation import Observation
from pushgrasp.viz.paths import compute_action_polylines

COLORMAP = cv2.applyColorMap(np.arange(256, dtype=np.uint8)[:, None], cv2.COLORMAP_VIRIDIS)[:, 0, ::-1]
"""(256, 3) uint8 RGB, in ascending order of value."""
TABLE_COLOR, OBJECT_COLOR = (244, 244, 244), (180, 180, 180)
"""The background colors of the table and of an object that is 50 mm high."""
TARGET_COLOR, UNOBSERVED_COLOR = (250, 176, 120), (205, 215, 235)
TARGET_OUTLINE_COLOR = (240, 105, 0)
"""The outline identifies the target where a map covers it."""
FORBIDDEN_COLOR = (235, 143, 165)
SAMPLE_COLOR, FORBIDDEN_SAMPLE_COLOR = (110, 145, 228), (214, 24, 42)
ACTION_COLOR, ACTION_OUTLINE_COLOR = (255, 255, 255), (16, 20, 28)
VALUE_OPACITY = 0.88
MASKED_COLOR, MASKED_OPACITY = (20, 24, 32), 0.6
"""The values of masked pixels only darken the background, so that a hue always means an allowed action."""
_MIN_HALF_EXTENT, _FINGER_MARGIN = 0.07, 0.045
_MIN_OBJECT_HEIGHT = 0.008
_ZOOM, _SUBPIXEL_BITS, _TITLE_HEIGHT = 2, 4, 24


def get_scale_maximum(maps: Affordances) -> int:
    """Return the upper end of the color scale: 1, or 2 for Q-values under the paper's rewards."""
    return max(math.ceil(maps.values.max() - 1e-4), 1)


def compute_half_extents(maps: Affordances) -> list[float]:
    """Return for each primitive the radius, in meters, that contains its feasible pixels and the fingers."""
    size = maps.values.shape[-1]
    offsets = (np.arange(size) - (size - 1) / 2) * maps.cell
    distances = np.hypot(offsets, offsets[:, None])
    radii = [distances[feasible.any(axis=0)].max(initial=0) + _FINGER_MARGIN for feasible in maps.feasible]
    return [float(min(max(radius, _MIN_HALF_EXTENT), 0.55 * size * maps.cell)) for radius in radii]


def render_background(observation: Observation) -> np.ndarray:
    """Return the scene in light grays that darken with height, shape (H, W, 3), uint8."""
    height = np.nan_to_num(observation.height)
    is_object = height > _MIN_OBJECT_HEIGHT
    gray = np.where(is_object, 220 - 10 * np.minimum(np.rint(height / 0.0125), 10), TABLE_COLOR[0])
    image = cv2.cvtColor(gray.astype(np.uint8), cv2.COLOR_GRAY2RGB)
    image[np.isnan(observation.height)] = UNOBSERVED_COLOR
    # The median filter preserves the boundaries between objects and removes most printed texture.
    smoothed = cv2.medianBlur(observation.color, 5)
    gradient = cv2.morphologyEx(smoothed, cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8))
    image[is_object & (cv2.cvtColor(gradient, cv2.COLOR_RGB2GRAY) > 24)] = 140
    image[observation.target] = TARGET_COLOR
    return image


def blend_colors(foreground: ArrayLike, background: ArrayLike, opacity: float | np.ndarray) -> np.ndarray:
    """Return the RGB `foreground` composited over `background` with `opacity`, as uint8."""
    return np.rint(opacity * np.asarray(foreground) + (1 - opacity) * np.asarray(background)).astype(np.uint8)


def overlay_values(image: np.ndarray, values: np.ndarray, maximum: float) -> np.ndarray:
    """Return `image`, shape (H, W, 3), colored by (H, W) `values` wherever they are at least 0."""
    result, is_valid = image.copy(), values >= 0
    colors = COLORMAP[np.rint(255 * np.minimum(values[is_valid] / maximum, 1)).astype(np.uint8)]
    result[is_valid] = blend_colors(colors, image[is_valid], VALUE_OPACITY)
    return result


def overlay_masked_values(image: np.ndarray, values: np.ndarray, maximum: float) -> np.ndarray:
    """Return `image`, shape (H, W, 3), darkened in proportion to (H, W) `values`. NaN has no effect."""
    opacity = MASKED_OPACITY * np.nan_to_num(values / maximum).clip(0, 1)[..., None]
    return blend_colors(MASKED_COLOR, image, opacity)


def draw_maps(observation: Observation, decision: Decision, gripper: Gripper) -> np.ndarray:
    """Return the scene with the action, next to each primitive's map, as one (H, W, 3) uint8 RGB image."""
    polylines = compute_action_polylines(decision.action, gripper)
    panels = [_render_panel(observation.color, observation, polylines, decision.action.primitive)]
    if (maps := decision.maps) is not None:
        background, maximum = render_background(observation), get_scale_maximum(maps)
        for name, values in zip(PRIMITIVES, _reduce_rotations(observation, maps), strict=False):
            title = f"{name} map, best {values.max():.2f}" if values.max() >= 0 else f"no {name} allowed"
            image = overlay_values(background, values, maximum)
            panels.append(
                _render_panel(image, observation, polylines * (name == decision.action.primitive), title)
            )
        color_bar = panels[-1][6 : _TITLE_HEIGHT - 6, -150:-22]
        color_bar[:] = COLORMAP[::2][: color_bar.shape[1]]
        for text, offset in (("0", -164), (str(maximum), -17)):
            _draw_title(panels[-1], text, panels[-1].shape[1] + offset)
    return np.hstack(panels)


def _reduce_rotations(observation: Observation, maps: Affordances) -> np.ndarray:
    """Return the largest allowed value at each workspace pixel, shape (P, H, W), or -1 if there is none."""
    indices = compute_workspace_indices(maps.centre, maps.cell, maps.values.shape[-1], observation.workspace)
    return resample_to_workspace(np.where(maps.allowed, maps.values, np.float32(-1)), indices, -1).max(axis=1)


def _render_panel(
    image: np.ndarray, observation: Observation, polylines: list[np.ndarray], title: str
) -> np.ndarray:
    """Return the workspace `image`, enlarged and with y up, with `polylines` and a `title`."""
    panel = cv2.resize(image[::-1], None, fx=_ZOOM, fy=_ZOOM, interpolation=cv2.INTER_NEAREST)
    lines = []
    for polyline in polylines:
        row, column = (observation.workspace.to_pixel(polyline[:, :2]).T + 0.5) * _ZOOM
        pixels = np.column_stack([column, len(panel) - row]) - 0.5
        lines.append(np.rint(pixels * 2**_SUBPIXEL_BITS).astype(np.int32))
    for color, thickness in ((ACTION_OUTLINE_COLOR, 3), (ACTION_COLOR, 1)):
        cv2.polylines(panel, lines, False, color, thickness, cv2.LINE_AA, _SUBPIXEL_BITS)
    panel = cv2.copyMakeBorder(panel, _TITLE_HEIGHT, 0, 1, 1, cv2.BORDER_CONSTANT, value=(24, 24, 24))
    _draw_title(panel, title, 8)
    return panel


def _draw_title(panel: np.ndarray, text: str, left: int) -> None:
    cv2.putText(panel, text, (left, 17), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (240, 240, 240), 1, cv2.LINE_AA)
