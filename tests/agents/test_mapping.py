import numpy as np
import pytest
from heightmaps import DEFAULT, blocks

from pushgrasp import Gripper, InputError, NoActionError, Observation, Workspace, load_policy
from pushgrasp.agents.clearing import segment_objects
from pushgrasp.agents.sampling.rotations import CropConfig
from pushgrasp.agents.sampling.space import ActionSpace
from pushgrasp.core.action import GRASP, PUSH
from pushgrasp.envs.sensing import SensorConfig
from pushgrasp.evaluation.rollout import run_episode
from pushgrasp.perception.sensor import sample_smooth_noise
from pushgrasp.scenes.suites import build_suite_cases


@pytest.fixture
def policy():
    return load_policy(device="cpu")


@pytest.mark.parametrize("gripper", ["rg2", "2f85", Gripper(opening=0.07)])
@pytest.mark.parametrize(
    "workspace", [DEFAULT, Workspace((-3, -2.4), (5, 5.3), 0.001), Workspace((0, 0.3), (0, 0.25), 0.005)]
)
def test_isolated_bar_is_grasped_across_in_any_workspace(workspace, gripper):
    action = load_policy(gripper=gripper).act(blocks((0.04, -0.03, 0.1, 0.04, 0.05), workspace=workspace))
    assert action.primitive == "grasp"
    assert abs(np.sin(action.yaw)) > 0.9
    # Within 40 mm of the bar's center, both pads lie wholly on it.
    assert (np.abs(action.position[:2] - workspace.centre - (0.04, -0.03)) < (0.04, 0.03)).all()
    assert 0 < action.position[2] < 0.035


def test_enclosed_target_is_pushed_and_a_futile_push_is_not_repeated(policy):
    observation = blocks((0, 0, 0.05, 0.05, 0.05), (0, 0, 0.15, 0.15, 0.05))
    first, second = policy.act(observation), policy.act(observation)
    assert first.primitive == second.primitive == "push"
    assert first != second
    assert np.subtract(first.end, first.position) == pytest.approx(
        0.1 * np.array([np.cos(first.yaw), np.sin(first.yaw), 0])
    )
    policy.reset()
    assert policy.act(observation) == first


def test_unobserved_pixels_beside_clutter_are_not_free():
    space = ActionSpace(Gripper(), CropConfig())
    observation = blocks((0, 0, 0.05, 0.05, 0.05))
    assert space.grid(observation).feasible[GRASP].any()
    ring = blocks((0, 0, 0.13, 0.13, 0.05)).target & ~observation.target
    observation.height[ring] = np.nan
    grid = space.grid(observation)
    assert not grid.feasible[GRASP].any()
    pushes = grid.get_actions(np.flatnonzero(grid.feasible[PUSH]))
    x, y, z = (pushes.position - (*DEFAULT.centre, 0))[
        ring[tuple(DEFAULT.to_cell(pushes.position[:, :2]).T)]
    ].T
    beyond_the_block = np.hypot(*(np.abs([x, y]) - 0.025).clip(0))
    assert (z > 0.05 - np.tan(np.radians(31)) * beyond_the_block).all(), (
        "a finger must stay above the camera ray"
    )


def test_feasible_actions_descend_without_touching(exact_task):
    scene, rng = build_suite_cases("packed")[0].draw(4)
    observation = exact_task.reset(scene, build_suite_cases("packed")[0].limits, rng)
    grid, poses = ActionSpace(exact_task.cell.gripper).grid(observation), exact_task.robot.poses
    for index in rng.choice(np.flatnonzero(grid.feasible), 15):
        exact_task.robot.restore(poses)
        assert exact_task.robot.execute(grid.get_action(index)).fault != "blocked"


@pytest.mark.parametrize(
    ("observation", "reason"),
    [
        (blocks((0, 0, 0.12, 0.12, 0.05)), "too wide"),
        (blocks((0, 0, 0.05, 0.05, 0.0)), "no height"),
        (blocks((0, 0, 0.05, 0.05, 0.0), named=False), "not in view"),
    ],
)
def test_no_action_error_names_its_reason(policy, observation, reason):
    with pytest.raises(NoActionError, match=reason):
        policy.act(observation)


def test_a_target_that_overhangs_the_workspace_is_not_refused_as_too_wide(policy):
    assert policy.act(blocks((0.21, 0, 0.06, 0.1, 0.05))).primitive in ("push", "grasp")


@pytest.mark.parametrize("agent", ["dqac", "scripted"])
def test_a_target_near_the_edge_is_not_pushed_toward_it(agent):
    push = load_policy(agent=agent).act(blocks((0.16, 0, 0.05, 0.05, 0.05), (0.16, 0, 0.15, 0.15, 0.05)))
    assert np.cos(push.yaw) < 0.5 or abs(push.position[1]) > 0.06


def test_tall_object_is_not_pushed_without_a_cell(policy):
    observation = blocks((0, 0, 0.05, 0.05, 0.03), (0.05, 0, 0.05, 0.1, 0.2), (0, 0, 0.15, 0.15, 0.03))
    grid = policy.space.grid(observation)
    pushes = grid.get_actions(np.flatnonzero(grid.feasible[PUSH]))
    strokes = np.linspace(pushes.position, pushes.end, 20)[..., :2].reshape(-1, 2)
    assert (observation.height[tuple(DEFAULT.to_cell(strokes).T)] < 0.1).all()
    with pytest.raises(NoActionError, match="topple"):
        policy.act(blocks((0, 0, 0.04, 0.04, 0.03), (0, 0, 0.1, 0.1, 0.2)))


def test_a_gripper_file_for_an_earlier_version_still_opens(tmp_path):
    (tmp_path / "hand.json").write_text('{"opening": 0.07, "firm_span": 0.036}')
    assert load_policy(gripper=str(tmp_path / "hand.json")).space.gripper == Gripper(opening=0.07)


@pytest.mark.parametrize(("suite", "max_mean_actions"), [("loose", 1), ("tight", 3), ("occluded", 5.5)])
def test_the_shipped_policy_solves_the_suites_through_cameras_and_segnet(
    exact_task, policy, suite, max_mean_actions
):
    exact_task.sensing = SensorConfig("segnet")
    records = [run_episode(exact_task, policy, case, 0).to_json() for case in build_suite_cases(suite)]
    assert sum(not record["success"] for record in records) <= (suite != "loose")
    assert np.mean([record["counted_actions"] for record in records if record["success"]]) <= max_mean_actions


def test_clearing_splits_touching_objects_and_empties_the_table(exact_task):
    assert len(segment_objects(blocks((0, 0, 0.05, 0.05, 0.05), (0.05, 0, 0.05, 0.05, 0.05)))) == 2
    case = build_suite_cases("tight")[3].without_target()
    record = run_episode(exact_task, load_policy(task="clear"), case, 0).to_json()
    assert (record["outcome"], record["objects"]) == ("success", 5)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"agent": "best"}, "choose from"),
        ({"agent": "vpg"}, "no weights ship"),
        ({"checkpoint": "nowhere"}, "no such file"),
    ],
)
def test_load_policy_names_the_invalid_argument(options, reason):
    with pytest.raises(InputError, match=reason):
        load_policy(**options)


def test_clearing_pushes_a_wide_segment_three_times_before_refusing():
    policy, slab = load_policy(task="clear"), blocks((0, 0, 0.10, 0.10, 0.05), named=False)
    assert "push" in [policy.act(slab).primitive for _ in range(3)]
    with pytest.raises(NoActionError, match="too wide"):
        policy.act(slab)


def test_depth_noise_neither_raises_the_fingers_nor_creates_push_candidates():
    observation = blocks((0, 0, 0.05, 0.05, 0.025), (0, 0.11, 0.2, 0.12, 0.05))
    noise = 0.0035 * sample_smooth_noise(observation.height.shape, 2, np.random.default_rng(0))
    noisy = Observation(
        observation.workspace,
        np.maximum(observation.height + noise, 0),
        observation.color,
        observation.target,
    )
    grid = ActionSpace(Gripper(), CropConfig()).grid(noisy)
    assert np.median(grid.tip_heights_mm[grid.get_primitive_slice(GRASP)]) <= 8
    assert grid.tip_heights_mm[grid.get_primitive_slice(PUSH)].max() < 50


ENCLOSED = blocks((0, 0, 0.05, 0.05, 0.05), (0, 0, 0.15, 0.15, 0.05))


@pytest.mark.parametrize(
    "options",
    [{}, {"agent": "scripted"}, {"agent": "diffusion"}, {"agent": "decision-diffuser"}, {"task": "clear"}],
    ids=str,
)
def test_propose_changes_no_state_and_record_action_does(options):
    policy = load_policy(**options)
    proposals = [policy.propose(ENCLOSED).action for _ in range(3)]
    assert proposals[0] == proposals[1] == proposals[2]
    policy.record_action(ENCLOSED, proposals[0])
    assert policy.propose(ENCLOSED).action != proposals[0]
    policy.reset()
    assert policy.act(ENCLOSED) == proposals[0]


def test_only_recorded_actions_count_toward_a_specification():
    policy = load_policy(spec="always(pushes < 2)")
    push = [policy.propose(ENCLOSED).action for _ in range(3)][-1]
    policy.record_action(ENCLOSED, push)
    with pytest.raises(NoActionError, match="specification"):
        policy.propose(ENCLOSED)


def test_stages_do_not_modify_their_inputs():
    policy = load_policy(cell="tote", spec="always(pushes < 5)")
    policy.act(ENCLOSED)
    state = policy.evaluate_state(ENCLOSED, policy.history)
    candidates = state.candidates
    for owner in (state, candidates, candidates.actions, *candidates.grids):
        for value in vars(owner).values():
            if isinstance(value, np.ndarray):
                value.flags.writeable = False
    rescored = policy.apply_penalties(candidates, candidates.grids[0], state.history)
    assert len(policy.filter_candidates(rescored, ENCLOSED, state.history).candidates) == len(candidates)
    assert policy.select_action(state).action == policy.propose(ENCLOSED).action
