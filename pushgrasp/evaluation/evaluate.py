"""Evaluation of a policy over many episodes, which writes results.json and the report."""

import contextlib
import json
import logging
import math
import statistics
from dataclasses import asdict, fields, replace
from functools import partial
from pathlib import Path
from typing import Any

from pushgrasp.core.cell import Cell
from pushgrasp.core.errors import InputError
from pushgrasp.core.interrupts import defer_signals
from pushgrasp.core.parallel.workers import get_available_core_count
from pushgrasp.evaluation.jobs import EpisodeJob, JobConfig, JobResult, run_jobs
from pushgrasp.evaluation.metrics import summarise, summarize_by_object
from pushgrasp.evaluation.report import EPISODES_DIRECTORY, FORMAT_VERSION, RESULTS_FILE, ReportWriter
from pushgrasp.evaluation.runner import MAX_ROUNDS, Runner, compute_episode_seed, get_agent_name
from pushgrasp.evaluation.settings import REAL_BACKEND, Evaluation, Setup
from pushgrasp.scenes.suites import EVERYDAY_SUITES, Case
from pushgrasp.storage.results import stage_result
from pushgrasp.storage.seeds import read_seeds
from pushgrasp.viz.viewer import PAGE_FILE

DEFAULT_ROUNDS = 30
MAX_FULL_REPLAYS = 40
"""The approximate number of replays that keep their maps and camera images, which are costly to store."""

_logger = logging.getLogger("pushgrasp")


def evaluate(
    settings: Evaluation, out: str | Path | None = None, progress: bool = False, video: bool = False
) -> dict[str, Any]:
    """Run the episodes that `settings` specifies, and return the content of results.json.

    After an error or an interrupt, the finished episodes are written before the exception propagates.
    The runs of a `train --seeds` directory are each evaluated into `out`/seed-N, and their mean is returned.

    Args:
        settings: The scenes, the agent and the number of rounds.
        out: The output directory for results.json and the report. An earlier result moves to `earlier-N/`.
        progress: Whether to show a progress bar on a terminal.
        video: Whether to add an animation of each scene's first round to the report.
    """
    for option in ("checkpoint", "search"):
        if (directory := getattr(settings, option)) is not None and read_seeds(Path(directory)):
            from pushgrasp.evaluation.seeds import evaluate_seeds

            evaluate_policy = partial(_evaluate_policy, progress=progress, video=video)
            return evaluate_seeds(settings, option, None if out is None else Path(out), evaluate_policy)
    return _evaluate_policy(settings, out, progress, video)


def _evaluate_policy(
    settings: Evaluation, out: str | Path | None, progress: bool, video: bool
) -> dict[str, Any]:
    from tqdm import tqdm

    setup = Setup(**{field.name: getattr(settings, field.name) for field in fields(Setup)})
    finished: dict[int, JobResult] = {}
    with contextlib.ExitStack() as stack:
        runner = stack.enter_context(Runner(setup))
        _validate_settings(settings, runner, video, out)
        _warn_about_settings(settings, runner)
        jobs = [
            EpisodeJob(case_index, round_index)
            for case_index, case in enumerate(runner.cases)
            for round_index in range(get_round_count(case, settings.rounds))
        ]
        report = None
        if out is not None:
            patterns = (RESULTS_FILE, PAGE_FILE, f"{EPISODES_DIRECTORY}/episode-*")
            staging_directory = stack.enter_context(stage_result(out, *patterns))
            report = ReportWriter(staging_directory, get_agent_name(setup), runner.cell, runner.spec)
        worker_count = min(
            get_available_core_count() if settings.workers is None else settings.workers, len(jobs)
        )
        max_full_replays = None if report is None else MAX_FULL_REPLAYS // max(worker_count, 1) + 1
        config = JobConfig(setup, max_full_replays, video)
        job_results = run_jobs(
            runner, config, jobs, settings.workers if settings.ray else worker_count, settings.ray
        )
        try:
            with contextlib.closing(job_results):
                for index, result in tqdm(
                    job_results, total=len(jobs), unit="episode", disable=not progress or None
                ):
                    finished[index] = replace(result, files={})
                    if report is not None:
                        report.add_episode_files(index, result.files)
        finally:
            with defer_signals():
                indices = sorted(finished)
                results = _build_results(settings, runner, [finished[index] for index in indices], len(jobs))
                if report is not None and finished:
                    report.write_results(results, indices)
    return results


def get_round_count(case: Case, rounds: int | None) -> int:
    """Return `rounds`, or a default with which each object of `case` is the target equally often."""
    cycle_length = _get_cycle_length(case)
    return cycle_length * math.ceil(DEFAULT_ROUNDS / cycle_length) if rounds is None else rounds


def _get_cycle_length(case: Case) -> int:
    """Return the number of generators that the rounds of `case` cycle through: one per object in `lone`."""
    return len(case.source) if isinstance(case.source, tuple) else 1


def _validate_settings(settings: Evaluation, runner: Runner, video: bool, out: str | Path | None) -> None:
    if settings.rounds is not None and not 1 <= settings.rounds <= MAX_ROUNDS:
        raise InputError(f"--rounds must be in [1, {MAX_ROUNDS:,}], got {settings.rounds}")
    compute_episode_seed(settings.seed, 0)
    if video and out is None:
        raise InputError("video=True requires an output directory in `out`")
    if settings.objects is not None and not any(case.suite in EVERYDAY_SUITES for case in runner.cases):
        raise InputError(f"--objects requires one of the suites {', '.join(EVERYDAY_SUITES)}")
    if (settings.gui or runner.is_backend_shared) and (settings.workers not in (None, 1) or settings.ray):
        raise InputError(
            "workers cannot share a window, a CoppeliaSim or a robot: use --workers 1 and omit --ray"
        )
    if settings.backend == REAL_BACKEND:
        simulation_options = ("scenes", "objects", "same_colour", "task", "noise", "gui")
        invalid = [name for name in simulation_options if getattr(settings, name) != getattr(Setup, name)]
        invalid += ["video"] * video + [f"masks {settings.masks}"] * (settings.masks in ("truth", "exact"))
        if invalid:
            raise InputError(f"--{invalid[0].replace('_', '-')} requires a simulator, got --backend real")


def _warn_about_settings(settings: Evaluation, runner: Runner) -> None:
    if any(runner.get_mask_source(case) != settings.masks for case in runner.cases):
        _logger.warning(
            "No --segmenter: using true masks for everyday objects (see --masks click and train-segmenter)"
        )
    for case in runner.cases:
        if settings.rounds is not None and settings.rounds < (object_count := _get_cycle_length(case)):
            _logger.warning(
                "--rounds %d covers only %d of the %d objects in %s; omit it to cover all",
                *(settings.rounds, settings.rounds, object_count, case.suite),
            )


def _build_results(
    settings: Evaluation, runner: Runner, finished: list[JobResult], job_count: int
) -> dict[str, Any]:
    """Return the content of results.json for the `finished` ones of `job_count` episodes."""
    suites, objects = {}, {}
    masks = {case.suite: runner.get_mask_source(case) for case in runner.cases}
    for suite in dict.fromkeys(result.record["suite"] for result in finished):
        suite_results = [result for result in finished if result.record["suite"] == suite]
        records = [result.record for result in suite_results]
        durations = [duration for result in suite_results for duration in result.decision_ms]
        suites[suite] = summarise(records)
        suites[suite] |= {"decision_ms": statistics.median(durations or [0.0]), "masks": masks[suite]}
        if object_summaries := summarize_by_object(records):
            objects[suite] = object_summaries
    if isinstance(settings.cell, Cell):
        settings = replace(settings, cell=settings.cell.name)
    if set(masks.values()) == {"truth"}:
        settings = replace(settings, masks="truth")
    if len(round_counts := {get_round_count(case, settings.rounds) for case in runner.cases}) == 1:
        settings = replace(settings, rounds=round_counts.pop())
    # Results are often published, so they exclude the robot's address.
    configuration = {"settings": asdict(settings), "cell": asdict(replace(runner.cell, robot=None))}
    return {
        "version": FORMAT_VERSION,
        "complete": len(finished) == job_count,
        **json.loads(json.dumps(configuration, default=str)),
        "suites": suites,
        "objects": objects,
        "episodes": [result.record for result in finished],
    }
