"""Text tables of summary metrics, for the terminal, Markdown and the report."""

from collections.abc import Mapping, Sequence
from typing import Any

MISSING = "–"
MAX_LISTED_NAMES = 8


def format_percentage(rate: float | None, interval: Sequence[float] | None = None) -> str:
    """Format `rate`, in [0, 1], as a percentage with `interval` in parentheses."""
    if rate is None:
        return MISSING
    return f"{100 * rate:.1f} %" + (f" ({100 * interval[0]:.1f}–{100 * interval[1]:.1f})" if interval else "")


def format_main_metrics(summary: Mapping[str, Any]) -> dict[str, str]:
    """Return the episode count, success rate and mean actions in `summary` as text by column title."""
    interval = summary["mean_actions_interval"]
    return {
        "episodes": str(summary["episodes"]),
        "success": format_percentage(summary["success_rate"], summary["success_interval"]),
        "actions": f"{summary['mean_actions']:.2f}"
        + (f" ({interval[0]:.2f}–{interval[1]:.2f})" if interval else ""),
    }


def format_seed_rows(
    suites: Mapping[str, Mapping[str, Any]], seed_results: Sequence[Mapping[str, Any]]
) -> list[dict[str, str]]:
    """Return, for each of the pooled `suites`, one row per training seed and one for their mean."""
    return [
        {"suite": suite, "training seed": label, **format_main_metrics(summary)}
        for suite, pooled in suites.items()
        for label, summary in (
            *((str(entry["seed"]), entry["suites"][suite]) for entry in seed_results),
            ("mean", pooled),
        )
    ]


def format_summary(summary: Mapping[str, Any]) -> dict[str, str]:
    """Return the metrics in `summary` as text by column title, with 95 % intervals."""

    def format_rate(name: str) -> str:
        return format_percentage(summary[f"{name}_rate"], summary[f"{name}_interval"])

    row = format_main_metrics(summary)
    row["grasp success"] = format_rate("grasp_success") if summary["grasps"] else MISSING
    if "first_action_success_rate" in summary and summary["action_efficiency"] is None:
        row["at first action"] = format_percentage(summary["first_action_success_rate"])
    if summary.get("removals"):
        row["removal success"] = format_rate("removal_success")
    if summary.get("fixture_stop_rate"):
        row["stopped by a fixture"] = format_percentage(summary["fixture_stop_rate"])
    if summary["action_efficiency"] is not None:
        row["action efficiency"] = format_percentage(summary["action_efficiency"])
    if summary["spec_satisfaction_rate"] is not None:
        robustness = summary["mean_robustness"]
        row["rules kept"] = format_rate("spec_satisfaction")
        row["robustness"] = MISSING if robustness is None else f"{robustness:z.3f}"
    if "decision_ms" in summary:
        row["decision"] = f"{summary['decision_ms']:.1f} ms"
    return row


def format_failure_rows(suites: Mapping[str, Mapping[str, Any]]) -> list[dict[str, str]]:
    """Return one row for each failure reason in `suites`, with its episode count in each suite."""
    counts = {suite: summary["failure_reasons"] for suite, summary in suites.items()}
    reasons = dict.fromkeys(reason for suite_counts in counts.values() for reason in suite_counts)
    return [
        {"failure reason": reason, **{suite: str(counts[suite].get(reason, 0)) for suite in suites}}
        for reason in sorted(
            reasons, key=lambda reason: -sum(counts[suite].get(reason, 0) for suite in suites)
        )
    ]


def format_object_counts(suites: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """Return sentences that name what stopped the actions of each suite, and what was taken by mistake."""
    sentences = []
    for suite, summary in suites.items():
        for key, label in (
            ("obstacles_hit", "Stopped actions hit"),
            ("wrong_objects_taken", "Failed grasps took"),
        ):
            if entries := [f"{name} ({count})" for name, count in summary[key].items()]:
                omitted_count = len(entries) - MAX_LISTED_NAMES
                suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
                sentences.append(f"{label}, in {suite}: {', '.join(entries[:MAX_LISTED_NAMES])}{suffix}.")
    return sentences


def format_markdown_table(rows: Sequence[Mapping[str, str]]) -> str:
    """Format `rows` as a Markdown table, padded so that its columns also align as plain text."""
    titles = list(dict.fromkeys(title for row in rows for title in row))
    lines = [titles, *([row.get(title, MISSING) for title in titles] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths, strict=True)) + " |" for line in lines)
