"""Sentences that state which method of a comparison is better."""

from collections.abc import Mapping, Sequence
from typing import Any

SIGNIFICANCE_LEVEL = 0.05

Row = Mapping[str, Any]


def format_verdicts(rows: Sequence[Row]) -> list[str]:
    """Return the verdict on each row of a comparison against the first row of its suite."""
    baselines = {row["suite"]: row for row in reversed(rows)}
    return [
        _format_verdict(row, baselines[row["suite"]]) for row in rows if row is not baselines[row["suite"]]
    ]


def _format_verdict(row: Row, baseline: Row) -> str:
    success_sign = _get_significant_sign(row, "success_difference", row["p_holm"])
    action_sign = -_get_significant_sign(row, "actions_difference", row["actions_p_holm"])
    first, second = (baseline, row) if (success_sign or action_sign) < 0 else (row, baseline)
    success = f"{100 * first['success_rate']:.1f} % against {100 * second['success_rate']:.1f} %"
    actions = f"{first['mean_actions']:.2f} against {second['mean_actions']:.2f}"
    prefix = f"On {row['suite']} ({row['episodes']} episode{'s' * (row['episodes'] != 1)}),"
    if not success_sign and not action_sign:
        return (
            f"{prefix} neither {first['method']} nor {second['method']} is clearly better: the differences "
            f"in success ({success}) and in mean actions ({actions}) are not significant."
        )
    if success_sign == -action_sign:
        return (
            f"{prefix} {first['method']} succeeds more often than {second['method']} ({success}), "
            f"but needs more actions ({actions})."
        )
    prefix += f" {first['method']} is better than {second['method']}: it"
    if not success_sign:
        return (
            f"{prefix} needs fewer actions ({actions}), with no significant difference in success "
            f"({success})."
        )
    remark = "and needs fewer actions" if action_sign else "with no significant difference in mean actions"
    return f"{prefix} succeeds more often ({success}), {remark} ({actions})."


def _get_significant_sign(row: Row, name: str, p_value: float) -> int:
    """Return the sign of difference `name`, or 0 unless both `p_value` and its interval are significant."""
    low, high = row[f"{name}_low"], row[f"{name}_high"]
    return 0 if low is None or p_value >= SIGNIFICANCE_LEVEL else int(low > 0) - int(high < 0)
