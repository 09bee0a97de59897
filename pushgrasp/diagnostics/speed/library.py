"""Timings of the Python and Gymnasium interfaces, at the usual input size and at ten times that size."""

import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from pushgrasp.agents.policy import Policy
from pushgrasp.agents.registry import load_policy
from pushgrasp.core.camera import Camera
from pushgrasp.core.observation import Observation
from pushgrasp.core.workspace import Workspace
from pushgrasp.diagnostics.speed.timing import Timing, measure_median_ms, measure_ms
from pushgrasp.envs.registration import ENVIRONMENTS
from pushgrasp.envs.task import Task
from pushgrasp.perception.heightmap import fuse_frames
from pushgrasp.perception.segmenter import load_segmenter
from pushgrasp.safety.specification import Specification
from pushgrasp.scenes.files import write_scene
from pushgrasp.scenes.generators import pile
from pushgrasp.scenes.suites import Limits, SeedStream, build_suite_cases
from pushgrasp.sim.rendering import TriangleScene, render_frame, render_overhead
from pushgrasp.storage.dataset import DatasetReader, DatasetWriter, Episodes
from pushgrasp.training.affordance.replay import ReplayBuffer

LARGE_WORKSPACE = Workspace(resolution=0.448 / 708)
LARGE_IMAGE_SHAPE = (1520, 2024)
_MAX_ENVIRONMENT_STEPS = 400


def sample_packed_scenes(task: Task, count: int = 12) -> list[TriangleScene]:
    """Return the surfaces of `count` settled packed scenes. The target of each is object 0."""
    surfaces = []
    for seed in range(count):
        scene, rng = build_suite_cases("packed")[0].draw(seed, SeedStream.VALIDATION)
        task.reset(scene, Limits(1), rng)
        surfaces.append(task.robot.surfaces)
    return surfaces


def measure_decision_ms(
    policy: Policy,
    scenes: list[TriangleScene],
    workspace: Workspace,
    target: int | None = 0,
    repeat_count: int = 0,
) -> float:
    """Return the median over `scenes` of the milliseconds per decision.

    Each scene gets one decision, and `repeat_count` more on the unchanged observation.
    """

    def run_decisions(observation: Observation) -> None:
        policy.reset()
        for _ in range(1 + repeat_count):
            policy.act(observation)

    observations = [render_overhead(surfaces, workspace, target)[0] for surfaces in scenes]
    durations = [measure_median_ms(partial(run_decisions, observation), 3) for observation in observations]
    return statistics.median(durations) / (1 + repeat_count)


def time_decisions(scenes: list[TriangleScene]) -> Iterator[Timing]:
    """Time the decisions of each agent and configuration, at two heightmap resolutions."""
    policies = {
        "decision": load_policy(),
        "decision, openings and removals": load_policy(cell="table"),
        "decision, after failed actions": load_policy(),
        "decision, hidden target": load_policy(),
        "decision, shielded": load_policy(spec=Specification.from_text("always(y <= 0.10)")),
        "decision, diffusion": load_policy(agent="diffusion"),
        "decision, decision-diffuser": load_policy(agent="decision-diffuser"),
    }
    for name, policy in policies.items():
        target, repeat_count = None if "hidden" in name else 0, 4 if "failed" in name else 0
        for workspace in (Workspace(), LARGE_WORKSPACE):
            duration = measure_decision_ms(policy, scenes[:5], workspace, target, repeat_count)
            yield Timing(name, "Python", "{}×{} cells".format(*workspace.shape), duration)


def create_overhead_camera(shape: tuple[int, int]) -> Camera:
    """Return a camera 0.9 m above the center of the workspace, with images of `shape` (rows, columns)."""
    return Camera.looking_at((0.5, 0, 0.9), (0.5, 0, 0), (0, 1, 0), 1.3 * shape[1], shape)


def time_perception(surfaces: TriangleScene) -> Iterator[Timing]:
    """Time rendering, segmentation and heightmap fusion, at two image sizes."""
    segmenter = load_segmenter()
    for shape in ((480, 640), LARGE_IMAGE_SHAPE):
        camera = create_overhead_camera(shape)
        frame = render_frame(surfaces, camera)
        features: dict[str, Callable[[], object]] = {
            "camera frame": partial(render_frame, surfaces, camera),
            "SegNet mask": partial(segmenter, frame, "red"),
            "heightmaps from a frame": partial(
                fuse_frames, [frame], [np.asarray(frame.objects == 0)], Workspace()
            ),
        }
        for name, function in features.items():
            yield Timing(name, "Python", f"{shape[1]}×{shape[0]}", measure_median_ms(function))


def time_storage(directory: Path) -> Iterator[Timing]:
    """Time the replay buffer and the dataset format, with files in `directory`."""
    rng = np.random.default_rng(0)
    for row_count in (1000, 10_000):
        images = np.tile(
            rng.integers(256, size=(100, 64, 64, 5), dtype=np.uint8), (row_count // 100, 1, 1, 1)
        )
        replay = ReplayBuffer(row_count, directory / f"replay-{row_count}")
        replay.add({"views": images})
        yield Timing(
            "replay, a batch",
            "Python",
            f"{row_count:,} views",
            measure_median_ms(partial(replay.sample, 32, rng)),
        )
        yield Timing("replay, saved whole", "Python", f"{row_count:,} views", measure_ms(replay.save))
        path, episodes = (
            directory / f"dataset-{row_count}",
            Episodes({"views": images}, np.arange(2, row_count + 1, 2)),
        )
        yield Timing(
            "dataset, written",
            "Python",
            f"{row_count:,} steps",
            measure_ms(partial(DatasetWriter(path, {}).append, episodes)),
        )
        yield Timing(
            "dataset, read",
            "Python",
            f"{row_count:,} steps",
            measure_ms(DatasetReader(path, {"views": (64, 64, 5)}).read),
        )


def time_environments(task: Task, directory: Path, backend: str) -> Iterator[Timing]:
    """Time `step` of each environment, among 10 and among 100 dropped blocks."""
    import gymnasium

    for count, step_count in ((10, 20), (100, 4)):
        rng, path = SeedStream.VALIDATION.create_rng(count), directory / f"pile-{count}.txt"
        task.reset(pile(rng, count=count, half_side=0.124), Limits(1), rng)
        write_scene(task.robot.scene, path)
        for name in ENVIRONMENTS:
            with gymnasium.make(name, scenes=[path], backend=backend) as env:
                duration = statistics.fmean(islice(_time_effective_steps(env), step_count))
            yield Timing(f"{name.removeprefix('pushgrasp/')} step", "Gymnasium", f"{count} dropped", duration)


def _time_effective_steps(env: Any) -> Iterator[float]:
    """Take random actions within the mask of `env`. Yield the milliseconds of those that move an object."""
    env.action_space.seed(0)
    needs_reset = True
    for step in range(_MAX_ENVIRONMENT_STEPS):
        if needs_reset:
            _, info = env.reset(seed=step)
        observation, action = env.unwrapped.view, env.action_space.sample(info.get("action_mask"))
        start_time = time.perf_counter()
        _, _, terminated, truncated, info = env.step(action)
        duration, needs_reset = 1000 * (time.perf_counter() - start_time), terminated or truncated
        if info["is_success"] or env.unwrapped.view.compute_changed_area(observation) > 0:
            yield duration
