"""Collect states for the search: a scripted agent acts, and the simulator reports the hidden objects."""

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import cv2
import numpy as np

from pushgrasp.agents.baselines import create_baseline
from pushgrasp.agents.sampling.space import ActionSpace
from pushgrasp.agents.search import (
    EVIDENCE_CHANNELS,
    EVIDENCE_RESOLUTION,
    MASK_VALUE,
    MIN_CLUTTER_HEIGHT,
    Search,
    SearchMemory,
    downsample_to_evidence,
)
from pushgrasp.core.errors import InputError, NoActionError
from pushgrasp.core.observation import Observation
from pushgrasp.envs.settling import MAX_BURIED_VISIBLE_FRACTION
from pushgrasp.envs.task import NoTargetError, Task
from pushgrasp.scenes.placement import SceneTooLargeError
from pushgrasp.scenes.scene import Scene
from pushgrasp.scenes.suites import Limits, SeedStream
from pushgrasp.sim.rendering import TriangleScene, render_overhead
from pushgrasp.training.affordance.config import TrainingConfig
from pushgrasp.training.affordance.experience import Row
from pushgrasp.training.affordance.scenes import sample_task

CROP_SIZE = 64
"""The side of a stored crop, in evidence pixels."""
LABEL_STD = 0.008
"""The standard deviation, in meters, of the Gaussian that labels an object's center."""
LABEL_SCALE = 4000
"""A label is stored in one byte as its density times this factor."""
MAX_SCENES_PER_STATE = 100
_LAST_MASK_CHANNEL = EVIDENCE_CHANNELS.index("last_target_mask")
_WAS_SEEN_CHANNEL = EVIDENCE_CHANNELS.index("target_was_seen")


@dataclass(frozen=True)
class CollectionJob:
    config: TrainingConfig
    seed_keys: tuple[int, int]
    """The round index and the worker index."""
    completed_steps: int
    state_count: int


def collect_rows(job: CollectionJob) -> list[Row]:
    """Return crops of `evidence` with their `density` labels, from exactly `job.state_count` states."""
    rng = SeedStream.TRAINING.create_rng(job.config.seed, *job.seed_keys)
    return [row for rows in itertools.islice(_generate_states(job, rng), job.state_count) for row in rows]


def _generate_states(job: CollectionJob, rng: np.random.Generator) -> Iterator[list[Row]]:
    """Yield the rows of each state of successive scenes."""
    scene_count = MAX_SCENES_PER_STATE * job.state_count
    for _ in range(scene_count):
        with contextlib.suppress(SceneTooLargeError, NoTargetError, NoActionError):
            task, scene = sample_task(job.config, rng, job.completed_steps)
            yield from _run_episode(
                task, replace(scene, target=None), job.config.schedule.episode_length, rng
            )
    raise InputError(f"almost none of {scene_count} generated scenes fits the cell {job.config.cell.name!r}")


def _run_episode(task: Task, scene: Scene, max_actions: int, rng: np.random.Generator) -> Iterator[list[Row]]:
    """Yield the rows of each state. The actions ignore the hidden objects, so they do not leak the labels."""
    observation = task.reset(scene, Limits(10**6), rng)
    policy = create_baseline("scripted", ActionSpace(task.cell.gripper, cell=task.cell), search="tallest")
    policy.reset(int(rng.integers(2**31)))
    search, memory = Search("tallest", task.cell), SearchMemory()
    was_always_hidden, previous_ids = np.ones(len(scene.bodies), bool), None
    for step in range(max_actions + 1):
        evidence = search.encode_evidence(observation, memory)
        object_ids, is_hidden = _compute_visibility(task, observation)
        was_always_hidden &= is_hidden
        centers = (task.robot.poses[:, :2] - observation.workspace.low) / EVIDENCE_RESOLUTION - 0.5
        rows = [_create_row(evidence, centers[was_always_hidden], rng)]
        if previous_ids is not None:
            candidates = np.intersect1d(previous_ids, np.flatnonzero(np.isfinite(centers[:, 0])))
            if len(candidates):
                # A visible target is lost through occlusion, or through a segmenter's false negative.
                lost_id = rng.choice(
                    candidates[is_hidden[candidates]] if is_hidden[candidates].any() else candidates
                )
                evidence = evidence.copy()
                last_mask = MASK_VALUE * (previous_ids == lost_id)
                evidence[..., _LAST_MASK_CHANNEL] = downsample_to_evidence(observation, last_mask)
                evidence[..., _WAS_SEEN_CHANNEL] = MASK_VALUE
                rows.append(_create_row(evidence, centers[[lost_id]], rng, centers[lost_id]))
        yield rows
        # Once no object has stayed hidden, later states add little information.
        if step == max_actions or (step and not was_always_hidden.any()):
            return
        action = policy.act(observation)
        memory = search.update_memory(memory, observation, action, None)
        if task.execute(action).fault == "exploded":
            return
        observation, previous_ids = task.observe(), object_ids


def _compute_visibility(task: Task, observation: Observation) -> tuple[np.ndarray, np.ndarray]:
    """Return the (H, W) visible object index of each pixel or -1, and the (N,) mask of hidden objects."""
    scene, poses, workspace = task.robot.scene, task.robot.poses, observation.workspace
    _, object_ids = render_overhead(TriangleScene.from_scene(scene, poses), workspace, None)
    object_ids[np.isnan(observation.height)] = -1
    visible_areas = np.bincount(object_ids[object_ids >= 0], minlength=len(poses)) * workspace.resolution**2
    is_hidden = workspace.contains(poses[:, :2])
    for index in np.flatnonzero(is_hidden):
        outline = replace(scene.bodies[index], pose=poses[index]).vertices[:, :2].astype(np.float32)
        is_hidden[index] = visible_areas[index] < MAX_BURIED_VISIBLE_FRACTION * cv2.contourArea(
            cv2.convexHull(outline)
        )
    return object_ids, is_hidden


def _create_row(
    evidence: np.ndarray, centers: np.ndarray, rng: np.random.Generator, crop_center: np.ndarray | None = None
) -> Row:
    """Return a crop near `crop_center`, or the clutter's centroid, labeled with the (N, 2) object `centers`.

    Coordinates are (x, y) in evidence pixels.
    """
    if crop_center is None:
        clutter = np.argwhere(evidence[..., 0] > 1000 * MIN_CLUTTER_HEIGHT)[:, ::-1]
        crop_center = clutter.mean(axis=0) if len(clutter) else np.zeros(2)
    origin = np.round(crop_center + rng.uniform(-6, 6, 2) - CROP_SIZE / 2)
    crop = evidence
    for axis, start in zip((1, 0), origin.astype(int), strict=True):
        crop = crop.take(np.arange(start, start + CROP_SIZE), axis, mode="clip")
    gaussians_x, gaussians_y = (
        np.exp(-0.5 * ((np.arange(CROP_SIZE) - coordinates[:, None]) * EVIDENCE_RESOLUTION / LABEL_STD) ** 2)
        for coordinates in (centers - origin).T
    )
    density = gaussians_y.T @ gaussians_x * (EVIDENCE_RESOLUTION / LABEL_STD) ** 2 / (2 * np.pi)
    return {"evidence": crop, "density": (LABEL_SCALE * density).round().clip(0, 255).astype(np.uint8)}
