"""One contract for every back end. Set PUSHGRASP_COPPELIASIM=HOST:PORT to try your own CoppeliaSim too."""

import contextlib
import os

import pytest
import standin

from pushgrasp.core.cell import Cell
from pushgrasp.core.gripper import Gripper
from pushgrasp.sim.contract import CHECKS, ContractError, check_grasp_holds_by_friction
from pushgrasp.sim.mujoco.simulator import MujocoSimulator
from pushgrasp.sim.simulator import open_simulator

USER_ADDRESS = os.environ.get("PUSHGRASP_COPPELIASIM")


@pytest.fixture(scope="module", params=["pybullet", "mujoco", "standin", *(["user"] if USER_ADDRESS else [])])
def simulator(request):
    with contextlib.ExitStack() as stack:
        if request.param in ("pybullet", "mujoco"):
            simulator = open_simulator(request.param, Cell())
        else:
            address = (
                USER_ADDRESS if request.param == "user" else stack.enter_context(standin.run_server())[0]
            )
            simulator = open_simulator("coppeliasim", Cell(), address=address)
        yield stack.enter_context(contextlib.closing(simulator))


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.__name__)
def test_backend_passes_contract_check(simulator, check):
    check(simulator)


def test_gripper_with_insufficient_force_fails_the_contract():
    with (
        contextlib.closing(MujocoSimulator(Cell(gripper=Gripper(force=0.1)))) as simulator,
        pytest.raises(ContractError, match="lifted"),
    ):
        check_grasp_holds_by_friction(simulator)
