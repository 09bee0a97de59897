"""Scene objects as PyBullet rigid bodies."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial import ConvexHull, HalfspaceIntersection

from pushgrasp.scenes.scene import Body
from pushgrasp.scenes.shapes import Shape, compute_hull_triangles
from pushgrasp.sim.simulator import ROLLING_FRICTION

HULL_PADDING = 0.001
"""The collision margin that PyBullet adds around a convex hull, in meters."""
MIN_MASS = 0.03
"""The minimum mass in kilograms: the solver cannot transmit the grip or guard force through less."""
_Z_ONTO_X = (0.0, np.sqrt(0.5), 0.0, np.sqrt(0.5))


def create_body(client: Any, body: Body, temporary_directory: Path, visible: bool) -> int:
    """Create a body with the shape's axes and its origin at the center of mass, and return its ID."""
    shape, scale = body.shape, np.array(body.scale)
    extent = shape.extent * scale
    if shape.primitive == "box":
        collision = client.createCollisionShape(client.GEOM_BOX, halfExtents=extent / 2)
    elif shape.primitive == "cylinder" and scale[1] == scale[2]:
        collision = client.createCollisionShape(
            client.GEOM_CYLINDER, radius=extent[1] / 2, height=extent[0], collisionFrameOrientation=_Z_ONTO_X
        )
    elif shape.primitive == "sphere" and scale[0] == scale[1] == scale[2]:
        collision = client.createCollisionShape(client.GEOM_SPHERE, radius=extent.max() / 2)
    else:
        # PyBullet accepts several hulls for one body only from a file.
        path = temporary_directory / "parts.obj"
        path.write_text(_format_shrunken_obj(shape, float(f"{scale.mean():.1e}")))
        collision = client.createCollisionShape(client.GEOM_MESH, fileName=str(path), meshScale=scale)
    visual = -1
    if visible:
        corners = ((shape.triangles - shape.centroid) * scale).reshape(-1, 3)
        normals = np.cross(corners[1::3] - corners[::3], corners[2::3] - corners[::3])
        normals = (normals / np.linalg.norm(normals, axis=1, keepdims=True)).repeat(3, axis=0)
        visual = client.createVisualShape(
            client.GEOM_MESH,
            vertices=corners.tolist(),
            normals=normals.tolist(),
            indices=list(range(len(corners))),
            rgbaColor=[*np.divide(body.color or (200, 200, 200), 255), 1],
        )
    identifier = client.createMultiBody(
        max(body.mass_kg, MIN_MASS), collision, visual, useMaximalCoordinates=True
    )
    client.changeDynamics(
        identifier,
        -1,
        lateralFriction=body.friction,
        rollingFriction=ROLLING_FRICTION * shape.can_roll,
        activationState=client.ACTIVATION_STATE_ENABLE_SLEEPING,
    )
    return identifier


@functools.lru_cache(maxsize=1024)
def _format_shrunken_obj(shape: Shape, scale: float) -> str:
    """Return OBJ text with one object per part, about the center of mass, shrunk by `HULL_PADDING`.

    Otherwise, blocks that touch face to face would overlap and be pushed apart.
    """
    lines, vertex_count = [], 0
    for index, part in enumerate(shape.parts):
        planes, center = ConvexHull(part).equations, part.mean(axis=0)
        inradius = -(planes[:, :3] @ center + planes[:, 3]).max()
        planes[:, 3] += min(HULL_PADDING / scale, inradius / 2)
        vertices = (
            HalfspaceIntersection(np.unique(planes.round(9), axis=0), center).intersections - shape.centroid
        )
        corners, faces = np.unique(
            compute_hull_triangles(vertices).reshape(-1, 3).round(9), axis=0, return_inverse=True
        )
        lines.append(f"o part{index}")
        lines += [f"v {x} {y} {z}" for x, y, z in corners]
        lines += [f"f {a} {b} {c}" for a, b, c in faces.reshape(-1, 3) + vertex_count + 1]
        vertex_count += len(corners)
    return "\n".join(lines) + "\n"
