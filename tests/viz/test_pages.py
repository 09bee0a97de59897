"""The viewer, the report and the comparison, in headless Chromium."""

import re
import shlex
import shutil
from dataclasses import replace

import numpy as np
import pytest
from fixed_agents import CUBE_SCENE, BlockedPushAgent, TiltedAgent
from PIL import Image
from playwright.sync_api import sync_playwright

import pushgrasp
from pushgrasp.agents.baselines import ScriptedPolicy
from pushgrasp.agents.sampling.rotations import YAWS
from pushgrasp.cli.main import main
from pushgrasp.core.action import PRIMITIVES, ActionBatch
from pushgrasp.evaluation.forbidden import mark_forbidden_actions
from pushgrasp.evaluation.inspection.episodes import InspectionResult
from pushgrasp.evaluation.replays import record_episode
from pushgrasp.evaluation.report import ReportWriter
from pushgrasp.viz.maps import COLORMAP

pytestmark = pytest.mark.slow

MARKUP_NAME = '<img src=x onerror=alert(1)> & "{{ 7 }}" <!--<script>\''
LAPTOP, PHONE = {"width": 1280, "height": 800}, {"width": 390, "height": 720}
# The action's arrow would cover most of the best pixel.
RENDER_WITHOUT_ACTION = """async (episode) => {
  state.tracks[0].step = { ...(await decodeStep(DATA.episodes[episode][0].steps[0])), polylines: [] };
  renderEnlargedMap(state.tracks[0]);
}"""
FIND_OVERFLOWS = """[...document.querySelectorAll("html, .card, .rotations button, .scroll")]
  .filter((node) => node.scrollWidth > node.clientWidth + 1)
  .map((node) => `${innerWidth}: ${node.outerHTML.slice(0, 60)}`)"""
# Pixels are read from a copy, because Chromium logs a warning if a canvas is read twice.
FIND_PIXELS = """([color, tolerance]) => {
  const canvas = document.querySelector(".enlarged > canvas"), { left, top, size } = state.tracks[0].topView;
  const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
  copy.drawImage(canvas, 0, 0);
  const { data } = copy.getImageData(left, top, size, size), bounds = canvas.getBoundingClientRect();
  let count = 0, u = 0, v = 0;
  for (let index = 0; index < size * size; index++) {
    if (!color.every((level, channel) => Math.abs(data[4 * index + channel] - level) < tolerance)) continue;
    count++, u += index % size + 0.5, v += Math.floor(index / size) + 0.5;
  }
  const scale = bounds.width / canvas.width;
  const mouse = [bounds.left + (left + u / count) * scale, bounds.top + (top + v / count) * scale];
  return { count, mouse, centroid: [u / count / size, v / count / size] };
}"""
GET_CENTER_COLOR = """(canvas) => [...canvas.getContext("2d").getImageData(22, 14, 1, 1).data.slice(0, 3)]"""
IS_ON_SCREEN = """(node) => {
  const { left, top, width, height } = node.getBoundingClientRect();
  const getElementAt = (fraction) => document.elementFromPoint(left + width / 2, top + fraction * height);
  return [0.1, 0.9].every((fraction) => node.contains(getElementAt(fraction)));
}"""


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "the page tests require chromium on the PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """A page that fails the test on any console message, error, dialog, network request or overflow."""
    page, problems = browser.new_page(viewport=LAPTOP, has_touch=True), []
    page.set_default_timeout(120_000)
    for event_name in ("console", "pageerror", "dialog"):
        page.on(event_name, lambda event: problems.append(str(event)))
    page.on(
        "request", lambda request: request.url.startswith(("file:", "data:")) or problems.append(request.url)
    )
    yield page
    for width in (1280, 1150, 800, 390):
        page.set_viewport_size({"width": width, "height": 720})
        problems += page.evaluate(FIND_OVERFLOWS)
    page.close()
    assert not problems


@pytest.fixture
def cube_scene(tmp_path):
    (path := tmp_path / "cube.txt").write_text(CUBE_SCENE)
    return path


def wait_for_step(page, episode=0, step=0):
    page.wait_for_selector(f'body[data-shown="{episode}-{step}"]')


def open_viewer(page, result, output_directory):
    page.goto(result.save(output_directory).as_uri())
    wait_for_step(page)


def get_legend_labels(page):
    return set(page.locator(".legend span").all_inner_texts())


def count_pixels_matching_swatch(page, label):
    color = (
        page.locator(".legend span")
        .get_by_text(label, exact=True)
        .locator("canvas")
        .evaluate(GET_CENTER_COLOR)
    )
    return page.evaluate(FIND_PIXELS, [color, 4])["count"]


class SinglePeakPolicy(ScriptedPolicy):
    """Scores one feasible pixel of the map at `map_index`, which is (primitive, rotation)."""

    map_index = (0, 0)

    def score(self, grid):
        logits = np.full(grid.feasible.shape, -9, np.float32)
        indices = np.flatnonzero(grid.feasible[self.map_index])
        logits[self.map_index].flat[indices[len(indices) // 5]] = 9
        return logits

    def weigh(self, situation):
        return np.eye(2)[self.map_index[0]], None


@pytest.mark.parametrize("primitive", [0, 1], ids=PRIMITIVES[:2])
def test_best_pixel_is_executed_action(page, tmp_path, cube_scene, primitive):
    motions, recordings = [], []
    with pushgrasp.Runner(
        pushgrasp.Setup(scenes=cube_scene, agent="scripted", masks="exact", max_actions=1)
    ) as runner:
        runner.policy = SinglePeakPolicy(runner.policy.space)
        for rotation in range(16):
            runner.policy.map_index = (primitive, rotation)
            episode = runner.episode(runner.cases[0], 0)
            motions.append(episode.step_records[0].step.motion)
            recordings.append((record_episode(runner, episode),))
    result = InspectionResult(tuple(recordings))
    open_viewer(page, result, tmp_path)
    for rotation, motion in enumerate(motions):
        start = motion.tip[0, :2]
        assert abs(np.sin(motion.closing_yaw[0] - YAWS[rotation])) == pytest.approx(1 - primitive, abs=0.01)
        if primitive == 0:
            stroke = motion.tip[-1, :2] - start
            assert stroke @ (np.cos(YAWS[rotation]), np.sin(YAWS[rotation])) > 0.99 * np.linalg.norm(stroke)

        page.evaluate(RENDER_WITHOUT_ACTION, rotation)
        peak = page.evaluate(FIND_PIXELS, [COLORMAP[-1].tolist(), 32])
        page.mouse.move(*peak["mouse"])
        tooltip = page.inner_text("#tooltip")
        assert tooltip.startswith(f"{PRIMITIVES[primitive]} at {22.5 * rotation:g}°: 1.00\n")
        assert list(map(float, re.findall(r"[xy] (\S+) m", tooltip))) == pytest.approx(start, abs=0.0011)
        arrays, (u, v) = result.arrays(episode=rotation), peak["centroid"]
        extent = 2 * page.evaluate("state.tracks[0].topView.halfExtent")
        assert arrays["centre"] + extent * np.array([u - 0.5, 0.5 - v]) == pytest.approx(start, abs=0.0011)

        best = np.argwhere(arrays["upright"] > 0.99)
        assert (best[:, :2] == (primitive, rotation)).all()
        assert pushgrasp.Workspace().to_world(best[:, 2:].mean(axis=0)) == pytest.approx(start, abs=0.0015)


def test_two_agents_side_by_side(page, tmp_path):
    result = pushgrasp.inspect(
        pushgrasp.Inspection(case="occluded-1", compare="scripted", masks="exact", max_actions=3)
    )
    first, second = result.episodes[0]
    result = InspectionResult(((replace(first, recorded_steps=first.recorded_steps[:1]), second),))
    open_viewer(page, result, tmp_path)
    assert page.locator(".agent").all_inner_texts() == ["dqac", "scripted"]
    assert page.locator(".rotations canvas").count() == 64
    assert page.get_by_text("Search belief").count() == 2
    choice = first.recorded_steps[0].decision.choice
    numbers = list(map(float, re.findall(r"-?\d\.\d\d", page.inner_text(".decision table"))))
    assert numbers == pytest.approx(np.vstack([choice.probabilities, choice.critics]).T.ravel(), abs=0.0051)

    for viewport in (PHONE, LAPTOP):
        page.set_viewport_size(viewport)
        track = page.locator(".track").last
        track.locator(".rotations button").last.evaluate("button => button.scrollIntoView({ block: 'end' })")
        assert track.locator(".agent").evaluate(IS_ON_SCREEN)
        track.locator(".rotations button").nth(19).click()
        assert track.locator(".enlarged > canvas").evaluate(IS_ON_SCREEN)
    assert [title[:18] for title in page.locator(".title").all_inner_texts()] == ["Grasp map at 67.5°"] * 2
    for index, agent in enumerate(("dqac", "scripted")):
        with page.expect_download() as download:
            page.get_by_text("Save PNG").nth(index).click()
        expected_name = f"occluded-1-round-0-of-seed-0-{agent}-step-1-grasp-map-at-67.5.png"
        assert download.value.suggested_filename == expected_name
        # The caption and the legend add to the height of the square panel.
        assert Image.open(download.value.path()).height > 1050

    assert page.locator(".finished").count() == 0
    page.keyboard.press("ArrowRight")
    wait_for_step(page, step=1)
    assert page.locator(".status").all_inner_texts() == ["Finished: no step 2", "step 2"]
    assert page.locator(".finished .agent").all_inner_texts() == ["dqac"]
    assert page.locator(".result").all_inner_texts() == [
        first.recorded_steps[0].result,
        second.recorded_steps[1].result,
    ]


def test_legend_matches_forbidden_pixels_and_samples(page, tmp_path):
    (rules := tmp_path / "rules.stl").write_text(
        "region wall: x in [0.6, 0.62], y in [-0.2, 0.2], z in [0, 0.1]\nalways(clearance(wall) >= 0.01)\n"
    )
    settings = pushgrasp.Inspection(
        case="tight-1", agent="scripted", masks="exact", spec=rules, max_actions=1
    )
    recording = pushgrasp.inspect(settings).episodes[0][0]
    step = recording.recorded_steps[0]
    maps, action = step.decision.maps, step.decision.action
    allowed_sample, forbidden_sample = (pushgrasp.Action("grasp", (x, 0.0, 0.01), 0.0) for x in (0.4, 0.61))
    samples = ActionBatch.from_actions([allowed_sample, forbidden_sample])
    sampled_step = replace(step, decision=pushgrasp.Decision(action, samples=samples))
    recording = mark_forbidden_actions(replace(recording, recorded_steps=(step, sampled_step)), None)
    open_viewer(page, InspectionResult(((recording,),)), tmp_path)
    assert {"fingertips", "chosen pixel"} < get_legend_labels(page)

    page.locator(".rotations button").nth(
        int((maps.feasible & ~maps.allowed).sum(axis=(2, 3)).argmax())
    ).click()
    assert count_pixels_matching_swatch(page, "forbidden by the rules") > 1000

    page.keyboard.press("ArrowRight")
    wait_for_step(page, step=1)
    assert page.inner_text(".maps") == "This step has no maps."
    for label in ("target", "region in the rules", "1 sample", "1 forbidden sample"):
        assert count_pixels_matching_swatch(page, label) > 20, label


def test_tilted_actions_are_captioned(page, tmp_path, cube_scene):
    settings = pushgrasp.Inspection(
        scenes=cube_scene, agent=TiltedAgent, cell="table", max_tilt=30, masks="exact", max_actions=3
    )
    open_viewer(page, pushgrasp.inspect(settings), tmp_path)
    for step in range(3):
        wait_for_step(page, step=step)
        assert "tilt 30° toward azimuth 90°" in page.inner_text(".action")
        assert "approach, tilted 30°" in get_legend_labels(page)
        page.keyboard.press("ArrowRight")


def test_steps_have_urls_and_arrow_keys_stay_in_episode(page, tmp_path):
    settings = pushgrasp.Inspection(
        case="tight-1", agent="scripted", compare="scripted", masks="exact", max_actions=1, rounds=3
    )
    open_viewer(page, pushgrasp.inspect(settings), tmp_path)
    assert page.locator(".agent").all_inner_texts() == ["A: scripted", "B: scripted"]
    page.focus("#episode")
    page.select_option("#episode", "1")
    for _ in range(3):
        page.keyboard.press("ArrowRight")
    wait_for_step(page, episode=1, step=1)
    assert page.url.endswith("#episode=2&step=2")
    page.goto((tmp_path / ".pushgrasp" / "ledger.json").as_uri())
    for episode, step in ((1, 1), (0, 0)):
        page.go_back()
        wait_for_step(page, episode, step)
        assert page.input_value("#episode") == str(episode)

    page.set_viewport_size(PHONE)
    page.locator(".enlarged > canvas").first.tap()
    assert "height" in page.inner_text("#tooltip")
    assert page.is_visible("#tooltip")
    page.emulate_media(color_scheme="dark")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(18, 22, 30)"


def test_rule_violation_is_listed_and_comparison_keeps_its_replay(page, tmp_path, cube_scene):
    (rules := tmp_path / "rules.stl").write_text("always(x <= 0.3)")
    settings = pushgrasp.Evaluation(scenes=cube_scene, agent="scripted", masks="exact", rounds=1, workers=1)
    unshielded = tmp_path / "off #1"
    pushgrasp.evaluate(replace(settings, spec=rules, decoding="off"), unshielded)
    page.goto((unshielded / "index.html").as_uri())
    assert "broken in 1 of 1 episodes" in page.inner_text("#rules")
    assert page.locator("#rules .area").evaluate("path => path.getBBox().x") == pytest.approx(300, abs=1.5)
    page.select_option("#reason", "rule broken")
    assert "success, rule broken" in page.inner_text("#failures tbody tr:visible")

    pushgrasp.evaluate(settings, tmp_path / "free")
    pushgrasp.compare([tmp_path / "free", unshielded], tmp_path / "both", names=["free", MARKUP_NAME])
    pushgrasp.evaluate(replace(settings, seed=5, agent="random", max_actions=1), unshielded)
    page.goto((tmp_path / "both" / "index.html").as_uri())
    assert page.locator("#episodes th").last.inner_text() == MARKUP_NAME
    assert f"neither {MARKUP_NAME} nor free is clearly better" in page.inner_text("#verdicts")
    assert page.locator("#episodes code").text_content().startswith("pushgrasp inspect")
    for index, is_stale in enumerate((False, True)):
        page.locator("#sources a").nth(index).click()
        page.wait_for_selector("#suites")
        assert page.is_visible("#stale") == is_stale
        page.go_back()
    page.get_by_role("link", name="replay").click()
    wait_for_step(page)
    assert page.inner_text("h1") == "cube · round 0 of seed 0"
    assert re.match(r"Rule always\(x <= 0.3\) broken, robustness -0\.", page.inner_text(".rule"))
    assert {"beyond the fence for the fingertips", "forbidden by the rules"} < get_legend_labels(page)
    page.click("#report")
    page.wait_for_selector("#verdicts")


def test_blocked_push_is_drawn_as_executed(page, tmp_path, cube_scene):
    (rules := tmp_path / "rules.stl").write_text("always(x <= 0.9)")
    settings = {"agent": BlockedPushAgent, "masks": "exact", "max_actions": 1, "rounds": 1, "workers": 1}
    pushgrasp.evaluate(
        pushgrasp.Evaluation(scenes=cube_scene, spec=rules, decoding="off", **settings), tmp_path
    )
    page.goto((tmp_path / "index.html").as_uri())
    bounds = page.locator("#satisfying-paths").evaluate("path => [path.getBBox().x, path.getBBox().width]")
    assert bounds[0] > 276
    assert bounds[1] < 5
    assert "approach blocked" in page.inner_text("#reasons")
    page.get_by_role("link", name="replay").click()
    wait_for_step(page)
    assert get_legend_labels(page) & {"push", "push not executed"} == {"push not executed"}


@pytest.fixture(scope="module")
def failed_evaluation(tmp_path_factory):
    """The directory and results of three failures, two with full replays, on a scene named with markup."""
    directory = tmp_path_factory.mktemp("report")
    (scene := directory / f"{MARKUP_NAME}.txt").write_text(CUBE_SCENE)
    settings = pushgrasp.Evaluation(
        scenes=scene, agent="random", masks="exact", max_actions=1, rounds=3, seed=2, workers=1
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pushgrasp.evaluation.evaluate.MAX_FULL_REPLAYS", 1)
        return directory, pushgrasp.evaluate(settings, directory, video=True)


def test_each_failure_has_replay_and_markup_is_escaped(page, failed_evaluation, tmp_path):
    directory, results = failed_evaluation
    page.goto((directory / "index.html").as_uri())
    assert page.locator("#cases td").first.inner_text() == MARKUP_NAME
    assert page.locator("img").count() == 1
    page.locator("#videos img").evaluate("image => (image.scrollIntoView(), image.decode())")
    page.select_option("#scene", MARKUP_NAME)
    assert page.inner_text("#count") == "3"
    for index, map_count in ((0, 32), (2, 0)):
        page.get_by_role("link", name="replay").nth(index).click()
        wait_for_step(page)
        assert page.inner_text("h1") == f"{MARKUP_NAME} · round {index} of seed 2"
        assert re.fullmatch(r"Target: \w+ block", page.inner_text("#target"))
        assert page.locator("img").count() == 0
        assert page.locator(".rotations canvas").count() == map_count
        x, y, _ = results["episodes"][index]["actions"][0]["position"]
        assert f"x {x:.3f} m, y {y:.3f} m" in (action := page.inner_text(".action"))
        _, *arguments, _ = shlex.split(page.inner_text("footer code"))
        page.click("#report")

    assert main([*arguments, str(tmp_path)]) == 0
    page.goto((tmp_path / "index.html").as_uri())
    wait_for_step(page)
    assert page.inner_text(".action") == action
    assert page.locator(".rotations canvas").count() == 32


def test_report_of_1000_failures_is_small_and_filterable(page, failed_evaluation, tmp_path):
    _, results = failed_evaluation
    episodes = [
        {
            **results["episodes"][0],
            "scene": f"scene-{index % 20}",
            "object": ("mug", "bowl")[index < 40],
            "failure_reason": ("grasps failed", "pushed out")[index < 100],
        }
        for index in range(1000)
    ]
    ReportWriter(tmp_path, "random").write_results({**results, "episodes": episodes}, range(1000))
    assert (tmp_path / "index.html").stat().st_size < 300_000
    page.goto((tmp_path / "index.html").as_uri())
    page.select_option("#scene", "scene-3")
    page.select_option("#reason", "pushed out")
    assert page.locator("#failures tbody tr:visible").count() == 5
    page.select_option("#target", "bowl")
    assert page.locator("#failures tbody tr:visible").count() == 2
    assert page.locator("#objects .name").all_inner_texts() == ["bowl", "mug"]
