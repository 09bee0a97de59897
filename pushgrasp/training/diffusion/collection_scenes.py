"""The generated training scenes on which `collect` records episodes."""

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pushgrasp.core.cell import Cell
from pushgrasp.envs.settling import settle_pile
from pushgrasp.scenes.arrangements import require_bin
from pushgrasp.scenes.generators import ShapeDistribution, packed
from pushgrasp.scenes.objects import load_objects
from pushgrasp.scenes.scene import Body, Scene
from pushgrasp.scenes.suites import Case, Limits, SeedStream, build_suite_cases, sample_fitting_scene
from pushgrasp.sim.robot import Robot
from pushgrasp.training.curriculum import (
    HOUSEHOLD_OBJECTS_ONLY,
    generate_object_pool,
    generate_training_scene,
)
from pushgrasp.training.diffusion.collection_config import CollectionConfig

EPISODE_LIMITS, TOTE_LIMITS = Limits(5), Limits(12)
VARIED_BLOCKS_FRACTION = 0.5
SEEDS_PER_PILE = 10
"""The number of consecutive seeds that share one poured tote, as pouring costs many actions."""
CORNERED_SEED_OFFSETS = (0, 3, 6, 9)
"""The seeds among those that have one to three objects at a wall instead."""


class CollectionScenes:
    """Maps each seed of a collection to its case. Raises `InputError` if `config` does not suit `cell`."""

    def __init__(self, config: CollectionConfig, cell: Cell) -> None:
        self._config, self._cell, self._name = config, cell, f"collect {config.seed}"
        self._objects: Sequence[Body] = ()
        self._pile_index, self._pile_scenes = -1, list[Scene]()
        if config.scenes == "tote":
            require_bin(cell)
        if config.objects is not None:
            self._objects = load_objects(config.objects, config.object_unit)

    def create_case(self, seed: int, robot: Robot) -> Case:
        """Return the case of `seed`, which no earlier call affects. `robot` pours a tote if necessary."""
        config, cell = self._config, self._cell
        if config.scenes == "tote":
            generate_scene = functools.partial(self._generate_tote_scene, seed, robot)
            return Case("collect", self._name, generate_scene, TOTE_LIMITS, cell)
        if config.objects is not None:
            suites = (
                ("heap",) if config.scenes == "packed" else ("heap", "standing", "heap", "lone", "buried")
            )
            (case,) = build_suite_cases(suites[seed % len(suites)], cell, self._objects)
            return replace(case, name=self._name)
        return Case("collect", self._name, self._generate_table_scene, EPISODE_LIMITS, cell)

    def _generate_table_scene(self, rng: np.random.Generator) -> Scene:
        if self._config.scenes == "everyday":
            return self._generate_object_scene(rng, HOUSEHOLD_OBJECTS_ONLY.sample_kind(rng))
        shapes = ShapeDistribution(varied=bool(rng.random() < VARIED_BLOCKS_FRACTION))
        if self._config.scenes == "mixed":
            return generate_training_scene(rng, shapes, self._cell)
        return sample_fitting_scene(lambda rng: packed(rng, shapes, spread=0.1, cell=self._cell), rng)

    def _generate_tote_scene(self, seed: int, robot: Robot, rng: np.random.Generator) -> Scene:
        pile_index, offset = divmod(seed, SEEDS_PER_PILE)
        if offset in CORNERED_SEED_OFFSETS:
            return self._generate_object_scene(rng, "cornered")
        if pile_index != self._pile_index:
            pile_rng = SeedStream.TRAINING.create_rng(self._config.seed, pile_index, 0, 0, 0, 2)
            pile = settle_pile(robot, self._generate_object_scene(pile_rng, "tote"), self._cell)
            self._pile_scenes = [pile.select_target(index) for index in pile_rng.permutation(pile.targets)]
            self._pile_index = pile_index
        if not self._pile_scenes:
            return self._generate_object_scene(rng, "tote")
        return self._pile_scenes[offset % len(self._pile_scenes)]

    def _generate_object_scene(self, rng: np.random.Generator, kind: str) -> Scene:
        objects = self._objects or generate_object_pool(self._config.seed, 0)
        return generate_training_scene(rng, ShapeDistribution(), self._cell, kind, objects)
