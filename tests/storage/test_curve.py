import pytest

from pushgrasp import InputError
from pushgrasp.storage.curve import CURVE_FILE, CurveRow, read_curve, write_curve

ROWS = [CurveRow(40, 3, 1, 10, 8, 2), CurveRow(80, 0, 0, 0, 0, 0)]


def test_curve_survives_a_spreadsheet(tmp_path):
    assert read_curve(tmp_path) == []
    write_curve(tmp_path, ROWS)
    assert read_curve(tmp_path) == ROWS
    path = tmp_path / CURVE_FILE
    path.write_text(path.read_text() + "\n", "utf-8-sig", newline="\r\n")
    assert read_curve(tmp_path) == ROWS


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("80,1,1,1,1,1", "steps must exceed 80"),
        ("90,1", "expected 6 values"),
        ("90,1,x,1,1,1", "invalid literal"),
        ("90,1,1,-1,1,1", "counts must be in"),
        ("90,1,2,1,1,1", "successes must not exceed"),
    ],
)
def test_invalid_row_is_refused_with_its_line_number(tmp_path, line, message):
    write_curve(tmp_path, ROWS)
    with (tmp_path / CURVE_FILE).open("a") as file:
        file.write(line)
    with pytest.raises(InputError, match=f"line 4: {message}"):
        read_curve(tmp_path)
