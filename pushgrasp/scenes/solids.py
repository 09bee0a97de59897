"""Constructors of the convex parts from which everyday objects are generated. Lengths are meters."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from pushgrasp.scenes.shapes import Shape, compute_arc_points, compute_box_corners, extrude_outline


def build_shape(parts: Sequence[np.ndarray], rolls: bool = False, mass_offset: float = 0.0) -> Shape:
    """Return the union of `parts`, centered on its bounding box.

    `mass_offset` moves the center of mass by that fraction of its distance to the last part.
    """
    corners = np.concatenate(parts)
    center = (corners.min(axis=0) + corners.max(axis=0)) / 2
    shape = Shape("", tuple(part - center for part in parts), can_roll=rolls)
    if not mass_offset:
        return shape
    center_of_mass = shape.centroid + mass_offset * (shape.parts[-1].mean(axis=0) - shape.centroid)
    return replace(shape, center_of_mass=center_of_mass)


def build_cuboid(*extent: float) -> Shape:
    """Return a box with the (x, y, z) sides `extent`."""
    return Shape("", (compute_box_corners(extent),), "box")


def build_cylinder(diameter: float, length: float) -> Shape:
    """Return a cylinder whose axis is x."""
    return Shape(
        "",
        (extrude_outline(compute_arc_points(diameter / 2, np.arange(0, 360, 18)), 0, length),),
        "cylinder",
        can_roll=True,
    )


def revolve_profile(profile: Sequence[tuple[float, float]], degrees: np.ndarray) -> np.ndarray:
    """Return the (V, 3) points of a `profile` of (radius, z) pairs, revolved to each angle about z."""
    return np.concatenate(
        [np.insert(compute_arc_points(radius, degrees), 2, z, axis=1) for radius, z in profile]
    )


def sweep_section(
    path: np.ndarray, widths: np.ndarray | float, heights: np.ndarray | float, sides: int = 4
) -> list[np.ndarray]:
    """Return one convex part for each segment of the (N, 2) `path`, with a section of `sides` sides."""
    tangents = np.gradient(np.asarray(path, dtype=float), axis=0)
    normals = tangents[:, ::-1] * (-1, 1) / np.linalg.norm(tangents, axis=1, keepdims=True)
    section = compute_arc_points(1.0, (np.arange(sides) + 0.5) * 360 / sides)
    section /= np.ptp(section, axis=0)
    sections = [
        np.column_stack([point + section[:, :1] * width * normal, section[:, 1] * height])
        for point, normal, width, height in zip(
            path, normals, np.resize(widths, len(path)), np.resize(heights, len(path)), strict=True
        )
    ]
    return [np.vstack(pair) for pair in pairwise(sections)]


def build_ring(
    radius: float, width: float, height: float, start: float = 0, sweep: float = 360
) -> list[np.ndarray]:
    """Return the convex parts of a flat ring about z that spans `sweep` degrees from `start`."""
    profile = [(radius + side * width / 2, end * height / 2) for side in (-1, 1) for end in (-1, 1)]
    angles = start + np.linspace(0, sweep, round(sweep / 60) + 1)
    return [revolve_profile(profile, np.array(pair)) for pair in pairwise(angles)]


def build_vessel(profile: Sequence[tuple[float, float]], wall: float, segment_count: int) -> list[np.ndarray]:
    """Return the base and wall segments of a vessel whose outside has a `profile` of (radius, z) pairs."""
    angles = (np.arange(segment_count + 1) + 0.5) * 360 / segment_count
    parts = [revolve_profile([profile[0], (profile[0][0], wall)], angles[:-1])]
    for low, high in pairwise(profile):
        radial, rise = np.subtract(high, low) * wall / np.hypot(*np.subtract(high, low))
        band = [low, high, *((radius - rise, z + radial) for radius, z in (low, high))]
        parts += [revolve_profile(band, np.array(pair)) for pair in pairwise(angles)]
    return parts
