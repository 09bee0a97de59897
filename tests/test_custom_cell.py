"""Every command runs the `packed` suite in a cell file that differs from the paper's in all fields."""

import json
import shutil

import gymnasium
import numpy as np
import pytest
from arm_models import write_cell
from PIL import Image

import pushgrasp
from pushgrasp.cli.main import main
from pushgrasp.storage.dataset import DatasetReader
from pushgrasp.storage.results import write_result

pytestmark = pytest.mark.slow

WALLS = (
    (0.24, 0.04, 0.58, 0.05),
    (0.24, 0.41, 0.58, 0.42),
    (0.24, 0.05, 0.25, 0.41),
    (0.57, 0.05, 0.58, 0.41),
)
CELL_TOML = """version = 1
arm = "ur5e"
gripper = "rg2-110"
discard = [0.15, -0.45]

[workspace]
x = [0.23, 0.59]
y = [0.03, 0.43]

[[camera]]
eye = [0.45, 0.30, 0.80]
look_at = [0.41, 0.23, 0.0]
focal = 760

[[camera]]
eye = [0.41, 0.70, 0.60]
look_at = [0.41, 0.23, 0.0]
focal = 700
""" + "".join("[[fixture]]\nmin = [{}, {}, 0]\nmax = [{}, {}, 0.06]\n".format(*wall) for wall in WALLS)
SHORT_SCHEDULE = (
    "version = 1\n[schedule]\nbatch = 4\nround_actions = 2\nrehearsed = 0\nvalidation_episodes = 1\n"
)


@pytest.fixture
def cell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.toml").write_text(CELL_TOML)
    return pushgrasp.load_cell("mine.toml")


def run_command(command):
    assert main(command.split()) == 0


def is_in_bin(position):
    return 0.25 < position[0] < 0.57 and 0.05 < position[1] < 0.41


def test_train_evaluate_and_compare_use_the_cell(cell, tmp_path):
    (tmp_path / "short.toml").write_text(SHORT_SCHEDULE)
    run_command("train --cell mine.toml --config short.toml --init shipped --steps 1 --workers 1 --out run")
    run_command("evaluate --checkpoint run --suite packed --rounds 3 --workers 1 --out a")
    shutil.copytree("a", "b")
    run_command("compare a b --out compared")
    results = json.loads((tmp_path / "a" / "results.json").read_text())
    assert (results["cell"]["arm"], len(results["cell"]["fixtures"])) == ("ur5e", 4)
    assert results["suites"]["packed"]["success_rate"] > 0.5
    actions = [action for episode in results["episodes"] for action in episode["actions"]]
    assert actions
    assert all(is_in_bin(action["position"]) for action in actions)


@pytest.mark.parametrize(
    "command", ["demo --case packed", "inspect --suite packed", "pick --suite packed --yes"]
)
def test_page_is_written_and_the_previous_one_archived(cell, tmp_path, command):
    write_result("page", {"index.html": "earlier"})
    run_command(f"{command} --cell mine.toml --agent scripted --out page")
    assert (tmp_path / "page" / "index.html").stat().st_size > 10_000
    assert (tmp_path / "page" / "earlier-1" / "index.html").read_text() == "earlier"


def test_calibrate_writes_the_camera_pose(cell, tmp_path):
    run_command("calibrate --cell mine.toml --backend mujoco --poses 12 --yes --out calibrated")
    assert (tmp_path / "calibrated" / "pose.json").is_file()


def test_collected_heightmaps_show_the_bin(cell, tmp_path):
    run_command("collect --cell mine.toml --agent scripted --episodes 2 --workers 1 --out data")
    heights = DatasetReader(tmp_path / "data", {"height": cell.workspace.shape}).read().arrays["height"]
    assert np.median(heights[:, 7, 20:-20]) == pytest.approx(0.06, abs=0.005)


def test_environment_and_predict_act_inside_the_bin(cell, tmp_path):
    with gymnasium.make("pushgrasp/PushOrGrasp-v0", cell="mine.toml", masks="truth") as env:
        env.reset(seed=0)
        task = env.unwrapped.task
        frame, target_center = task.observation_builder.frames[0], task.last_observation.target_centre
        Image.fromarray(frame.objects == task.target).save("mask.png")
        assert is_in_bin(env.step(0)[4]["position"])
    Image.fromarray(frame.color).save("color.png")
    Image.fromarray(np.rint(1000 * np.nan_to_num(frame.depth)).astype(np.uint16)).save("depth.png")
    images = "--color color.png --depth depth.png --mask mask.png"
    run_command(f"predict --cell mine.toml --camera 1 {images} --out prediction")
    position = json.loads((tmp_path / "prediction" / "action.json").read_text())["position"]
    assert is_in_bin(position)
    assert np.linalg.norm(position[:2] - target_center) < 0.13


def test_arm_from_a_model_file_trains_and_then_runs_without_the_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_cell(tmp_path)
    (tmp_path / "short.toml").write_text(SHORT_SCHEDULE)
    run_command("train --cell cell.toml --config short.toml --init shipped --steps 1 --workers 1 --out run")
    run_command("pick --cell cell.toml --agent scripted --suite packed --yes --out picked")
    (tmp_path / "arm.xml").unlink()
    run_command("evaluate --checkpoint run --suite packed --masks truth --rounds 2 --workers 1 --out a")
    results = json.loads((tmp_path / "a" / "results.json").read_text())
    assert (results["cell"]["arm"]["name"], results["suites"]["packed"]["success_rate"]) == ("stick", 1)
