"""The options of a collection. This module imports quickly, as `--help` is built from it."""

from dataclasses import dataclass
from typing import Literal

from pushgrasp.cells.option import CellOption
from pushgrasp.core.defaults import mark_default
from pushgrasp.scenes.units import ObjectUnit
from pushgrasp.sim.simulator import DEFAULT_BACKEND

ImageKind = Literal["none", "color", "rgbd"]


@dataclass(frozen=True, kw_only=True)
class CollectionConfig:
    """The agent that demonstrates, and the scenes and the cell in which it acts."""

    agent: str | None = None
    """A built-in agent, or a custom one as module:Name. By default the checkpoint's agent, or dqac."""
    checkpoint: str | None = None
    """A run directory or a weights file, instead of the shipped weights."""
    scenes: Literal["packed", "mixed", "everyday", "tote"] = mark_default("packed")
    """mixed adds loose scenes, covered targets and piles; with --objects, lone and standing objects.
    everyday is that mix, with generated household shapes. tote fills the bin of --cell with those shapes
    or with --objects, or puts a few at its walls."""
    objects: str | None = None
    """A directory of URDF, MJCF or mesh files, to collect on heaps of these instead of blocks."""
    object_unit: ObjectUnit = mark_default("m")  # noqa: RUF009
    """The length unit of the bare meshes in --objects. URDF and MJCF files define their own scale."""
    cell: CellOption = None
    """paper, table, one-camera, bin, tote, or a TOML file. By default the checkpoint's cell, or paper."""
    gripper: str | None = None
    """rg2, rg2-110, 2f85, panda, or a JSON file of dimensions. Overrides the cell's gripper."""
    max_tilt: float | None = None
    """The largest gripper tilt from vertical, 0 to 45 degrees. Overrides the cell's max_tilt."""
    backend: str = mark_default(DEFAULT_BACKEND)
    """pybullet, mujoco, or a custom back end as module:Name."""
    images: ImageKind = mark_default("none")  # noqa: RUF009
    """Also store each camera's color image, or its color and depth images, at every step."""
    seed: int = mark_default(0)
    """Selects the episodes."""
