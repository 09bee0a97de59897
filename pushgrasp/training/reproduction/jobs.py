"""One job of a reproduction: the training and the tests of one method with one seed."""

import contextlib
import json
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tqdm import tqdm

from pushgrasp.agents.registry import load_policy
from pushgrasp.core.errors import InputError, PushGraspError
from pushgrasp.envs.task import NoTargetError
from pushgrasp.evaluation.rollout import play
from pushgrasp.evaluation.runner import Runner, compute_episode_seed
from pushgrasp.evaluation.settings import Setup
from pushgrasp.scenes.placement import SceneTooLargeError
from pushgrasp.scenes.suites import Limits, SeedStream
from pushgrasp.storage.atomic import write_json
from pushgrasp.storage.curve import CURVE_FILE, CurveRow, write_curve
from pushgrasp.storage.run import SETTINGS_FILE
from pushgrasp.storage.seeds import get_seed_directory, is_run_finished
from pushgrasp.training.affordance.resolving import resolve_training_config
from pushgrasp.training.affordance.scenes import sample_task
from pushgrasp.training.reproduction.protocol import build_test_cases
from pushgrasp.training.reproduction.published import METHODS, RANDOM_AGENT
from pushgrasp.training.reproduction.settings import MethodKey, ReproductionSettings
from pushgrasp.training.settings import Settings
from pushgrasp.training.train import train

REDUCED_CONFIG = Path(__file__).with_name("reduced.toml")
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Job:
    """Its files lie under `output_directory`, and record its progress."""

    output_directory: Path
    settings: ReproductionSettings
    method: MethodKey
    seed: int

    @property
    def run_directory(self) -> Path:
        """The directory of the training run."""
        return get_seed_directory(self.output_directory / "runs" / self.method, self.seed)

    @property
    def results_path(self) -> Path:
        """The file of the test episodes. It exists only once the job has finished."""
        return self.output_directory / "tests" / f"{self.method}-seed-{self.seed}.json"

    def read_episodes(self) -> list[dict[str, Any]]:
        """Return the records of the finished job's test episodes."""
        try:
            results = json.loads(self.results_path.read_bytes())
            if results["version"] != FORMAT_VERSION:
                raise ValueError(f"expected format version {FORMAT_VERSION}, got {results['version']}")
            return list(results["episodes"])
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{self.results_path} is damaged ({error}): delete it to test again") from error


def run_job(job: Job) -> None:
    """Finish the training of `job`, run its tests, and write their results."""
    is_random = METHODS[job.method].agent == RANDOM_AGENT
    if not is_random:
        _train_policy(job)
    elif not (job.run_directory / CURVE_FILE).exists():
        _record_random_curve(job)
    start_time = time.process_time()
    setup = Setup(
        agent=METHODS[job.method].agent,
        checkpoint=None if is_random else job.run_directory,
        search="tallest",
        device=job.settings.device,
    )
    with Runner(setup) as runner:
        episodes = [
            runner.episode(case, compute_episode_seed(job.seed, round_index), detailed=0).to_json()
            for case in build_test_cases(job.settings.scenes)
            for round_index in range(job.settings.rounds)
        ]
    results = {"cpu_seconds": round(time.process_time() - start_time, 1), "episodes": episodes}
    write_json(job.results_path, {"version": FORMAT_VERSION, **results})


def _train_policy(job: Job) -> None:
    directory, method = job.run_directory, METHODS[job.method]
    is_started = (directory / SETTINGS_FILE).exists()
    if is_started and is_run_finished(directory):
        return
    settings = Settings(
        agent=method.agent,
        ablate=method.ablate,
        preset="paper",
        config=REDUCED_CONFIG if job.settings.size == "reduced" else None,
        steps=job.settings.steps,
        seed=job.seed,
        device=job.settings.device,
    )
    # The default lock is a semaphore, which would leak when the worker is terminated.
    tqdm.set_lock(threading.RLock())
    # The progress bars of simultaneous runs would overwrite each other.
    directory.parent.mkdir(parents=True, exist_ok=True)
    with directory.with_suffix(".log").open("a", encoding="utf-8") as log, contextlib.redirect_stderr(log):
        if not train(directory, Settings(device=settings.device) if is_started else settings, is_started):
            raise PushGraspError(f"a signal stopped the run in {directory}: repeat the command to resume")


def _record_random_curve(job: Job) -> None:
    """Write the training curve of RAND, which acts in the training scenes and learns nothing."""
    config = resolve_training_config(Settings(preset="paper", seed=job.seed))
    policy = load_policy(agent=RANDOM_AGENT, cell=config.cell, search="tallest")
    rng, curve, steps = SeedStream.TRAINING.create_rng(job.seed), [], 0
    while steps < job.settings.steps:
        limit = min(config.schedule.episode_length, job.settings.steps - steps)
        with contextlib.suppress(SceneTooLargeError, NoTargetError):
            task, scene = sample_task(config, rng, steps)
            policy.reset(int(rng.integers(2**31)))
            rollout = play(task, policy, task.reset(scene, Limits(limit), rng), detailed=0)
            if primitives := [record.step.action.primitive for record in rollout.step_records]:
                steps, successes = steps + len(primitives), int(rollout.outcome == "success")
                action_count = len(primitives) if successes else config.schedule.episode_length
                curve.append(
                    CurveRow(steps, 1, successes, action_count, primitives.count("grasp"), successes)
                )
    write_curve(job.run_directory, curve)
