"""The output of `bench` is complete and consistent. No test asserts a duration."""

import json

import pytest

from pushgrasp.cli.main import main
from pushgrasp.core.errors import InputError
from pushgrasp.diagnostics.speed import bench


@pytest.mark.slow
def test_quick_benchmark_reports_timings_and_metrics(monkeypatch, capfd):
    monkeypatch.setattr(bench, "SCENE_COUNT", 8)
    assert not main(["bench", "--quick", "--json", "--backend", "mujoco"])
    output = capfd.readouterr()
    results = json.loads(output.out)
    packed, dropped = results["timings"]
    assert results["actions_per_second"] == pytest.approx(2000 / (packed["ms"] + dropped["ms"]))
    assert results["decision_ms"] > 0
    assert set(results["penetration_mm"]) == {packed["size"], dropped["size"]}
    assert all(depths["deepest"] > 0 for depths in results["penetration_mm"].values())
    assert all(row["size"] in output.err for row in (packed, dropped))


def test_object_unit_is_passed_to_loader(monkeypatch, capfd):
    def reject_objects(directory, unit):
        raise InputError(f"loading {directory} in {unit}")

    monkeypatch.setattr(bench, "load_objects", reject_objects)
    assert main(["bench", "--quick", "--objects", "parts", "--object-unit", "mm"]) == 2
    assert "loading parts in mm" in capfd.readouterr().err


def test_object_unit_requires_objects(capfd):
    assert main(["bench", "--quick", "--object-unit", "mm"]) == 2
    assert "--object-unit mm requires --objects" in capfd.readouterr().err


def test_external_backend_is_rejected(capfd):
    assert main(["bench", "--backend", "coppeliasim"]) == 2
    assert "its own process" in capfd.readouterr().err
