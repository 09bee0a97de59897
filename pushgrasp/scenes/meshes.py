"""Converting meshes to shapes: the true surface for the cameras, and convex parts for the physics."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from pushgrasp.core.errors import InputError
from pushgrasp.scenes.decomposition import MAX_PARTS, decompose_mesh
from pushgrasp.scenes.loaders.file_cache import FileCache
from pushgrasp.scenes.loaders.mesh import read_mesh_file
from pushgrasp.scenes.loaders.model import ObjectModel
from pushgrasp.scenes.loaders.reporting import report_once
from pushgrasp.scenes.shapes import Shape, create_sphere
from pushgrasp.scenes.visual_meshes import build_visual_mesh, get_texture_image
from pushgrasp.storage.cached_arrays import Arrays, load_or_compute_arrays

_SPHERE_TOLERANCE = 0.03
"""A surface whose distance from its center varies by less than this fraction is a sphere."""
_MAX_VOLUME_RATIO = 1.5
"""The volume of the convex parts over that of the mesh, above which they may fill visible gaps."""
_MAX_EXCESS_THICKNESS = 0.003
"""The excess volume per unit of surface area, in meters, up to which the parts merely thicken thin walls."""

_cache = FileCache[Shape](256)


def load_mesh(path: Path) -> Shape:
    """Return the mesh in `path` in the file's own unit, centered on its bounding box."""
    path = path.resolve()

    def load() -> tuple[Shape, set[Path]]:
        model = read_mesh_file(path)
        shape, warnings = build_shape(path, model)
        for warning in model.warnings + warnings:
            report_once(f"warning: {path}: {warning}")
        return shape, model.source_paths

    return _cache.get(path, load)


def build_shape(path: Path, model: ObjectModel) -> tuple[Shape, list[str]]:
    """Return one rigid shape for `model`, centered on its bounding box, and warnings about its accuracy."""
    triangles = np.concatenate([mesh.triangles for mesh in model.meshes])
    corners = triangles.reshape(-1, 3)
    center = (corners.min(axis=0) + corners.max(axis=0)) / 2
    variances = np.linalg.eigvalsh(np.cov(corners.T))
    if variances[0] <= 1e-6 * variances[2]:
        raise InputError(f"{path}: the mesh is flat, so it encloses no volume")
    triangles = triangles - center
    warnings = []
    if any(get_texture_image(mesh) and getattr(mesh.visual, "uv", None) is None for mesh in model.meshes):
        warnings.append("a textured mesh has no texture coordinates, so it takes the texture's mean color")
    visual_mesh = build_visual_mesh(model.meshes, center, path)
    if (radius := _fit_sphere(triangles)) is not None:
        shape = create_sphere(str(path), radius)
    else:
        shape = _decompose_cached(str(path), triangles)
        if (ratio := _measure_filled_gaps(triangles, shape)) is not None:
            warnings.append(
                f"its collision hulls (at most {MAX_PARTS}) have {ratio:.1f} times the volume of the mesh, "
                "so they fill gaps that the cameras show"
            )
    return replace(shape, visual_mesh=visual_mesh, unit_scale=model.unit_scale), warnings


def _fit_sphere(triangles: np.ndarray) -> float | None:
    """Return the radius if `triangles`, shape (T, 3, 3), form a sphere about the origin."""
    corners = triangles.reshape(-1, 3)
    radii = np.linalg.norm(np.vstack([corners, triangles.mean(axis=1)]), axis=1)
    min_radius, radius, max_radius = np.percentile(radii, [1, 50, 100])
    is_round = max(max_radius - radius, radius - min_radius) < _SPHERE_TOLERANCE * radius
    return radius if is_round and np.ptp(corners, axis=0).min() > 1.9 * radius else None


def _decompose_cached(name: str, triangles: np.ndarray) -> Shape:
    """Return the convex decomposition of `triangles`, which is cached on disk."""

    def compute_parts() -> Arrays:
        parts, centroid = decompose_mesh(triangles)
        ends = np.cumsum([len(part) for part in parts])
        return {"corners": np.concatenate(parts), "ends": ends, "centroid": centroid}

    arrays = load_or_compute_arrays("parts-1", [triangles.tobytes()], compute_parts)
    parts = tuple(np.split(arrays["corners"], arrays["ends"][:-1]))
    return Shape(name, parts, can_roll=True, center_of_mass=arrays["centroid"] if len(parts) > 1 else None)


def _measure_filled_gaps(triangles: np.ndarray, shape: Shape) -> float | None:
    """Return the volume of `shape` over that of `triangles`, if the excess is enough to fill gaps."""
    area_vectors = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0]) / 2
    area = np.linalg.norm(area_vectors, axis=1).sum()
    volume = abs(np.einsum("ij,ij", area_vectors, triangles[:, 0])) / 3
    # The area vectors of a closed surface sum to zero. An open or double-sided one has no volume to compare.
    if np.linalg.norm(area_vectors.sum(axis=0)) > 0.01 * area or volume < 1e-3 * shape.volume:
        return None
    ratio, thickness = shape.volume / volume, (shape.volume - volume) / area
    # A mesh longer than 1 is not in meters, and will be scaled to about 0.1 m.
    if (length := shape.extent.max()) > 1:
        thickness *= 0.1 / length
    return ratio if ratio > _MAX_VOLUME_RATIO and thickness > _MAX_EXCESS_THICKNESS else None
