"""`observe`: converts one real RGB-D frame and its target to the `Observation` that a policy takes."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from pushgrasp.core.camera import Frame
from pushgrasp.core.cell import Cell
from pushgrasp.core.errors import InputError
from pushgrasp.core.observation import Observation
from pushgrasp.core.workspace import Workspace
from pushgrasp.perception.alignment import validate_alignment
from pushgrasp.perception.capture import Box, normalize_frame, validate_click, validate_image_size
from pushgrasp.perception.floor import Z_TOLERANCE, FloorPlane, fit_floor, locate_floor
from pushgrasp.perception.flying_points import drop_flying_points
from pushgrasp.perception.gaps import close_gaps, fill_depth_pinholes, fill_target_depth
from pushgrasp.perception.heightmap import fuse_frames
from pushgrasp.perception.point_cloud import backproject_depth
from pushgrasp.perception.space_carving import compute_height_bound
from pushgrasp.perception.target_mask import (
    MIN_HEIGHT,
    add_target_fringe,
    extract_single_object,
    find_protruding_pixels,
    find_target_outliers,
    find_target_surface,
)

DISTANCE_RANGE = (0.15, 2.5)
"""The valid distances from the camera to the target, in meters. Others indicate a wrong depth unit."""
MIN_DEPTH_FRACTION, SPARSE_DEPTH_FRACTION = 0.1, 0.25
"""The minimum fraction of the target's pixels with depth, and that below which the readings are verified."""
MIN_VISIBLE_AREA = 4e-5
"""The minimum area of the target in the heightmap, in square meters."""
DEFAULT_SIDE, DEFAULT_RESOLUTION = 0.448, 0.002
"""The side of the heightmap and of one of its pixels without a `Cell`, in meters."""
MAX_DEPTH_BELOW_FLOOR = 0.02
"""A surface more than this many meters below the floor lies beyond its edge."""
_PLANE_POINT_COUNT = 80_000


@dataclass(frozen=True, eq=False)
class Tabletop:
    """The result of `observe`: a frame with its target mask, floor plane and heightmap."""

    frame: Frame
    """The pose of its camera defines the world frame of all x and y."""
    mask: np.ndarray
    """(H, W) bool: the target's pixels."""
    table: FloorPlane
    view: Observation
    """The heightmap of the cell's workspace, or else of a square centered on the target."""
    posed: bool
    """True if the world frame is that of the user's pose; False if it was derived from the floor."""
    cell: Cell | None = None

    @property
    def table_z(self) -> float:
        """The world z of the floor under the target."""
        center = self.view.target_centre
        return float(self.table.compute_z(self.view.workspace.centre if center is None else center))


def observe(
    frame: Frame,
    mask: np.ndarray | None = None,
    click: tuple[float, float] | None = None,
    posed: bool = True,
    *,
    box: Box | None = None,
    cell: Cell | None = None,
) -> Tabletop:
    """Locate the floor and the target in `frame`, and build the heightmap.

    Args:
        frame: An undistorted frame with depth in meters.
        mask: (H, W) bool, the target's pixels.
        click: A pixel (u, v) on the target, instead of `mask`.
        posed: If False, the camera's pose is ignored, and one is derived from a plane fitted to the floor.
        box: Two opposite corners (u0, v0, u1, v1) around the target, instead of `mask`.
        cell: The cell in whose frame the pose is given. The heightmap then covers its workspace.
    """
    if sum(prompt is not None for prompt in (mask, click, box)) != 1:
        raise InputError("specify the target by exactly one of mask, click and box")
    frame = normalize_frame(frame, posed)
    depth = fill_depth_pinholes(frame.depth)
    image_mask = _segment_target(frame, click, box) if mask is None else _validate_mask(frame, mask)
    distance = _measure_distance(image_mask, depth)
    pixel_size = distance / frame.camera.intrinsics[[0, 1], [0, 1]].min()
    if mask is not None:
        image_mask = extract_single_object(image_mask, pixel_size)

    points, has_depth = backproject_depth(replace(frame, depth=depth)), ~np.isnan(depth)
    stride = max(1, round((depth.size / _PLANE_POINT_COUNT) ** 0.5))
    background_points = points[::stride, ::stride][(has_depth & ~image_mask)[::stride, ::stride]]
    if not len(target_points := points[image_mask & has_depth]):
        raise _create_missing_depth_error(0.0)
    if posed:
        floor = locate_floor(background_points, target_points, frame.camera, cell)
    else:
        floor = fit_floor(background_points, target_points, frame.camera)
    leveled_pose = floor.leveled_camera.world_from_camera
    heights = points @ leveled_pose[2, :3].astype(np.float32) + np.float32(leveled_pose[2, 3])
    target = image_mask & ~(heights < MIN_HEIGHT)
    if (depth_fraction := has_depth[image_mask].mean()) < SPARSE_DEPTH_FRACTION:
        # On a transparent object, the few readings are of the background; on a glossy one, some are its own.
        if not (protruding := find_protruding_pixels(heights, image_mask)).any():
            raise _create_missing_depth_error(depth_fraction)
        depth = np.where(image_mask & ~protruding, np.nan, depth)
    elif np.count_nonzero(target & has_depth) < max(1, 0.1 * np.count_nonzero(image_mask)):
        raise InputError(
            f"the target is too thin to grip: it is less than {1000 * MIN_HEIGHT:.0f} mm above the table. If "
            "it is taller, it is transparent, the mask misses it, or the depth is misaligned or misscaled"
        )

    center = leveled_pose[:2, :3] @ np.median(points[target & has_depth], axis=0) + leveled_pose[:2, 3]
    if cell is not None:
        validate_cell(cell, floor, center, posed)
    workspace = _create_workspace(center) if cell is None else cell.workspace
    height_from_pixel = np.append(
        leveled_pose[2, :3] @ np.linalg.inv(frame.camera.intrinsics), leveled_pose[2, 3]
    )
    depth = np.where(heights < -MAX_DEPTH_BELOW_FLOOR, np.nan, depth)
    surface = find_target_surface(depth, target)
    depth[find_target_outliers(heights, target, surface)] = np.nan
    depth = fill_target_depth(depth, heights, target, surface, height_from_pixel)
    leveled_frame = drop_flying_points(Frame(floor.leveled_camera, frame.color, depth))
    observation = fuse_frames([leveled_frame], [target], workspace)
    if observation.target.any():
        # An oblique view increases the spacing of the camera's pixels on the floor.
        camera_height = floor.camera.world_from_camera[2, 3] - floor.compute_z(center)
        observation = close_gaps(observation, 1.5 * pixel_size / np.clip(camera_height / distance, 0.2, 1))
    if (area := np.count_nonzero(observation.target) * workspace.resolution**2) < MIN_VISIBLE_AREA:
        raise InputError(
            f"only {1e6 * area:.0f} mm² of the target is visible from above: an object covers it, "
            "or the mask or the depth scale is wrong"
        )
    observation = replace(observation, height_bound=compute_height_bound(leveled_frame, observation))
    frame = replace(frame, camera=floor.camera)
    return Tabletop(frame, image_mask, floor, add_target_fringe(observation), posed, cell)


def validate_cell(cell: Cell, floor: FloorPlane, target: np.ndarray, posed: bool) -> None:
    """Raise `InputError` if the frame does not show `cell`, whose fixtures and limits would be misplaced.

    `target` is the target's world (x, y).
    """
    if not posed:
        raise InputError(
            f"the cell {cell.name} is defined in world coordinates, so it needs the camera's pose"
        )
    if abs(floor_z := float(floor.compute_z(target))) > Z_TOLERANCE:
        raise InputError(
            f"the table is seen at z = {floor_z:.3f}, but in the cell {cell.name} it is z = 0: "
            "check that the pose is this camera's in that cell, and check the depth scale"
        )
    if not cell.workspace.contains(target):
        raise InputError(
            f"the target, at ({target[0]:.3f}, {target[1]:.3f}), is outside the workspace of the cell "
            f"{cell.name}: x {list(cell.workspace.x)}, y {list(cell.workspace.y)}"
        )


def _validate_mask(frame: Frame, mask: np.ndarray) -> np.ndarray:
    """Return `mask` as bool, after checking it and the depth alignment against `frame`."""
    mask = np.asarray(mask, dtype=bool)
    validate_image_size("mask", mask, frame.color)
    if not mask.any():
        raise InputError("the target's mask is empty")
    validate_alignment(frame, mask)
    return mask


def _segment_target(frame: Frame, click: tuple[float, float] | None, box: Box | None) -> np.ndarray:
    # The depth is validated first, because the selection depends on it and loading the model is slow.
    if click is not None:
        validate_click(click, frame.depth.shape)
    u, v = click if click is not None else np.reshape(box, (2, 2)).mean(axis=0)  # type: ignore[arg-type]
    if np.isfinite([u, v]).all():
        disk = cv2.circle(np.zeros(frame.depth.shape, np.uint8), (round(u), round(v)), 6, 1, cv2.FILLED)
        if (valid := disk.view(bool) & ~np.isnan(frame.depth)).any():
            _measure_distance(valid, frame.depth)
    validate_alignment(frame)

    from pushgrasp.perception.selection import select

    return select(frame, click=click, box=box)


def _measure_distance(mask: np.ndarray, depth: np.ndarray) -> float:
    """Return the median `depth` in `mask`; raise `InputError` if it is mostly missing or out of range."""
    readings = depth[mask]
    readings = readings[~np.isnan(readings)]
    if len(readings) < MIN_DEPTH_FRACTION * np.count_nonzero(mask):
        raise _create_missing_depth_error(len(readings) / np.count_nonzero(mask))
    distance = float(np.median(readings))
    if not DISTANCE_RANGE[0] <= distance <= DISTANCE_RANGE[1]:
        factor = 10.0 ** np.round(np.log10(0.7 / distance))
        raise InputError(
            f"the depth unit seems wrong: the target would be {distance:.3g} m from the camera, outside "
            f"{DISTANCE_RANGE[0]} to {DISTANCE_RANGE[1]} m. A depth scale {factor:g} times this one "
            "would fit (--depth-scale is meters per unit: 0.001 for millimeters, 0.0001 for 0.1 mm)"
        )
    return distance


def _create_missing_depth_error(depth_fraction: float) -> InputError:
    return InputError(
        f"depth is missing on {1 - depth_fraction:.0%} of the target, "
        "as happens on transparent, glossy or very close objects"
    )


def _create_workspace(center: np.ndarray) -> Workspace:
    (x, y), half_side = DEFAULT_RESOLUTION * np.round(center / DEFAULT_RESOLUTION), DEFAULT_SIDE / 2
    return Workspace((x - half_side, x + half_side), (y - half_side, y + half_side), DEFAULT_RESOLUTION)
