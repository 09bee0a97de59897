"""Detects a depth image that is not registered to its color image.

The depth discontinuities are correlated with the color edges under a range of scales and shifts. An
unregistered depth sensor has another field of view and position, so it matches far better under one of them.
"""

import cv2
import numpy as np

from pushgrasp.core.camera import Frame
from pushgrasp.core.errors import InputError

WORKING_SIZE = 160
"""The longer side of the downsampled images, in pixels."""
MIN_RELATIVE_JUMP = 0.012
"""The minimum depth step of a discontinuity, as a fraction of the depth."""
MIN_EDGE_PIXELS = 30
SHIFT_TOLERANCE, MAX_SHIFT = 2, 24
"""Shifts in downsampled pixels: the largest that counts as aligned, and the largest that is searched."""
SCALES = 1.06 ** np.arange(-6, 11)
"""The searched ratios of the color image's focal length to the depth image's."""
MIN_MATCH_SCORE, MIN_SCORE_RATIO = 0.15, 1.8
"""The images are misaligned if a transform has this score, and this multiple of the identity's."""
ALIGNED_SCORE = 0.6
"""With this score for the identity, no other transform is tried."""
_COLOR_CONTRAST = 12.0
"""The 8-bit color step at which an edge has half of the full weight."""


def validate_alignment(frame: Frame, mask: np.ndarray | None = None) -> None:
    """Raise `InputError` if the depth of `frame` is not aligned to its color image.

    An (H, W) bool target `mask` whose outline follows depth discontinuities is accepted as proof of
    alignment, because an object of the background's color has no color edges.
    """
    factor = min(WORKING_SIZE / max(frame.depth.shape), 1.0)
    size = (max(round(frame.depth.shape[1] * factor), 1), max(round(frame.depth.shape[0] * factor), 1))
    depth_edges = _compute_depth_edges(cv2.resize(frame.depth, size, interpolation=cv2.INTER_NEAREST_EXACT))
    if np.count_nonzero(depth_edges.any(axis=2)) < MIN_EDGE_PIXELS:
        return
    color_edges = _compute_color_edges(cv2.resize(frame.color, size, interpolation=cv2.INTER_AREA))
    identity_score, _ = _match_edges(depth_edges, color_edges, 1.0, SHIFT_TOLERANCE)
    if identity_score >= ALIGNED_SCORE:
        return
    if mask is not None:
        outline = _compute_color_edges(cv2.resize(mask.astype(np.uint8) * 255, size)[..., None])
        if _match_edges(outline, depth_edges, 1.0, SHIFT_TOLERANCE)[0] >= ALIGNED_SCORE:
            return
    score, shift, scale = _search_transforms(depth_edges, color_edges)
    if score > max(MIN_MATCH_SCORE, MIN_SCORE_RATIO * identity_score):
        raise InputError(
            f"the depth image is not aligned to the color image: its edges match after scaling by "
            f"{scale:.2f} and shifting by ({shift[0] / factor:.0f}, {shift[1] / factor:.0f}) pixels. "
            "Check that both are from one capture, and enable the camera's depth-to-color "
            "alignment (RealSense: rs.align)"
        )


def _search_transforms(depth_edges: np.ndarray, color_edges: np.ndarray) -> tuple[float, np.ndarray, float]:
    """Return the score, shift and scale of the best match, searching `SCALES` at half resolution first."""
    coarse_depth, coarse_color = cv2.pyrDown(depth_edges), cv2.pyrDown(color_edges)
    coarse_scale = max(
        SCALES, key=lambda scale: _match_edges(coarse_depth, coarse_color, scale, MAX_SHIFT // 2)[0]
    )
    scales = coarse_scale * np.array([0.985, 1.015])
    matches = [(*_match_edges(depth_edges, color_edges, scale, MAX_SHIFT), scale) for scale in scales]
    return max(matches, key=lambda match: match[0])


def _compute_depth_edges(depth: np.ndarray) -> np.ndarray:
    """Return the (H, W, 2) orientation field of the discontinuities of `depth`; see `_encode_orientation`."""
    kernel = np.ones((3, 3), np.uint8)
    # Depth is often missing along a discontinuity, on the side of the farther surface.
    depth = np.where(np.isnan(depth), cv2.dilate(np.nan_to_num(depth), kernel, iterations=2), depth)
    depth = np.where(depth > 0, depth, np.float32(np.nan))
    # Inverse depth is linear on a plane, so its second difference ignores slanted surfaces.
    inverse = 1 / depth
    curvature = np.maximum(*(np.abs(cv2.Sobel(inverse, -1, *order, ksize=1)) for order in ((2, 0), (0, 2))))
    dx, dy = (np.nan_to_num(cv2.Sobel(inverse, -1, *order)) for order in ((1, 0), (0, 1)))
    is_jump = curvature * depth > MIN_RELATIVE_JUMP
    return _encode_orientation(dx[..., None], dy[..., None], 1e-6) * is_jump[..., None]


def _compute_color_edges(image: np.ndarray) -> np.ndarray:
    """Return the (H, W, 2) orientation field of the (H, W, C) uint8 `image`; see `_encode_orientation`."""
    dx, dy = (
        cv2.Sobel(image, cv2.CV_32F, *order, scale=0.25).reshape(image.shape) for order in ((1, 0), (0, 1))
    )
    return _encode_orientation(dx, dy, _COLOR_CONTRAST)


def _encode_orientation(dx: np.ndarray, dy: np.ndarray, half_weight_gradient: float) -> np.ndarray:
    """Return the cosine and sine of twice the angle of the (H, W, C) gradients, weighted from 0 to 1.

    Doubling the angle makes the dot product 1 for parallel edges of either polarity, and 0 on average for
    unrelated texture.
    """
    xx, yy, xy = (np.einsum("ijk,ijk->ij", *pair) for pair in ((dx, dx), (dy, dy), (dx, dy)))
    return np.dstack([xx - yy, 2 * xy]) / (xx + yy + np.float32(half_weight_gradient**2))[..., None]


def _match_edges(
    source: np.ndarray, reference: np.ndarray, scale: float, max_shift: int
) -> tuple[float, np.ndarray]:
    """Return the best mean dot product of the scaled `source` edges with `reference`, and its shift."""
    center = (np.array(source.shape[1::-1]) - 1) / 2
    transform = np.column_stack([scale * np.eye(2), (1 - scale) * center])
    scaled = cv2.warpAffine(source, transform, source.shape[1::-1])
    weight = max(float(np.hypot(scaled[..., 0], scaled[..., 1]).sum()), MIN_EDGE_PIXELS)
    padded = cv2.copyMakeBorder(reference, max_shift, max_shift, max_shift, max_shift, cv2.BORDER_CONSTANT)
    _, score, _, location = cv2.minMaxLoc(cv2.matchTemplate(padded, scaled, cv2.TM_CCORR))
    return score / weight, np.subtract(location, max_shift)
