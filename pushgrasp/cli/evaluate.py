"""`pushgrasp evaluate`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pushgrasp.evaluation.settings import Evaluation


@dataclass(frozen=True, kw_only=True)
class Options(Evaluation):
    out: Path = field()
    """The output directory for results.json and the report. An earlier result moves to earlier-N/."""
    json: bool = False
    """Print only the suites' metrics, as JSON."""
    video: bool = False
    """Add an animation of each scene's first round to the report."""


def run(options: Options) -> None:
    """Run the evaluation, write its files and print its tables."""
    import json

    from pushgrasp.evaluation.evaluate import evaluate
    from pushgrasp.evaluation.formatting import (
        format_failure_rows,
        format_markdown_table,
        format_object_counts,
        format_seed_rows,
        format_summary,
    )
    from pushgrasp.evaluation.report import RESULTS_FILE, SEED_RESULTS_KEY
    from pushgrasp.viz.viewer import PAGE_FILE

    results = evaluate(options, options.out, progress=True, video=options.video)
    if options.json:
        print(json.dumps({"suites": results["suites"]}, indent=1))
        return
    if SEED_RESULTS_KEY in results:
        print(format_markdown_table(format_seed_rows(results["suites"], results[SEED_RESULTS_KEY])))
        print(f"\n{_format_conditions(results)} Those of a mean include the spread between the seeds.")
        print(f"The means: {options.out / RESULTS_FILE}")
        print(f"Each seed's report: {options.out / 'seed-N' / PAGE_FILE}")
        return
    for suite, objects in results["objects"].items():
        rows = [{f"target in {suite}": name, **format_summary(summary)} for name, summary in objects.items()]
        print(format_markdown_table(rows), end="\n\n")
    suites = results["suites"]
    print(
        format_markdown_table(
            [{"suite": suite, **format_summary(summary)} for suite, summary in suites.items()]
        )
    )
    if failure_rows := format_failure_rows(suites):
        print(f"\n{format_markdown_table(failure_rows)}")
    if sentences := format_object_counts(suites):
        print("", *sentences, sep="\n")
    print(f"\n{_format_conditions(results)} Every episode: {options.out / RESULTS_FILE}")
    print(f"The report, with a replay of each failure: {options.out / PAGE_FILE}")


def _format_conditions(results: dict[str, Any]) -> str:
    masks = {suite: summary["masks"] for suite, summary in results["suites"].items()}
    masks_by_suite = ", ".join(f"{source} in {suite}" for suite, source in masks.items())
    return (
        f"Cell: {results['cell']['name']}. "
        f"Masks: {masks_by_suite if len(set(masks.values())) > 1 else results['settings']['masks']}. "
        "95 % intervals are in parentheses."
    )
