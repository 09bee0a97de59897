"""Random scenes of blocks. Each depends only on its `rng`, and on no stored layout."""

import functools
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

from pushgrasp.core.cell import PAPER, Cell
from pushgrasp.core.errors import InputError
from pushgrasp.scenes.floor import find_floor
from pushgrasp.scenes.packing import PlacedBody, RestingPose, compute_resting_poses
from pushgrasp.scenes.placement import CLEARANCE, find_free_area, fit_to_cell
from pushgrasp.scenes.scene import DENSITY, MAX_OBJECTS, Body, Scene
from pushgrasp.scenes.shapes import BLOCKS, Shape, compute_arc_points, extrude_outline

_SIDE_DIRECTIONS = np.array([(1.0, 0.0), (0.0, 1.0), (-1.0, 0.0), (0.0, -1.0)])
_MIN_THICKNESS = 0.012
_DENSE_SAMPLE_COUNT = 8
_MESH_SIZE_RANGE = (0.05, 0.09)
"""The range to which the longest side of a mesh is scaled, in meters."""


@dataclass(frozen=True)
class ShapeDistribution:
    """The distribution of the shapes and bodies in generated scenes."""

    meshes: tuple[Shape, ...] = ()
    """Shapes that make up half of the objects. The others are blocks."""
    varied: bool = False
    """Whether sizes, masses and friction are randomized, and some shapes are irregular."""

    def sample_shape(self, rng: np.random.Generator) -> Shape:
        """Return a block, a mesh or an irregular shape."""
        shapes = self.meshes if self.meshes and rng.random() < 0.5 else tuple(BLOCKS.values())
        if self.varied and rng.random() < 0.08:
            shapes = _generate_irregular_shapes()
        return shapes[rng.integers(len(shapes))]

    def sample_scale(self, rng: np.random.Generator) -> float:
        """Return the scale factor that is common to a scene's objects."""
        return rng.uniform(0.8, 1.1) if self.varied else 1.0

    def sample_body(self, shape: Shape, scene_scale: float, rng: np.random.Generator) -> Body:
        """Return a body of `shape` at the origin."""
        if shape.name not in BLOCKS:
            scene_scale *= rng.uniform(*_MESH_SIZE_RANGE) / shape.extent.max()
        scale = np.full(3, scene_scale)
        body = Body(shape, np.array([0, 0, 0, 0, 0, 0, 1.0]), tuple(scale))
        if not self.varied:
            return body
        if (sample := rng.random()) < 0.3:
            scale *= rng.uniform(0.75, 1.2, 3) if sample > 0.1 else rng.uniform(0.3, 1.4, 3)
            if shape.primitive == "cylinder":
                scale[0] *= rng.choice([1.0, 2.0])
                scale[2] = scale[1]
            scale = np.maximum(scale, _MIN_THICKNESS / shape.extent)
        mass = DENSITY * rng.uniform(0.5, 2.5) * shape.volume * scale.prod()
        return replace(body, scale=tuple(scale), mass=mass, friction=rng.uniform(0.4, 0.9))


STANDARD_BLOCKS = ShapeDistribution()


def packed(
    rng: np.random.Generator,
    stock: ShapeDistribution = STANDARD_BLOCKS,
    neighbours: int | None = None,
    spread: float = 0.06,
    nested: bool = False,
    cell: Cell = PAPER,
) -> Scene:
    """Return a target with `neighbours` blocks in contact around it, the first four on its four sides.

    The target lies within `spread` meters of the center of the cell's free area, along each axis. `nested`
    favors curved and concave outlines, and tries more placements for each.
    """
    neighbor_count = int(rng.integers(4, 11)) if neighbours is None else neighbours
    scale = stock.sample_scale(rng)
    height = float(rng.choice([0.025, 0.05, 0.0], p=[0.15, 0.6, 0.25]))
    max_gap = rng.choice([0.0008, 0.003, 0.008], p=[0.6, 0.3, 0.1])
    boxes_only = rng.random() < 0.25 and not nested
    sample_pose = functools.partial(_sample_resting_pose, rng, stock, height, boxes_only, nested)
    # Few block types make regular patterns without gaps; many make irregular ones.
    block_types = [sample_pose() for _ in range(rng.choice([1, 2, 3, 12], p=[0.1, 0.25, 0.25, 0.4]))]
    target = sample_pose() if rng.random() < 0.6 or nested else block_types[0]
    placed = [PlacedBody.create_at_origin(target, stock.sample_body(target.shape, scale, rng), 0.0)]
    side_order = rng.permutation(4)
    for index in range(neighbor_count):
        pose = block_types[rng.integers(len(block_types))]
        body, gap = stock.sample_body(pose.shape, scale, rng), rng.uniform(0.0002, max_gap)
        yaw_noise = rng.normal(0, 0.2) if rng.random() < 0.06 else 0
        # The attempt that ends nearest the target is kept, which fills concavities and corners.
        attempts = (
            [(0, side_order[index])] * (10 if nested else rng.integers(1, 4))
            if index < 4
            else rng.integers((index + 1, 4), size=(4, 2))
        )
        candidates = [
            PlacedBody.create_at_origin(pose, body, rng.integers(4) * np.pi / 2 + yaw_noise).slide_toward(
                placed[anchor], _SIDE_DIRECTIONS[side], placed, gap, rng
            )
            for anchor, side in attempts
        ]
        placed.append(min(candidates, key=lambda candidate: np.hypot(*candidate.body.pose[:2])))
    scene = Scene("packed", tuple(item.body for item in placed), target=0, fixtures=cell.fixtures)
    position = find_free_area(cell).centre + rng.uniform(-spread, spread, 2)
    return fit_to_cell(scene.rotate_and_translate(rng.uniform(0, 2 * np.pi), np.zeros(2), position), cell)


def covered(
    rng: np.random.Generator, stock: ShapeDistribution = STANDARD_BLOCKS, cell: Cell = PAPER
) -> Scene:
    """Return a packed scene with one to three flat blocks on top of its target."""
    scene = packed(rng, stock, neighbours=int(rng.integers(2, 7)), nested=rng.random() < 0.2, cell=cell)
    bodies = list(scene.bodies)
    for _ in range(rng.choice([1, 2, 3], p=[0.45, 0.3, 0.25])):
        shape = BLOCKS[str(rng.choice(["plank", "half-cube", "cuboid", "cube"], p=[0.5, 0.3, 0.1, 0.1]))]
        quaternion = bodies[0].pose[3:] if rng.random() < 0.5 else Rotation.random(rng=rng).as_quat()
        cover = _sample_cover(rng, stock, shape, _compute_yaw(quaternion))
        position = bodies[0].pose[:2] + rng.normal(0, rng.choice([0.001, 0.01, 0.02]), 2)
        bodies.append(_raise_above(cover.translate(position).body, bodies))
    return fit_to_cell(replace(scene, name="covered", bodies=tuple(bodies)), cell)


def generate_dense_scene(
    rng: np.random.Generator, stock: ShapeDistribution = STANDARD_BLOCKS, cell: Cell = PAPER
) -> Scene:
    """Return the one of several packed scenes whose blocks fill the largest fraction of their convex hull."""

    def measure_density(scene: Scene) -> float:
        volume = sum(body.shape.volume * np.prod(body.scale) for body in scene.bodies)
        return volume / ConvexHull(np.vstack([body.vertices for body in scene.bodies])).volume

    neighbor_count, nested = int(rng.integers(4, 9)), rng.random() < 0.5
    scenes = (packed(rng, stock, neighbor_count, 0.12, nested, cell) for _ in range(_DENSE_SAMPLE_COUNT))
    return max(scenes, key=measure_density)


def generate_roofed_scene(
    rng: np.random.Generator, stock: ShapeDistribution = STANDARD_BLOCKS, cell: Cell = PAPER
) -> Scene:
    """Return a few packed blocks under layers of adjacent flat blocks, which can resemble a single box."""
    scene = packed(rng, stock, int(rng.integers(0, 5)), nested=rng.random() < 0.4, cell=cell)
    bodies, center = list(scene.bodies), scene.poses[:, :2].mean(axis=0)
    yaw = _compute_yaw(scene.poses[0, 3:])
    for count in sorted(rng.integers(1, 4, rng.integers(1, 3)), reverse=True):
        shape = BLOCKS[str(rng.choice(["plank", "half-cube"], p=[0.8, 0.2]))]
        yaw += rng.integers(2) * np.pi / 2
        cover = _sample_cover(rng, stock, shape, yaw)
        short_axis = min(
            compute_arc_points(1.0, np.degrees(yaw) + np.array([0, 90])), key=cover.measure_width
        )
        offsets = (np.arange(count) - (count - 1) / 2)[:, None] * short_axis
        positions = center + offsets * (cover.measure_width(short_axis) + 0.001)
        bodies += [_raise_above(cover.translate(position).body, bodies) for position in positions]
    return fit_to_cell(replace(scene, name="roofed", bodies=tuple(bodies)), cell)


def generate_stacked_scene(
    rng: np.random.Generator, stock: ShapeDistribution = STANDARD_BLOCKS, cell: Cell = PAPER
) -> Scene:
    """Return a lone target with a small block just above it, which falls onto it or into its concavity."""
    scale, area, yaw = stock.sample_scale(rng), find_free_area(cell), rng.uniform(0, 2 * np.pi)
    concave_shapes = [shape for shape in BLOCKS.values() if len(shape.parts) > 1]
    small_shapes = [shape for shape in BLOCKS.values() if shape.extent.max() < 0.06]
    position = area.centre + 0.15 * rng.uniform(-1, 1, 2) * (area.high - area.low)
    bottom_z, bodies = 0.0, []
    for shapes in (concave_shapes if rng.random() < 0.5 else list(BLOCKS.values()), small_shapes):
        shape = shapes[rng.integers(len(shapes))]
        low_poses = [pose for pose in compute_resting_poses(shape) if pose.extent[2] < 0.06]
        yaw_offset = rng.integers(4) * np.pi / 2 + rng.normal(0, rng.choice([0.03, 0.5]))
        pose = low_poses[rng.integers(len(low_poses))]
        body = PlacedBody.create_at_origin(pose, stock.sample_body(shape, scale, rng), yaw + yaw_offset).body
        bodies.append(body.translate(np.append(position + rng.normal(0, 0.005, 2), bottom_z)))
        bottom_z = bodies[-1].vertices[:, 2].max() + CLEARANCE
    return fit_to_cell(Scene("stacked", tuple(bodies), 0, fixtures=cell.fixtures), cell)


def pile(
    rng: np.random.Generator,
    stock: ShapeDistribution = STANDARD_BLOCKS,
    count: int = 30,
    half_side: float = 0.124,
    cell: Cell = PAPER,
) -> Scene:
    """Return `count` objects that fall together over a square at the center of the cell's free area."""
    if not 1 <= count <= MAX_OBJECTS:
        raise InputError(f"count must be in [1, {MAX_OBJECTS}], got {count}")
    scale, floor = stock.sample_scale(rng), find_floor(cell)
    area = floor.free_area
    bodies: list[Body] = []
    spheres = np.empty((0, 4))
    for _ in range(count):
        body = stock.sample_body(stock.sample_shape(rng), scale, rng)
        radius = np.linalg.norm(body.shape.vertices * body.scale, axis=1).max()
        max_offset = np.clip((area.high - area.low) / 2 - radius - CLEARANCE, 0, half_side)
        xy = area.centre + rng.uniform(-max_offset, max_offset)
        overlap = (spheres[:, 3] + radius) ** 2 - ((spheres[:, :2] - xy) ** 2).sum(axis=1)
        z = (spheres[overlap > 0, 2] + np.sqrt(overlap[overlap > 0])).max(initial=floor.height + radius)
        spheres = np.vstack([spheres, (*xy, z, radius)])
        bodies.append(replace(body, pose=np.array([*xy, z, *Rotation.random(rng=rng).as_quat()])))
    return Scene("pile", tuple(bodies), target="visible", fixtures=cell.fixtures)


@functools.cache
def _generate_irregular_shapes() -> tuple[Shape, ...]:
    """Return 32 fixed convex prisms with uneven sides, a third of them beveled."""
    rng, shapes = np.random.default_rng(0), []
    for index in range(32):
        side_count = 4 + index % 4
        outline = compute_arc_points(
            1.0, (np.arange(side_count) + rng.uniform(-0.25, 0.25, side_count)) * 360 / side_count
        )
        vertices = extrude_outline(outline, 2, 2.0)
        if index % 3 == 0:
            vertices = np.vstack([vertices * (0.6, 0.6, 1), extrude_outline(outline, 2, 0.7)])
        vertices = vertices * (1, rng.uniform(0.35, 0.8), rng.uniform(0.3, 0.7))
        center = (vertices.max(axis=0) + vertices.min(axis=0)) / 2
        shapes.append(Shape("irregular", (vertices - center,), can_roll=True))
    return tuple(shapes)


def _sample_resting_pose(
    rng: np.random.Generator,
    stock: ShapeDistribution,
    height: float,
    boxes_only: bool,
    avoid_rectangles: bool,
) -> RestingPose:
    """Return a shape and its orientation. Unless `height` is 0, a block is that many meters high."""
    while True:  # Several blocks match every `height`, so few iterations are needed.
        shape = stock.sample_shape(rng)
        poses = list(compute_resting_poses(shape))
        if height and shape.name in BLOCKS:
            poses = [pose for pose in poses if abs(pose.extent[2] - height) < 0.006]
        if poses and (shape.primitive == "box" or not boxes_only):
            # Upright poses are rare. Those with a concavity or slope facing the neighbors are frequent.
            weights = np.array(
                [0.2 if pose.extent[2] > 0.06 else 1 if pose.is_rectangular else 3 for pose in poses]
            )
            pose = poses[rng.choice(len(poses), p=weights / weights.sum())]
            if not (avoid_rectangles and pose.is_rectangular and rng.random() < 0.85):
                return pose


def _sample_cover(rng: np.random.Generator, stock: ShapeDistribution, shape: Shape, yaw: float) -> PlacedBody:
    """Return a body of `shape` at the origin, in its lowest resting pose."""
    pose = min(compute_resting_poses(shape), key=lambda pose: pose.extent[2])
    return PlacedBody.create_at_origin(pose, stock.sample_body(shape, 1.0, rng), yaw)


def _raise_above(cover: Body, bodies: list[Body]) -> Body:
    """Return `cover` raised from the table to just above those of `bodies` that it overlaps."""
    supports = [body for body in bodies if _footprints_overlap(body, cover)] or bodies
    return cover.translate(np.array([0, 0, max(body.vertices[:, 2].max() for body in supports) + 5e-4]))


def _compute_yaw(quaternion: np.ndarray) -> float:
    """Return the yaw of the more horizontal of a body's x and y axes."""
    axes = Rotation.from_quat(quaternion).as_matrix()[:, :2]
    x, y, _ = axes[:, np.abs(axes[2]).argmin()]
    return float(np.arctan2(y, x))


def _footprints_overlap(first: Body, second: Body) -> bool:
    """Return whether no horizontal axis, of 36 tested, separates the two bodies."""
    axes = compute_arc_points(1.0, np.arange(0, 180, 5)).T
    first_span, second_span = first.vertices[:, :2] @ axes, second.vertices[:, :2] @ axes
    overlaps = (first_span.min(axis=0) < second_span.max(axis=0)) & (
        second_span.min(axis=0) < first_span.max(axis=0)
    )
    return bool(overlaps.all())
