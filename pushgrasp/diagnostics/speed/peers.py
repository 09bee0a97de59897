"""Execution of another project's code from a checkout, and an adapter for the simulator of arc-l/more."""

import contextlib
import io
import math
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pushgrasp.core.action import Action
from pushgrasp.core.errors import BackendError, InputError
from pushgrasp.core.observation import Observation
from pushgrasp.core.workspace import Workspace

MORE_WORKSPACE = Workspace(x=(0.276, 0.724), y=(-0.224, 0.224), resolution=0.002)
_GRASP_OFFSET = 0.04
"""The distance, in meters, that a grasp of arc-l/more descends below the surface height that it receives."""


@contextlib.contextmanager
def enter_checkout(checkout: Path, needs_numpy: bool = True) -> Iterator[None]:
    """Make `checkout` importable and the working directory, and suppress its output and bytecode files."""
    from pushgrasp.sim.pybullet.simulator import pybullet, suppress_output

    # Without NumPy support, the checkout's rendering is much slower, which would bias the comparison.
    if needs_numpy and not pybullet.isNumpyEnabled():
        raise BackendError(
            "the checkout needs a PyBullet built with NumPy: pip install setuptools && "
            "pip install --force-reinstall --no-cache-dir --no-build-isolation pybullet"
        )
    directory, original_flag = str(checkout.resolve()), sys.dont_write_bytecode
    sys.path.insert(0, directory)
    sys.dont_write_bytecode = True
    try:
        with contextlib.chdir(directory), contextlib.redirect_stdout(io.StringIO()), suppress_output(1):
            yield
    finally:
        sys.path.remove(directory)
        sys.dont_write_bytecode = original_flag


def list_hard_cases(checkout: Path) -> list[Path]:
    """Return the paths of VFT's hard cases in a `checkout` of arc-l/more."""
    cases = sorted((checkout.resolve() / "test-cases" / "hard").glob("*.txt"))
    if not cases or not (checkout / "environment_sim.py").is_file():
        raise InputError(
            f"{checkout} is not a checkout of arc-l/more: it lacks environment_sim.py or test-cases/hard"
        )
    return cases


class MoreSimulator:
    """Adapts the simulator of arc-l/more to `Action` and `Observation`. Use it inside `enter_checkout`."""

    def __init__(self) -> None:
        import environment_sim
        import utils

        self.env, self._get_heightmaps = environment_sim.Environment(gui=False), utils.get_true_heightmap

    def load(self, case: Path) -> None:
        """Load the scene file `case`. Its first object is the target."""
        self.env.reset()
        self.env.add_object_push_from_file(str(case))

    def observe(self) -> Observation:
        color, height, objects = (np.swapaxes(image, 0, 1) for image in self._get_heightmaps(self.env))
        return Observation(MORE_WORKSPACE, height, color, objects == self.env.target_obj_id)

    def execute(self, action: Action) -> None:
        x, y, z = action.position
        if action.end is None:
            self.env.grasp([x, y, z + _GRASP_OFFSET], math.pi / 2 - action.yaw)
        else:
            self.env.push([x, y, z], list(action.end))
        self.env.wait_static()
