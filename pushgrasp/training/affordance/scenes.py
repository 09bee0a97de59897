"""The set-up of one training scene: its kind, its cell, its sensors and its objects."""

import functools
from dataclasses import replace
from pathlib import Path

import numpy as np

from pushgrasp.core.cell import Cell
from pushgrasp.envs.sensing import SensorConfig
from pushgrasp.envs.task import Task
from pushgrasp.perception.sensor import SensorModel
from pushgrasp.scenes.generators import ShapeDistribution
from pushgrasp.scenes.meshes import load_mesh
from pushgrasp.scenes.objects import load_objects
from pushgrasp.scenes.scene import Body, Scene
from pushgrasp.scenes.suites import SeedStream
from pushgrasp.scenes.units import ObjectUnit
from pushgrasp.sim.simulator import Simulator, open_simulator
from pushgrasp.training.affordance.config import TrainingConfig
from pushgrasp.training.curriculum import (
    BLOCK_KINDS,
    POURED_KINDS,
    generate_object_pool,
    generate_training_scene,
)

ACTIONS_PER_OBJECT_POOL = 3000
"""The number of actions after which the generated objects are replaced."""
_DISCARD_POSITION = (0.15, -0.45)


def check_inputs(config: TrainingConfig) -> None:
    """Raise `InputError` for bad meshes, objects or seed, once, before any worker starts."""
    load_block_shapes(config.meshes)
    load_user_objects(config.objects, config.object_unit)
    SeedStream.TRAINING.create_rng(config.seed)


def sample_task(config: TrainingConfig, rng: np.random.Generator, steps: int) -> tuple[Task, Scene]:
    """Return a random task and scene for a run that has simulated `steps` actions.

    Tasks share their simulators, so this invalidates the previous one.
    """
    randomization, kind = config.randomisation, config.scenes.sample_kind(rng)
    cell = randomization.sample_cell(rng, config.cell, kind)
    has_overhead_camera = any(camera.world_from_camera[2, 2] < -0.9 for camera in cell.cameras)
    sensing = SensorConfig(
        "exact" if has_overhead_camera and rng.random() < randomization.orthographic_fraction else "truth",
        SensorModel() if rng.random() < randomization.sensor_noise_fraction else None,
    )
    # The engine needs only the robot. The fixtures come with the scene, and the cameras with the task's cell.
    discard = cell.discard and _DISCARD_POSITION
    robot_cell = replace(
        config.cell, gripper=cell.gripper, fixtures=(), discard=discard, max_tilt=cell.max_tilt
    )
    freezes_objects = config.schedule.freeze_piles and kind in POURED_KINDS
    simulator = _get_simulator(str(rng.choice(config.backends)), robot_cell, freezes_objects)
    task = Task(
        simulator, sensing, quick=True, same_colour=rng.random() < randomization.uniform_color_fraction
    )
    task.cell = cell
    objects = load_user_objects(config.objects, config.object_unit) if rng.random() < 0.5 else ()
    if not objects and kind not in BLOCK_KINDS:
        objects = generate_object_pool(config.seed, steps // ACTIONS_PER_OBJECT_POOL)
    scene = generate_training_scene(rng, load_block_shapes(config.meshes), cell, kind, objects)
    return task, replace(scene, fixtures=cell.fixtures)


def load_block_shapes(mesh_paths: tuple[str, ...]) -> ShapeDistribution:
    """Return the randomized blocks, together with the meshes at `mesh_paths`."""
    return ShapeDistribution(tuple(load_mesh(Path(path)) for path in mesh_paths), varied=True)


@functools.lru_cache(maxsize=1)
def load_user_objects(directory: str | None, unit: ObjectUnit) -> tuple[Body, ...]:
    """Return the objects in `directory`, or none."""
    return load_objects(Path(directory), unit) if directory else ()


@functools.cache
def _get_simulator(backend: str, cell: Cell, freezes_objects: bool) -> Simulator:
    if freezes_objects and backend == "mujoco":
        from pushgrasp.sim.mujoco.freezing import FreezingSimulator

        return FreezingSimulator(cell)
    return open_simulator(backend, cell)
