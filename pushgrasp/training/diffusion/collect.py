"""Record any agent's episodes on generated training scenes."""

import functools
from collections.abc import Iterator
from dataclasses import asdict, fields, replace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from pushgrasp.agents.mapping import MappingPolicy
from pushgrasp.agents.policy import Policy
from pushgrasp.agents.registry import load_policy, read_checkpoint_cell
from pushgrasp.cells.loading import load_cell
from pushgrasp.core.camera import Frame
from pushgrasp.core.cell import Cell
from pushgrasp.core.defaults import get_explicit_values
from pushgrasp.core.errors import InputError
from pushgrasp.core.importing import get_import_name
from pushgrasp.core.parallel.workers import Workers
from pushgrasp.envs.sensing import MaskSource, SensorConfig
from pushgrasp.envs.task import Task
from pushgrasp.evaluation.rollout import Episode, run_episode
from pushgrasp.perception.sensor import SensorModel
from pushgrasp.scenes.suites import SeedStream
from pushgrasp.sim.rendering import TriangleScene, render_frame
from pushgrasp.sim.simulator import find_backend, open_simulator
from pushgrasp.storage.dataset import DatasetWriter, Episodes
from pushgrasp.storage.records import parse_record
from pushgrasp.storage.run import (
    SETTINGS_FILE,
    check_unchanged,
    lock_run_directory,
    read_settings,
    write_settings,
)
from pushgrasp.training.diffusion.collection_config import CollectionConfig
from pushgrasp.training.diffusion.collection_scenes import SEEDS_PER_PILE, CollectionScenes
from pushgrasp.training.diffusion.dataset_extras import EpisodeSummary
from pushgrasp.training.diffusion.demonstrations import DEFAULT_ROWS, encode_episodes, select_recorded_steps
from pushgrasp.training.limits import OPTION_RANGES, check_ranges

DEFAULT_EPISODE_COUNT = 1000
EPISODES_PER_JOB = SEEDS_PER_PILE
JOBS_PER_WORKER = 4
"""In one round. Results are written in job order, so a dataset does not depend on the number of workers."""
NOISY_FRACTION = 0.3
_PILE_BACKEND = "pushgrasp.sim.mujoco.freezing:FreezingSimulator"
_OPTION_NAMES = tuple(field.name for field in fields(CollectionConfig))


def collect_dataset(
    output_directory: Path,
    config: CollectionConfig,
    episode_count: int | None = None,
    worker_count: int | None = None,
    resume: bool = False,
    ray: str | None = None,
) -> int:
    """Record into `output_directory`, which is the Zarr dataset. Return how many episodes it then holds."""
    config = _resolve_config(config)
    if resume:
        settings = read_settings(output_directory)
        stored = parse_record(CollectionConfig, settings.get("source"), output_directory / SETTINGS_FILE)
        check_unchanged(stored, get_explicit_values(config, _OPTION_NAMES))
        config, episode_count = stored, settings["episodes"] if episode_count is None else episode_count
    episode_count = DEFAULT_EPISODE_COUNT if episode_count is None else episode_count
    check_ranges({"episodes": episode_count, "seed": config.seed}, OPTION_RANGES)
    # Invalid settings raise here, before anything is written.
    CollectionScenes(config, _load_cell(config))
    _load_policy(config)
    with Workers(worker_count, ray) as workers, lock_run_directory(output_directory, resume):
        write_settings(output_directory, {"source": asdict(config), "episodes": episode_count})
        counts = record_episodes(output_directory, config, episode_count, workers)
        with tqdm(total=episode_count, initial=next(counts), unit="episode") as progress_bar:
            for count in counts:
                progress_bar.update(count - progress_bar.n)
            return progress_bar.n


def record_episodes(
    path: Path, config: CollectionConfig, episode_count: int, workers: Workers
) -> Iterator[int]:
    """Extend the dataset at `path` to `episode_count`, yielding its size initially and after each round."""
    config = _resolve_config(config)
    attributes = {"workspace": asdict(_load_cell(config).workspace), "source": asdict(config)}
    if isinstance(policy := _load_policy(config), MappingPolicy):
        attributes["geometry"] = asdict(policy.space.geometry)
    writer = DatasetWriter(path, attributes)
    next_seed = int(writer.read_last_row("seed", default=-1)) + 1
    # Camera images take several megabytes per step, so their rounds are smaller.
    round_size = EPISODES_PER_JOB * (JOBS_PER_WORKER if config.images == "none" else 1) * workers.count
    yield len(writer.ends)
    while (missing_count := episode_count - len(writer.ends)) > 0:
        seeds = range(next_seed, next_seed + min(missing_count, round_size))
        jobs = [seeds[start : start + EPISODES_PER_JOB] for start in range(0, len(seeds), EPISODES_PER_JOB)]
        results = workers.submit_jobs(functools.partial(_run_episodes, config), jobs).wait_for_results()
        if len(seeds) >= EPISODES_PER_JOB and not any(len(episodes.ends) for episodes in results):
            raise InputError(f"the agent refused to act in all of {len(seeds)} scenes")
        for episodes in results:
            if len(episodes.ends):
                writer.append(episodes, DEFAULT_ROWS)
        next_seed = seeds.stop
        yield len(writer.ends)


def _run_episodes(config: CollectionConfig, seeds: range) -> Episodes:
    """Return the rows of one episode per seed. An episode without any action has no row."""
    (task, policy, scenes), episodes, summaries = _get_worker_state(config), [], []
    # An exact heightmap lacks the occlusion shadows, which are large in a tote.
    masks: MaskSource = "truth" if config.scenes == "tote" else "exact"
    for seed in seeds:
        is_noisy = SeedStream.TRAINING.create_rng(config.seed, seed).random() < NOISY_FRACTION
        task.sensing = SensorConfig(masks, SensorModel() if is_noisy else None)
        episodes.append(
            run_episode(task, policy, scenes.create_case(seed, task.robot), seed, SeedStream.TRAINING)
        )
        summaries.append(_summarize_episode(episodes[-1], task, config.images != "none"))
    step_seeds = [episode.seed for episode in episodes for _ in select_recorded_steps(episode.step_records)]
    if not step_seeds:
        return Episodes({}, np.zeros(0, np.int64))
    encoded = encode_episodes([episode.step_records for episode in episodes], summaries, config.images)
    return replace(encoded, arrays=encoded.arrays | {"seed": np.array(step_seeds)})


def _summarize_episode(episode: Episode, task: Task, has_images: bool) -> EpisodeSummary:
    """Return the summary of the `episode` that `task` just ran, and give its steps frames if `has_images`.

    The frames are rendered from the recorded poses, as exact heightmaps are made without any.
    """
    scene = episode.scene

    def render_frames(poses: np.ndarray) -> list[Frame]:
        cameras = task.cell.cameras if has_images else ()
        return [render_frame(TriangleScene.from_scene(scene, poses), camera) for camera in cameras]

    episode.step_records = [
        replace(record, frames=render_frames(record.poses)) for record in episode.step_records
    ]
    name = scene.target_name or ("" if task.target is None else scene.bodies[task.target].display_name)
    observation = episode.last_observation or task.observe()
    return EpisodeSummary(name, episode.outcome, observation, render_frames(task.robot.poses))


def _resolve_config(config: CollectionConfig) -> CollectionConfig:
    """Return `config` with absolute paths, import names and a loaded cell, so that it can be stored."""
    values = {name: getattr(config, name) for name in _OPTION_NAMES}
    values |= {name: str(Path(values[name]).resolve()) for name in ("checkpoint", "objects") if values[name]}
    values |= {name: get_import_name(values[name]) for name in ("agent", "backend") if callable(values[name])}
    if find_backend(values["backend"]).shared:
        raise InputError(f"collecting needs one simulator per worker, which {config.backend} cannot provide")
    if cell := config.cell or read_checkpoint_cell(config.checkpoint, config.agent):
        values["cell"] = replace(load_cell(cell), robot=None)
    return CollectionConfig(**values)


def _load_cell(config: CollectionConfig) -> Cell:
    return load_cell(config.cell, config.gripper, config.max_tilt)


@functools.lru_cache(maxsize=1)
def _get_worker_state(config: CollectionConfig) -> tuple[Task, Policy, CollectionScenes]:
    """Return this worker process's task, policy and scenes, which the first call builds."""
    cell = _load_cell(config)
    backend = _PILE_BACKEND if (config.scenes, config.backend) == ("tote", "mujoco") else config.backend
    task = Task(open_simulator(backend, cell), SensorConfig("exact"))
    return task, _load_policy(config), CollectionScenes(config, cell)


def _load_policy(config: CollectionConfig) -> Policy:
    return load_policy(config.checkpoint, agent=config.agent, cell=_load_cell(config), device="cpu")
