"""Execution of an evaluation's episodes: in this process, on workers, or on a real robot."""

import contextlib
import functools
import uuid
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pushgrasp.core.parallel.workers import Workers
from pushgrasp.evaluation.replays import (
    REPORT_LINK,
    animate_episode,
    needs_replay,
    render_replay_page,
    render_rollout_page,
)
from pushgrasp.evaluation.rollout import DETAILED_STEP_COUNT
from pushgrasp.evaluation.runner import Runner, compute_episode_seed, get_agent_name
from pushgrasp.evaluation.settings import REAL_BACKEND, Setup


class EpisodeJob(NamedTuple):
    """One round of one of `Runner.cases`."""

    case_index: int
    round_index: int


@dataclass(frozen=True)
class JobConfig:
    """The options that are common to all jobs of an evaluation."""

    setup: Setup = field(compare=False)
    max_full_replays: int | None
    """The number of replays with maps and cameras that each worker may render. None disables replays."""
    video: bool
    evaluation_id: str = field(default_factory=lambda: uuid.uuid4().hex)
    """Part of the workers' cache key, so that a reused worker reloads the weights for a new evaluation."""


@dataclass(frozen=True)
class JobResult:
    """The output of one episode."""

    record: dict[str, Any]
    decision_ms: list[float]
    files: dict[str, bytes]
    """The replay ("html") and the animation ("gif"), if the episode has them."""


def run_jobs(
    runner: Runner, config: JobConfig, jobs: Sequence[EpisodeJob], worker_count: int | None, ray: str | None
) -> Generator[tuple[int, JobResult]]:
    """Yield the index and the result of each of `jobs`, in the order of completion."""
    setup = config.setup
    # A worker cannot import a class that is defined in a notebook or in the running script.
    has_main_class = any(
        str(name).startswith("__main__:") for name in (setup.agent, setup.backend, setup.network)
    )
    if setup.backend == REAL_BACKEND:
        yield from _run_on_robot(runner, config, jobs)
    elif runner.is_backend_shared or setup.gui or has_main_class:
        yield from enumerate(map(_JobExecutor(runner, config).run_job, jobs))
    else:
        with Workers(worker_count, ray) as workers:
            yield from workers.submit_jobs(functools.partial(_run_in_worker, config), jobs)


class _JobExecutor:
    """Runs the jobs of one process. It renders replays from the recorded episodes, without a second run."""

    def __init__(self, runner: Runner, config: JobConfig) -> None:
        self._runner, self._config, self._replay_count = runner, config, 0

    def run_job(self, job: EpisodeJob) -> JobResult:
        runner, config, files = self._runner, self._config, {}
        is_animated = config.video and job.round_index == 0
        detailed_step_count = 0 if config.max_full_replays is None else DETAILED_STEP_COUNT
        seed = compute_episode_seed(config.setup.seed, job.round_index)
        episode = runner.episode(runner.cases[job.case_index], seed, is_animated, detailed_step_count)
        record = runner.create_record(episode)
        if config.max_full_replays is not None and needs_replay(record):
            is_reduced = self._replay_count >= config.max_full_replays
            files["html"] = render_replay_page(runner, episode, is_reduced)
            self._replay_count += 1
        if is_animated and (animation := animate_episode(runner, episode)):
            files["gif"] = animation
        return JobResult(record, [step_record.decision_ms for step_record in episode.step_records], files)


def _run_in_worker(config: JobConfig, job: EpisodeJob) -> JobResult:
    return _get_executor(config).run_job(job)


@functools.lru_cache(maxsize=1)
def _get_executor(config: JobConfig) -> _JobExecutor:
    return _JobExecutor(Runner(config.setup), config)


def _run_on_robot(
    runner: Runner, config: JobConfig, jobs: Sequence[EpisodeJob]
) -> Generator[tuple[int, JobResult]]:
    """Run `jobs` on the real robot, where an operator sets up each scene."""
    from pushgrasp.evaluation.session import Session

    with contextlib.closing(
        Session.open_real_robot(runner.cell, runner.spec, config.setup.segmenter, masks=config.setup.masks)
    ) as session:
        for index, job in enumerate(jobs):
            case, seed = (
                runner.cases[job.case_index],
                compute_episode_seed(config.setup.seed, job.round_index),
            )
            title, files = f"{case.name}, round {job.round_index}", {}
            runner.policy.reset(seed)
            rollout = session.run_episode(runner.policy, case.limits, title)
            record = {"suite": case.suite, "scene": case.name, "seed": seed}
            record |= rollout.to_record(case.limits.total) | runner.evaluate_rules(rollout)
            if config.max_full_replays is not None and needs_replay(record):
                files["html"] = render_rollout_page(
                    session.step_records,
                    runner.cell,
                    title=title,
                    agent=get_agent_name(config.setup),
                    outcome=rollout.outcome,
                    refusal=rollout.refusal,
                    last_observation=rollout.last_observation,
                    spec=runner.spec,
                    report_link=REPORT_LINK,
                )
            yield (
                index,
                JobResult(record, [step_record.decision_ms for step_record in rollout.step_records], files),
            )
