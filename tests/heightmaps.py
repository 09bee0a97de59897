"""Synthetic observations of axis-aligned boxes."""

import numpy as np

from pushgrasp import Observation, Workspace

DEFAULT = Workspace()


def compute_pixel_offsets(workspace):
    """Return each pixel's offset from the center of `workspace` in meters, shape (H, W, 2)."""
    return workspace.to_world(np.stack(np.indices(workspace.shape), -1)) - workspace.centre


def blocks(*boxes, workspace=DEFAULT, named=True):
    """Return an observation of `boxes`, each (x, y, size x, size y, height) relative to the center.

    The first box is the target. If `named` is False, the target mask is empty.
    """
    x, y = np.moveaxis(compute_pixel_offsets(workspace), -1, 0)
    masks = [(abs(x - cx) < sx / 2) & (abs(y - cy) < sy / 2) for cx, cy, sx, sy, _ in boxes]
    height, color = np.zeros(workspace.shape, np.float32), np.zeros((*workspace.shape, 3), np.uint8)
    for index in reversed(range(len(boxes))):
        height[masks[index]], color[masks[index]] = boxes[index][4], np.roll((200, 90, 30), index)
    return Observation(workspace, height, color, masks[0] & named)
