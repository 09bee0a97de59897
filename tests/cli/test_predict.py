import json
import math
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from rendered_frames import OBLIQUE, TARGET_XY, TargetCenterPolicy, render_bodies

from pushgrasp.cli.predict import Options, run
from pushgrasp.core.errors import InputError, NoActionError


@pytest.fixture
def options(tmp_path):
    """Return options for the files of a frame whose table is 0.75 m above the world's origin."""
    frame = render_bodies()
    Image.fromarray(frame.color).save(tmp_path / "color.png")
    Image.fromarray(np.rint(np.nan_to_num(frame.depth) * 1000).astype(np.uint16)).save(tmp_path / "depth.png")
    Image.fromarray(frame.objects == 0).save(tmp_path / "mask.png")
    np.savetxt(tmp_path / "intrinsics.txt", OBLIQUE.intrinsics)
    pose = OBLIQUE.world_from_camera.copy()
    pose[2, 3] += 0.75
    np.savetxt(tmp_path / "pose.txt", pose)
    names = ("out", "color.png", "depth.png", "intrinsics.txt", "pose.txt")
    return Options(*(tmp_path / name for name in names), mask=tmp_path / "mask.png")


@pytest.mark.slow
@pytest.mark.parametrize("prompt", ["mask", "target_color"])
def test_shipped_policy_grasps_an_isolated_block(options, prompt):
    prompts = {"mask": options.mask, "target_color": "red"}
    run(replace(options, **{**dict.fromkeys(prompts), prompt: prompts[prompt]}))
    fields = json.loads((options.out / "action.json").read_text())
    assert fields["primitive"] == "grasp"
    assert math.dist(fields["position"][:2], TARGET_XY) < 0.025
    assert 0.75 < fields["position"][2] < 0.80
    assert fields["opening"] == 0.085
    assert Image.open(options.out / "overlay.png").size == (1120, 508)


@pytest.fixture
def custom_options(options):
    """Return `options` with a custom agent."""
    return replace(options, agent="rendered_frames:TargetCenterPolicy")


def run_and_read_action(options):
    run(options)
    return json.loads((options.out / "action.json").read_text())


def test_no_file_is_overwritten_and_an_error_leaves_no_stale_action(custom_options):
    # The output directory holds the input frame, including the user's mask.png.
    options = replace(custom_options, out=custom_options.mask.parent)
    before = {path.name: path.read_bytes() for path in options.out.iterdir()}
    first, second = run_and_read_action(options), run_and_read_action(replace(options, gripper="panda"))
    with pytest.raises(InputError, match="depth unit"):
        run(replace(options, depth_scale=1.0))
    after = {path.name: path.read_bytes() for path in options.out.iterdir() if path.is_file()}
    assert before.items() <= after.items()
    assert after.keys() - before.keys() == {
        prefix + name
        for prefix in ("previous-", "previous-1-")
        for name in ("action.json", "overlay.png", "mask-2.png")
    }
    assert [json.loads(after[f"previous-{n}action.json"]) for n in ("1-", "")] == [first, second]


def test_conflicting_user_file_raises_input_error(custom_options):
    custom_options.out.mkdir()
    (custom_options.out / "overlay.png").write_text("mine")
    with pytest.raises(InputError, match=r"overlay\.png"):
        run(custom_options)
    assert (custom_options.out / "overlay.png").read_text() == "mine"


@pytest.mark.parametrize("has_color_intrinsics", [False, True])
def test_color_size_may_be_a_multiple_of_depth_size(custom_options, has_color_intrinsics, monkeypatch):
    expected = run_and_read_action(custom_options)["position"]
    for path in (custom_options.color, custom_options.mask):
        Image.open(path).resize((1280, 960), Image.Resampling.NEAREST).save(path)
    if has_color_intrinsics:
        np.savetxt(custom_options.intrinsics, [1230, 1230, 639.5, 479.5])
    assert run_and_read_action(custom_options)["position"] == pytest.approx(expected, abs=1e-6)
    assert np.array_equal(
        np.asarray(Image.open(custom_options.out / "mask.png")) > 0, Image.open(custom_options.mask)
    )

    calls = []
    mask = render_bodies().objects == 0
    monkeypatch.setattr(
        "pushgrasp.perception.selection.select", lambda _, **prompt: calls.append(prompt) or mask
    )
    run(replace(custom_options, mask=None, click=(600.5, 400.5)))
    run(replace(custom_options, mask=None, box=(700.5, 500.5, 600.5, 400.5)))
    assert calls == [{"click": (300, 200), "box": None}, {"click": None, "box": (300, 200, 350, 250)}]


def test_output_mask_round_trips_through_lens_distortion(custom_options):
    custom_options.intrinsics.write_text("fx=615 fy=615 cx=290 cy=220 k1=0.1")
    input_mask, first = np.asarray(Image.open(custom_options.mask)), run_and_read_action(custom_options)
    assert (
        np.count_nonzero((np.asarray(Image.open(custom_options.out / "mask.png")) > 0) != input_mask)
        < 0.01 * input_mask.sum()
    )
    assert run_and_read_action(replace(custom_options, mask=custom_options.out / "mask.png"))[
        "position"
    ] == pytest.approx(first["position"], abs=5e-4)


@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
def test_depth_scale_of_intrinsics_applies_to_raw_readings(custom_options, dtype):
    expected = run_and_read_action(custom_options)["position"]
    np.save(
        depth := custom_options.depth.with_suffix(".npy"),
        (4 * np.asarray(Image.open(custom_options.depth))).astype(dtype),
    )
    custom_options.intrinsics.write_text("fx=615 fy=615 cx=319.5 cy=239.5 depth_scale=0.00025")
    assert run_and_read_action(replace(custom_options, depth=depth))["position"] == pytest.approx(
        expected, abs=1e-4
    )


def test_cell_provides_camera_gripper_and_workspace(custom_options, capsys):
    cell = custom_options.out.with_name("cell.toml")
    text = 'version = 1\narm = "ur5"\ngripper = "panda"\n[workspace]\nx = [0.3, {}]\ny = [-0.2, 0.2]\n'
    text += "[[camera]]\neye = [0.9, 0.1, 0.6]\nlook_at = [0.5, 0, 0]\nfocal = 615\n"
    cell.write_text(text.format(0.7))
    options = replace(custom_options, cell=cell, intrinsics=None, pose=None)
    fields = run_and_read_action(options)
    assert (*fields["position"], fields["opening"]) == pytest.approx((*TARGET_XY, 0.02, 0.08), abs=0.004)
    assert "camera at (0.900, 0.100, 0.600)" in capsys.readouterr().out
    cell.write_text(text.format(0.45))
    for invalid_options, message in [
        (options, "outside the workspace"),
        (replace(options, pose=custom_options.pose), r"table is seen at z = 0\.75"),
        (replace(options, cell="paper"), "--camera"),
        (replace(options, cell=None), "--intrinsics"),
    ]:
        with pytest.raises(InputError, match=message):
            run(invalid_options)


def test_rules_require_the_world_frame_of_the_pose(options):
    spec = options.color.with_name("rules.stl")
    options = replace(options, spec=spec)
    spec.write_text("always(z >= 0.01)")
    with pytest.raises(InputError, match="count from the table"):
        run(options)
    spec.write_text("always(x <= 0.35)")
    with pytest.raises(InputError, match="needs --pose"):
        run(replace(options, pose=None))
    with pytest.raises(NoActionError):
        run(options)


def test_mask_label_selects_the_target(custom_options):
    labels = np.choose(render_bodies().objects + 1, [0, 3, 7]).astype(np.uint8)
    Image.fromarray(labels).save(custom_options.mask)
    with pytest.raises(InputError, match="3 and 7"):
        run(custom_options)
    fields = run_and_read_action(replace(custom_options, mask_label=3))
    assert fields["position"][:2] == pytest.approx(TARGET_XY, abs=0.004)


def test_max_tilt_is_validated_and_passed_to_the_policy(custom_options, monkeypatch):
    with pytest.raises(InputError, match="max_tilt"):
        run(replace(custom_options, max_tilt=60))
    calls = []
    monkeypatch.setattr(
        "pushgrasp.agents.registry.load_policy",
        lambda _, **options: calls.append(options) or TargetCenterPolicy(),
    )
    run(replace(custom_options, max_tilt=30))
    assert [options["max_tilt"] for options in calls] == [30]
