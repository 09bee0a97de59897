"""The distribution of generated training scenes, and of the cells in which they are set."""

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np

from pushgrasp.core.camera import Camera
from pushgrasp.core.cell import PAPER, Cell, Fixture, MountedCamera, create_bin_walls
from pushgrasp.core.errors import InputError
from pushgrasp.core.gripper import find_gripper
from pushgrasp.core.pose import MAX_TILT
from pushgrasp.scenes import arrangements
from pushgrasp.scenes.everyday import generate_objects
from pushgrasp.scenes.floor import find_floor
from pushgrasp.scenes.generators import (
    ShapeDistribution,
    covered,
    generate_dense_scene,
    generate_roofed_scene,
    generate_stacked_scene,
    packed,
    pile,
)
from pushgrasp.scenes.placement import SceneTooLargeError
from pushgrasp.scenes.scene import Body, Scene
from pushgrasp.scenes.suites import Case, Limits, SeedStream, sample_fitting_scene

BLOCK_KINDS = ("packed", "loose", "covered", "pile", "stacked", "occluded_blocks", "dense")
TOTE_KINDS = ("tote", "cornered")
POURED_KINDS = ("heap", "buried", "tote")
OBJECT_POOL_SIZE = 200
_TOTE_OBJECTS_PER_SQUARE_METER = (200, 460)


@dataclass(frozen=True)
class SceneMix:
    """The relative frequency of each kind of scene. Those not in `BLOCK_KINDS` have household objects."""

    packed: float = 0.19
    """Blocks that enclose the target."""
    loose: float = 0.02
    """A target block with up to three neighbors."""
    covered: float = 0.11
    """Packed blocks, with flat ones over the target."""
    pile: float = 0.04
    """Dropped blocks."""
    stacked: float = 0.07
    """A block with another one dropped onto it, or into its cavity."""
    lone: float = 0.13
    """One household object."""
    heap: float = 0.24
    """Household objects that are poured into a heap."""
    standing: float = 0.09
    """Household objects that stand close together."""
    buried: float = 0.06
    """A heap whose target is covered."""
    loaded_target: float = 0.05
    """A target with one or two objects dropped onto it, or into it."""
    occluded_blocks: float = 0.0
    """Blocks that flat ones cover entirely."""
    tote: float = 0.0
    """A small bin that is filled with objects."""
    cornered: float = 0.0
    """One to three objects at a wall or in a corner of such a bin."""
    dense: float = 0.0
    """Blocks that enclose the target with few gaps, and tend to slide as one body."""

    def __post_init__(self) -> None:
        weights = asdict(self).values()
        if not (min(weights) >= 0 and 0 < sum(weights) < np.inf):
            raise InputError(f"the weights in scenes must be 0 or more, and not all 0, got {asdict(self)}")

    def sample_kind(self, rng: np.random.Generator) -> str:
        """Return the name of a random field, with a probability proportional to its value."""
        kinds, weights = zip(*asdict(self).items(), strict=True)
        return str(rng.choice(kinds, p=np.divide(weights, sum(weights))))


def _create_mix(**weights: float) -> SceneMix:
    return SceneMix(**dict.fromkeys(asdict(SceneMix()), 0.0) | weights)


BLOCKS_ONLY = _create_mix(packed=0.50, loose=0.12, covered=0.20, pile=0.18)
PAPER_MIX = _create_mix(packed=0.15, covered=0.1, occluded_blocks=0.2, dense=0.55)
"""Mostly scenes that only a well-aimed push solves, as 2,500 actions hold few pushes to learn from."""
HOUSEHOLD_OBJECTS_ONLY = _create_mix(lone=0.15, heap=0.35, standing=0.15, buried=0.1, loaded_target=0.25)
TOTE_MIX = _create_mix(
    packed=0.24,
    covered=0.12,
    pile=0.02,
    stacked=0.04,
    lone=0.1,
    heap=0.08,
    standing=0.07,
    buried=0.02,
    loaded_target=0.06,
    tote=0.06,
    cornered=0.19,
)
"""Every kind that the default agent faces. A full tote is rare, as each one yields hundreds of actions."""
SEARCH_MIX = _create_mix(
    packed=0.1,
    loose=0.04,
    covered=0.2,
    pile=0.05,
    stacked=0.03,
    standing=0.02,
    buried=0.2,
    loaded_target=0.08,
    occluded_blocks=0.28,
)
"""Scenes without a hidden object teach the search which stacks to skip."""


@dataclass(frozen=True)
class RandomizationConfig:
    """Fractions of the episodes. An episode outside the run's cell has a random gripper, cameras and bin."""

    run_cell_block_fraction: float = 0.55
    """The fraction of the block scenes that use the run's cell."""
    run_cell_object_fraction: float = 0.05
    """The fraction of the scenes of household objects that use the run's cell."""
    grippers: tuple[str, ...] = ("rg2-110",) * 7 + ("rg2", "2f85", "panda", "panda")
    """The grippers that are sampled uniformly. A repeated name is more likely."""
    bin_fraction: float = 0.4
    """The fraction of the random cells that have a bin."""
    discard_fraction: float = 0.85
    """The fraction of the random cells that have a discard position."""
    tilt_fraction: float = 0.0
    """The fraction of the random cells with a bin in which the gripper may tilt."""
    one_camera_fraction: float = 0.45
    """The fraction of the random cells that have one camera instead of two."""
    orthographic_fraction: float = 0.35
    """The fraction that is observed as an exact heightmap, for speed, if a camera is overhead."""
    sensor_noise_fraction: float = 0.3
    """The fraction that is observed through the sensor model."""
    uniform_color_fraction: float = 0.2
    """The fraction in which all objects but the target have one color."""

    def __post_init__(self) -> None:
        for name, fraction in asdict(self).items():
            if name != "grippers" and not 0 <= fraction <= 1:
                raise InputError(f"randomisation.{name} must be in [0, 1], got {fraction}")
        for name in self.grippers:
            find_gripper(name)

    def sample_cell(self, rng: np.random.Generator, run_cell: Cell, kind: str) -> Cell:
        """Return `run_cell` or a random variation of it, for a scene of `kind`."""
        is_tote = kind in TOTE_KINDS
        run_cell_fraction = (
            self.run_cell_block_fraction if kind in BLOCK_KINDS else self.run_cell_object_fraction
        )
        if rng.random() < run_cell_fraction and not (is_tote and find_floor(run_cell).bin is None):
            return run_cell
        center, size = run_cell.workspace.centre, run_cell.workspace.high - run_cell.workspace.low
        fixtures: tuple[Fixture, ...] = ()
        if is_tote:
            half_size = np.minimum(rng.uniform(0.1, 0.16, 2), 0.49 * size)
            fixtures = create_bin_walls(
                center - half_size, center + half_size, rng.uniform(0.1, 0.18), rng.uniform(0.005, 0.015)
            )
        elif rng.random() < self.bin_fraction:
            half_size, height = rng.uniform(0.3, 0.49, 2) * size, rng.triangular(0.03, 0.13, 0.16)
            fixtures = create_bin_walls(
                center - half_size, center + half_size, height, rng.uniform(0.005, 0.015)
            )
        # An oblique camera alone does not see the bottom of a tote.
        elevations = [rng.uniform(30, 65)] + [rng.uniform(55, 90)] * (
            rng.random() >= self.one_camera_fraction
        )
        elevations[-1] = rng.uniform(75, 90) if is_tote else elevations[-1]
        return replace(
            run_cell,
            gripper=find_gripper(str(rng.choice(self.grippers))) if self.grippers else run_cell.gripper,
            mounts=tuple(_sample_camera(rng, run_cell, elevation) for elevation in elevations),
            fixtures=fixtures,
            discard=tuple(center + np.array([0, -0.45]))
            if is_tote or rng.random() < self.discard_fraction
            else None,
            max_tilt=MAX_TILT if fixtures and rng.random() < self.tilt_fraction else run_cell.max_tilt,
        )


def _sample_camera(rng: np.random.Generator, cell: Cell, elevation: float) -> MountedCamera:
    """Return a camera that covers most of the workspace from `elevation` degrees above the table."""
    workspace, distance, azimuth = cell.workspace, rng.uniform(0.6, 1.3), rng.uniform(0, 2 * np.pi)
    horizontal, center = np.array([np.cos(azimuth), np.sin(azimuth), 0]), np.append(workspace.centre, 0.02)
    angle = np.radians(elevation)
    position = center + distance * (np.cos(angle) * horizontal + (0, 0, np.sin(angle)))
    focal_length = rng.uniform(300, 500) * distance / (workspace.high - workspace.low).max()
    return MountedCamera.from_camera(Camera.looking_at(position, center, -horizontal, focal_length))


def generate_training_scene(
    rng: np.random.Generator,
    shapes: ShapeDistribution,
    cell: Cell = PAPER,
    kind: str = "",
    objects: Sequence[Body] = (),
) -> Scene:
    """Return a scene of `kind`, by default a random one of blocks. The other kinds sample from `objects`."""
    kind = kind or BLOCKS_ONLY.sample_kind(rng)
    if kind in BLOCK_KINDS:
        return sample_fitting_scene(lambda rng: _generate_block_scene(rng, shapes, cell, kind), rng)
    generate = _generate_tote_scene if kind in TOTE_KINDS else _generate_object_scene
    return sample_fitting_scene(lambda rng: generate(rng, objects, cell, kind), rng)


@functools.lru_cache(maxsize=1)
def generate_object_pool(seed: int, pool_index: int) -> tuple[Body, ...]:
    """Return generated household objects from the training stream, which no test uses."""
    return generate_objects(SeedStream.TRAINING.create_rng(seed, pool_index, 0, 0, 0, 1), OBJECT_POOL_SIZE)


def generate_flat_scene(
    rng: np.random.Generator, shapes: ShapeDistribution, cell: Cell = PAPER, neighbor_count: int | None = None
) -> Scene:
    """Return blocks that are packed around the target, all on the table."""
    # Some scenes are near the edge, so that the policy learns that pushing the target out fails.
    spread = 0.15 if rng.random() < 0.25 else 0.08
    return packed(rng, shapes, neighbor_count, spread, nested=rng.random() < 0.2, cell=cell)


def create_validation_case(index: int, cell: Cell, mix: SceneMix, objects: Sequence[Body]) -> Case:
    """Return a dense packing of blocks or a full heap, alternating with `index` if `mix` contains both."""
    block_weight = sum(getattr(mix, kind) for kind in BLOCK_KINDS)
    is_heap = not block_weight or (index % 2 and sum(asdict(mix).values()) > block_weight + 1e-9)

    def generate_scene(rng: np.random.Generator) -> Scene:
        if is_heap:
            return arrangements.heap(rng, objects, cell)
        with contextlib.suppress(SceneTooLargeError):
            return packed(rng, neighbours=12, nested=True, cell=cell)
        return packed(rng, neighbours=4, cell=cell)

    return Case("validation", "validation", generate_scene, Limits(5), cell)


def _generate_block_scene(
    rng: np.random.Generator, shapes: ShapeDistribution, cell: Cell, kind: str
) -> Scene:
    if generate := {
        "covered": covered,
        "dense": generate_dense_scene,
        "stacked": generate_stacked_scene,
        "occluded_blocks": generate_roofed_scene,
    }.get(kind):
        return generate(rng, shapes, cell)
    if kind == "pile":
        # A small section of a large pile is equally deep, and much cheaper to simulate.
        count = int(rng.integers(7, 15))
        return pile(rng, shapes, count, half_side=0.016 * np.sqrt(count), cell=cell)
    return generate_flat_scene(rng, shapes, cell, int(rng.integers(0, 4)) if kind == "loose" else None)


def _generate_object_scene(rng: np.random.Generator, objects: Sequence[Body], cell: Cell, kind: str) -> Scene:
    area = find_floor(cell).free_area
    spread = 0.4 if rng.random() < (0.5 if cell.fixtures else 0.15) else 0.12
    center = area.centre + spread * rng.uniform(-1, 1, 2) * (area.high - area.low)
    if kind == "lone":
        return arrangements.lone(rng, objects, cell, center, resting=0.5)
    if kind == "standing":
        return arrangements.standing(rng, objects, cell, int(rng.integers(4, 9)), 0.014, center, tallest=0.8)
    if kind == "loaded_target":
        return arrangements.generate_drop_scene(
            rng, objects, cell, int(rng.integers(2, 4)), 0.02, center, resting=1.0
        )
    count = int(rng.integers(6, 16))
    generate = arrangements.buried if kind == "buried" else arrangements.heap
    return generate(rng, objects, cell, count, 0.057 * np.sqrt(count), center, resting=0.5)


def _generate_tote_scene(rng: np.random.Generator, objects: Sequence[Body], cell: Cell, kind: str) -> Scene:
    interior = arrangements.require_bin(cell)
    size = interior.high - interior.low
    if kind == "tote":
        count = int(np.clip(rng.uniform(*_TOTE_OBJECTS_PER_SQUARE_METER) * size.prod(), 2, 40))
        return arrangements.tote(rng, objects, cell, count, resting=0.3)
    # One coordinate is at a wall, and the other anywhere, which is in a corner for a third of the scenes.
    offset = rng.permutation([rng.choice([-1, 1]), np.clip(rng.uniform(-1.5, 1.5), -1, 1)])
    count = int(rng.choice([1, 1, 2, 3]))
    return arrangements.generate_drop_scene(
        rng, objects, cell, count, 0.02, interior.centre + offset * size / 2, resting=0.7
    )
