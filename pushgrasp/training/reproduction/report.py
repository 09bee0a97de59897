"""The report of a reproduction: the training figure and the test tables, as a page, CSV and LaTeX."""

import csv
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from pushgrasp.evaluation import curves
from pushgrasp.evaluation.comparison import statistics
from pushgrasp.evaluation.labels import format_csv_rows
from pushgrasp.storage.results import write_result
from pushgrasp.training.reproduction.jobs import Job
from pushgrasp.training.reproduction.protocol import ACTION_LIMIT, READINGS, Reading, score_episode
from pushgrasp.training.reproduction.published import CITATION, DOI, METHODS, PUBLISHED_RESULTS
from pushgrasp.training.reproduction.settings import ReproductionSettings
from pushgrasp.viz.viewer import PAGE_FILE, render_page

CSV_FILE, LATEX_FILE, DEVIATIONS_FILE = "tables.csv", "tables.tex", "deviations.csv"
DEVIATIONS_PATH = Path(__file__).with_name(DEVIATIONS_FILE)
TEST_CAPTIONS = {
    "loose": "Loose. The paper allows one action, yet reports 1.41, so there are two readings: one action, "
    f"and one grasp after at most {ACTION_LIMIT - 1} pushes.",
    "tight": f"Tight. At most {ACTION_LIMIT} actions.",
    "occluded": "Occluded. One exploring push fewer than there are other blocks, and then as tight.",
}

Row = dict[str, Any]


def write_report(output_directory: Path, settings: ReproductionSettings, jobs: Sequence[Job]) -> list[Row]:
    """Write the report of the finished `jobs`, which are ordered by method, and return the tables' rows."""
    jobs_by_method = [list(group) for _, group in itertools.groupby(jobs, lambda job: job.method)]
    rows = [_compute_row(reading, group) for reading in READINGS for group in jobs_by_method]
    names = [METHODS[job.method].name for job in jobs]
    points = curves.plot([job.run_directory for job in jobs], output_directory, names)["rows"]
    final_rates = {point["method"]: point["grasp_success_rate"] for point in points}
    training_table = [
        {
            "method": name,
            "grasp success, %": "–" if final_rates[name] is None else f"{100 * final_rates[name]:.1f}",
            "published": PUBLISHED_RESULTS["training"].get(job.method, ("–",))[0],
        }
        for name, job in dict(zip(names, jobs, strict=True)).items()
    ]
    tables, conditions, deviations = (
        format_tables(rows),
        format_conditions(settings),
        DEVIATIONS_PATH.read_text("utf-8"),
    )
    page = render_page(
        "reproduction.html",
        citation=CITATION,
        doi=DOI,
        conditions=conditions,
        files=(CSV_FILE, LATEX_FILE, curves.PDF_FILE, curves.CSV_FILE, DEVIATIONS_FILE),
        figure=curves.PNG_FILE,
        training_table=training_table,
        tables=tables,
        deviations=list(csv.DictReader(deviations.splitlines())),
    )
    files = {CSV_FILE: format_csv_rows(rows, ()), LATEX_FILE: _format_latex(tables, conditions)}
    write_result(output_directory, {PAGE_FILE: page, DEVIATIONS_FILE: deviations, **files})
    return rows


def format_conditions(settings: ReproductionSettings) -> str:
    """Return ASCII sentences on how the tables were measured."""
    scenes = (
        "the built-in scenes"
        if settings.scenes is None
        else "the built-in loose scenes and the files of --scenes"
    )
    return (
        f"Seeds {', '.join(map(str, settings.seeds))}, each trained for {settings.steps:,} actions at the "
        f"{settings.size} width, and tested with SegNet's masks on {scenes}. Rounds for each scene and "
        f"seed: {settings.rounds}. Parentheses hold 95 % intervals, with the spread between seeds. "
        "A failed episode counts as its limit of actions. A dash marks a value that the paper's text does "
        "not state."
    )


def format_tables(rows: Sequence[Row]) -> dict[str, list[dict[str, str]]]:
    """Return the `rows` of each test as text by column title. The keys are the captions."""
    return {
        caption: [
            {
                "method": row["method"],
                **({"reading": row["reading"]} if row["reading"] else {}),
                "episodes": str(row["episodes"]),
                "success, %": f"{100 * row['success_rate']:.1f} "
                f"({100 * row['success_rate_low']:.0f}–{100 * row['success_rate_high']:.0f})",
                "published, %": row["published_success_percent"] or "–",
                "actions": f"{row['mean_actions']:.2f}",
                "published actions": row["published_mean_actions"] or "–",
            }
            for row in rows
            if row["test"] == test
        ]
        for test, caption in TEST_CAPTIONS.items()
    }


def _compute_row(reading: Reading, jobs: Sequence[Job]) -> Row:
    """Return the results of one method, from its `jobs` for each seed."""
    scores = np.array(
        [
            [
                score_episode(record, reading)
                for record in job.read_episodes()
                if record["suite"] == reading.test
            ]
            for job in jobs
        ],
        dtype=float,
    )
    # Each seed has its own episodes, so the (policy, episode) arrays are block diagonal.
    was_run = block_diag(*np.ones(scores.shape[:2])) > 0
    successes, actions = (
        np.where(was_run, block_diag(*values), np.nan) for values in scores.transpose(2, 0, 1)
    )
    row: Row = {"test": reading.test, "reading": reading.rule, "method": METHODS[jobs[0].method].name}
    row |= {"seeds": len(jobs), "episodes": was_run.shape[1]}
    estimates = {
        "success_rate": statistics.estimate_rate(successes),
        "mean_actions": statistics.estimate_mean(actions),
    }
    for name, (value, interval) in estimates.items():
        low, high = interval or (None, None)
        row |= {name: value, f"{name}_low": low, f"{name}_high": high}
    success, action_count = PUBLISHED_RESULTS[reading.test].get(jobs[0].method, ("", ""))
    return row | {"published_success_percent": success, "published_mean_actions": action_count}


def _format_latex(tables: Mapping[str, list[dict[str, str]]], conditions: str) -> str:
    """Return one `table` for each test. They need no package, and hold no text of the user's."""

    def format_line(cells: Sequence[str]) -> str:
        return " & ".join(cells).replace("%", r"\%").replace("–", "--") + r" \\"

    lines = [f"% {conditions}", f"% Published values: https://doi.org/{DOI}"]
    for caption, table in tables.items():
        titles = list(table[0])
        lines += [
            r"\begin{table}[htbp]\centering\footnotesize\setlength{\tabcolsep}{3pt}",
            rf"\caption{{{caption}}}",
            rf"\begin{{tabular}}{{@{{}}l{'c' * (len(titles) - 1)}@{{}}}}",
            r"\hline",
            format_line([title.replace("published", "paper") for title in titles]),
            r"\hline",
            *(format_line(list(row.values())) for row in table),
            r"\hline",
            r"\end{tabular}",
            r"\end{table}",
        ]
    return "\n".join([*lines, ""])
