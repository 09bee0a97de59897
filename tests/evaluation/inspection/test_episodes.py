import re
from dataclasses import replace

import numpy as np
import pytest
from fixed_agents import CUBE_SCENE, CenterGraspAgent, TiltedAgent
from PIL import Image

import pushgrasp
from pushgrasp.agents.sampling.rotations import crop_to_world
from pushgrasp.cli.main import main
from pushgrasp.evaluation.replays import render_rollout_page
from pushgrasp.evaluation.rollout import StepRecord
from pushgrasp.viz.maps import draw_maps


def run_inspection(**settings):
    return pushgrasp.inspect(pushgrasp.Inspection(**{"masks": "exact", **settings}))


def get_legend_labels(figure):
    return [text.get_text() for text in figure.legends[0].texts]


@pytest.mark.slow
def test_demo_writes_animation_and_page(tmp_path, capsys):
    assert main(["demo", "--out", str(tmp_path)]) == 0
    output = capsys.readouterr().out
    assert re.match(r"1\. .*, so it (pushes|grasps)", output)
    assert "success" in output
    assert "  DQAC: " in output
    with Image.open(tmp_path / "animation.gif") as animation:
        assert animation.n_frames > 20
    assert (tmp_path / "animation.gif").stat().st_size < 1e6
    assert "data:image/gif" in (tmp_path / "index.html").read_text(encoding="utf-8")


def test_page_of_ten_random_maps_is_under_5_mb():
    result = run_inspection(case="tight-3", agent="blind-grasp", max_actions=10)
    assert len(result.episodes[0][0].recorded_steps) == 11
    assert len(result.render_page()) < 5e6


@pytest.mark.parametrize(
    "settings", [{"case": "tight-2"}, {"case": "occluded-1"}, {"case": "loose-1", "task": "clear"}]
)
def test_whole_workspace_maps_preserve_decision(settings):
    cropped, whole = (
        run_inspection(**settings, max_actions=1, whole_workspace=flag) for flag in (False, True)
    )
    cropped_values, whole_values = cropped.arrays()["upright"], whole.arrays()["upright"]
    assert np.isnan(cropped_values).any()
    assert np.isfinite(whole_values).all()
    assert (whole_values[0] > 0).all()
    assert np.mean(cropped_values == whole_values, where=~np.isnan(cropped_values)) > 0.99
    decision = whole.episodes[0][0].recorded_steps[0].decision
    maps = decision.maps
    position = crop_to_world(maps.centre, maps.cell, maps.values.shape[-1], maps.best[1:])
    assert position == pytest.approx(decision.action.position[:2])


@pytest.mark.slow
def test_figures_arrays_and_notebook_html(tmp_path):
    result = run_inspection(case="tight-1", max_actions=1)
    arrays = result.arrays()
    assert arrays["values"].shape == (2, 16, 64, 64)
    assert arrays["probabilities"].sum() == pytest.approx(1)
    assert "values" not in result.arrays(step=1)
    figure = result.figure()
    assert sum(bool(axes.images) for axes in figure.axes) == 4 + 32
    assert {"target", "fingertips"} < set(get_legend_labels(figure))
    result.save(tmp_path, png=True)
    assert {path.name for path in tmp_path.glob("*.png")} == {"episode-1-step-1.png", "episode-1-step-2.png"}
    assert result._repr_html_().count("<") == 2

    step, gripper = result.episodes[0][0].recorded_steps[0], pushgrasp.Gripper()
    image = draw_maps(step.observation, step.decision, gripper)
    image_without_maps = draw_maps(step.observation, pushgrasp.Decision(step.decision.action), gripper)
    assert image.dtype == np.uint8
    assert np.array_equal(image[:, : image.shape[1] // 3], image_without_maps)


def test_tilted_actions_appear_in_arrays_and_figures(tmp_path):
    (scene := tmp_path / "cube.txt").write_text(CUBE_SCENE)
    result = run_inspection(scenes=scene, agent=TiltedAgent, cell="table", max_tilt=30, max_actions=3)
    for index, verb in enumerate(("pushes", "removes another object", "grasps")):
        arrays, figure = result.arrays(index), result.figure(index)
        assert arrays["pose"][:3, 2] == pytest.approx(TiltedAgent.approach)
        assert arrays["approach"] == pytest.approx(TiltedAgent.approach)
        assert "approach, tilted 30°" in get_legend_labels(figure)
        caption = " ".join(figure.texts[-1].get_text().split())
        assert caption.startswith(f"It {verb} at a tilt of 30°")
        assert "tilt 30° toward azimuth 90°" in caption


def test_refusal_at_first_step_is_shown(tmp_path):
    (rules := tmp_path / "rules.stl").write_text("always(x <= 0)")
    result = run_inspection(case="loose-1", agent="scripted", spec=rules, video=True)
    assert "allows no action" in result.episodes[0][0].recorded_steps[0].result
    assert result.animation is None
    assert result.save(tmp_path).exists()


def test_decision_without_maps_is_shown_and_nothing_is_overwritten(tmp_path):
    cell = replace(
        pushgrasp.load_cell("one-camera"), arm="ur5e", fixtures=pushgrasp.load_cell("bin").fixtures
    )
    result = run_inspection(
        case="loose-1", agent=CenterGraspAgent, cell=cell, whole_workspace=True, compare="scripted"
    )
    assert "fixture" in get_legend_labels(result.figure())
    assert [name for name in result.arrays() if "camera" in name] == ["camera_0", "camera"]
    assert result.arrays(agent=1)["values"].shape[0] == 3
    assert b"fingers 70 mm apart" in (first_page := result.save(tmp_path).read_bytes())
    result.save(tmp_path)
    assert (tmp_path / "earlier-1" / "index.html").read_bytes() == first_page
    (tmp_path / "index.html").write_text("mine")
    assert main(["demo", "--out", str(tmp_path)]) == 2
    assert (tmp_path / "index.html").read_text() == "mine"

    step = result.episodes[0][0].recorded_steps[0]
    step_record = StepRecord(
        step.observation,
        step.decision,
        0.0,
        pushgrasp.Step(action=step.decision.action, fault="protective stop"),
    )
    step_records = [step_record, replace(step_record, observation=None)]
    page = render_rollout_page(step_records, cell, title="pick", agent="mine", outcome="stopped")
    assert b"The action stopped: protective stop." in page


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--case", "tight-9"], "unknown case 'tight-9'"),
        (["--rounds", "30"], "at most 64 episodes"),
        (["--case", "tote-alone", "--rounds", "65"], "at most 64 episodes"),
        (["--backend", "real"], "pushgrasp pick"),
        (["--round", "-1"], "--round must be"),
        (["--agent", "scripted", "--compare", "nowhere"], "nowhere"),
        (["--agent", "fixed_agents:ExitsInReset"], "called sys.exit(0)"),
    ],
)
def test_invalid_option_is_named(tmp_path, capsys, options, expected):
    assert main(["inspect", "--out", str(tmp_path), *options]) == 2
    assert expected in capsys.readouterr().err
