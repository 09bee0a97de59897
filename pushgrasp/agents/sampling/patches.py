"""Height patches in the gripper's frame, from which the grasp refiner rescores the most promising grasps."""

import numba
import numpy as np

from pushgrasp.agents.sampling.grasps import FEATURE_INDEX, FEATURE_SCALES
from pushgrasp.agents.sampling.grid import ActionGrid
from pushgrasp.agents.sampling.profiles import PIXEL_MM
from pushgrasp.agents.sampling.rotations import YAWS, crop_to_world

_FACE_COLUMNS = np.array([-15.0, -7, -3, -1, 1, 3, 5, 8, 12, 18])
"""Millimeters along the closing axis from the face that a pad would touch, positive into the object."""
_FACE_ROWS = np.array([-15.0, -9.5, -5, 0, 5, 9.5, 15])
_CONTEXT_COLUMNS = np.array([-32.0, -14, 3])
"""As `_FACE_COLUMNS`. A further column lies at a third of the object's width."""
_CONTEXT_ROWS = np.array([-70.0, -48, -32, -20, 0, 20, 32, 48, 70])
_FACE_SHAPE = (len(_FACE_COLUMNS), len(_FACE_ROWS))
_CONTEXT_SHAPE = (len(_CONTEXT_COLUMNS) + 1, len(_CONTEXT_ROWS))
_SIDE_SIZE = int(np.prod(_FACE_SHAPE) + np.prod(_CONTEXT_SHAPE))
REFINER_INPUT_SIZE = len(FEATURE_INDEX) + 2 * _SIDE_SIZE
"""`GRASP_FEATURES`, followed by the patch of each finger."""
_MIN_RISE_MM, _MAX_RISE_MM = -40, 100
_RISES = np.arange(4 * _MIN_RISE_MM, 4 * _MAX_RISE_MM + 1) / 4
_ENCODED_RISES = (np.sign(_RISES) * np.log1p(np.abs(_RISES) / 6) / 1.5).astype(np.float32)
"""For each quarter millimeter above the fingertips, a value that resolves the small heights most finely."""
_BLOCK_ROWS, _BLOCK_COLUMNS = 3, 4
"""The size, in crop pixels, of a block of similar grasps. Columns lie along the closing axis."""


def compute_refiner_inputs(grid: ActionGrid, feature_indices: np.ndarray) -> np.ndarray:
    """Return the (N, `REFINER_INPUT_SIZE`) float32 inputs for the grasps at (N,) `feature_indices`."""
    rows = feature_indices + len(grid.pixel_indices) - len(grid.grasp_features)
    _, *pixels = np.unravel_index(grid.pixel_indices[rows], grid.shape)
    centers = 1000 * crop_to_world(np.zeros(2), grid.config.resolution, grid.config.size, tuple(pixels))
    inputs = np.empty((len(rows), REFINER_INPUT_SIZE), np.float32)
    inputs[:, : len(FEATURE_INDEX)] = features = grid.grasp_features[feature_indices]
    width, offset = (
        features[:, index] * FEATURE_SCALES[index]
        for index in map(FEATURE_INDEX.get, ("width", "center_offset"))
    )
    reaches = np.minimum(width / 2 + offset + 2 * PIXEL_MM, 500 * grid.extents[rows])
    tips = grid.tip_heights_mm[rows].astype(np.float32)
    _sample_patches(grid.local.estimated_height_mm, centers, YAWS[pixels[0]], tips, reaches, inputs)
    return inputs


def get_mirror_permutations() -> np.ndarray:
    """Return (4, `REFINER_INPUT_SIZE`) orders of the inputs, one for each symmetry of the gripper."""
    sides = np.arange(len(FEATURE_INDEX), REFINER_INPUT_SIZE).reshape(2, -1)
    blocks = np.split(sides, [np.prod(_FACE_SHAPE)], axis=1)
    mirrored = np.hstack(
        [
            block.reshape(2, *shape)[..., ::-1].reshape(2, -1)
            for block, shape in zip(blocks, (_FACE_SHAPE, _CONTEXT_SHAPE), strict=True)
        ]
    )
    orders = (sides, sides[::-1], mirrored, mirrored[::-1])
    return np.array([np.append(np.arange(len(FEATURE_INDEX)), order) for order in orders])


def find_block_maxima(grid: ActionGrid, logits: np.ndarray) -> np.ndarray:
    """Return, for each of the M grasps of `grid`, the index of the best by (M,) `logits` in its block."""
    return _find_block_maxima(
        grid.pixel_indices[len(grid.pixel_indices) - len(logits) :], logits, *grid.shape
    )


@numba.njit(cache=True)
def _find_block_maxima(
    pixels: np.ndarray, logits: np.ndarray, primitive_count: int, rotation_count: int, size: int, _: int
) -> np.ndarray:
    row_count, column_count = size // _BLOCK_ROWS + 1, size // _BLOCK_COLUMNS + 1
    best = np.full(primitive_count * rotation_count * row_count * column_count, -1, np.int32)
    blocks = np.empty(len(pixels), np.int32)
    for index, pixel in enumerate(pixels):
        line, column = divmod(np.uint32(pixel), np.uint32(size))
        crop, row = divmod(line, np.uint32(size))
        block = blocks[index] = (
            crop * row_count + row // _BLOCK_ROWS
        ) * column_count + column // _BLOCK_COLUMNS
        if best[block] < 0 or logits[index] > logits[best[block]]:
            best[block] = index
    return best[blocks]


@numba.njit(cache=True, fastmath=True, error_model="numpy")
def _sample_patches(
    height: np.ndarray,
    centers: np.ndarray,
    yaws: np.ndarray,
    tips: np.ndarray,
    reaches: np.ndarray,
    inputs: np.ndarray,
) -> None:
    """Write the patches to the last columns of `inputs`. A face lies within `reaches` millimeters."""
    faces = np.empty(2)
    for index in range(len(yaws)):
        x, y = (len(height) - 1) / 2 + centers[index] / PIXEL_MM
        cos, sin, tip = np.cos(yaws[index]) / PIXEL_MM, np.sin(yaws[index]) / PIXEL_MM, tips[index]
        frames, column = ((x, y, cos, sin), (x, y, -cos, -sin)), inputs.shape[1] - 2 * _SIDE_SIZE
        for side in range(2):
            faces[side] = _find_face(height, frames[side], reaches[index], tip + 2)
        for side in range(2):
            for along in _FACE_COLUMNS:
                for across in _FACE_ROWS:
                    rise = _interpolate_height(height, frames[side], faces[side] + along, across) - tip
                    inputs[index, column], column = _encode_rise(rise), column + 1
            for step in range(len(_CONTEXT_COLUMNS) + 1):
                along = _CONTEXT_COLUMNS[step] if step < len(_CONTEXT_COLUMNS) else -(faces[0] + faces[1]) / 3
                for across in _CONTEXT_ROWS:
                    rise = _interpolate_height(height, frames[side], faces[side] + along, across) - tip
                    inputs[index, column], column = _encode_rise(rise), column + 1


@numba.njit(cache=True, fastmath=True, forceinline=True)
def _find_face(height: np.ndarray, frame: tuple[float, ...], reach: float, level: float) -> float:
    """Return the first offset from -`reach` at which a pad meets a height above `level`, in millimeters."""
    along = -reach
    while along < reach:
        for across in (-8.0, -4.0, 0.0, 4.0, 8.0):
            if _interpolate_height(height, frame, along, across) > level:
                return along
        along += 1
    return along


@numba.njit(cache=True, fastmath=True, forceinline=True)
def _interpolate_height(height: np.ndarray, frame: tuple[float, ...], along: float, across: float) -> float:
    """Return `height` at millimeter offsets in `frame`: its origin in pixels, and its scaled x axis."""
    (x, y, cos, sin), limit = frame, len(height) - 1.001
    x, y = (
        min(max(x + along * cos - across * sin, 0.0), limit),
        min(max(y + along * sin + across * cos, 0.0), limit),
    )
    column, row = np.uint32(x), np.uint32(y)
    right, below, u, v = np.uint32(column + 1), np.uint32(row + 1), x - column, y - row
    top = height[row, column] * (1 - u) + height[row, right] * u
    return top * (1 - v) + (height[below, column] * (1 - u) + height[below, right] * u) * v


@numba.njit(cache=True, fastmath=True, forceinline=True)
def _encode_rise(rise: float) -> float:
    return _ENCODED_RISES[np.uint32(4 * (min(max(rise, _MIN_RISE_MM), _MAX_RISE_MM) - _MIN_RISE_MM) + 0.5)]
