"""The options of `reproduce`. This module imports quickly, as `--help` is built from it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from pushgrasp.core.defaults import mark_default

MethodKey = Literal["rand", "grasping-only", "vpg", "git", "no-dqac", "plain-backbone", "full"]
RESUME_OVERRIDES = ("methods", "seeds", "workers", "device")
"""The options that may change when a reproduction is resumed."""


@dataclass(frozen=True, kw_only=True)
class ReproductionSettings:
    """The options of `reproduce`. On resuming, those that are not passed keep their stored values."""

    methods: tuple[MethodKey, ...] = mark_default(get_args(MethodKey))
    """The methods to train and test. no-dqac and plain-backbone are the ablations of full."""
    seeds: tuple[int, ...] = mark_default((0, 1, 2))
    """The training seeds. Each one is tested on its own rounds."""
    steps: int = mark_default(2500)
    """The number of simulated actions of each training run."""
    rounds: int = mark_default(10)
    """The number of test rounds for each scene and seed."""
    size: Literal["reduced", "published"] = mark_default("reduced")
    """The width of the networks. The published one needs a GPU."""
    scenes: Path | None = None
    """A directory with the test files of Grasping the Invisible, coordination-*.txt and exploration-*.txt,
    which replace the built-in tight and occluded scenes."""
    workers: int | None = None
    """The number of runs at a time, each on one core. The default is one per core."""
    device: Literal["auto", "cpu", "cuda"] = mark_default("auto")
    """The device that runs the networks."""
