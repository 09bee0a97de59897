"""Where the fingers of many grasps would touch the true geometry, found by ray casting instead of physics."""

import functools

import numba
import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

from pushgrasp.core.action import GRASP, REMOVE, ActionBatch
from pushgrasp.core.cell import Fixture
from pushgrasp.core.gripper import Gripper
from pushgrasp.scenes.scene import Body, Scene
from pushgrasp.scenes.shapes import Shape, compute_box_corners

CONTACT_FEATURE_COUNT = 34
_RAY_HEIGHTS = np.array([0.3, 1.5, 3.0, 5.0, 8.0, 12.0, 17.0, 23.0, 29.0, 39.0, 53.0, 70.0]) / 75
"""Fractions of the finger's length, from its tip."""
_RAY_OFFSETS = np.array([-0.99, -0.33, 0.33, 0.99])
"""Fractions of half the finger's width."""
_CONTACT_DEPTH, _FACE_DEPTH = 0.0007, 0.004
"""The distances, in meters, behind the first contact over which a ray's weight in it and its face decays."""
_MAX_CLEARANCE = 0.006
_PROBES_PER_OBJECT = 24
_UNIT_CUBE = Shape("fixture", (compute_box_corners(np.ones(3)),))
_NEIGHBOR_DISTANCE = 0.004


class GraspContacts:
    """The convex parts of the fixtures of `scene`, and of its objects at (N, 7) `poses` that are not NaN."""

    def __init__(self, scene: Scene, poses: np.ndarray, target: int | None) -> None:
        indices = np.flatnonzero(np.isfinite(poses[:, 0]))
        fixtures = list(map(_convert_fixture, scene.fixtures))
        bodies = [*(scene.bodies[index] for index in indices), *fixtures]
        poses = np.array([*poses[indices], *(fixture.pose for fixture in fixtures)])
        planes, counts, spheres, probes, centroids = [], [], [], [], []
        rotations = Rotation.from_quat(poses[:, 3:]).as_matrix()
        for body, rotation, origin in zip(bodies, rotations, poses[:, :3], strict=True):
            equations, plane_counts, bounds, points = _describe_shape(body.shape, tuple(body.scale))
            normals = equations[:, :3] @ rotation.T
            planes.append(np.column_stack([normals, equations[:, 3] - normals @ origin]))
            counts.append(plane_counts)
            spheres.append(np.column_stack([bounds[:, :3] @ rotation.T + origin, bounds[:, 3]]))
            probes.append(points @ rotation.T + origin)
            centroids.append(rotation @ (body.shape.centroid * body.scale) + origin)
        owners = np.repeat(np.arange(len(bodies)), [len(count) for count in counts])
        starts = np.append(0, np.cumsum(np.concatenate(counts)))
        self._parts = (np.concatenate(planes), starts, np.concatenate(spheres), owners)
        self._goal_primitives = np.append(np.where(indices == target, GRASP, REMOVE), [-1] * len(fixtures))
        self._centroids = np.array(centroids)
        self._masses = np.array([body.mass_kg for body in bodies])
        self._frictions = np.array([body.friction for body in bodies])
        is_above, is_near = _relate_probes(*self._parts, np.array(probes))
        is_near = is_near.any(axis=1)
        self._object_features = {
            "log_mass": np.log(self._masses / 0.1) / 1.5,
            "friction": 4 * (self._frictions - 0.6),
            "covered_fraction": 4 * is_above.any(axis=2).mean(axis=1),
            "load": np.log1p(10 * is_above.any(axis=1) @ self._masses),
            "neighbor_count": (is_near | is_near.T).sum(axis=1) / 2,
            "can_roll": np.array([body.shape.can_roll for body in bodies]),
        }

    def compute_features(
        self, actions: ActionBatch, gripper: Gripper, surface_errors: ArrayLike = 0.0
    ) -> np.ndarray:
        """Return the values of `compute_named_features` as (N, `CONTACT_FEATURE_COUNT`) float32."""
        features = self.compute_named_features(actions, gripper, surface_errors)
        return np.stack(list(features.values()), axis=1, dtype=np.float32, casting="unsafe")

    def compute_named_features(
        self, actions: ActionBatch, gripper: Gripper, surface_errors: ArrayLike = 0.0
    ) -> dict[str, np.ndarray]:
        """Return (N,) features of grasps and removals, each scaled to order 1.

        Those of an object describe the one that fills most of the pads. The (N,) `surface_errors`, in meters,
        are subtracted from the clearances of the open fingers.
        """
        heights, offsets = np.meshgrid(_RAY_HEIGHTS * gripper.finger_length, _RAY_OFFSETS)
        pad, knuckle = gripper.compute_finger_boxes(0.0)
        thicknesses = 2 * np.where(heights < pad.top, pad.half_x, knuckle.half_x)
        rays = np.array([offsets * pad.half_y, heights, thicknesses], np.float32).reshape(3, -1)
        # The rows are the closing axis, the axis across it, and the axis from the fingertips to the flange.
        axes = np.ascontiguousarray(actions.pose[:, :3, :3].transpose(0, 2, 1) * np.array([[1], [1], [-1]]))
        half_gaps = np.nan_to_num(actions.opening, nan=gripper.opening) / 2
        contacts, clearances, objects = _cast_rays(*self._parts, axes, actions.position, half_gaps, rays)
        clearances = 500 * (clearances - surface_errors).clip(-_MAX_CLEARANCE, _MAX_CLEARANCE / 2)
        area, skew, slope, y, z, face_area, extent, obstruction, other_fraction = contacts
        is_empty, body = objects[2] < 0, objects[2]
        _, mass_y, mass_z = np.einsum("nij,nj->in", axes, self._centroids[body] - actions.position)
        mass_y, mass_z = mass_y - y.mean(axis=0), mass_z - z.mean(axis=0)
        lever_arm = np.abs(mass_y * axes[:, 2, 2] - mass_z * axes[:, 1, 2])
        margins = np.sin(np.arctan(self._frictions[body])) - np.hypot(skew, slope.clip(0))
        both_sides = {
            "slope": 3 * slope,
            "friction_margin": 3 * margins,
            "contact_height": np.log1p(1000 * z),
            "contact_area": np.log(area.clip(1)),
        }
        features = {
            "is_goal": (self._goal_primitives[objects[:2]] == actions.primitive).all(axis=0),
            "is_one_object": objects[0] == objects[1],
            "width": 30 * extent.sum(axis=0),
            "center_offset": (50 * np.abs(extent[0] - extent[1])).clip(0, 3),
            "obstruction": (100 * obstruction.max(axis=0)).clip(0, 2),
            "other_object_fraction": 3 * other_fraction.mean(axis=0),
            "wedge": 2 * np.abs(skew[0] + skew[1]),
            "skew": 2 * np.abs(skew[0] - skew[1]),
            "contact_offset": 100 * np.abs(y[0] + y[1]),
            "contact_misalignment": 50 * np.hypot(y[0] - y[1], z[0] - z[1]),
            "min_face_area": np.log(face_area.min(axis=0).clip(1)),
            "lever_arm": 40 * lever_arm,
            "mass_height": 40 * mass_z,
            "torque": np.log1p(500 * self._masses[body] * lever_arm),
            **{f"min_{name}": values.min(axis=0) for name, values in both_sides.items()},
            **{f"max_{name}": values.max(axis=0) for name, values in both_sides.items()},
            **{name: values[body] for name, values in self._object_features.items()},
        }
        return {name: values * ~is_empty for name, values in features.items()} | {
            "is_empty": is_empty,
            "inner_clearance": clearances[0],
            "outer_clearance": clearances[1],
            "tip_height": (40 * actions.position[:, 2]).clip(0, 2),
            "tilt": 8 * (1 - axes[:, 2, 2]),
            "closing_axis_slope": 3 * np.abs(axes[:, 0, 2]),
        }


def _convert_fixture(fixture: Fixture) -> Body:
    x, y, z = np.subtract(fixture.max, fixture.min).tolist()
    return Body(
        _UNIT_CUBE, np.append(np.add(fixture.max, fixture.min) / 2, (0, 0, 0, 1)), (x, y, z), mass=1.0
    )


@functools.lru_cache(maxsize=1024)
def _describe_shape(shape: Shape, scale: tuple[float, ...]) -> tuple[np.ndarray, ...]:
    """Return the (K, 4) face planes of all parts, each part's plane count and sphere, and surface points."""
    parts = [part * scale for part in shape.parts]
    equations = [np.unique(ConvexHull(part).equations.round(6), axis=0) for part in parts]
    centers = [(part.min(axis=0) + part.max(axis=0)) / 2 for part in parts]
    radii = [np.linalg.norm(part - center, axis=1).max() for part, center in zip(parts, centers, strict=True)]
    triangles, rng = shape.triangles * scale, np.random.default_rng(0)
    areas = np.linalg.norm(np.cross(*(triangles[:, 1:] - triangles[:, :1]).transpose(1, 0, 2)), axis=1)
    faces = rng.choice(len(areas), _PROBES_PER_OBJECT, p=areas / areas.sum())
    probes = np.einsum("nc,ncx->nx", rng.dirichlet(np.ones(3), len(faces)), triangles[faces])
    counts = np.array([len(planes) for planes in equations])
    return np.concatenate(equations), counts, np.column_stack([centers, radii]), probes


@numba.njit(cache=True, fastmath=True, error_model="numpy")
def _relate_probes(
    planes: np.ndarray, starts: np.ndarray, spheres: np.ndarray, owners: np.ndarray, probes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return two (N, K, N) masks: whether an object is above, and whether it is near, each of the probes."""
    is_above = np.zeros((len(probes), probes.shape[1], len(probes)), np.bool_)
    is_near = np.zeros_like(is_above)
    for body in range(len(probes)):
        for probe in range(probes.shape[1]):
            x, y, z = probes[body, probe]
            for part in range(len(owners)):
                reach = spheres[part, 3] + _NEIGHBOR_DISTANCE
                if (
                    owners[part] == body
                    or (x - spheres[part, 0]) ** 2 + (y - spheres[part, 1]) ** 2 > reach**2
                ):
                    continue
                low, high, distance = 0.0, 1.0, -1.0
                for plane in range(starts[part], starts[part + 1]):
                    slope = planes[plane, 2] + 1e-9
                    offset = planes[plane, 0] * x + planes[plane, 1] * y + slope * z + planes[plane, 3]
                    distance = max(distance, offset)
                    if slope < 0:
                        low = max(low, -offset / slope)
                    else:
                        high = min(high, -offset / slope)
                is_above[body, probe, owners[part]] |= low < high
                is_near[body, probe, owners[part]] |= distance < _NEIGHBOR_DISTANCE
    return is_above, is_near


@numba.njit(cache=True, fastmath=True, error_model="numpy")
def _cast_rays(
    planes: np.ndarray,
    starts: np.ndarray,
    spheres: np.ndarray,
    owners: np.ndarray,
    axes: np.ndarray,
    positions: np.ndarray,
    half_gaps: np.ndarray,
    rays: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Cast `rays`, (3, R) offsets, heights and thicknesses of a finger, along N closing axes.

    Returns:
        The (9, 2, N) values of `_summarize_contact` for each finger; the (2, N) free distance inside and
        outside the open fingers; and (3, N) the first object at each finger and the main one, or -1.
    """
    count, ray_count = len(positions), rays.shape[1]
    contacts, clearances = np.zeros((9, 2, count)), np.full((2, count), _MAX_CLEARANCE)
    objects, half_width, length = np.full((3, count), -1), rays[0].max(), rays[1].max()
    reach = rays[2].max() + _MAX_CLEARANCE
    # For each finger and ray: the outermost surface's distance from the center, its plane and its object.
    extents, faces = np.empty((2, ray_count), np.float32), np.zeros((2, ray_count), np.int32)
    hits, part_extents, part_faces = np.zeros_like(faces), np.empty_like(extents), np.zeros_like(faces)
    for row in range(count):
        frame, origin, inner = axes[row], positions[row], half_gaps[row]
        extents[:], hits[:] = -inner, -1
        for part in range(len(owners)):
            center = spheres[part]
            x, y, z = _rotate_vector(
                frame, center[0] - origin[0], center[1] - origin[1], center[2] - origin[2]
            )
            x, y, z = max(abs(x) - inner - reach, 0), max(abs(y) - half_width, 0), max(-z, z - length, 0)
            if x * x + y * y + z * z > center[3] ** 2:
                continue
            _intersect_part(
                planes, starts[part], starts[part + 1], frame, origin, rays, part_extents, part_faces
            )
            for ray in range(ray_count):
                for side in range(2 * (part_extents[0, ray] + part_extents[1, ray] > 0)):
                    far, near, outer = (
                        part_extents[side, ray],
                        -part_extents[1 - side, ray],
                        inner + rays[2, ray],
                    )
                    if far + near > inner + outer:
                        clearances[1, row] = min(clearances[1, row], near - outer)
                        continue
                    clearances[0, row] = min(clearances[0, row], inner - far)
                    if far > extents[side, ray]:
                        extents[side, ray], faces[side, ray] = far, part_faces[side, ray]
                        hits[side, ray] = owners[part]
        first, second = hits[0, extents[0].argmax()], hits[1, extents[1].argmax()]
        if min(first, second) >= 0:
            body = first if (hits == first).sum() >= (hits == second).sum() else second
            objects[0, row], objects[1, row], objects[2, row] = first, second, body
            for side in range(2):
                output = contacts[:, side, row]
                _summarize_contact(extents[side], faces[side], hits[side], body, planes, frame, rays, output)
    return contacts, clearances, objects


@numba.njit(cache=True, fastmath=True, error_model="numpy", forceinline=True)
def _intersect_part(
    planes: np.ndarray,
    start: int,
    stop: int,
    frame: np.ndarray,
    origin: np.ndarray,
    rays: np.ndarray,
    extents: np.ndarray,
    faces: np.ndarray,
) -> None:
    """Write (2, R) how far `planes[start:stop]` extend toward each finger, and the plane that limits that."""
    extents[:], across, up = 1.0, rays[0], rays[1]
    for plane in range(start, stop):
        a, b, c, d = planes[plane, 0], planes[plane, 1], planes[plane, 2], planes[plane, 3]
        x, y, z = _rotate_vector(frame, a, b, c)
        scale, side_extents, side_faces = -1 / max(abs(x), 1e-4), extents[int(x > 0)], faces[int(x > 0)]
        offset = np.float32(scale * (a * origin[0] + b * origin[1] + c * origin[2] + d))
        y_slope, z_slope = np.float32(scale * y), np.float32(scale * z)
        for ray in range(len(across)):
            extent = offset + y_slope * across[ray] + z_slope * up[ray]
            side_faces[ray] = plane if extent < side_extents[ray] else side_faces[ray]
            side_extents[ray] = min(extent, side_extents[ray])


@numba.njit(cache=True, fastmath=True, error_model="numpy")
def _summarize_contact(
    extents: np.ndarray,
    faces: np.ndarray,
    hits: np.ndarray,
    body: int,
    planes: np.ndarray,
    frame: np.ndarray,
    rays: np.ndarray,
    output: np.ndarray,
) -> None:
    """Write one finger's contact with `body` to `output`.

    The values are its area in rays; its normal and its position, each across the finger and along it; the
    area of the face around it; its extent; the depth of what precedes it; and the fraction of other objects.
    """
    extent, hit_count = -1.0, 0
    for ray in range(len(hits)):
        extent = max(extent, extents[ray] if hits[ray] == body else -1.0)
    extent = extent if extent > -1 else extents.max()
    for ray in range(len(hits)):
        hit_count += hits[ray] >= 0
        output[8] += hits[ray] >= 0 and hits[ray] != body
        depth = extent - extents[ray]
        if hits[ray] >= 0 and 0 <= depth < 3 * _FACE_DEPTH:
            weight, face = np.exp(-depth / _CONTACT_DEPTH), planes[faces[ray]]
            _, y, z = _rotate_vector(frame, face[0], face[1], face[2])
            for index, value in enumerate((1.0, y, z, np.float64(rays[0, ray]), np.float64(rays[1, ray]))):
                output[index] += weight * value
            output[5] += np.exp(-depth / _FACE_DEPTH)
    output[1:5] /= output[0]
    output[6], output[7], output[8] = extent, extents.max() - extent, output[8] / hit_count


@numba.njit(cache=True, fastmath=True, forceinline=True)
def _rotate_vector(axes: np.ndarray, x: float, y: float, z: float) -> tuple[float, float, float]:
    return (
        axes[0, 0] * x + axes[0, 1] * y + axes[0, 2] * z,
        axes[1, 0] * x + axes[1, 1] * y + axes[1, 2] * z,
        axes[2, 0] * x + axes[2, 1] * y + axes[2, 2] * z,
    )
