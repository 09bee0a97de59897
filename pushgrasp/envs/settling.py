"""Settling a sampled scene, and finding the objects that are eligible as its target."""

import functools
import inspect
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pushgrasp.core.cell import Cell
from pushgrasp.core.workspace import Workspace
from pushgrasp.envs.pouring import pour_objects
from pushgrasp.scenes.contacts import PileSurface, find_touching_bodies
from pushgrasp.scenes.floor import find_floor
from pushgrasp.scenes.scene import Scene, TargetRule
from pushgrasp.sim.rendering import TriangleScene, render_overhead
from pushgrasp.sim.robot import Robot
from pushgrasp.storage.cached_arrays import Arrays, load_or_compute_arrays

MIN_VISIBLE_AREA = 2e-4
"""The area of a visible target that shows from above, in m²."""
MAX_BURIED_VISIBLE_FRACTION = 0.1
"""Less than this fraction of a buried target's outline shows from above."""
_VISUAL_MESH_MARGIN = 0.02
"""Meters by which an object's visual mesh may be wider than its collision shape."""


@dataclass(frozen=True, eq=False)
class SettledPile:
    """A scene at rest, which can be played once for each of its targets without being poured again."""

    scene: Scene
    targets: np.ndarray
    """The indices into `scene.bodies` that the scene's target rule allows. It may be empty."""

    def select_target(self, index: int) -> Scene:
        """Return the scene, for `Task.reset`, in which body `index` is the target."""
        if self.scene.target == "isolated":
            return replace(self.scene, bodies=(self.scene.bodies[index],), target=0)
        return replace(self.scene, target=int(index))


def settle_pile(robot: Robot, scene: Scene, cell: Cell) -> SettledPile:
    """Settle `scene` in `cell`, and find the targets that its rule allows, by default the visible ones."""
    rule = scene.target if isinstance(scene.target, str) else "visible"
    scene = replace(settle_scene(robot, scene), target=rule, redraw=None)
    return SettledPile(scene, find_eligible_targets(scene, cell, rule))


def settle_scene(robot: Robot, scene: Scene) -> Scene:
    """Return `scene` with its objects at rest, and without those that fell off the table.

    A `is_cacheable` scene is simulated once for each back end, and then read from the cache.
    """
    simulator = robot.simulator
    scene = replace(scene, fixtures=scene.fixtures or simulator.cell.fixtures)

    def simulate_poses() -> Arrays:
        if scene.pour:
            return {"poses": pour_objects(simulator, scene, scene.pour)}
        robot.load(scene)
        return {"poses": robot.poses}

    is_built_in = type(simulator).__module__.startswith("pushgrasp.")
    if not scene.is_cacheable or simulator.watched or not is_built_in:
        return apply_poses(scene, simulate_poses()["poses"])
    body_parameters = [
        np.concatenate(
            [
                *body.shape.vertices,
                body.shape.centroid,
                body.pose,
                body.scale,
                [body.mass_kg, body.friction],
            ]
        ).tobytes()
        for body in scene.bodies
    ]
    setup = repr((scene.fixtures, scene.pour, simulator.cell.arm, simulator.gripper, simulator.time_step))
    cache_key = [_read_physics_source(type(simulator)), setup.encode(), *body_parameters]
    return apply_poses(scene, load_or_compute_arrays("heaps-1", cache_key, simulate_poses)["poses"])


@functools.cache
def _read_physics_source(backend: type) -> bytes:
    """Return the source code on which settled poses depend, so that a change to it invalidates the cache."""
    directories = (Path(inspect.getfile(definition)).parent for definition in (Robot, backend))
    paths = [path for directory in directories for path in sorted(directory.glob("*.py"))]
    paths += [Path(inspect.getfile(definition)) for definition in (pour_objects, PileSurface)]
    return b"".join(path.read_bytes() for path in paths)


def apply_poses(scene: Scene, poses: np.ndarray) -> Scene:
    """Return `scene` with its bodies at the (N, 7) `poses`, and without those whose pose is NaN.

    A target index follows its body, and becomes None if that body is left out.
    """
    present = np.flatnonzero(np.isfinite(poses[:, 0])).tolist()
    target = scene.target
    if isinstance(target, int):
        target = present.index(target) if target in present else None
    bodies = tuple(replace(scene.bodies[index], pose=poses[index]) for index in present)
    return replace(scene, bodies=bodies, target=target, pour=None)


def find_eligible_targets(scene: Scene, cell: Cell, rule: TargetRule = "visible") -> np.ndarray:
    """Return the indices of the objects of a settled scene that lie in the target area and satisfy `rule`."""
    visible_areas = _measure_visible_areas(scene, cell.workspace)
    indices = np.flatnonzero(is_in_target_area(scene.poses[:, :2], cell))
    if rule != "buried":
        indices = indices[visible_areas[indices] >= MIN_VISIBLE_AREA]
        return indices[find_touching_bodies(scene.bodies)[indices]] if rule == "touching" else indices
    # Rendering an object alone is slow, so its bounding box first excludes those that show too much.
    box_areas = [
        np.prod(np.ptp(scene.bodies[index].vertices[:, :2], axis=0) + _VISUAL_MESH_MARGIN)
        for index in indices
    ]
    indices = indices[visible_areas[indices] < MAX_BURIED_VISIBLE_FRACTION * np.array(box_areas)]
    outline_areas = [
        _measure_visible_areas(Scene("", (scene.bodies[index],)), cell.workspace)[0] for index in indices
    ]
    return indices[visible_areas[indices] < MAX_BURIED_VISIBLE_FRACTION * np.array(outline_areas)]


def is_in_target_area(xy: np.ndarray, cell: Cell) -> np.ndarray:
    """Return whether each (..., 2) world point is in the workspace, and in the bin if `cell` has one."""
    return cell.workspace.contains(xy) & (find_floor(cell).bin or cell.workspace).contains(xy)


def _measure_visible_areas(scene: Scene, workspace: Workspace) -> np.ndarray:
    """Return the area of each object that shows from above, in m², shape (N,)."""
    _, object_ids = render_overhead(
        TriangleScene.from_scene(scene.without_overhead_fixtures()), workspace, None
    )
    return np.bincount(object_ids[object_ids >= 0], minlength=len(scene.bodies)) * workspace.resolution**2
