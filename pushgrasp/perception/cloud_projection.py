"""Projects points in a camera's optical frame to the pixels of a pinhole image."""

import math

import cv2
import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from pushgrasp.core.camera import Frame
from pushgrasp.perception.lens import Lens, build_camera_matrix
from pushgrasp.perception.point_cloud import backproject_depth

MAX_IMAGE_SIDE = 4096
MAX_REPROJECTION_ERROR = 1.0
"""An organized cloud keeps its pixel grid if a pinhole model fits 99 % of it within this many pixels."""
MIN_OCCLUSION_DEPTH = 0.01
"""A point this many meters behind the surface around it is hidden, and shows only through sampling gaps."""
_SPACING_SAMPLE_COUNT, _MAX_FILL_RADIUS = 2000, 16


def fit_grid_lens(points: np.ndarray) -> Lens | None:
    """Return the pinhole model that maps (H, W, 3) `points` to their own pixels, or None if none does."""
    rows, columns = np.nonzero(np.isfinite(points[..., 2]))
    rays = points[rows, columns, :2] / points[rows, columns, 2:]
    parameters = []
    for ray, pixels in zip(rays.T, (columns, rows), strict=True):
        (focal, center), *_ = np.linalg.lstsq(np.column_stack([ray, np.ones_like(ray)]), pixels)
        if focal < 1 or np.quantile(np.abs(focal * ray + center - pixels), 0.99) > MAX_REPROJECTION_ERROR:
            return None
        parameters.append((focal, center))
    (fx, cx), (fy, cy) = parameters
    return Lens(build_camera_matrix(fx, fy, cx, cy), shape=(points.shape[0], points.shape[1]))


def project_points(points: np.ndarray, lens: Lens | None) -> tuple[np.ndarray, Lens]:
    """Return the (H, W) index into the (N, 3) `points` at each pixel, or -1, and the image's lens.

    Without `lens`, the image covers the finite points, at about one pixel for each.
    """
    indices = np.flatnonzero(np.isfinite(points[:, 2]))
    rays, depths = points[indices, :2] / points[indices, 2:], points[indices, 2]
    # On a square lattice, the fourth neighbor is one spacing away. The first result is the point itself.
    tree = KDTree(rays, balanced_tree=False)
    spacing = float(np.median(tree.query(rays[:: len(rays) // _SPACING_SAMPLE_COUNT + 1], [5])[0]))
    if lens is None:
        focal = 1 / max(spacing, np.ptp(rays, axis=0).max() / (MAX_IMAGE_SIDE - 1), 1e-5)
        lens = Lens(build_camera_matrix(focal, focal, *(-focal * rays.min(axis=0))))
    pixels = np.rint(rays @ lens.matrix[:2, :2].T + lens.matrix[:2, 2]).astype(int)
    size = lens.shape[::-1] if lens.shape else (pixels.max(axis=0) + 1).clip(1, MAX_IMAGE_SIDE)
    is_inside = ((pixels >= 0) & (pixels < size)).all(axis=1)
    indices, depths, (columns, rows) = indices[is_inside], depths[is_inside], pixels[is_inside].T
    depth, index_image = np.full(size[::-1], np.inf), np.full(size[::-1], -1)
    np.minimum.at(depth, (rows, columns), depths)
    is_nearest = depths == depth[rows, columns]
    index_image[rows[is_nearest], columns[is_nearest]] = indices[is_nearest]
    radius = min(max(math.ceil(spacing * lens.matrix[0, 0] - 0.1), 1), _MAX_FILL_RADIUS)
    return _fill_sampling_gaps(index_image, depth.astype(np.float32), radius), lens


def render_shading(frame: Frame) -> np.ndarray:
    """Return an (H, W, 3) uint8 gray image of the surfaces of `frame`, for a cloud without color."""
    points = cv2.GaussianBlur(backproject_depth(frame), (3, 3), 0)
    normals = np.cross(cv2.Sobel(points, -1, 1, 0), cv2.Sobel(points, -1, 0, 1))
    cosine = np.abs(normals[..., 2]) / np.linalg.norm(normals, axis=2).clip(1e-12)
    return np.dstack([(40 + 180 * np.nan_to_num(cosine)).astype(np.uint8)] * 3)


def _fill_sampling_gaps(index_image: np.ndarray, depth: np.ndarray, radius: int) -> np.ndarray:
    """Give the nearest visible point to the empty and hidden pixels in gaps up to 2 · `radius` wide."""
    surface = cv2.morphologyEx(depth, cv2.MORPH_OPEN, np.ones((2 * radius + 1,) * 2, np.uint8))
    is_visible = (index_image >= 0) & (depth < surface + MIN_OCCLUSION_DEPTH)
    nearest = ndimage.distance_transform_edt(~is_visible, return_distances=False, return_indices=True)
    return np.where(surface < np.finfo(np.float32).max, index_image[tuple(nearest)], -1)
