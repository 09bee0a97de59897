"""Opening a back end."""

import numpy as np
import pytest

from pushgrasp.core.cell import PAPER
from pushgrasp.core.errors import InputError
from pushgrasp.sim.simulator import open_simulator


def test_mujoco_writes_no_log_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    simulator = open_simulator("mujoco", PAPER)
    simulator.step(np.full(6, np.nan))
    assert simulator.data.warning.number.any()
    assert not list(tmp_path.iterdir())


def test_unknown_or_incomplete_backend_is_refused():
    with pytest.raises(InputError, match="mujoco"):
        open_simulator("bullet", PAPER)
    with pytest.raises(InputError, match=r"has no .*set_poses"):
        open_simulator("builtins:repr", PAPER)
