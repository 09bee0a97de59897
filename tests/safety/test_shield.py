import copy
from dataclasses import replace

import numpy as np
import pytest
from shield_cases import (
    BOX_RULE,
    GLASS_REGION,
    KEEP_OUT_RULE,
    TOWARD_NEGATIVE_X,
    TOWARD_POSITIVE_X,
    create_grasp,
    create_observation,
    create_push,
    create_step,
)

import pushgrasp
from pushgrasp import Action, Gripper, InputError, NoActionError, Workspace, load_cell
from pushgrasp.core.action import ActionBatch
from pushgrasp.core.pose import compute_approach
from pushgrasp.safety.shield import DECODINGS, Shield
from pushgrasp.safety.specification import load_specification
from pushgrasp.safety.verdict import compute_verdict

OBSERVATION = create_observation()
GRASP, PUSH = create_grasp(), create_push(0.4, 0, 0)
PATH_RULES = [
    "always(y <= 0.05 and z >= 0.015)",
    "always(z < 0.1 implies x + y <= 0.55)",
    "always(sqrt(pow(x - 0.55, 2) + pow(y, 2)) >= 0.04)",
    GLASS_REGION + "always(clearance(glass) < 0.03 implies y > 0)",
    KEEP_OUT_RULE,
    BOX_RULE,
]


def create_shield(text, decoding="hard", cell=None):
    return Shield(load_specification(text), decoding, cell.gripper if cell else Gripper(), cell=cell)


def compute_logits(shield, *actions, observation=OBSERVATION):
    return shield.adjust_logits(np.zeros(len(actions)), ActionBatch.from_actions(actions), observation)


def get_allowed(shield, *actions, observation=OBSERVATION):
    return np.isfinite(compute_logits(shield, *actions, observation=observation)).tolist()


def sample_actions(rng, count, max_tilt):
    """Return pushes, grasps and removals around the glass region, in the ratio 2:1:1."""
    actions = []
    for index in range(count):
        x, y, yaw, z = rng.uniform((0.45, -0.1, -4, 0.005), (0.65, 0.1, 4, 0.04))
        approach = compute_approach(rng.uniform(0, max_tilt), rng.uniform(-4, 4))
        if index % 2:
            actions.append(create_push(x, y, yaw, z, tuple(approach)))
        else:
            actions.append(
                Action("grasp" if index % 4 else "remove", (x, y, z), yaw, approach=tuple(approach))
            )
    return actions


@pytest.mark.parametrize("text", ["always(y <= 0.10)", "not eventually(y > 0.10)"])
def test_geofence_applies_to_both_ends_of_a_push_with_a_margin(text):
    poses = (0.4, 0.05, np.pi / 2), (0.4, 0.15, -np.pi / 2), (0.4, 0.099, 0), (0.4, 0.09, 0)
    actions = [create_push(*pose) for pose in poses]
    assert get_allowed(create_shield(text), *actions) == [False, False, False, True]


def test_push_may_pass_a_corner_but_not_cross_it():
    crossing, passing = create_push(0.53, 0.02, 0), create_push(0.50, 0.02, -np.pi / 4)
    assert get_allowed(create_shield(BOX_RULE), crossing, passing) == [False, True]


def test_clearance_includes_the_open_fingers():
    actions = create_grasp(0.54), create_grasp(0.54, yaw=np.pi / 2)
    assert get_allowed(create_shield(KEEP_OUT_RULE), *actions) == [False, True]


def test_rules_apply_along_a_tilted_approach():
    # At 30°, the approach to x = 0.5 crosses z = 0.1 at x = 0.552 and starts at x = 0.639.
    actions = GRASP, create_grasp(approach=TOWARD_POSITIVE_X), create_grasp(approach=TOWARD_NEGATIVE_X)
    for text, expected in [
        ("always(x <= 0.63)", False),
        ("always(x <= 0.65)", True),
        ("always(z < 0.1 implies x <= 0.55)", False),
        ("always(z < 0.1 implies x <= 0.58)", True),
        (KEEP_OUT_RULE, False),
    ]:
        assert get_allowed(create_shield(text), *actions) == [True, True, expected], text


@pytest.mark.parametrize("max_tilt", [0, 45])
@pytest.mark.parametrize("text", PATH_RULES)
def test_allowed_actions_satisfy_the_rule_despite_tracking_error_and_jamming(text, max_tilt):
    rng, cell = np.random.default_rng(0), replace(load_cell("tote"), gripper=Gripper())
    shield, actions = create_shield(text, cell=cell), sample_actions(rng, 120, max_tilt)
    allowed = np.array(get_allowed(shield, *actions))

    def is_satisfied(action, fraction):
        step = create_step(action, rng.uniform(-0.0017, 0.0017, 3), fraction=fraction)
        return compute_verdict(shield.spec, cell.gripper, [step], cell).satisfied

    satisfied = np.array(
        [is_satisfied(action, 1) and is_satisfied(action, rng.random()) for action in actions]
    )
    assert satisfied[allowed].all()
    assert 0 < satisfied.sum() < len(actions)
    assert allowed.sum() >= 0.7 * satisfied.sum()


@pytest.mark.parametrize("text", PATH_RULES)
def test_filter_agrees_with_steering_on_a_batch_of_vertical_and_tilted_actions(text):
    rng, cell = np.random.default_rng(1), load_cell("tote")
    actions = sample_actions(rng, 20, 0) + sample_actions(rng, 20, 45)
    shield = create_shield(text, "filter", cell)
    expected = [shield.filter_action(action, OBSERVATION) == action for action in actions]
    assert get_allowed(create_shield(text, cell=cell), *actions) == expected


@pytest.mark.parametrize("decoding", DECODINGS)
def test_only_record_action_changes_state(decoding):
    shield = create_shield("always(pushes <= 1 and target_y <= 0.04)", decoding)
    logits, batch = np.arange(3.0), ActionBatch.from_actions([PUSH, create_push(0.5, -0.04, 1.6), GRASP])
    arguments = copy.deepcopy((vars(batch), vars(OBSERVATION)))
    expected = shield.adjust_logits(logits, batch, OBSERVATION).copy()
    for _ in range(2):
        assert shield.filter_action(PUSH, OBSERVATION) == PUSH
        np.testing.assert_array_equal(shield.adjust_logits(logits, batch, OBSERVATION), expected)
    np.testing.assert_array_equal(logits, np.arange(3.0))
    np.testing.assert_equal((vars(batch), vars(OBSERVATION)), arguments)


@pytest.mark.parametrize(
    "text", ["always(pushes < 3)", "always(push and next(push) implies next(next(not push)))"]
)
def test_push_budget_counts_recorded_actions_until_reset(text):
    shield = create_shield(text)
    for _ in range(2):
        assert get_allowed(shield, PUSH, GRASP) == [True, True]
        shield.record_action(PUSH, OBSERVATION)
    assert get_allowed(shield, PUSH, GRASP) == [False, True]
    shield.reset()
    assert get_allowed(shield, PUSH, GRASP) == [True, True]


def test_deadline_forces_a_grasp_of_the_target_and_refuses_after_it_fails():
    shield, actions = create_shield("eventually[0,1](lifted)"), (PUSH, create_grasp(0.4), GRASP)
    assert get_allowed(shield, *actions) == [True, True, True]
    shield.record_action(PUSH, OBSERVATION)
    assert get_allowed(shield, *actions) == [False, False, True]
    shield.record_action(GRASP, OBSERVATION)
    message = r"step 3: `eventually\[0,1\]\(lifted\)` \(line 1\) is already violated"
    with pytest.raises(NoActionError, match=message):
        compute_logits(shield, *actions)


def test_target_is_not_lifted_while_an_eventually_is_pending():
    shield = create_shield("eventually(push)")
    assert get_allowed(shield, PUSH, GRASP) == [True, False]
    shield.record_action(PUSH, OBSERVATION)
    assert get_allowed(shield, GRASP) == [True]


def test_refusal_names_the_rule():
    shield = create_shield("always(x > 0)\nalways(y <= -0.1)")
    with pytest.raises(NoActionError, match=r"step 1: `always\(y <= -0.1\)` \(line 2\) forbids 2 of the 2 "):
        compute_logits(shield, GRASP, PUSH)
    with pytest.raises(NoActionError, match="forbids 1 of the 1 "):
        shield.filter_action(GRASP, OBSERVATION)


def test_dead_end_push_is_penalized():
    outward, inward = create_push(0.5, -0.04, np.pi / 2), create_push(0.5, 0.04, -np.pi / 2)
    logits = compute_logits(create_shield("always(y <= 0.07)"), outward, inward, GRASP)
    assert -np.inf < logits[0] < logits[1] == logits[2] == 0


def test_target_rules_use_the_forecast_and_then_the_next_observation():
    shield = create_shield("always(target_y <= 0.04)")
    outward, inward = create_push(0.5, -0.04, np.pi / 2), create_push(0.5, 0.04, -np.pi / 2)
    miss = create_push(0.4, 0, np.pi / 2)
    assert get_allowed(shield, outward, miss) == [False, True]
    assert shield.compute_allowed_mask(ActionBatch.from_actions([outward, miss]), OBSERVATION).tolist() == [
        False,
        True,
    ]
    assert get_allowed(shield, outward, inward, observation=create_observation(visible=False)) == [
        False,
        True,
    ]
    shield.record_action(miss, OBSERVATION)
    with pytest.raises(NoActionError, match="already violated"):
        compute_logits(shield, miss, observation=create_observation(y=0.06))


def test_target_bounds_cover_centering_toppling_and_a_tilted_retreat():
    actions = create_grasp(y=0.018, yaw=np.pi / 2), create_grasp(yaw=np.pi / 2)
    assert get_allowed(create_shield("always(target_y <= 0.02)"), *actions) == [False, True]
    shield, actions = create_shield("always(target_x <= 0.63)"), (create_push(0.46, 0, 0), GRASP)
    assert get_allowed(shield, *actions) == [True, True]
    tall_target = replace(OBSERVATION, height=OBSERVATION.height * 4)
    assert get_allowed(shield, *actions, observation=tall_target) == [False, True]
    actions = create_grasp(approach=TOWARD_NEGATIVE_X), create_grasp(approach=TOWARD_POSITIVE_X)
    assert get_allowed(create_shield("always(target_x <= 0.53)"), *actions) == [False, True]


def test_narrow_opening_is_allowed_only_for_an_adjustable_gripper():
    actions = [replace(create_grasp(0.545), opening=opening) for opening in (None, 0.085, 0.03)]
    adjustable = Shield(load_specification(KEEP_OUT_RULE), "hard", Gripper(adjustable=True))
    assert get_allowed(adjustable, *actions) == [False, False, True]
    assert get_allowed(create_shield(KEEP_OUT_RULE), *actions, GRASP) == [False, False, False, True]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("always(x >= 0.3)", False),
        ("always(z < 0.2 implies x >= 0.3)", False),
        ("always(z < 0.2 implies x >= 0.3 or y <= -0.4)", True),
        ("always(not(x > 0.3 and x < 0.35 and y < -0.2))", False),
        ("region box: x in [0.1, 0.2], y in [-0.5, -0.4], z in [0, 0.1]; always(clearance(box) > 0)", False),
        ("region box: x in [0.3, 0.35], y in [-0.3, -0.2], z in [0, 0.1]; always(clearance(box) > 0)", True),
        ("always(removals <= 0)", False),
        ("always(grasp implies x >= 0.2)", False),
    ],
)
def test_removal_path_includes_the_placement(text, expected):
    cell, removal = load_cell("table"), Action("remove", (0.6, 0.1, 0.01), 0.0)
    shield = create_shield(text, cell=cell)
    assert get_allowed(shield, removal, PUSH, GRASP) == [expected, True, True]
    assert compute_verdict(shield.spec, cell.gripper, [create_step(removal)], cell).satisfied == expected


@pytest.mark.parametrize(
    "text",
    [
        "always(x >= 0.13)",
        "always(z < 0.1 implies y >= -0.47)",
        "region box: x in [0.0, 0.05], y in [-0.5, -0.4], z in [0, 0.2]; always(clearance(box) > 0)",
    ],
)
def test_forecast_encloses_the_placement_of_a_tilted_removal(text):
    cell = load_cell("tote")
    actions = sample_actions(np.random.default_rng(0), 160, 45)[::4]
    shield = create_shield(text, cell=cell)
    allowed = np.array(get_allowed(shield, *actions))
    satisfied = np.array(
        [compute_verdict(shield.spec, cell.gripper, [create_step(a)], cell).satisfied for a in actions]
    )
    assert satisfied[allowed].all()
    assert not satisfied.all()


@pytest.mark.parametrize("cell", [None, load_cell("paper")])
def test_removal_without_a_discard_position_is_judged_up_to_its_retreat(cell):
    actions = [Action("remove", (0.5, y, 0.01), 0.0) for y in (0.0, 0.1)]
    assert get_allowed(create_shield("always(y <= 0.08)", cell=cell), *actions) == [True, False]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "suite", "cell"),
    [
        ("diffusion", "occluded", "paper"),
        ("decision-diffuser", "occluded", "paper"),
        ("dqac", "buried", "table"),
    ],
)
def test_agents_satisfy_a_geofence_while_the_target_is_occluded(agent, suite, cell):
    options = {"spec": "always(y <= 0.08)", "masks": "exact", "max_actions": 3}
    with pushgrasp.Runner(pushgrasp.Setup(agent=agent, suite=suite, cell=cell, **options)) as runner:
        records = [runner.create_record(runner.episode(case, 0)) for case in runner.cases]
    assert any(record["actions"] for record in records)
    assert all(record["spec"]["satisfied"] for record in records)


def test_without_a_cell_reach_is_measured_from_the_observation():
    moved = replace(OBSERVATION, workspace=Workspace((-0.724, -0.276), (0.976, 1.424)))
    shield = create_shield(
        KEEP_OUT_RULE.replace("0.60, 0.66", "-0.4, -0.3").replace("-0.03, 0.03", "1.1, 1.2")
    )
    actions = create_grasp(-0.5, 1.2), create_grasp(-0.35, 1.2)
    assert get_allowed(shield, *actions, observation=moved) == [True, False]
    with pytest.raises(InputError, match="'glass' is out of reach"):
        compute_logits(shield, GRASP)
    with pytest.raises(InputError, match="'glass' is out of reach"):
        Shield(shield.spec, "hard", Gripper(), cell=load_cell("paper"))


def test_robust_decoding_ranks_by_robustness_even_after_a_violation():
    shield = create_shield("always(y <= 0.1)", "robust")
    actions = [create_grasp(y=y) for y in (0.0, 0.095, 0.11, 0.2)]
    for _ in range(2):
        logits = compute_logits(shield, *actions)
        assert np.isfinite(logits).all()
        assert (np.diff(logits) < 0).all()
        assert shield.filter_action(actions[-1], OBSERVATION) == actions[-1]
        shield.record_action(actions[-1], OBSERVATION)


@pytest.mark.parametrize(("decoding", "primitive"), [("filter", "wait"), ("off", "grasp")])
def test_filter_decoding_substitutes_a_wait_and_off_changes_nothing(decoding, primitive):
    shield, outside = create_shield("always(y <= 0.1)", decoding), create_grasp(y=0.2)
    assert compute_logits(shield, outside) == 0
    action = shield.filter_action(outside, OBSERVATION)
    assert action.primitive == primitive
    shield.record_action(action, OBSERVATION)
    assert shield.filter_action(GRASP, OBSERVATION) == GRASP


def test_unknown_decoding_is_rejected():
    with pytest.raises(InputError, match="hard, robust, filter, off"):
        create_shield("always(y <= 0.1)", "soft")


@pytest.mark.slow
@pytest.mark.parametrize("primitive", ["grasp", "remove", "push"])
def test_simulated_tilted_motion_stays_within_the_forecast(primitive, tmp_path):
    scene = tmp_path / "scene.txt"
    scene.write_text("pushgrasp-scene 2\ncube 0.4 0.15 0.025 0 0 0 target\ncube 0.5 0 0.025 0 0 0\n")
    approach = tuple(compute_approach(30, 0.5))
    if primitive == "push":
        action = create_push(0.5, -0.06, np.pi / 2, 0.02, approach)
    else:
        action = Action(primitive, (0.5, 0, 0.025), np.pi / 2, approach=approach)
    setup = pushgrasp.Setup(agent="scripted", scenes=scene, cell="table", max_tilt=45, masks="exact")
    with pushgrasp.Runner(setup) as runner:
        runner.task.reset(pushgrasp.read_scene(scene), pushgrasp.Limits(1), np.random.default_rng(0))
        step = runner.task.execute(action)
    assert step.fault is None
    for template in (
        "always(-x <= {})",
        "always(-y <= {})",
        GLASS_REGION + "always(-clearance(glass) <= {})",
    ):
        verdict = compute_verdict(
            load_specification(template.format(0.0)), runner.gripper, [step], runner.cell
        )
        # The executed motion violates the first limit, and has a margin of 12 mm to the second.
        for margin, expected in ((-1e-4, False), (0.012, True)):
            shield = create_shield(template.format(margin - verdict.robustness), cell=runner.cell)
            assert shield.compute_allowed_mask(ActionBatch.from_actions([action]), OBSERVATION) == [
                expected
            ], template
