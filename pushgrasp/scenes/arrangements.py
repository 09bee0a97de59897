"""Scenes of everyday objects: one alone, a heap, a full tote, and a group that stands close together.

Each generator samples from `objects` and keeps the scene inside `cell`. `place` is the world (x, y) of the
scene's center, by default that of the cell's free area. A position at or beyond a wall puts the scene
against that wall.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

from pushgrasp.core.cell import PAPER, Cell, create_bin_walls
from pushgrasp.core.errors import InputError
from pushgrasp.core.workspace import Workspace
from pushgrasp.scenes.contacts import PileSurface
from pushgrasp.scenes.floor import find_floor
from pushgrasp.scenes.packing import compute_contact_distance, compute_stable_orientations
from pushgrasp.scenes.placement import (
    CLEARANCE,
    MAX_SHIFT,
    SceneTooLargeError,
    find_free_area,
    move_into_free_area,
)
from pushgrasp.scenes.scene import MAX_OBJECTS, Body, Pour, Scene
from pushgrasp.scenes.shapes import compute_arc_points

FRAME_SIDE = 0.22
"""The inner side of the temporary frame into which a heap is poured, in meters."""
_FRAME_HEIGHT, _FRAME_THICKNESS = 0.5, 0.03
_ORIENTATION_ATTEMPTS = 100
_R2_STEP = 1.324717957 ** -np.array([1.0, 2.0])
"""The increment of the R2 low-discrepancy sequence, whose points cover the unit square evenly."""


def lone(
    rng: np.random.Generator,
    objects: Sequence[Body],
    cell: Cell = PAPER,
    place: ArrayLike | None = None,
    resting: float = 0.0,
) -> Scene:
    """Return one object in a random orientation, or with probability `resting` in a stable one."""
    return replace(generate_drop_scene(rng, objects, cell, 1, 2 * MAX_SHIFT, place, resting), name="lone")


def generate_drop_scene(
    rng: np.random.Generator,
    objects: Sequence[Body],
    cell: Cell,
    count: int,
    side: float,
    place: ArrayLike | None = None,
    resting: float = 0.0,
) -> Scene:
    """Return `count` objects that fall together, with no frame. The first, which is lowest, is the target.

    Their centers lie over a square of `side` meters. A fraction `resting` has a stable orientation.
    """
    floor = find_floor(cell)
    area, surface, bodies = floor.free_area, PileSurface(floor), []
    center = area.centre if place is None else np.clip(place, area.low, area.high)
    size, container = area.high - area.low, floor.bin or cell.workspace
    for body in _sample_objects(rng, objects, count):
        oriented = _sample_orientation(rng, body, size, rng.random() < resting)
        # An object that is larger than only the free area is released above the obstacles around it.
        if (_compute_required_size(oriented) > container.high - container.low).any():
            raise SceneTooLargeError(f"object {body.name} is too large for cell {cell.name}")
        xy = center + rng.uniform(-side / 2, side / 2, 2)
        bodies.append(surface.add_body(_move_between(oriented, xy, area.low, area.high)))
    return Scene("drop", tuple(bodies), 0, fixtures=cell.fixtures)


def heap(
    rng: np.random.Generator,
    objects: Sequence[Body],
    cell: Cell = PAPER,
    count: int = 15,
    side: float = FRAME_SIDE,
    place: ArrayLike | None = None,
    resting: float = 0.0,
) -> Scene:
    """Return `count` objects to be poured into a temporary square frame of `side` meters.

    The target will be a visible object that touches another. Orientations are random, but a fraction
    `resting` is stable. The frame shrinks to fit a bin, and grows for an object that cannot enter it.
    """
    if not 0 < side < np.inf:
        raise InputError(f"side must be a positive length in meters, got {side}")
    floor = find_floor(cell)
    area, container = floor.free_area, floor.bin or cell.workspace
    max_size = container.high - container.low
    size = np.minimum(side, max_size)
    bodies = _sample_oriented_objects(rng, objects, count, size, resting)
    size = np.max([size, *map(_compute_required_size, bodies)], axis=0)
    max_offset = np.maximum(area.high - area.low - size, 0) / 2
    offset = 0 if place is None else np.clip(place - area.centre, -max_offset, max_offset)
    low, high = area.centre + offset - size / 2, area.centre + offset + size / 2
    frame = create_bin_walls(low, high, floor.height + _FRAME_HEIGHT, _FRAME_THICKNESS)
    column = _stack_evenly(rng, bodies, low, high, cell)
    return Scene("heap", column, "touching", fixtures=cell.fixtures, pour=Pour(floor, frame))


def buried(
    rng: np.random.Generator,
    objects: Sequence[Body],
    cell: Cell = PAPER,
    count: int = 15,
    side: float = FRAME_SIDE,
    place: ArrayLike | None = None,
    resting: float = 0.0,
) -> Scene:
    """Return a `heap` whose target will be under 10 % visible from above. Not every heap has one."""
    return replace(heap(rng, objects, cell, count, side, place, resting), name="buried", target="buried")


def tote(
    rng: np.random.Generator, objects: Sequence[Body], cell: Cell, count: int = 30, resting: float = 0.0
) -> Scene:
    """Return `count` objects to be poured evenly into the bin of `cell`. The target will be a visible one.

    Orientations are random, but a fraction `resting` is stable.
    """
    interior = require_bin(cell)
    bodies = _sample_oriented_objects(rng, objects, count, interior.high - interior.low, resting)
    column = _stack_evenly(rng, bodies, interior.low, interior.high, cell)
    return Scene("tote", column, "visible", fixtures=cell.fixtures, pour=Pour(find_floor(cell)))


def tote_alone(
    rng: np.random.Generator, objects: Sequence[Body], cell: Cell, count: int = 30, resting: float = 0.0
) -> Scene:
    """Return a `tote` from which every object but the target is deleted once it has settled."""
    return replace(tote(rng, objects, cell, count, resting), name="tote-alone", target="isolated")


def require_bin(cell: Cell) -> Workspace:
    """Return the interior of the bin of `cell`, or raise `InputError` if it has none."""
    interior = find_floor(cell).bin
    if interior is None:
        raise InputError(
            f"a tote scene needs a cell with a bin, and cell {cell.name} has none: use the cell tote or bin, "
            "or a cell file whose fixtures enclose part of the workspace"
        )
    return interior


def standing(
    rng: np.random.Generator,
    objects: Sequence[Body],
    cell: Cell = PAPER,
    count: int = 8,
    gap: float = 0.01,
    place: ArrayLike | None = None,
    tallest: float = 1.0,
) -> Scene:
    """Return objects at rest, each at most `gap` meters from a neighbor. The most central is the target.

    A fraction `tallest` has its tallest stable orientation, and the others have any stable one.
    """
    area = find_free_area(cell)
    bodies: list[Body] = []
    outlines: list[np.ndarray] = []
    for body in _sample_objects(rng, objects, count):
        body = _sample_stable_orientation(rng, body, rng.random() < tallest)
        vertices = body.vertices
        outline = vertices[ConvexHull(vertices[:, :2]).vertices, :2]
        offset = -outline.mean(axis=0)
        if outlines:
            offset += _find_adjacent_position(rng, outline + offset, outlines, gap, area.high - area.low)
        bodies.append(body.translate(np.append(offset, -vertices[:, 2].min())))
        outlines.append(outline + offset)
    scene = Scene("standing", tuple(bodies))
    centroid = scene.poses[:, :2].mean(axis=0)
    scene = replace(scene, target=int(np.linalg.norm(scene.poses[:, :2] - centroid, axis=1).argmin()))
    center = area.centre + rng.uniform(-MAX_SHIFT, MAX_SHIFT, 2) if place is None else np.asarray(place)
    return move_into_free_area(scene.rotate_and_translate(0, centroid, center - centroid), cell)


def _sample_objects(rng: np.random.Generator, objects: Sequence[Body], count: int) -> list[Body]:
    """Return `count` of `objects` in random order. One is repeated only after all have been used."""
    if not 1 <= count <= MAX_OBJECTS:
        raise InputError(f"count must be in [1, {MAX_OBJECTS}], got {count}")
    if not len(objects):
        raise InputError("objects must contain at least one object")
    return [objects[int(index)] for index in np.resize(rng.permutation(len(objects)), count)]


def _sample_oriented_objects(
    rng: np.random.Generator, objects: Sequence[Body], count: int, size: np.ndarray, resting: float
) -> list[Body]:
    bodies = _sample_objects(rng, objects, count)
    return [_sample_orientation(rng, body, size, rng.random() < resting) for body in bodies]


def _sample_stable_orientation(rng: np.random.Generator, body: Body, tallest: bool) -> Body:
    orientations = compute_stable_orientations(body.shape)
    orientation = orientations[-1 if tallest else rng.integers(len(orientations))]
    return _set_orientation(body, Rotation.from_rotvec([0, 0, rng.uniform(0, 2 * np.pi)]) * orientation)


def _set_orientation(body: Body, rotation: Rotation) -> Body:
    return replace(body, pose=np.concatenate([np.zeros(3), rotation.as_quat()]))


def _sample_orientation(rng: np.random.Generator, body: Body, size: np.ndarray, stable: bool) -> Body:
    """Return `body` at the origin, oriented to pass an opening of (x, y) `size`, or to exceed it least."""
    best_body, best_excess = body, np.inf
    for _ in range(_ORIENTATION_ATTEMPTS):
        if stable:
            candidate = _sample_stable_orientation(rng, body, tallest=False)
        else:
            candidate = _set_orientation(body, Rotation.random(rng=rng))
        excess = (_compute_required_size(candidate) - size).max()
        if excess < 0:
            return candidate
        if excess < best_excess:
            best_body, best_excess = candidate, excess
    return best_body


def _compute_required_size(body: Body) -> np.ndarray:
    """Return the (x, y) size of the smallest opening that `body` passes with `CLEARANCE` on each side."""
    return np.ptp(body.vertices[:, :2], axis=0) + 2 * CLEARANCE


def _move_between(body: Body, xy: np.ndarray, low: np.ndarray, high: np.ndarray) -> Body:
    """Move `body` from the origin to the point nearest `xy` at which it lies between `low` and `high`."""
    outline = body.vertices[:, :2]
    min_xy, max_xy = low - outline.min(axis=0) + CLEARANCE, high - outline.max(axis=0) - CLEARANCE
    xy = np.where(min_xy <= max_xy, np.clip(xy, min_xy, max_xy), (min_xy + max_xy) / 2)
    return body.translate(np.append(xy, 0))


def _stack_evenly(
    rng: np.random.Generator, bodies: list[Body], low: np.ndarray, high: np.ndarray, cell: Cell
) -> tuple[Body, ...]:
    """Spread `bodies` evenly between the corners `low` and `high`, each just above those before it."""
    surface = PileSurface(find_floor(cell))
    fractions = (rng.random(2) + np.outer(np.arange(len(bodies)), rng.choice([-1, 1], 2) * _R2_STEP)) % 1
    return tuple(
        surface.add_body(_move_between(body, xy, low, high))
        for body, xy in zip(bodies, low + fractions * (high - low), strict=True)
    )


def _find_adjacent_position(
    rng: np.random.Generator,
    outline: np.ndarray,
    placed_outlines: list[np.ndarray],
    max_gap: float,
    area_size: np.ndarray,
) -> np.ndarray:
    """Return the (x, y) nearest the origin at which `outline` stops when slid in from 12 directions."""
    gap, placed_points = rng.uniform(min(0.001, max_gap), max_gap), np.concatenate(placed_outlines)
    directions = compute_arc_points(1.0, np.arange(0, 360, 30) + rng.uniform(0, 30))
    positions = [
        (compute_contact_distance([outline], placed_outlines, direction) + gap) * direction
        for direction in directions
    ]

    def compute_cost(position: np.ndarray) -> tuple[float, float]:
        excess = np.ptp(np.vstack([placed_points, outline + position]), axis=0) - area_size + 2 * CLEARANCE
        return excess.clip(0).sum(), np.hypot(*position)

    return min(positions, key=compute_cost)
