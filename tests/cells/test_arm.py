"""The `[arm]` table of a cell file."""

import json
import re
from dataclasses import asdict
from pathlib import Path

import mujoco
import numpy as np
import pytest
import trimesh
from arm_models import create_mjcf, write_cell
from scipy.spatial.transform import Rotation

from pushgrasp.cells.arm import fit_link_bounds
from pushgrasp.cells.loading import load_cell
from pushgrasp.core.cell import Cell
from pushgrasp.core.errors import InputError
from pushgrasp.core.kinematics import Kinematics
from pushgrasp.storage.records import parse_record


@pytest.mark.parametrize(("model", "joint_count"), [("arm.xml", 7), ("arm.urdf", 7), ("arm.urdf", 6)])
def test_forward_kinematics_and_limits_match_mujoco(tmp_path, model, joint_count):
    cell = load_cell(write_cell(tmp_path, model, joint_count))
    reference = mujoco.MjModel.from_xml_string(create_mjcf(joint_count))
    data = mujoco.MjData(reference)
    data.qpos[:joint_count] = np.random.default_rng(0).uniform(-2, 2, joint_count)
    mujoco.mj_kinematics(reference, data)
    flange = Kinematics.from_cell(cell).compute_link_frames(data.qpos[:joint_count])[-1]
    assert flange[:3, 3] == pytest.approx(data.site("tool").xpos - data.body("base").xpos, abs=1e-6)
    assert flange[:3, 2] == pytest.approx(data.site("tool").xmat[2::3], abs=1e-6)
    assert cell.arm.limits[:-1] == pytest.approx(reference.jnt_range[: joint_count - 1])
    # The hand on the flange has no bound.
    assert (
        max(bound.center[2] + bound.size[2] / 2 for bound in cell.arm.bounds if bound.link == joint_count)
        < 0.001
    )


def test_base_height_raises_the_arm(tmp_path):
    cell = load_cell(write_cell(tmp_path, cell_edit=("[arm]", "[arm]\nbase_height = 0.05")))
    assert Kinematics.from_cell(cell).compute_link_frames(np.zeros(7))[-1, 2, 3] == pytest.approx(1.31)


def test_stored_cell_is_equal_and_validated(tmp_path):
    cell = load_cell(write_cell(tmp_path))
    values = json.loads(json.dumps(asdict(cell)))
    assert {parse_record(Cell, values, Path("weights"))} == {cell}
    values["arm"]["origins"].pop()
    with pytest.raises(InputError, match="weights: arm"):
        parse_record(Cell, values, Path("weights"))


def test_bounds_enclose_the_mesh_tightly():
    mesh = trimesh.creation.capsule(0.3, 0.03)
    mesh.apply_transform(trimesh.transformations.rotation_matrix(0.3, Rotation.random(rng=0).as_rotvec()))
    points, bounds = (
        trimesh.sample.sample_surface(mesh, 2000, seed=0)[0],
        list(fit_link_bounds(3, mesh.triangles)),
    )
    is_enclosed = np.zeros(len(points), bool)
    for _, center, size, axis in bounds:
        offsets = 2 * (points - center) / size
        is_in_circle = axis is None or np.linalg.norm(np.delete(offsets, axis, 1), axis=1) <= 1
        is_enclosed |= (np.abs(offsets) <= 1).all(axis=1) & is_in_circle
    assert is_enclosed.all()
    assert sum(np.prod(bound.size) for bound in bounds) < 2.5 * mesh.volume


def test_uncovered_workspace_is_refused_with_one_that_is_accepted(tmp_path):
    workspace = "x = [0.30, 0.70]\ny = [-0.20, 0.20]"
    with pytest.raises(
        InputError, match=r"workspace: is out of the arm's reach.* reaches 0\.2\d+ to 0\.8\d+ m"
    ) as error:
        load_cell(write_cell(tmp_path, cell_edit=("0.70]", "0.90]")))
    suggestion = "\n".join(re.findall(r"[xy] = \[.*?\]", str(error.value)))
    assert load_cell(write_cell(tmp_path, cell_edit=(workspace, suggestion))).workspace.x[1] > 0.7


def test_limited_base_joint_is_refused_with_its_sector(tmp_path):
    limit = ('"pan" axis="0 0 1" range="-2.9 2.9"', '"pan" axis="0 0 1" range="-0.8 1.5"')
    with pytest.raises(InputError, match=r"discard: is out of the arm's reach.* azimuths from -4\d° to 8\d°"):
        load_cell(write_cell(tmp_path, joint_count=6, model_edit=limit))


@pytest.mark.parametrize(
    ("model", "model_edit", "cell_edit", "message"),
    [
        ("arm.xml", ("", ""), ("arm.xml", "absent.xml"), "arm.model: there is no file"),
        ("arm.xml", ("", ""), ('flange = "tool"', ""), "arm.flange: is missing"),
        (
            "arm.xml",
            ("", ""),
            ('"tool"', '"hand"'),
            "no site or link named 'hand' for the flange; it has tool,",
        ),
        (
            "arm.xml",
            ("", ""),
            ('"tool"', '"elbow_link"'),
            "6 or 7 joints before its flange 'elbow_link', got 4",
        ),
        ("arm.xml", ('name="roll"', 'name="roll" type="slide"'), ("", ""), "'roll' before the flange"),
        ("arm.xml", ('"tool"', '"tool" quat="0 1 0 0"'), ("", ""), "must point out of the arm"),
        ("arm.xml", ('"pan" axis="0 0 1"', '"pan" axis="1 0 0"'), ("", ""), "axis must be vertical"),
        ("arm.xml", ('pos="0 0 0.22"', 'pos="0 0 220"'), ("", ""), "lengths must be meters"),
        ("arm.xml", ("</worldbody>", ""), ("", ""), "not a readable MJCF or URDF file"),
        ("arm.xml", ("mujoco", "sdf"), ("", ""), "must be <mujoco> or <robot>, got <sdf>"),
        ("arm.urdf", ("base.stl", "absent.stl"), ("", ""), "absent.stl: no such mesh file"),
        ("arm.urdf", ('parent link="base"', 'parent link="absent"'), ("", ""), "MuJoCo cannot load it"),
        ("arm.urdf", ("</robot>", '<x:arg xmlns:x="urn:xacro"/></robot>'), ("", ""), "has xacro macros"),
    ],
)
def test_invalid_arm_reports_its_cause(tmp_path, model, model_edit, cell_edit, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_cell(write_cell(tmp_path, model, model_edit=model_edit, cell_edit=cell_edit))
