from importlib import metadata

import loopback
import pytest

from pushgrasp.cli.main import main
from pushgrasp.sim.contract import CHECKS
from pushgrasp.sim.pybullet.simulator import BulletSimulator


@pytest.mark.slow
def test_complete_installation_passes(capsys):
    assert main(["doctor"]) == 0
    assert capsys.readouterr().out.count("ok   mujoco: ") == len(CHECKS) + 1


def test_missing_library_is_reported(monkeypatch, capsys):
    monkeypatch.setattr(
        metadata, "requires", lambda _: ["numpy>=1", "absent-library>=2", "other; extra == 'x'"]
    )
    assert main(["doctor"]) == 2
    assert "not installed: absent-library;" in capsys.readouterr().err


@pytest.mark.slow
def test_faulty_backend_fails_matching_contract_check(monkeypatch, capsys):
    monkeypatch.setattr(BulletSimulator, "contact_force", lambda _: 0.0)
    assert main(["doctor", "--backend", "pybullet"]) == 2
    assert "FAIL pybullet: check guard stops descent" in capsys.readouterr().out


def test_unreachable_coppeliasim_is_reported(capsys):
    with loopback.reserve_closed_address() as address:
        assert main(["doctor", "--backend", "coppeliasim", "--coppeliasim", address]) == 2
    assert f"no CoppeliaSim answers at {address}" in capsys.readouterr().err


def test_invalid_cell_file_and_unknown_backend_are_reported(tmp_path, capsys):
    (tmp_path / "cell.toml").write_text("version = 1\n")
    assert main(["doctor", "--cell", str(tmp_path / "cell.toml")]) == 2
    assert "cell.toml: gripper: is missing" in capsys.readouterr().err
    assert main(["doctor", "--backend", "gazebo"]) == 2
    assert "unknown back end 'gazebo'" in capsys.readouterr().err
