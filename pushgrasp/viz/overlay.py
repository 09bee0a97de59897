"""Draws an action on the camera's color image and on the heightmap."""

from collections.abc import Callable, Sequence

import cv2
import numpy as np

from pushgrasp.core.action import Action
from pushgrasp.core.camera import Frame
from pushgrasp.core.gripper import Gripper
from pushgrasp.core.observation import Observation

_TARGET_COLOR = (60, 255, 120)
_GRIPPER_COLOR = (255, 235, 60)
_ALTERNATIVE_COLOR = (80, 220, 255)
_OUTLINE_COLOR = (0, 0, 0)
_UNOBSERVED_COLOR = (90, 60, 110)
_TEXT_COLOR = (240, 240, 240)
_PANEL_HEIGHT = 480
_APPROACH_LENGTH = 0.05
"""The drawn length of each finger's approach path, in meters."""
_MIN_HEIGHT_RANGE = 0.08
"""The height in meters that is drawn white, unless the target is higher."""
_SUBPIXEL_BITS = 4

Projection = Callable[[np.ndarray], np.ndarray]
"""Maps (N, 3) world points to (N, 2) pixels of a panel."""


def draw_overlay(
    frame: Frame,
    mask: np.ndarray,
    observation: Observation,
    action: Action,
    gripper: Gripper,
    caption: str,
    alternatives: Sequence[Action] = (),
) -> np.ndarray:
    """Return both panels side by side, (H, W, 3) uint8 RGB. `action` is in the world frame of `frame`.

    Each of `alternatives` is a line along its stroke or closing axis, labeled with its rank from 2.
    """
    image_scale, map_scale = _PANEL_HEIGHT / len(frame.color), _PANEL_HEIGHT / len(observation.height)

    def project_to_image(points: np.ndarray) -> np.ndarray:
        return (frame.camera.project(points)[:, :2] + 0.5) * image_scale - 0.5

    def project_to_map(points: np.ndarray) -> np.ndarray:
        row, column = (observation.workspace.to_pixel(points[:, :2]).T + 0.5) * map_scale
        return np.column_stack([column, _PANEL_HEIGHT - row]) - 0.5

    height = observation.height
    height_range = np.fmax.reduce(1.25 * height[observation.target], initial=_MIN_HEIGHT_RANGE)
    gray = (40 + 215 * np.nan_to_num(height / height_range).clip(0, 1)).astype(np.uint8)
    heightmap = np.where(np.isnan(height)[..., None], np.array(_UNOBSERVED_COLOR, np.uint8), gray[..., None])
    image_panel = _create_panel(frame.color, mask, image_scale, cv2.INTER_AREA)
    # Rows ascend along y, so they are flipped to draw y upward.
    map_panel = _create_panel(heightmap[::-1], observation.target[::-1], map_scale, cv2.INTER_NEAREST)
    polylines = compute_action_polylines(action, gripper)
    for panel, project in ((image_panel, project_to_image), (map_panel, project_to_map)):
        _draw_alternatives(panel, alternatives, gripper, project)
        _draw_polylines(panel, polylines, project, _GRIPPER_COLOR)
    legend = "height: x right, y up, unseen purple"
    return np.hstack([_add_caption(image_panel, caption), _add_caption(map_panel, legend)])


def compute_action_polylines(action: Action, gripper: Gripper) -> list[np.ndarray]:
    """Return (N, 3) world polylines: each fingertip's outline and approach path, and the motion's arrows."""
    closing_axis, width_axis, approach, position = action.pose[:3].T
    is_grasp = action.primitive in ("grasp", "remove")
    opening = (action.opening or gripper.opening) if is_grasp else 0.0
    pad, _ = gripper.compute_finger_boxes(opening)
    outline = np.array([(1, 1), (1, -1), (-1, -1), (-1, 1), (1, 1)]) * (pad.half_x, pad.half_y)
    polylines = _compute_arrow(position, np.array(action.end), closing_axis) if action.end else []
    for side in (1, -1):
        center = position + side * pad.x * closing_axis
        polylines.append(center + outline @ np.array([closing_axis, width_axis]))
        polylines.append(center - np.outer((0, _APPROACH_LENGTH), approach))
        if is_grasp:
            face = center - side * pad.half_x * closing_axis
            polylines += _compute_arrow(face, face - side * opening / 4 * closing_axis, width_axis)
    return polylines


def _compute_arrow(start: np.ndarray, end: np.ndarray, lateral_axis: np.ndarray) -> list[np.ndarray]:
    length = max(float(np.linalg.norm(start - end)), 1e-9)
    head_length = min(0.008, length / 2)
    head_base, offset = end + head_length * (start - end) / length, 0.6 * head_length * lateral_axis
    return [np.array([start, end]), np.array([head_base + offset, end, head_base - offset])]


def _create_panel(image: np.ndarray, target: np.ndarray, scale: float, interpolation: int) -> np.ndarray:
    """Return `image` resized by `scale`, with the outline of the mask `target`."""
    size = (max(round(image.shape[1] * scale), 1), _PANEL_HEIGHT)
    panel = cv2.resize(image, size, interpolation=interpolation)
    mask = cv2.resize(target.astype(np.uint8), size, interpolation=cv2.INTER_NEAREST_EXACT)
    contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return cv2.drawContours(panel, contours, -1, _TARGET_COLOR, 1, cv2.LINE_AA)


def _draw_alternatives(
    panel: np.ndarray, actions: Sequence[Action], gripper: Gripper, project: Projection
) -> None:
    for rank, action in enumerate(actions, 2):
        closing_axis, _, _, position = action.pose[:3].T
        if action.end:
            polylines = _compute_arrow(position, np.array(action.end), closing_axis)
        else:
            polylines = [position + np.outer((-0.5, 0.5), (action.opening or gripper.opening) * closing_axis)]
        _draw_polylines(panel, polylines, project, _ALTERNATIVE_COLOR)
        start, end = project(polylines[0])
        label_center = start + 10 * (start - end) / max(float(np.linalg.norm(start - end)), 1)
        size, _ = cv2.getTextSize(str(rank), cv2.FONT_HERSHEY_SIMPLEX, 0.45, 1)
        x, y = np.rint(label_center + np.multiply(size, (-0.5, 0.5))).astype(int).tolist()
        cv2.rectangle(panel, (x - 1, y + 2), (x + size[0], y - size[1]), _OUTLINE_COLOR, cv2.FILLED)
        cv2.putText(
            panel, str(rank), (x, y), cv2.FONT_HERSHEY_SIMPLEX, 0.45, _ALTERNATIVE_COLOR, 1, cv2.LINE_AA
        )


def _draw_polylines(
    panel: np.ndarray, polylines: list[np.ndarray], project: Projection, line_color: tuple[int, int, int]
) -> None:
    pixels = [np.rint(project(polyline) * 2**_SUBPIXEL_BITS).astype(np.int32) for polyline in polylines]
    for color, thickness in ((_OUTLINE_COLOR, 3), (line_color, 1)):
        cv2.polylines(panel, pixels, False, color, thickness, cv2.LINE_AA, _SUBPIXEL_BITS)


def _add_caption(panel: np.ndarray, text: str) -> np.ndarray:
    """Return `panel` above a strip with `text`, whose font shrinks to fit the panel's width."""
    strip = np.full((28, panel.shape[1], 3), 24, np.uint8)
    (width, _), _ = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, 0.5, 1)
    font_scale = 0.5 * np.clip((panel.shape[1] - 16) / max(width, 1), 0.6, 1)
    cv2.putText(strip, text, (8, 19), cv2.FONT_HERSHEY_SIMPLEX, font_scale, _TEXT_COLOR, 1, cv2.LINE_AA)
    return np.vstack([panel, strip])
