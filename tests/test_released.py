"""The examples in the manuals of released versions still run, and the files that they wrote still open."""

import functools
import json
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import tyro
from PIL import Image

import pushgrasp
from pushgrasp.cli.main import main, parse_command
from pushgrasp.perception import selection
from pushgrasp.storage.results import write_result
from pushgrasp.storage.weights import read_description
from pushgrasp.training.diffusion.demonstrations import read_demonstrations

ROOT = Path(__file__).parents[1]
RELEASED = Path(__file__).parent / "released"
RELEASE_COMMITS = {"0.1.0": "db6b9c0", "0.2.0": "a248d9a"}
CODE_BLOCKS = [
    (version, *block)
    for version in RELEASE_COMMITS
    for block in re.findall(
        r"## (\S+)\n\n```(\w+)\n(.*?)```", (RELEASED / f"manual-{version}.md").read_text("utf-8"), re.S
    )
]
USER_FILES = {heading: code for _, heading, _, code in CODE_BLOCKS if "." in heading}
SNIPPETS = {
    code: f"{version}-{heading}"
    for version, heading, language, code in CODE_BLOCKS
    if language == "python" and heading not in USER_FILES
}
COMMANDS = sorted(
    {line for *_, language, code in CODE_BLOCKS if language == "sh" for line in code.splitlines()}
)
SMALL_CONFIG = (
    "version = 1\n[schedule]\nbatch = 4\nround_actions = 2\nrehearsed = 0\nvalidation_episodes = 1\n"
)
BUDGET_REDUCTIONS = {
    "range(100)": "range(1)",
    'Evaluation(suite=("tight",))': 'Evaluation(suite=("tight",), rounds=1, workers=1)',
    "Settings(minutes=5)": 'Settings(minutes=5, steps=2, workers=1, config=Path("small.toml"))',
}


def run_command(command):
    assert main(shlex.split(command)) == 0, command


def read_results(directory):
    return json.loads(Path(directory, "results.json").read_text())


@pytest.fixture(scope="module")
def frame():
    """A red 40 mm cube seen from above, at the pixel that the manuals click."""
    camera = pushgrasp.Camera.looking_at(
        np.array([0.5, 0, 0.6]), np.array([0.5, 0, 0]), (0, 1, 0), focal=600.0
    )
    color, depth = np.full((480, 640, 3), 90, np.uint8), np.full((480, 640), 0.6, np.float32)
    color[294:336, 284:326], depth[294:336, 284:326] = (220, 30, 30), 0.56
    return pushgrasp.Frame(camera, color, depth)


@pytest.fixture
def user_directory(frame, tmp_path, monkeypatch):
    """A working directory with the files that the manuals refer to."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    shutil.unpack_archive(RELEASED / "files-0.2.0.zip")
    for name, text in (USER_FILES | {"small.toml": SMALL_CONFIG}).items():
        Path(name).write_text(text, "utf-8")
    Image.fromarray(frame.color).save("color.png")
    Image.fromarray(np.rint(1000 * frame.depth).astype(np.uint16)).save("depth.png")
    np.savetxt("intrinsics.txt", frame.camera.intrinsics)
    np.savetxt("pose.txt", frame.camera.world_from_camera)
    yield tmp_path
    for name in ("mine", "my_agent", "my_backend", "examples", "examples.fcn_grasper"):
        sys.modules.pop(name, None)


@pytest.mark.slow
@pytest.mark.parametrize("code", SNIPPETS, ids=SNIPPETS.values())
def test_snippet_runs(code, frame, user_directory, monkeypatch):
    # A click needs a downloaded model, which the perception tests cover.
    monkeypatch.setattr(selection, "select", lambda frame, **_: frame.depth < 0.58)
    for original, reduced in BUDGET_REDUCTIONS.items():
        code = code.replace(original, reduced)
    namespace = {"__name__": "manual", "pushgrasp": pushgrasp, "frame": frame, "Path": Path}
    exec(code, namespace)
    if "pushgrasp.train(" in code:
        pushgrasp.load_policy("runs/a")
    if "def pick(" in code:
        callbacks = {"take_frame": lambda: frame, "execute": lambda action: action.primitive == "grasp"}
        if "find_mask" in code:
            callbacks["find_mask"] = lambda frame: frame.depth < 0.58
        assert namespace["pick"](**callbacks, limit=1)


@pytest.mark.parametrize("command", COMMANDS)
def test_command_parses(command, tmp_path, monkeypatch):
    program, name, *options = shlex.split(command)
    if program == "pushgrasp":
        assert parse_command(name, options)[1] is not None
        return

    def parse_and_exit(target, cli=tyro.cli, **keywords):
        stub = target if isinstance(target, type) else functools.wraps(target)(lambda *_, **__: None)
        cli(stub, **keywords)
        raise SystemExit("parsed")

    source = (ROOT / name).read_text("utf-8")
    assert "tyro.cli(" in source or "run_script(" in source, "the program would run in full"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tyro, "cli", parse_and_exit)
    monkeypatch.setattr(sys, "argv", [name, *options])
    monkeypatch.syspath_prepend((ROOT / name).parent)
    with pytest.raises(SystemExit, match="parsed"):
        runpy.run_path(str(ROOT / name), run_name="__main__")


@pytest.mark.slow
def test_readme_commands_run(user_directory):
    run_command("train --out runs/a --init shipped --config small.toml --steps 2 --workers 1")
    run_command("train --out runs/b --config runs/a/settings.json")
    run_command("evaluate --checkpoint runs/a --cell bin --suite heap --rounds 1 --workers 1 --out runs/bin")
    assert len(read_results("runs/bin")["episodes"]) == 1
    run_command("inspect --checkpoint runs/a --case tight-2 --max-actions 1 --out runs/a/maps")
    assert Path("runs/a/maps/index.html").is_file()


@pytest.mark.slow
def test_user_agents_evaluate_and_compare(user_directory):
    example = runpy.run_path("examples/fcn_grasper.py")
    example["train"](grasps=2)
    agents = {
        "mine": "mine:GraspTheMiddle",
        "backend": "my_agent:GraspTheMiddle --backend my_backend:CoarseDepth",
        "fcn": "examples.fcn_grasper:Grasper",
    }
    for name, agent in agents.items():
        options = "--scenes my-scene.txt --rounds 1 --max-actions 1 --masks truth --workers 1"
        run_command(f"evaluate {options} --agent {agent} --out runs/{name}")
        (episode,) = read_results(f"runs/{name}")["episodes"]
        assert [action["primitive"] for action in episode["actions"]] == ["grasp"]
    pushgrasp.compare(["runs/mine", "runs/fcn"], out=None, names=None)


@pytest.mark.slow
def test_sb3_example_runs(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["sb3_chooser.py", "--steps", "0", "--rounds", "1"])
    runpy.run_path(str(ROOT / "examples" / "sb3_chooser.py"), run_name="__main__")
    assert "PPO" in capsys.readouterr().out


@pytest.fixture(params=["0.1.0-small", "0.1.0-full", "0.2.0-small", "0.2.0-full"])
def stored_files(request, tmp_path):
    """A copy of the files that a released version wrote."""
    version, size = request.param.split("-")
    if size == "small":
        shutil.unpack_archive(RELEASED / f"files-{version}.zip", tmp_path)
        return tmp_path
    source = ROOT.parent / "shared" / "released" / RELEASE_COMMITS[version]
    if not source.is_dir():
        pytest.skip("the full-size released files are not in ../shared/released")
    return shutil.copytree(source, tmp_path / "copy", copy_function=shutil.copyfile)


def test_stored_weights_scene_and_dataset_open(stored_files, frame):
    observation = pushgrasp.observe(frame, frame.depth < 0.58).view
    weights, dataset = stored_files / "weights", stored_files / "dataset"
    checkpoints = [stored_files / "run", *weights.glob("d*.safetensors")]
    assert len(checkpoints) >= 3
    search = next(weights.glob("search.safetensors"), "belief")
    for checkpoint in checkpoints:
        policy = pushgrasp.load_policy(checkpoint, search=search)
        policy.reset()
        assert observation.workspace.contains(np.array(policy.act(observation).position[:2]))
    assert pushgrasp.load_segmenter(weights / "segnet.safetensors")(frame, "red")[315, 305]
    scene = pushgrasp.read_scene(stored_files / "scene.txt")
    assert len(scene.bodies) >= 5
    assert scene.target is not None
    episode_count = json.loads((dataset / "settings.json").read_text())["settings"]["episodes"]
    assert len(list(read_demonstrations(dataset))) == episode_count
    run_command(f"collect --out {dataset} --resume --episodes {episode_count}")


@pytest.mark.slow
def test_stored_run_resumes(stored_files):
    run = stored_files / "run"
    before = read_description(run / "state.safetensors")["trainer"]
    settings = json.loads((run / "settings.json").read_text())
    settings["settings"]["resolved"]["schedule"] |= {"validation_episodes": 1, "round_actions": 2}
    (run / "settings.json").write_text(json.dumps(settings))
    assert pushgrasp.train(run, pushgrasp.Settings(steps=before["steps"] + 2, workers=1), resume=True)
    after = read_description(run / "state.safetensors")["trainer"]
    assert after["steps"] > before["steps"]
    assert after["updates"] > before["updates"]
    pushgrasp.load_policy(run)


@pytest.mark.parametrize("stored_files", ["0.2.0-small", "0.2.0-full"], indirect=True)
def test_stored_configs_start_training(stored_files, monkeypatch):
    class TrainingStarted(Exception):
        pass

    def raise_training_started(*_, **__):
        raise TrainingStarted

    monkeypatch.setattr("pushgrasp.training.train.run_training", raise_training_started)
    configs = list(stored_files.rglob("configs/*.toml"))
    assert len(configs) == 6
    for config in (*configs, stored_files / "run" / "settings.json"):
        with pytest.raises(TrainingStarted):
            main(["train", "--config", str(config), "--out", str(stored_files / "new-run")])


@pytest.mark.parametrize("stored_files", ["0.2.0-small", "0.2.0-full"], indirect=True)
def test_stored_cell_and_results_open(stored_files):
    assert pushgrasp.load_cell(stored_files / "cell.toml").fixtures
    results = stored_files / "results"
    run_command(f"compare {results / 'dqac'} {results / 'scripted'} --out {stored_files / 'comparison'}")
    assert (stored_files / "comparison" / "index.html").is_file()


def test_stored_evaluation_compares_and_is_archived_when_its_directory_is_reused(tmp_path):
    shutil.unpack_archive(RELEASED / "files-0.1.0.zip", tmp_path)
    directory = tmp_path / "evaluation"
    before = {path.name: path.read_bytes() for path in directory.iterdir()}
    assert "results.json" in before
    duplicate = shutil.copytree(directory, tmp_path / "duplicate")
    run_command(f"compare {directory} {duplicate} --out {tmp_path / 'comparison'}")
    write_result(directory, {"index.html": "new"})
    assert {path.name: path.read_bytes() for path in (directory / "earlier-1").iterdir()} == before
