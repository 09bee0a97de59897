"""`pushgrasp reproduce`: the scoring, the report, resuming, and one short job."""

import csv
import json
from pathlib import Path

import pytest

from pushgrasp.cli.main import main
from pushgrasp.scenes.suites import Limits
from pushgrasp.storage.atomic import write_json
from pushgrasp.storage.curve import CurveRow, read_curve, write_curve
from pushgrasp.storage.run import write_settings
from pushgrasp.training.config_files import read_config
from pushgrasp.training.reproduction import jobs
from pushgrasp.training.reproduction.protocol import ONE_ACTION, ONE_GRASP, build_test_cases, score_episode
from pushgrasp.training.reproduction.settings import ReproductionSettings

REPOSITORY = Path(__file__).parents[3]


def create_record(primitives, is_success=True, suite="loose"):
    actions = [{"primitive": primitive} for primitive in primitives.split()]
    counted_actions = len(actions) if is_success else 5
    return {"suite": suite, "actions": actions, "success": is_success, "counted_actions": counted_actions}


@pytest.mark.parametrize(
    ("record", "one_action", "one_grasp"),
    [
        (create_record("grasp"), (True, 1), (True, 1)),
        (create_record("push push grasp"), (False, 1), (True, 3)),
        (create_record("grasp grasp"), (False, 1), (False, 5)),
        (create_record("grasp", is_success=False), (False, 1), (False, 5)),
    ],
)
def test_loose_has_two_readings(record, one_action, one_grasp):
    assert (score_episode(record, ONE_ACTION), score_episode(record, ONE_GRASP)) == (one_action, one_grasp)


def test_published_scene_files_get_the_papers_limits(public_data):
    cases = build_test_cases(public_data / "gti")
    assert [case.suite for case in cases] == ["loose"] * 4 + ["tight"] * 8 + ["occluded"] * 4
    assert cases[4].limits == Limits(5)
    assert cases[-1].limits == Limits(5, len(cases[-1].source.bodies) - 2)


def test_finished_jobs_are_reported_without_running_again(tmp_path, capsys):
    write_settings(tmp_path, {"reproduction": {"methods": ["full"], "seeds": [0, 1], "steps": 8}})
    for seed in (0, 1):
        job = jobs.Job(tmp_path, ReproductionSettings(), "full", seed)
        episodes = [
            create_record("push grasp", bool(seed), suite) for suite in ("loose", "tight", "occluded")
        ]
        write_json(job.results_path, {"version": 1, "episodes": episodes})
        write_curve(job.run_directory, [CurveRow(8, 1, 1, 2, 2, 1)])
    assert main(["reproduce", "--out", str(tmp_path)]) == 0
    rows = list(csv.DictReader((tmp_path / "tables.csv").read_text().splitlines()))
    assert [float(row["success_rate"]) for row in rows] == [0, 0.5, 0.5, 0.5]
    assert [float(row["mean_actions"]) for row in rows] == [1, 3.5, 3.5, 3.5]
    assert [row["published_success_percent"] for row in rows] == ["95.3", "95.3", "91.1", "93.8"]
    assert (tmp_path / "tables.tex").read_text().count(r"\begin{tabular}") == 3
    assert "10.13973/j.cnki.robot.210265" in (tmp_path / "index.html").read_text()

    assert main(["reproduce", "--out", str(tmp_path), "--steps", "9"]) == 2
    assert "--steps cannot change" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--scenes", "missing"], "has no coordination-*.txt files"),
        (["--rounds", "0"], "rounds must be in"),
        (["--seeds", "1", "1"], "distinct seeds"),
        (["--methods"], "needs at least one"),
    ],
)
def test_invalid_options_are_refused_before_anything_is_written(tmp_path, capsys, options, message):
    assert main(["reproduce", "--out", str(tmp_path / "out"), *options]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
@pytest.mark.parametrize("method", ["rand", "git"])
def test_job_trains_and_tests(tmp_path, monkeypatch, method):
    monkeypatch.setattr(jobs, "build_test_cases", lambda scenes: build_test_cases(scenes)[:1])
    job = jobs.Job(tmp_path, ReproductionSettings(steps=2, rounds=1, device="cpu"), method, 1)
    jobs.run_job(job)
    assert read_curve(job.run_directory)[-1].steps == 2
    (episode,) = json.loads(job.results_path.read_text())["episodes"]
    assert (episode["scene"], episode["seed"]) == ("loose-1", 100_000)


def test_example_config_matches_the_reduced_size():
    example_path = REPOSITORY / "examples" / "configs" / "paper-cpu.toml"
    assert read_config(example_path)[1] == read_config(jobs.REDUCED_CONFIG)[1]
