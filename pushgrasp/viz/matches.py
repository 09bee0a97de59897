"""Draws the objects that match a text."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import cv2
import numpy as np

from pushgrasp.core.camera import Frame

if TYPE_CHECKING:
    from pushgrasp.perception.text_matching import TextMatch

_BEST_COLOR, _OTHER_COLOR = (60, 255, 120), (80, 220, 255)


def draw_matches(frames: Sequence[Frame], matches: Sequence[TextMatch]) -> np.ndarray:
    """Return the (H, W, 3) uint8 RGB image of the `matches` of one frame, outlined and numbered from 1."""
    image = frames[matches[0].frame_index].color.copy()
    image[~np.any([match.mask for match in matches], axis=0)] //= 2
    scale = max(len(image) / 480, 1)
    for rank, match in enumerate(matches, 1):
        color = _BEST_COLOR if rank == 1 else _OTHER_COLOR
        contours, _ = cv2.findContours(match.mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        cv2.drawContours(image, contours, -1, color, round(2 * scale))
        u, v = match.pixel
        cv2.circle(image, (u, v), round(12 * scale), (0, 0, 0), cv2.FILLED, cv2.LINE_AA)
        origin = (u - round(6 * scale), v + round(6 * scale))
        cv2.putText(image, str(rank), origin, cv2.FONT_HERSHEY_SIMPLEX, 0.6 * scale, color, 2, cv2.LINE_AA)
    return image
