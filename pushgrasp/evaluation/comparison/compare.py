"""Paired comparison of evaluations: the metrics, the episodes that differ, and the page."""

import os
import shutil
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from pushgrasp.core.interrupts import defer_signals
from pushgrasp.evaluation.commands import build_inspect_command, format_options, serialize_setup
from pushgrasp.evaluation.comparison import statistics
from pushgrasp.evaluation.comparison.pairing import pair_episodes
from pushgrasp.evaluation.comparison.results import EpisodeKey, EvaluationResult, Method, read_methods
from pushgrasp.evaluation.comparison.tables import (
    format_caption,
    format_comparison_rows,
    format_csv,
    format_latex,
)
from pushgrasp.evaluation.comparison.verdicts import format_verdicts
from pushgrasp.evaluation.replays import has_rule_violation
from pushgrasp.evaluation.settings import Setup
from pushgrasp.storage.atomic import write_atomically
from pushgrasp.storage.results import stage_result
from pushgrasp.viz.viewer import PAGE_FILE, render_page

CSV_FILE, LATEX_FILE, REPLAY_DIRECTORY = "comparison.csv", "comparison.tex", "replays"
MAX_LISTED_RESULTS = 2000
"""The limit of (policy, episode) results in the page's list of episodes that differ."""
_DIFFERENCE_KINDS = ("success", "rules", "actions")
"""The ways in which results can differ, in descending order of severity."""


def compare(
    directories: Sequence[str | Path], out: str | Path | None = None, names: Sequence[str] | None = None
) -> dict[str, Any]:
    """Compare the evaluations in `directories` with the first, on the episodes that all of them ran.

    Args:
        directories: Output directories of `evaluate`. The training seeds in one directory are one method.
        out: The output directory for index.html, comparison.csv, comparison.tex and copies of replays.
        names: A method name for each directory. Directories with equal names are pooled as training seeds.

    Returns:
        "rows", one dict for each suite and method, as in the CSV file; "verdicts", sentences on which method
        is better; "notes" on what was excluded or differs; and "differing", the (suite, scene, seed) of each
        episode whose result was not the same for all policies.

    Raises:
        InputError: If no episode can be paired, or if episodes with equal keys had different scenes.
    """
    methods = read_methods([directories] if isinstance(directories, str | Path) else directories, names)
    pairing = pair_episodes(methods)
    rows = [
        row for suite, keys in pairing.keys_by_suite.items() for row in _compute_rows(suite, methods, keys)
    ]
    keys = [key for keys in pairing.keys_by_suite.values() for key in keys]
    kinds = {key: kind for key in keys if (kind := _classify_difference(methods, key))}
    differing = dict(sorted(kinds.items(), key=lambda item: _DIFFERENCE_KINDS.index(item[1])))
    comparison: dict[str, Any] = {"rows": rows, "verdicts": format_verdicts(rows), "notes": pairing.notes}
    if out is not None:
        _write_files(Path(out), methods, comparison, differing)
    return comparison | {"differing": [tuple(key) for key in differing]}


def _compute_rows(suite: str, methods: Sequence[Method], keys: Sequence[EpisodeKey]) -> list[dict[str, Any]]:
    def collect(get_value: Callable[[dict[str, Any]], Any]) -> list[np.ndarray]:
        return [_collect_values(method, keys, get_value) for method in methods]

    success, actions = (
        collect(lambda record: record["success"]),
        collect(lambda record: record["counted_actions"]),
    )
    satisfied = collect(lambda record: not has_rule_violation(record) if record.get("spec") else np.nan)
    p_values = [statistics.compute_paired_p_value(results, success[0]) for results in success[1:]]
    action_p_values = [statistics.compute_sign_test_p_value(results, actions[0]) for results in actions[1:]]
    tests = {
        "p_value": p_values,
        "p_holm": statistics.apply_holm_correction(p_values),
        "actions_p_holm": statistics.apply_holm_correction(action_p_values),
    }
    rows = []
    for index, method in enumerate(methods):
        has_rules = np.array_equal(np.isnan(satisfied[index]), np.isnan(success[index]))
        estimates = {
            "success_rate": statistics.estimate_rate(success[index]),
            "mean_actions": statistics.estimate_mean(actions[index]),
            "rules_kept_rate": statistics.estimate_rate(satisfied[index]) if has_rules else None,
            "success_difference": statistics.estimate_rate_difference(success[index], success[0])
            if index
            else None,
            "actions_difference": statistics.estimate_mean_difference(actions[index], actions[0])
            if index
            else None,
        }
        row = {"suite": suite, "method": method.name, "policies": len(success[index]), "episodes": len(keys)}
        for name, estimate in estimates.items():
            low, high = (estimate and estimate.interval) or (None, None)
            row |= {name: estimate and estimate.value, f"{name}_low": low, f"{name}_high": high}
        differences = statistics.compute_paired_differences(success[index], success[0])
        row["better"] = int((differences > 0).sum()) if index else None
        row["worse"] = int((differences < 0).sum()) if index else None
        rows.append(row | {name: values[index - 1] if index else None for name, values in tests.items()})
    return rows


def _collect_values(
    method: Method, keys: Sequence[EpisodeKey], get_value: Callable[[dict[str, Any]], Any]
) -> np.ndarray:
    """Return a (policy, episode) array, NaN where missing, for the policies that ran any of `keys`."""
    rows = []
    for policy in method.policies:
        records = {key: record for evaluation in policy for key, record in evaluation.episodes.items()}
        if records.keys() & keys:
            rows.append([get_value(records[key]) if key in records else np.nan for key in keys])
    return np.array(rows, dtype=float)


def _classify_difference(methods: Sequence[Method], key: EpisodeKey) -> str | None:
    """Return the first of `_DIFFERENCE_KINDS` in which the results of episode `key` differ, if any."""
    results = [
        (record["success"], has_rule_violation(record), record["counted_actions"])
        for method in methods
        for evaluation in method.evaluations
        if (record := evaluation.episodes.get(key))
    ]
    columns = zip(_DIFFERENCE_KINDS, zip(*results, strict=True), strict=True)
    return next((kind for kind, values in columns if len(set(values)) > 1), None)


def _write_files(
    output_directory: Path,
    methods: Sequence[Method],
    comparison: dict[str, Any],
    differing: dict[EpisodeKey, str],
) -> None:
    """Write the tables and the page. Replays are copied, as a later evaluation can replace the originals."""
    evaluations = [evaluation for method in methods for evaluation in method.evaluations]
    replay_sources: dict[str, Path] = {}

    def describe_result(evaluation: EvaluationResult, key: EpisodeKey) -> dict[str, Any]:
        record, link, command = evaluation.episodes[key], None, None
        if source := evaluation.replays.get(key):
            link = f"{REPLAY_DIRECTORY}/evaluation-{evaluations.index(evaluation) + 1}-{source.name}"
            replay_sources[link] = source
        else:
            command = build_inspect_command(evaluation.settings, record)
        return {
            "record": record,
            "has_violation": has_rule_violation(record),
            "replay": link,
            "command": command,
        }

    def describe_results(method: Method, key: EpisodeKey) -> list[dict[str, Any]]:
        return [
            describe_result(evaluation, key)
            for evaluation in method.evaluations
            if key in evaluation.episodes
        ]

    max_episode_count = MAX_LISTED_RESULTS // sum(len(method.policies) for method in methods)
    rows, defaults = comparison["rows"], serialize_setup(Setup())
    page = render_page(
        "comparison.html",
        names=[method.name for method in methods],
        table=format_comparison_rows(rows),
        caption=format_caption(rows),
        verdicts=comparison["verdicts"],
        notes=comparison["notes"],
        files=(CSV_FILE, LATEX_FILE),
        sources=[
            {
                "method": method.name,
                "path": evaluation.path,
                "report": _create_report_link(evaluation, output_directory),
                "options": " ".join(format_options(evaluation.settings, defaults)),
            }
            for method in methods
            for evaluation in method.evaluations
        ],
        episodes=[
            (key, kind, [describe_results(method, key) for method in methods])
            for key, kind in list(differing.items())[:max_episode_count]
        ],
        kind_counts=Counter(differing.values()),
    )
    files: dict[str, bytes | str] = {
        PAGE_FILE: page,
        CSV_FILE: format_csv(rows),
        LATEX_FILE: format_latex(rows),
    }
    with stage_result(output_directory, *files, *replay_sources) as staging_directory, defer_signals():
        for link, source in replay_sources.items():
            (staging_directory / REPLAY_DIRECTORY).mkdir(exist_ok=True)
            shutil.copyfile(source, staging_directory / link)
        for name, content in files.items():
            write_atomically(staging_directory / name, content)


def _create_report_link(evaluation: EvaluationResult, output_directory: Path) -> str | None:
    """Return the relative URL of the report. Its fragment lets a later report detect a stale link."""
    if not (report := evaluation.path / PAGE_FILE).is_file():
        return None
    relative_path = os.path.relpath(report.resolve(), output_directory.resolve())
    return f"{quote(os.fsencode(relative_path))}#results={evaluation.checksum}"
