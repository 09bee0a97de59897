"""Rigid shapes as unions of convex parts, and the eight toy blocks."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, product
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import ConvexHull


@dataclass(frozen=True, eq=False)
class VisualMesh:
    """The textured surface that cameras see, which is finer than the collision geometry."""

    vertices: np.ndarray
    """Positions in meters in the shape's frame, shape (V, 3), float32."""
    faces: np.ndarray
    """The vertex indices of each triangle, shape (F, 3), int32."""
    texels: np.ndarray
    """The (column, row) of each face corner in `texture`, shape (F, 3, 2), float32."""
    texture: np.ndarray
    """An RGB image, shape (H, W, 3), uint8."""

    @cached_property
    def normals(self) -> np.ndarray:
        """The outward face normals, not normalized, shape (F, 3)."""
        first, second, third = self.vertices[self.faces.T].astype(float)
        return np.cross(second - first, third - first)


@dataclass(frozen=True, eq=False)
class Shape:
    """A rigid shape, in meters, in a frame whose origin is the center of its bounding box."""

    name: str
    """A block's name, a generated shape's kind, or the path of a file."""
    parts: tuple[np.ndarray, ...]
    """The vertices of each convex part, shape (V, 3)."""
    primitive: Literal["box", "cylinder", "sphere"] | None = None
    """The physics engine's primitive that matches the shape exactly, if any. A cylinder's axis is x."""
    can_roll: bool = False
    """Whether the shape may roll, and so needs rolling friction."""
    center_of_mass: np.ndarray | None = None
    """The center of mass, shape (3,), if it differs from the centroid of `parts`."""
    visual_mesh: VisualMesh | None = None
    unit_scale: float = 1.0
    """The factor that was applied to the coordinates in the file `name`, such as 0.001 for millimeters."""

    @cached_property
    def vertices(self) -> np.ndarray:
        """The vertices of all parts, shape (V, 3)."""
        return np.concatenate(self.parts)

    @cached_property
    def extent(self) -> np.ndarray:
        """The side lengths of the bounding box, shape (3,)."""
        return np.ptp(self.vertices, axis=0)

    @cached_property
    def triangles(self) -> np.ndarray:
        """The faces of all parts, counterclockwise seen from outside, shape (T, 3, 3)."""
        return np.concatenate([compute_hull_triangles(part) for part in self.parts])

    @cached_property
    def volume(self) -> float:
        """The sum of the parts' volumes, in cubic meters."""
        return float(np.linalg.det(self.triangles).sum() / 6)

    @cached_property
    def centroid(self) -> np.ndarray:
        """The center of mass, shape (3,)."""
        if self.center_of_mass is not None:
            return self.center_of_mass
        return np.linalg.det(self.triangles) / 6 @ self.triangles.sum(axis=1) / 4 / self.volume


def compute_hull_triangles(points: np.ndarray) -> np.ndarray:
    """Return the faces of the convex hull of `points`, counterclockwise from outside, shape (T, 3, 3)."""
    hull = ConvexHull(points)
    faces = points[hull.simplices]
    normals = np.cross(faces[:, 1] - faces[:, 0], faces[:, 2] - faces[:, 0])
    is_inward = np.einsum("ij,ij->i", normals, hull.equations[:, :3]) < 0
    faces[is_inward] = faces[is_inward, ::-1]
    return faces


def compute_box_corners(extent: ArrayLike) -> np.ndarray:
    """Return the corners of a box with side lengths `extent`, centered on the origin, shape (8, 3)."""
    return np.array(list(product((-0.5, 0.5), repeat=3))) * extent


def extrude_outline(outline: ArrayLike, axis: int, length: float) -> np.ndarray:
    """Return the vertices of `outline`, shape (N, 2), extruded symmetrically by `length` along `axis`."""
    points = np.asarray(outline, dtype=float)
    return np.concatenate([np.insert(points, axis, end, axis=1) for end in (-length / 2, length / 2)])


def compute_arc_points(radius: float, degrees: np.ndarray) -> np.ndarray:
    """Return the points at the angles `degrees` on a circle about the origin, shape (N, 2)."""
    return radius * np.column_stack([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))])


def compute_sphere_points(count: int) -> np.ndarray:
    """Return `count` evenly spaced unit vectors on a Fibonacci spiral, shape (count, 3)."""
    z = 1 - (2 * np.arange(count) + 1) / count
    return np.column_stack(
        [compute_arc_points(1.0, np.arange(count) * 137.50776) * np.sqrt(1 - z**2)[:, None], z]
    )


def create_sphere(name: str, radius: float) -> Shape:
    """Return a sphere that is exact in the physics, and rendered with facets within 2 % of `radius`."""
    return Shape(
        name, (radius * np.vstack([compute_sphere_points(200), np.eye(3), -np.eye(3)]),), "sphere", True
    )


def _create_arch_parts() -> tuple[np.ndarray, ...]:
    """Return one prism per chord of the cavity, which opens toward -x. The outer two include the legs."""
    # The chords are tangent to the 25 mm circle, as inscribed ones would clamp a half-cylinder.
    cavity = compute_arc_points(0.025 / np.cos(np.radians(15)), np.linspace(-90, 90, 7)) - (0.025, 0)
    outlines = [[start, end, (0.025, end[1]), (0.025, start[1])] for start, end in pairwise(cavity)]
    outlines[0][3:] = [(0.025, -0.05), (-0.025, -0.05)]
    outlines[-1][2:3] = [(-0.025, 0.05), (0.025, 0.05)]
    return tuple(extrude_outline(outline, 1, 0.05) for outline in outlines)


_HALF_DISC = compute_arc_points(0.025, np.linspace(-90, 90, 9)) - (0.0125, 0)
BLOCKS = {
    shape.name: shape
    for shape in (
        Shape("triangle", (extrude_outline([(-0.0245, -0.0465), (0.0245, 0), (-0.0245, 0.0465)], 1, 0.05),)),
        Shape("arch", _create_arch_parts()),
        Shape("half-cube", (compute_box_corners((0.025, 0.05, 0.05)),), "box"),
        Shape("plank", (compute_box_corners((0.025, 0.05, 0.1)),), "box"),
        Shape("cube", (compute_box_corners((0.05, 0.05, 0.05)),), "box"),
        Shape("cuboid", (compute_box_corners((0.05, 0.05, 0.1)),), "box"),
        Shape("half-cylinder", (extrude_outline(_HALF_DISC, 2, 0.05),), can_roll=True),
        Shape(
            "cylinder",
            (extrude_outline(compute_arc_points(0.0225, np.arange(0, 360, 18)), 0, 0.05),),
            "cylinder",
            can_roll=True,
        ),
    )
}
