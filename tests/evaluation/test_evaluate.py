import json
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest
from fixed_agents import CUBE_SCENE, BlockedPushAgent, TiltedAgent, WaitingAgent

import pushgrasp
from pushgrasp.cli.main import main
from pushgrasp.evaluation.evaluate import get_round_count
from pushgrasp.scenes.suites import build_suite_cases, get_held_out_objects
from pushgrasp.storage.results import write_result


def read_results(directory):
    return json.loads((directory / "results.json").read_bytes())


@pytest.mark.slow
def test_sigterm_keeps_finished_episodes_and_earlier_result(tmp_path):
    write_result(tmp_path, {"results.json": "earlier"})
    options = "--suite lone --rounds 100000 --max-actions 1 --agent fixed_agents:WaitingAgent --masks exact"
    command = [
        sys.executable,
        "-m",
        "pushgrasp",
        "evaluate",
        "--out",
        str(tmp_path),
        "--workers=1",
        *options.split(),
    ]
    with subprocess.Popen(
        command, cwd=Path(__file__).parents[1], stderr=subprocess.PIPE, text=True
    ) as process:
        deadline = time.monotonic() + 200
        while not any(tmp_path.rglob("episode-*")) and process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.1)
        content_while_running = (tmp_path / "results.json").read_text()
        process.send_signal(signal.SIGTERM)
        stderr = process.communicate(timeout=60)[1]
    assert (process.returncode, "stopping" in stderr, "Traceback" in stderr) == (130, True, False)
    assert content_while_running == (tmp_path / "earlier-1" / "results.json").read_text() == "earlier"
    results = read_results(tmp_path)
    assert not results["complete"]
    assert results["objects"]["lone"][results["episodes"][0]["object"]]["success_rate"] == 0
    assert (tmp_path / "episodes" / "episode-000000.html").exists()


def test_sigterm_ends_command_inside_native_call():
    script = """
import hashlib, os, threading
from pushgrasp.core import interrupts
interrupts.STOP_TIMEOUT = 0.1
with interrupts.enforce_stop_timeout():
    threading.Timer(0.5, os.kill, (os.getpid(), 15)).start()
    hashlib.pbkdf2_hmac("sha512", b"", b"", 2**30)
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert (process.returncode, "stopping" in process.stderr) == (130, True)


@pytest.mark.slow
def test_results_contain_every_episode_and_failures_count_as_limit(tmp_path, capfd):
    scene = tmp_path / "wide.txt"
    scene.write_text("pushgrasp-scene 1\ncube 0.5 0 0.025 0 0 0 scale=2x2x1\n")
    options = f"--suite loose --scenes {scene} --target 0 --rounds 2 --agent scripted --masks exact"
    assert main(["evaluate", "--out", str(tmp_path), "--workers=1", "--json", *options.split()]) == 0
    results = read_results(tmp_path)
    assert json.loads(capfd.readouterr().out) == {"suites": results["suites"]}
    loose, scenes = results["suites"]["loose"], results["suites"]["scenes"]
    assert (loose["episodes"], loose["mean_actions"], loose["spec_satisfaction_rate"]) == (8, 1, None)
    assert loose["success_rate"] == loose["grasp_success_rate"] > 0.5
    assert (scenes["success_rate"], scenes["mean_actions"], scenes["grasps"]) == (0, 10, 0)
    assert scenes["failure_reasons"] == {"no feasible action": 2}
    assert "too wide" in results["episodes"][-1]["refusal"]
    assert len({(episode["scene"], episode["seed"]) for episode in results["episodes"]}) == 10


@pytest.fixture
def without_workers(monkeypatch):
    """Run jobs in the test's process, as for a class in the running script."""
    monkeypatch.setattr(
        pushgrasp.Runner, "is_backend_shared", property(lambda _: True, lambda *_: None), False
    )


@pytest.mark.usefixtures("without_workers")
def test_failure_reasons_and_obstacles_are_printed(tmp_path, capsys):
    (scene := tmp_path / "cube.txt").write_text(CUBE_SCENE)
    options = (
        f"--scenes {scene} --agent fixed_agents:{BlockedPushAgent.__name__} --max-actions 2 --max-tilt 15"
    )
    assert main(["evaluate", "--out", str(tmp_path), "--masks=exact", "--rounds=1", *options.split()]) == 0
    results, output = read_results(tmp_path), capsys.readouterr().out
    (episode,) = results["episodes"]
    assert (episode["failure_reason"], results["settings"]["max_tilt"]) == ("approach blocked", 15)
    assert "| approach blocked | 1 " in output
    assert f"Stopped actions hit, in scenes: {episode['actions'][0]['hit_names'][0]} (2)." in output


@pytest.mark.usefixtures("without_workers")
def test_results_and_report_contain_tilt(tmp_path):
    (scene := tmp_path / "cube.txt").write_text(CUBE_SCENE)
    settings = {"agent": TiltedAgent, "cell": "table", "max_tilt": 30, "max_actions": 2, "masks": "exact"}
    results = pushgrasp.evaluate(pushgrasp.Evaluation(scenes=scene, rounds=1, **settings), tmp_path)
    (episode,) = results["episodes"]
    assert (results["cell"]["max_tilt"], episode["failure_reason"]) == (30, "removals failed")
    assert results["suites"]["scenes"]["removal_success_rate"] == 0
    for action in episode["actions"]:
        assert action["approach"] == [row[2] for row in action["pose"][:3]] == list(TiltedAgent.approach)
    report = (tmp_path / "index.html").read_text(encoding="utf-8")
    assert "push at a tilt of 30°, remove at a tilt of 30°" in report


def check_exit_is_reported(agent, output_directory, capfd):
    options = f"--suite packed --rounds 3 --max-actions 1 --masks exact --workers 1 --agent {agent}"
    assert main(["evaluate", "--out", str(output_directory), *options.split()]) == 2
    (message,) = capfd.readouterr().err.splitlines()
    assert "called sys.exit(0)" in message


@pytest.mark.parametrize("use_workers", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_agent_exit_is_an_error_and_keeps_finished_episodes(tmp_path, capfd, request, use_workers):
    if not use_workers:
        request.getfixturevalue("without_workers")
    check_exit_is_reported("fixed_agents:ExitsInDecide", tmp_path, capfd)
    results = read_results(tmp_path)
    assert (results["complete"], len(results["episodes"])) == (False, 1)


@pytest.mark.usefixtures("without_workers")
@pytest.mark.parametrize(
    "agent", ["fixed_agents:ExitsInReset", "fixed_agents:ExitsInConstructor", "exits:Agent"]
)
def test_agent_exit_before_first_decision_is_an_error(tmp_path, capfd, monkeypatch, agent):
    (tmp_path / "exits.py").write_text("import sys\nsys.exit(0)\n")
    monkeypatch.syspath_prepend(tmp_path)
    check_exit_is_reported(agent, tmp_path / "out", capfd)


@pytest.mark.parametrize(("object_count", "expected"), [(1, 30), (3, 30), (24, 48), (50, 50)])
def test_default_rounds_give_objects_equal_weight(object_count, expected):
    (case,) = build_suite_cases("lone", objects=get_held_out_objects()[:object_count])
    assert (get_round_count(case, None), get_round_count(case, 7)) == (expected, 7)
    assert get_round_count(build_suite_cases("packed")[0], None) == 30


@pytest.mark.slow
@pytest.mark.usefixtures("without_workers")
def test_lone_covers_every_object_by_default():
    settings = pushgrasp.Evaluation(suite="lone", agent=WaitingAgent, masks="exact", max_actions=1, seed=1)
    results = pushgrasp.evaluate(settings)
    counts = Counter(episode["object"] for episode in results["episodes"])
    assert counts == Counter(body.name for body in get_held_out_objects())
    assert results["settings"]["rounds"] == 50


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--suite hard", "choose from loose"),
        ("--scenes missing.txt", "missing.txt: No such file"),
        ("--rounds 0", "--rounds"),
        ("--seed -1", "negative"),
        ("--max-actions 0", "at least 1"),
        ("--max-tilt 46", "max_tilt must be in [0, 45]"),
        ("--object-unit mm", "requires --objects"),
        ("--decoding hard", "requires --spec"),
        ("--workers 0", "--workers"),
        ("--backend bullet", "unknown back"),
        ("--suite tight --backend real --noise", "--noise"),
        ("--agent best --workers 1", "unknown agent"),
    ],
)
def test_invalid_option_exits_2_with_one_message(tmp_path, capsys, options, expected):
    assert main(["evaluate", "--out", str(tmp_path / "a" / "b"), *options.split()]) == 2
    (message,) = capsys.readouterr().err.splitlines()
    assert expected in message
    assert not list(tmp_path.iterdir())
