"""Range-maximum queries along the rows of rotated heightmaps, shared by the push and grasp samplers.

Lengths are millimeters. A `center` is a pixel coordinate in which pixel k spans k to k + 1.
"""

import numba
import numpy as np

from pushgrasp.agents.sampling.obstacles import LOCAL_RESOLUTION, MAX_HEIGHT_MM

PIXEL_MM = 1000 * LOCAL_RESOLUTION
IMPASSABLE_HEIGHT = 1000
"""The height reported for an obstacle that the gripper cannot clear."""
TARGET_BIT, TARGET_MARGIN_BIT, WALL_BIT, VOID_BIT, UNOBSERVED_BIT, OUTSIDE_BIT, UNMAPPED_BIT = (
    1 << index for index in range(7)
)
"""The bits of a `flags` image."""
LEVEL_COUNT = 8
_LOG2 = np.log2(np.arange(2**LEVEL_COUNT).clip(1)).astype(np.uint8)


@numba.njit(cache=True, forceinline=True, error_model="numpy")
def get_pixel_range(center: float, start: float, stop: float) -> tuple[int, int]:
    """Return the non-empty pixel range from `start` to `stop` millimeters past `center`."""
    low = int(center + start * (1 / PIXEL_MM) + 0.499)
    return low, max(int(center + stop * (1 / PIXEL_MM) + 0.501), low + 1)


@numba.njit(cache=True)
def build_profile(image: np.ndarray, center: float, start: float, stop: float, profile: np.ndarray) -> None:
    """Fill the (LEVEL_COUNT, S) sparse table `profile` from the rows `start` to `stop` past `center`.

    Level k holds the maximum over 2^k columns, so that a range query takes two lookups.
    """
    low, high = get_pixel_range(center, start, stop)
    size, base = np.uint64(image.shape[1]), profile[0]
    base[:] = 0
    for row in range(low, high):
        line = image[row]
        for column in range(size):
            base[column] = max(base[column], line[column])
    for level in range(1, len(profile)):
        left, right, merged = profile[level - 1], profile[level - 1, 1 << (level - 1) :], profile[level]
        for column in range(np.uint64(len(right))):
            merged[column] = max(left[column], right[column])


@numba.njit(cache=True, forceinline=True, error_model="numpy")
def query_max(profile: np.ndarray, center: float, start: float, stop: float) -> int:
    """Return the maximum of `profile` from `start` to `stop` past `center`."""
    low, high = get_pixel_range(center, start, stop)
    # Unsigned indices skip the test for negative ones.
    level = _LOG2[np.uint64(high - low)]
    height = max(profile[level, np.uint64(low)], profile[level, np.uint64(high - (1 << np.int64(level)))])
    return IMPASSABLE_HEIGHT if height >= MAX_HEIGHT_MM else height


@numba.njit(cache=True, forceinline=True, error_model="numpy")
def query_symmetric_max(profile: np.ndarray, center: float, inner: float, outer: float) -> int:
    """Return the maximum of `profile` between the distances `inner` and `outer` on both sides of `center`."""
    return max(query_max(profile, center, inner, outer), query_max(profile, center, -outer, -inner))


@numba.njit(cache=True, forceinline=True, error_model="numpy")
def measure_clearance(
    profile: np.ndarray, center: float, start: float, direction: int, level: float, limit: float
) -> float:
    """Return the distance, at most `limit`, from `start` in `direction` (±1) to a height above `level`."""
    edge = center + start / PIXEL_MM
    column = int(edge + 0.01 * direction)
    for _ in range(int(limit / PIXEL_MM) + 1):
        if not 0 <= column < profile.shape[1]:
            break
        if profile[0, np.uint64(column)] > level:
            return min(max((column + (direction < 0) - edge) * direction * PIXEL_MM, 0.0), limit)
        column += direction
    return limit
