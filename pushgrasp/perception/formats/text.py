"""Parsing plain text: rows of numbers under titles, `name: value` pairs, and tables with a header."""

import re
from dataclasses import dataclass, field

import numpy as np

from pushgrasp.core.errors import InputError
from pushgrasp.perception.formats.fields import Document, insert_unique, normalize_key

MAX_LINES, MAX_LINE_LENGTH = 5000, 2000

_NUMBER = re.compile(r"[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|nan|inf)", re.IGNORECASE)
_SEPARATORS = re.compile(r"""[\s,;|\[\]()"']+""")
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?])|//|^\s*%")
"""The start of a comment. A spreadsheet's #N/A or #REF! is an invalid number, not a comment."""
_IGNORED_SYNTAX = re.compile(
    r"np\.float\d\d\(([^()]*)\)|\bdtype=[\w.]+|\b(?:np\.)?array(?=\()|(?<=\d) ?(?:px|pixels)\b|^sep=.?$"
)
_FIRST_NAME = re.compile(r"""["']?([A-Za-z_][^:=\[]*)[:=]""")
_LATER_NAME = re.compile(r"""(?<![\w.])([A-Za-z_]\w*)["']? *[:=]""")
_COLUMN = re.compile(r"[fc][xy]|pp[xy]|[kps]\d|q?[xyzw]|t[xyz]|width|height")


@dataclass
class _RowGroup:
    """Consecutive rows of numbers, and the name that precedes them."""

    name: str
    is_title: bool = False
    """Whether `name` is a line of words with no colon, which may be only a title."""
    is_inline: bool = False
    """Whether the first row shares the name's line."""
    rows: list[list[float]] = field(default_factory=list)
    open_brackets: int = 0
    row_ended: bool = False

    def accepts_row(self, row: list[float]) -> bool:
        return not self.is_inline or self.open_brackets > 0 or len(row) == len(self.rows[0]) > 1

    def to_array(self) -> np.ndarray:
        if len({len(row) for row in self.rows}) > 1:
            lengths = ", ".join(str(len(row)) for row in self.rows[:8])
            raise InputError(f"the rows differ in length: {lengths} numbers")
        return np.squeeze(self.rows)


def parse_text(text: str) -> Document:
    """Return each group of rows, keyed by the name before it. Titles and comments have the key "#"."""
    if text.count("\n") >= MAX_LINES:
        raise InputError(f"the file exceeds the limit of {MAX_LINES:,} lines for plain text")
    document: Document = {}
    groups = [_RowGroup("")]
    notes: list[str] = []
    header: list[str] = []
    for line_number, raw_line in enumerate(text.splitlines(), 1):
        if len(raw_line) > MAX_LINE_LENGTH:
            raise InputError(f"line {line_number} exceeds the limit of {MAX_LINE_LENGTH:,} characters")
        line, *comment = _COMMENT.split(raw_line, maxsplit=1)
        line = _IGNORED_SYNTAX.sub(r"\1", line.replace("\N{MINUS SIGN}", "-")).strip()
        notes += comment
        *names, values = re.split("[:=]", line, maxsplit=1)
        if table := _parse_table_row(_parse_header(names[0]) if names else header, values, line_number):
            for column, item in table.items():
                insert_unique(document, column, item)
            continue
        header = _parse_header(raw_line) or header
        for name, value in _split_entries(line, line_number):
            row, last_group = _parse_numbers(value, line_number), groups[-1]
            if row is None and name:
                insert_unique(document, name, value.strip(" \t,;\"'"))
            elif row is None:
                notes.append(value)
                groups.append(_RowGroup(value, is_title=True))
            elif name:
                # A title may end in a number.
                notes += [line] if row and len(row) == 1 and not names else []
                groups.append(_RowGroup(name, is_inline=bool(row), rows=[row] if row else []))
            elif row and last_group.open_brackets > 0 and last_group.rows and not last_group.row_ended:
                # NumPy wraps a long row over several lines.
                last_group.rows[-1] += row
            elif row and last_group.accepts_row(row):
                last_group.rows.append(row)
            elif row:
                groups.append(_RowGroup("", rows=[row]))
            groups[-1].open_brackets += value.count("[") - value.count("]")
            if row:
                groups[-1].row_ended = value.rstrip(", ").endswith(("]", ";"))
    arrays = [(group, group.to_array()) for group in groups if group.rows]
    has_one_array = sum(array.size > 1 for _, array in arrays) == 1
    for group, array in arrays:
        insert_unique(
            document, "" if group.is_title and has_one_array and array.size > 1 else group.name, array
        )
    notes += [group.name for group in groups if not group.rows and not group.is_title]
    return {**document, "#": "\n".join(notes)}


def _split_tokens(text: str) -> list[str]:
    return [token for token in _SEPARATORS.split(text) if token]


def _split_entries(line: str, line_number: int) -> list[tuple[str, str]]:
    """Return the (name, value) pairs of `line`. A row of numbers or a title has the name ""."""
    if first_name := _FIRST_NAME.match(line):
        value, *remaining = _LATER_NAME.split(line[first_name.end() :])
        return [(first_name[1].strip(" \t\"'"), value), *zip(remaining[::2], remaining[1::2], strict=True)]
    tokens = _split_tokens(line)
    is_numeric = [bool(_NUMBER.fullmatch(token)) for token in tokens]
    if all(is_numeric) or _parse_header(line):
        return [("", line)]
    if len(tokens) > 2 and is_numeric == [False, True] * (len(tokens) // 2):
        return list(zip(tokens[::2], tokens[1::2], strict=True))
    # Without a colon, a name ends at a field separator or at the first number.
    name_match = re.match(r"""["']?([A-Za-z_][\w ()]*?)["']?(?:\s*[,;\t]|\s+(?=[-+.\d\[]))(.*)""", line)
    if name_match and (
        _parse_numbers(name_match[2], line_number)
        or re.fullmatch(r"[kp]\d|model|distor[st]ion", normalize_key(name_match[1]))
    ):
        return [(name_match[1], name_match[2])]
    if 2 * sum(is_numeric) > len(is_numeric):
        raise InputError(f"line {line_number} is not a row of numbers: {line[:60]!r}")
    return [("", line)]


def _parse_numbers(text: str, line_number: int) -> list[float] | None:
    """Return the numbers in `text`, or None if it contains anything else."""
    if not all(_NUMBER.fullmatch(token) for token in _split_tokens(text)):
        return None
    if re.search(r"\([\d.]+\)", text):
        raise InputError(f"line {line_number} has a number in brackets; if it is negative, write -0.5")
    # A comma between digits is a decimal comma if another character separates the numbers.
    has_other_separator = re.search(r'\d(,?[;\t ]+|"[,;\t ]+"?|,")[-+]?\d|"[-+]?\d+,\d+"', text)
    if has_other_separator and re.search(r"\d,\d", text) and ("." in text or '"' in text or ", " in text):
        if not re.search(r"\d,[-+]?[\d.]+,[-+]?\d|\.\d*,\d", text):
            raise InputError(f"line {line_number} may have decimal commas; write 0.5, not 0,5")
    elif has_other_separator and not re.search(r"\d,[-+]?\d+,[-+]?\d", text):
        text = re.sub(r"(?<=\d),(?=\d)", ".", text)
    return [float(token) for token in _split_tokens(text)]


def _parse_header(line: str) -> list[str]:
    """Return the column names if `line` is a table's header, and otherwise an empty list."""
    tokens = _split_tokens(line)
    names = [normalize_key(token) for token in tokens if normalize_key(token) not in ("", "px", "pixels")]
    if any(map(_NUMBER.fullmatch, tokens)) or re.search(r"[:=] *[-+.\d]", line):
        return []
    return names if {"fx", "fy"} <= set(names) or {"qx", "qw"} <= set(names) else []


def _parse_table_row(header: list[str], line: str, line_number: int) -> Document:
    """Return the values of `line` keyed by the names in `header`, if it is a row of that table."""
    tokens = _split_tokens(line)
    if not header or sum(bool(_NUMBER.fullmatch(token)) for token in tokens) < 4:
        return {}
    values = _parse_numbers(line, line_number) or tokens
    # A comment may hold other words around the names.
    for names in (header, [name for name in header if _COLUMN.fullmatch(name)]):
        if len(names) == len(values):
            return dict(zip(names, values, strict=True))
    if all(map(_COLUMN.fullmatch, header)):
        raise InputError(f"line {line_number} has {len(values)} values, but its header names {len(header)}")
    return {}
