"""Building the mesh that cameras see: simplified triangles, with all textures and colors in one atlas."""

import colorsys
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pushgrasp.core.errors import InputError
from pushgrasp.scenes.shapes import VisualMesh

if TYPE_CHECKING:
    from PIL.Image import Image
    from trimesh import Trimesh

MAX_VISUAL_FACES = 6000
TEXTURE_SIZE = 512
"""The side of a resized texture, in texels. An object covers about 100 pixels of a camera image."""
_SEAM_DISTANCE = 12
"""Neighboring vertices that are more texels apart than this lie in different charts of the texture."""


def build_visual_mesh(meshes: Sequence[Trimesh], center: np.ndarray, path: Path) -> VisualMesh:
    """Return `meshes` with `center`, shape (3,), as the origin. The name of `path` colors uncolored ones."""
    hue = zlib.crc32(path.name.encode(errors="replace")) / 2**32
    default_color = 255 * np.array(colorsys.hsv_to_rgb(hue, 0.5, 0.8))
    try:
        mesh_texels, images = zip(*(_build_texture(mesh, default_color) for mesh in meshes), strict=True)
    except OSError as error:
        raise InputError(f"{path}: its texture cannot be read ({error})") from error
    row_offsets = np.cumsum([0, *map(len, images[:-1])])
    texels = np.concatenate(
        [corners + np.array([0, offset]) for corners, offset in zip(mesh_texels, row_offsets, strict=True)]
    )
    vertices, faces, texels = _simplify(np.concatenate([mesh.triangles for mesh in meshes]) - center, texels)
    if not _is_closed(vertices, faces):
        faces, texels = np.vstack([faces, faces[:, ::-1]]), np.vstack([texels, texels[:, ::-1]])
    return VisualMesh(
        vertices.astype(np.float32), faces.astype(np.int32), texels.astype(np.float32), np.vstack(images)
    )


def get_texture_image(mesh: Trimesh) -> Image | None:
    """Return the color texture of `mesh`, or None if it has none."""
    material = getattr(mesh.visual, "material", None)
    image = getattr(material, "image", None) or getattr(material, "baseColorTexture", None)
    return None if image is None or _is_placeholder(image) else image


def has_own_appearance(mesh: Trimesh) -> bool:
    """Return whether the file of `mesh` gave it a texture, a material or colors."""
    from trimesh.visual.color import DEFAULT_COLOR
    from trimesh.visual.material import SimpleMaterial

    # trimesh gives its default color to an MTL material that has none, as one with a missing texture may.
    if isinstance(material := getattr(mesh.visual, "material", None), SimpleMaterial):
        is_placeholder = material.image is not None and _is_placeholder(material.image)
        has_color = not (is_placeholder or np.array_equal(material.diffuse, DEFAULT_COLOR))
        return has_color or get_texture_image(mesh) is not None
    return mesh.visual is not None and mesh.visual.defined


def _is_placeholder(image: Image) -> bool:
    """Return whether `image` is what trimesh gives a mesh with texture coordinates but no material."""
    return image.size == (2, 2) and image.getcolors() == [(4, (100, 100, 100, 255))]


def _build_texture(mesh: Trimesh, default_color: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the texel of each face corner, shape (F, 3, 2), and an RGB image `TEXTURE_SIZE` wide."""
    visual = mesh.visual
    material, uv = getattr(visual, "material", None), getattr(visual, "uv", None)
    if (image := get_texture_image(mesh)) is not None:
        pixels = np.asarray(image.convert("RGB").resize((TEXTURE_SIZE, TEXTURE_SIZE), reducing_gap=1))
        if (tint := getattr(material, "baseColorFactor", None)) is not None:
            pixels = (pixels * (tint[:3] / 255)).round().astype(np.uint8)
        if uv is not None:
            corners = np.nan_to_num(uv[mesh.faces])
            corners = (corners - np.floor(corners.mean(axis=1, keepdims=True))).clip(0, 1)
            return (corners * (1, -1) + (0, 1)) * (TEXTURE_SIZE - 1), pixels
        colors = pixels.mean(axis=(0, 1))[None]
    elif visual is not None and hasattr(visual, "face_colors") and visual.kind in ("face", "vertex"):
        colors = visual.face_colors[:, :3]
    else:
        colors = np.array([default_color if material is None else material.main_color[:3]])
    rows, columns = np.divmod(np.arange(len(mesh.faces)) % len(colors), TEXTURE_SIZE)
    pixels = np.resize(colors.astype(np.uint8), (rows.max() + 1, TEXTURE_SIZE, 3))
    return np.column_stack([columns, rows])[:, None].repeat(3, axis=1), pixels


def _simplify(triangles: np.ndarray, texels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the vertices, faces and texels of about `MAX_VISUAL_FACES` triangles, by vertex clustering.

    Only vertices with similar normals are merged, so thin walls keep both sides.
    """
    corners = triangles.reshape(-1, 3)
    lower, size = corners.min(axis=0), np.ptp(corners, axis=0).max()
    _, first_corners, vertex_indices = np.unique(
        _compute_voxel_ids(corners - lower, size / 1e5), return_index=True, return_inverse=True
    )
    vertices, faces = corners[first_corners], vertex_indices.reshape(-1, 3)
    if len(faces) <= MAX_VISUAL_FACES:
        return vertices, faces, texels
    face_normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
    vertex_normals = _sum_by_group(vertex_indices, face_normals.repeat(3, axis=0))
    normal_bins = np.hstack([vertex_normals, -vertex_normals]).argmax(axis=1)
    min_voxel_size = np.sqrt(np.linalg.norm(face_normals, axis=1).sum() / MAX_VISUAL_FACES)
    for voxel_size in min_voxel_size * 1.15 ** np.arange(8):
        _, clusters, cluster_sizes = np.unique(
            6 * _compute_voxel_ids(vertices - lower, voxel_size) + normal_bins,
            return_inverse=True,
            return_counts=True,
        )
        merged_faces = clusters[faces]
        is_kept = (merged_faces != np.roll(merged_faces, 1, axis=1)).all(axis=1)
        if is_kept.sum() <= MAX_VISUAL_FACES:
            break
    # The vertex nearest to its centroid represents a cluster, as it lies on the surface and has a texel.
    centroids = _sum_by_group(clusters, vertices) / cluster_sizes[:, None]
    distances = np.linalg.norm(vertices - centroids[clusters], axis=1)
    representatives = np.lexsort([distances, clusters])[np.cumsum(cluster_sizes) - cluster_sizes]
    original_texels = texels[is_kept]
    merged_texels = texels.reshape(-1, 2)[first_corners[representatives]][merged_faces[is_kept]]
    is_uniform = ~np.ptp(original_texels, axis=1).any(axis=1)
    crosses_seam = np.abs(merged_texels - original_texels).max(axis=2, keepdims=True) > _SEAM_DISTANCE
    texels = np.where(is_uniform[:, None, None] | crosses_seam, original_texels, merged_texels)
    return vertices[representatives], merged_faces[is_kept], texels


def _compute_voxel_ids(offsets: np.ndarray, voxel_size: float) -> np.ndarray:
    """Return the id of the voxel that contains each non-negative offset, shape (N,)."""
    indices = (offsets / voxel_size).round().astype(int)
    return np.ravel_multi_index(tuple(indices.T), indices.max(axis=0) + 1)


def _sum_by_group(group_ids: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return np.column_stack([np.bincount(group_ids, column) for column in rows.T])


def _is_closed(vertices: np.ndarray, faces: np.ndarray) -> bool:
    """Return whether `faces` enclose a solid, pinholes aside, and face outward, so no back face shows."""
    next_corners = np.roll(faces, 1, axis=1)
    is_paired = np.isin(faces * len(vertices) + next_corners, next_corners * len(vertices) + faces)
    return bool(is_paired.mean() > 0.999 and np.linalg.det(vertices[faces]).sum() > 0)
