"""Checks that take too long for the tests: killing and stopping training, and long runs."""

import contextlib
import itertools
import math
import resource
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
import psutil
import tyro

import pushgrasp
from pushgrasp.envs.sensing import SensorConfig
from pushgrasp.envs.task import Task
from pushgrasp.evaluation.rollout import run_episode
from pushgrasp.scenes.everyday import generate_objects
from pushgrasp.scenes.generators import ShapeDistribution
from pushgrasp.scenes.scene import Scene
from pushgrasp.scenes.suites import Case, Limits, SeedStream
from pushgrasp.sim.rendering import TriangleScene, render_frame
from pushgrasp.sim.simulator import DEFAULT_BACKEND, open_simulator
from pushgrasp.storage.checkpoint import STATE_FILE
from pushgrasp.storage.weights import read_description
from pushgrasp.training.curriculum import TOTE_MIX, SceneMix, generate_training_scene

# Save after every round, so that there are many saves to interrupt.
TRAIN_SCRIPT = (
    "import sys; from pushgrasp.cli.main import main; from pushgrasp.training import loop; "
    "loop.SAVE_INTERVAL = 0; sys.exit(main(sys.argv[1:]))"
)
TIMEOUT = 120


def kill_repeatedly(out: Path, times: int = 20, seed: int = 0, backend: str = DEFAULT_BACKEND) -> None:
    """Kill a run in the new directory OUT repeatedly, every second time while it writes a file."""
    rng, steps = np.random.default_rng(seed), 0
    for attempt in range(times):
        options = ["--resume"] if attempt else ["--minutes", "600", "--backend", backend]
        command = [sys.executable, "-c", TRAIN_SCRIPT, "train", "--out", str(out), *options]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            try:
                _wait_until(process, lambda before=steps: _read_state(out).get("steps", 0) > before)
                if attempt % 2:
                    _wait_until(process, lambda: any(out.rglob(".*.partial")))
                else:
                    time.sleep(rng.uniform(0, 5))
            finally:
                process.kill()
        state = _read_state(out)
        steps, partial_files = state["steps"], [path.name for path in out.rglob(".*.partial")]
        for chunks in (value for value in state.values() if isinstance(value, list)):
            assert all(end == start for (_, end), (start, _) in itertools.pairwise(chunks)), "replay gap"
        pushgrasp.load_policy(out)
        print(
            f"kill {attempt + 1}: {steps} actions, {state['updates']} updates, partial: {partial_files}",
            flush=True,
        )


def _read_state(out: Path) -> dict:
    return read_description(out / STATE_FILE)["trainer"] if (out / STATE_FILE).exists() else {}


def _wait_until(process: subprocess.Popen, condition) -> None:
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        if process.poll() is not None or time.monotonic() > deadline:
            raise SystemExit("the run exited, or made no progress in time")
        time.sleep(0.004)


def time_sigterm(
    out: Path, preset: str = "paper", after: float = 60.0, backend: str = DEFAULT_BACKEND
) -> None:
    """Send SIGTERM to a run in the new directory OUT after AFTER seconds, and time its response and exit."""
    options = ["--out", str(out), "--preset", preset, "--backend", backend]
    command = [sys.executable, "-m", "pushgrasp", "train", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        time.sleep(after)
        process.terminate()
        signal_time = time.monotonic()
        response_time = next((time.monotonic() for line in process.stderr if "stopping" in line), math.nan)
        process.communicate()
    response_delay, exit_delay = response_time - signal_time, time.monotonic() - signal_time
    print(f"responded in {response_delay:.2f} s; exit code {process.returncode} in {exit_delay:.1f} s")


def run_soak_test(
    actions: int = 100_000,
    agent: str = "scripted",
    backend: str = DEFAULT_BACKEND,
    cell: str = "paper",
    seed: int = 0,
) -> None:
    """Run training scenes on one simulator, printing the outcomes and the peak memory ten times."""
    workcell, shapes = pushgrasp.load_cell(cell), ShapeDistribution(varied=True)
    action_count, report_count, mix = 0, 0, TOTE_MIX if workcell.max_tilt else SceneMix()
    policy = pushgrasp.load_policy(agent=agent, cell=workcell)
    objects = generate_objects(SeedStream.TRAINING.create_rng(seed), 200)

    def generate_scene(rng: np.random.Generator) -> Scene:
        return generate_training_scene(rng, shapes, workcell, mix.sample_kind(rng), objects)

    case = Case("soak", f"soak {seed}", generate_scene, Limits(10), workcell)
    outcomes: Counter[str] = Counter()
    with contextlib.closing(open_simulator(backend, workcell)) as simulator:
        task = Task(simulator, SensorConfig("exact"))
        for index in itertools.count():
            episode = run_episode(task, policy, case, index, SeedStream.VALIDATION)
            outcomes[episode.outcome] += 1
            action_count += len(episode.step_records)
            if 10 * action_count // actions > report_count:
                report_count = 10 * action_count // actions
                peak_kib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
                print(
                    f"{action_count:,} actions, {peak_kib / 1024:.0f} MB peak, {dict(outcomes)}", flush=True
                )
            if action_count >= actions:
                return


def answer_frames(count: int = 1000, distinct_count: int = 20) -> None:
    """Cycle through DISTINCT_COUNT frames with one policy, printing its memory and its changed answers."""
    cell = pushgrasp.load_cell("table")
    policy, first_answers, changed_count = pushgrasp.load_policy(cell=cell), {}, 0
    scenes = [pushgrasp.packed(np.random.default_rng(seed)) for seed in range(distinct_count)]
    frames = [render_frame(TriangleScene.from_scene(scene), cell.cameras[0]) for scene in scenes]
    for index in range(count):
        frame, target = frames[index % distinct_count], scenes[index % distinct_count].target
        prediction = pushgrasp.predict(
            pushgrasp.observe(frame, frame.objects == target, cell=cell), policy, top=5
        )
        answer = [(candidate.action, candidate.value) for candidate in prediction.candidates]
        changed_count += first_answers.setdefault(index % distinct_count, answer) != answer
        if (index + 1) % max(count // 10, 1) == 0:
            megabytes = psutil.Process().memory_info().rss / 2**20
            print(f"{index + 1:,} frames, {megabytes:.0f} MB, {changed_count} changed answers", flush=True)


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict(
        {"kill": kill_repeatedly, "stop": time_sigterm, "soak": run_soak_test, "frames": answer_frames}
    )
