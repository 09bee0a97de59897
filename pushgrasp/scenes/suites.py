"""The benchmark suites, and the random streams that keep test scenes apart from training scenes."""

import contextlib
import functools
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from pathlib import Path

import numpy as np

from pushgrasp.core.cell import PAPER, Cell
from pushgrasp.core.errors import InputError, create_choice_error
from pushgrasp.scenes.arrangements import buried, heap, lone, require_bin, standing, tote, tote_alone
from pushgrasp.scenes.everyday import generate_objects
from pushgrasp.scenes.files import read_scene
from pushgrasp.scenes.generators import packed, pile
from pushgrasp.scenes.placement import (
    SceneTooLargeError,
    find_free_area,
    fit_to_cell,
    move_outliers_inward,
    randomize_placement,
)
from pushgrasp.scenes.scene import Body, Scene

BLOCK_SUITES = ("loose", "tight", "occluded", "packed", "pile")
TOTE_SUITES = ("tote", "tote-alone")
EVERYDAY_SUITES = ("lone", "heap", "standing", "buried", *TOTE_SUITES)
SUITES = BLOCK_SUITES + EVERYDAY_SUITES
CASE_DIRECTORY = Path(__file__).parent / "cases"
FILE_ACTION_LIMIT = 10
MAX_DRAW_COUNT = 50
"""The number of scenes that are sampled for one round before it is reported as impossible."""
HELD_OUT_OBJECT_COUNT = 50

SceneGenerator = Callable[[np.random.Generator], Scene]
"""A scene generator with all other arguments bound."""

_CLUTTER_SUITES: dict[str, tuple[Callable[..., Scene], int]] = {
    "heap": (heap, 10),
    "standing": (standing, 10),
    "buried": (buried, 15),
    "tote": (tote, 20),
    "tote-alone": (tote_alone, 10),
}
"""The generator and the action limit of each suite with several everyday objects."""


class SeedStream(IntEnum):
    """Independent random streams, so that no seed can give training a test scene."""

    TEST = 1
    TRAINING = 2
    VALIDATION = 3

    def create_rng(self, *keys: int) -> np.random.Generator:
        """Return this stream's generator for the non-negative integers `keys`."""
        if min(keys, default=0) < 0:
            raise InputError(f"a seed cannot be negative, got {min(keys)}")
        return np.random.default_rng(np.random.SeedSequence(list(keys), spawn_key=(self.value,)))


@dataclass(frozen=True)
class Limits:
    """The maximum number of actions in an episode."""

    actions: int
    exploring: int = 0
    """The number of additional actions that are allowed while the target is hidden."""

    def __post_init__(self) -> None:
        if self.actions < 1:
            raise InputError(f"the action limit must be at least 1, got {self.actions}")

    @property
    def total(self) -> int:
        """The sum of both limits."""
        return self.actions + self.exploring


@dataclass(frozen=True, eq=False)
class Case:
    """A fixed scene that is rotated and translated for each round, or a generator of new scenes."""

    suite: str
    name: str
    source: Scene | SceneGenerator | tuple[SceneGenerator, ...]
    """A tuple of generators is indexed by the seed, modulo its length."""
    limits: Limits
    cell: Cell = PAPER
    clearing: bool = False
    """Whether the task is to remove every object, so that the scenes have no target."""
    seed_name: str = ""
    """Seeds the rounds in place of `name`, so that two cases can share their scenes."""

    def draw(self, seed: int, stream: SeedStream = SeedStream.TEST) -> tuple[Scene, np.random.Generator]:
        """Return the scene of the round with this `seed`, and the generator for the rest of its episode."""
        rng = stream.create_rng(seed, zlib.crc32((self.seed_name or self.name).encode()))
        return self._sample_scene(seed, stream, rng), rng

    def without_target(self) -> Case:
        """Return the case for clearing the table, with a limit of three actions per object plus ten."""
        scene = self._sample_scene(0, SeedStream.TRAINING, np.random.default_rng(0))
        if scene.target == "isolated":
            raise InputError(f"suite {self.suite} keeps only its target, so the task cannot be clear")
        return replace(self, clearing=True, limits=Limits(3 * len(scene.bodies) + FILE_ACTION_LIMIT))

    def _sample_scene(self, seed: int, stream: SeedStream, rng: np.random.Generator) -> Scene:
        source = self.source[seed % len(self.source)] if isinstance(self.source, tuple) else self.source
        scene = (
            sample_fitting_scene(source, rng)
            if callable(source)
            else randomize_placement(source, rng, self.cell)
        )
        target = None if self.clearing else scene.target
        redraw = functools.partial(self._sample_scene, seed, stream)
        return replace(scene, target=target, redraw=redraw, is_cacheable=stream != SeedStream.TRAINING)


def sample_fitting_scene(generate_scene: SceneGenerator, rng: np.random.Generator) -> Scene:
    """Return a scene from `generate_scene`, which is called again while it raises `SceneTooLargeError`."""
    for _ in range(MAX_DRAW_COUNT - 1):
        with contextlib.suppress(SceneTooLargeError):
            return generate_scene(rng)
    return generate_scene(rng)


@functools.cache
def get_held_out_objects() -> tuple[Body, ...]:
    """Return the generated objects of the everyday suites, which come from the test stream."""
    return generate_objects(SeedStream.TEST.create_rng(zlib.crc32(b"objects")), HELD_OUT_OBJECT_COUNT)


def get_default_cell_name(suites: Sequence[str]) -> str | None:
    """Return the built-in cell that `suites` use if the user names none, or None if any cell will do."""
    return "tote" if any(suite in TOTE_SUITES for suite in suites) else None


def build_suite_cases(suite: str, cell: Cell = PAPER, objects: Sequence[Body] | None = None) -> list[Case]:
    """Return the cases of `suite` in `cell`. Everyday suites sample from `objects`, or the held-out ones."""
    if suite not in SUITES:
        raise create_choice_error("suite", suite, SUITES)
    if suite in EVERYDAY_SUITES:
        return [_build_everyday_case(suite, cell, objects or get_held_out_objects())]
    if suite == "packed":
        return [Case(suite, suite, functools.partial(packed, cell=cell), Limits(5), cell)]
    if suite == "pile":
        return [Case(suite, suite, functools.partial(pile, cell=cell), Limits(10), cell)]
    shift, cases = find_free_area(cell).centre - PAPER.workspace.centre, []
    for path in sorted(CASE_DIRECTORY.glob(f"{suite}-*.txt")):
        scene = read_scene(path)
        scene = scene.rotate_and_translate(0, np.zeros(2), shift) if shift.any() else scene
        # The blocks of a loose scene are far apart, so it stays loose when they are moved into a bin.
        scene = fit_to_cell(move_outliers_inward(scene, cell) if suite == "loose" else scene, cell)
        limits = Limits(1 if suite == "loose" else 5, (len(scene.bodies) - 2) * (suite == "occluded"))
        cases.append(Case(suite, scene.name, scene, limits, cell))
    return cases


def _build_everyday_case(suite: str, cell: Cell, objects: Sequence[Body]) -> Case:
    if suite == "lone":
        generators = tuple(functools.partial(lone, objects=[body], cell=cell) for body in objects)
        return Case(suite, suite, generators, Limits(3), cell)
    if suite in TOTE_SUITES:
        require_bin(cell)
    generator, action_limit = _CLUTTER_SUITES[suite]
    source = functools.partial(generator, objects=objects, cell=cell)
    return Case(suite, suite, source, Limits(action_limit), cell, seed_name=suite.removesuffix("-alone"))


def build_file_cases(
    paths: Sequence[Path], target: int | None = None, clear: bool = False, cell: Cell = PAPER
) -> list[Case]:
    """Return one case of the suite `scenes` for each file.

    `target` is the index of an object line, for files that name no target. `clear` allows files without one.
    """
    cases = []
    for path in paths:
        scene = read_scene(path, target, cell)
        if scene.target is None and not clear:
            raise InputError(f"{path} names no target: give --target LINE (from 0), or --task clear")
        name = str(path) if sum(other.stem == path.stem for other in paths) > 1 else scene.name
        cases.append(Case("scenes", name, fit_to_cell(scene, cell), Limits(FILE_ACTION_LIMIT), cell))
    return cases
