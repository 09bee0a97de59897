import csv
import warnings

import pytest

from pushgrasp.cli.main import main
from pushgrasp.evaluation.curves import plot
from pushgrasp.storage.curve import CurveRow, write_curve


def write_run(directory, success_counts):
    """Write a curve whose rounds have 10 actions, 4 episodes and no grasp."""
    rows = [CurveRow(10 * number, 4, count, 8, 0, 0) for number, count in enumerate(success_counts, 1)]
    write_curve(directory, rows)
    return directory


def test_points_are_trailing_ratios_with_the_range_over_runs(tmp_path):
    runs = [write_run(tmp_path / "a", [0, 2, 4, 4]), write_run(tmp_path / "b", [0, 0, 2])]
    result = plot(runs, names=["method", "method"], window=20)
    columns = ("runs", "success_rate", "success_rate_min", "success_rate_max")
    points = {row["steps"]: tuple(row[column] for column in columns) for row in result["rows"]}
    assert list(points) == [10, 20, 30, 40]
    assert points[10] == (2, 0, 0, 0)
    assert points[20] == (2, 0.125, 0, 0.25)
    assert points[30] == (2, 0.5, 0.25, 0.75)
    assert points[40] == (1, 1, 1, 1)
    assert {(row["mean_actions"], row["grasp_success_rate"]) for row in result["rows"]} == {(2, None)}
    assert "preceding 20 simulated actions" in result["caption"]
    assert "dashed" in result["caption"]


def test_plot_writes_three_files_in_which_names_stay_text(tmp_path):
    names = ["=1+1", r"_$\invalid{$"]
    runs = [str(write_run(tmp_path / name, [1, 2] * 50)) for name in names]
    with warnings.catch_warnings(action="error"):
        assert main(["plot", *runs, "--out", str(tmp_path / "out")]) == 0
    assert (tmp_path / "out" / "curves.png").read_bytes().startswith(b"\x89PNG")
    assert (tmp_path / "out" / "curves.pdf").read_bytes().startswith(b"%PDF")
    rows = list(csv.DictReader((tmp_path / "out" / "curves.csv").read_text("utf-8").splitlines()))
    assert {(row["method"], row["window"]) for row in rows} == {("'=1+1", "100"), (names[1], "100")}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing", "holds no training run"),
        ("started", "no checkpoint yet"),
        ("released", "earlier releases did not record"),
        ("run run --names a a", "given twice"),
        ("run --names a b", "--names requires 1"),
        ("run --window 0", "--window must be in"),
    ],
)
def test_invalid_input_is_refused_with_the_cause(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    write_run(tmp_path / "run", [1])
    for name in ("started/settings.json", "released/settings.json", "released/weights.safetensors"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert main(["plot", *arguments.split(), "--out", "out"]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
