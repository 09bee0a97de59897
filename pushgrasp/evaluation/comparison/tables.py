"""Formatting of comparison rows as text, CSV and LaTeX, with users' names escaped in each."""

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any

from pushgrasp.evaluation.labels import format_csv_rows

Row = Mapping[str, Any]

_LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "#$%&_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': r"\texttt{\char34}"}
    # After a row break, LaTeX reads [ and * as options. Backticks form ligatures.
    | {character: "{" + character + "}" for character in "[]*`"}
    | dict.fromkeys(map(chr, (*range(32), 127)), " ")
)
_LATEX_SYMBOLS = str.maketrans({"%": r"\%", "–": "--", "−": "$-$", "+": "$+$", "<": "$<$", "Δ": r"$\Delta$"})
_LATEX_COLUMN_GROUPS = (
    ("success, %", "Δ success", "better/worse", "p", "actions", "Δ actions"),
    ("rules kept, %",),
)
"""All columns together exceed the text width of `article`, so each group is a separate block of rows."""
_LATEX_NAME_WIDTH, _MAX_UNWRAPPED_NAME_LENGTH = "6em", 7
_NAME_COLUMNS = ("suite", "method")


def format_comparison_rows(rows: Sequence[Row]) -> list[dict[str, str]]:
    """Return `rows` as text by column title, without the columns that carry no information."""
    table = [
        {
            "suite": row["suite"],
            "method": row["method"],
            "policies": str(row["policies"]),
            "episodes": str(row["episodes"]),
            "success, %": _format_estimate(row, "success_rate", 100, ".1f"),
            "Δ success": _format_estimate(row, "success_difference", 100, "+.1f"),
            "better/worse": "" if row["p_value"] is None else f"{row['better']}/{row['worse']}",
            "p": _format_p_value(row["p_value"]),
            "p, Holm": _format_p_value(row["p_holm"]),
            "actions": _format_estimate(row, "mean_actions", 1, ".2f"),
            "Δ actions": _format_estimate(row, "actions_difference", 1, "+.2f"),
            "rules kept, %": _format_estimate(row, "rules_kept_rate", 100, ".1f"),
        }
        for row in rows
    ]
    omitted = {title for title in table[0] if not any(line[title] for line in table)}
    omitted |= {"policies"} if all(row["policies"] == 1 for row in rows) else set()
    omitted |= {"p, Holm"} if len({row["method"] for row in rows}) == 2 else set()
    return [{title: text for title, text in line.items() if title not in omitted} for line in table]


def format_caption(rows: Sequence[Row]) -> str:
    """Return an ASCII caption that explains the columns."""
    caption = (
        "The table covers only episodes with the same scene and target for every method. 95 % intervals are "
        "in parentheses. Differences are from the first method; better/worse counts the episodes that differ "
        "in success, and p is from the exact paired test of success. A failed episode counts as its limit "
        "of actions."
    )
    if any(row["policies"] > 1 for row in rows):
        caption += (
            " Intervals include the spread between a method's policies; p holds for these policies only."
        )
    return caption


def format_csv(rows: Sequence[Row]) -> str:
    """Return the unrounded `rows` as CSV. A name that starts like a formula gets a leading apostrophe."""
    return format_csv_rows(rows, _NAME_COLUMNS)


def format_latex(rows: Sequence[Row]) -> str:
    """Return `rows` as a `tabular` that requires no package and fits the text width of `article`."""
    table = format_comparison_rows(rows)
    column_count = 1 + len(_LATEX_COLUMN_GROUPS[0])
    lines = [
        f"% {format_caption(rows)}",
        r"{\footnotesize\setlength{\tabcolsep}{2pt}%",
        rf"\begin{{tabular}}{{@{{}}l{'c' * (column_count - 1)}@{{}}}}",
    ]
    for titles in _LATEX_COLUMN_GROUPS:
        if titles[0] not in table[0]:
            continue
        headers = [_format_latex_header(title, has_holm="p, Holm" in table[0]) for title in titles]
        lines += [r"\hline", _join_latex_cells(["method", *headers])]
        for (suite, episode_count), group in itertools.groupby(
            table, lambda row: (row["suite"], row["episodes"])
        ):
            heading = (
                rf"\textit{{{_escape_latex(suite)}, {episode_count} episode{'s' * (episode_count != '1')}}}"
            )
            lines += [
                r"\hline",
                _join_latex_cells([rf"\multicolumn{{{column_count}}}{{@{{}}l}}{{{heading}}}"]),
            ]
            lines += [line for row in group for line in _format_latex_row(row, titles)]
    return "\n".join([*lines, r"\hline", r"\end{tabular}}", ""])


def _format_latex_header(title: str, has_holm: bool) -> str:
    lines = {
        "better/worse": ("better/", "worse"),
        "p": ("p", "(Holm)")[: 1 + has_holm],
        "rules kept, %": ("rules", "kept, %"),
    }
    parts = [line.translate(_LATEX_SYMBOLS) for line in lines.get(title, (title,))]
    return parts[0] if len(parts) == 1 else rf"\shortstack{{\strut {parts[0]}\\{parts[1]}}}"


def _format_latex_row(row: Mapping[str, str], titles: Sequence[str]) -> list[str]:
    """Return two lines: the estimates in the columns `titles`, and their intervals in a smaller font."""
    row = {**row, "p": f"{row['p']} ({row['p, Holm']})" if row.get("p, Holm") else row["p"]}
    parts = [row[title].partition(" (") for title in titles]
    policies = f"{row['policies']} policies" if row.get("policies", "1") != "1" else ""
    details = [
        policies,
        *(remainder and _format_latex_interval(f"({remainder}") for _, _, remainder in parts),
    ]
    return [
        _join_latex_cells(
            [_format_latex_name(row["method"]), *(value.translate(_LATEX_SYMBOLS) for value, _, _ in parts)]
        ),
        _join_latex_cells([detail and rf"{{\scriptsize {detail}}}" for detail in details]),
    ]


def _format_latex_interval(text: str) -> str:
    """Return the parenthesized `text` in its narrowest form, because the intervals set the column widths."""
    compact = text.replace("+", "").replace("−", "–").replace("100.0", "100").replace(" ", r"\,")
    return compact.translate(_LATEX_SYMBOLS)


def _format_latex_name(name: str) -> str:
    """Return the escaped `name`. A long name wraps, at punctuation if possible, in a box of fixed width."""
    if len(name) <= _MAX_UNWRAPPED_NAME_LENGTH:
        return _escape_latex(name)
    chunks = re.findall(r"[^\W_]{1,10}[\W_]?|.", name, re.DOTALL)
    text = r"\allowbreak{}".join(map(_escape_latex, chunks))
    return rf"\parbox[b]{{{_LATEX_NAME_WIDTH}}}{{\raggedright\strut {text}}}"


def _escape_latex(text: str) -> str:
    return re.sub("-(?=-)", "-{}", text.translate(_LATEX_ESCAPES))


def _join_latex_cells(texts: Sequence[str]) -> str:
    return " & ".join(texts) + r" \\"


def _format_estimate(row: Row, name: str, scale: int, format_spec: str) -> str:
    value, low, high = (row[name + suffix] for suffix in ("", "_low", "_high"))
    if value is None:
        return ""
    interval = "" if low is None else f" ({scale * low:{format_spec}}, {scale * high:{format_spec}})"
    return f"{scale * value:{format_spec}}{interval}".replace("-", "−")


def _format_p_value(value: float | None) -> str:
    return "" if value is None else "<0.001" if value < 0.001 else f"{value:.3f}"
