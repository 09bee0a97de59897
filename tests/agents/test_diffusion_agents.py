from dataclasses import replace

import numpy as np
import pytest
import torch
from heightmaps import blocks
from hypothesis import given
from hypothesis import strategies as st

import pushgrasp
from pushgrasp.agents.affordance.config import AgentConfig
from pushgrasp.agents.affordance.model import AgentModel
from pushgrasp.agents.affordance.predictor import AffordancePredictor
from pushgrasp.agents.decision_diffuser.conditions import LABELS, Conditions, compute_satisfied_labels
from pushgrasp.agents.decision_diffuser.states import StateTracker
from pushgrasp.agents.diffusion_policy.agent import DiffusionAgent
from pushgrasp.agents.diffusion_policy.crop import TargetCrop, extract_local_heightmap
from pushgrasp.agents.diffusion_policy.model import DiffusionPolicyConfig, DiffusionPolicyModel
from pushgrasp.agents.sampling.space import ActionSpace
from pushgrasp.agents.steering import Steering
from pushgrasp.core.action import Action, ActionBatch
from pushgrasp.core.errors import InputError
from pushgrasp.core.observation import Observation
from pushgrasp.core.workspace import Workspace
from pushgrasp.networks.diffusion.actions import PlanarActions
from pushgrasp.networks.diffusion.sampler import Sampler
from pushgrasp.scenes.suites import SeedStream

AGENTS = ["diffusion", "decision-diffuser"]
WORKSPACE = Workspace()
CENTER = 0.5 + 0j
CROSS = (0, 0.051, 0.051j, -0.051, -0.051j)
"""The target, then its neighbors to the east, north, west and south."""
COLORS = ((200, 30, 30), (30, 200, 30), (30, 30, 200), (200, 200, 30), (30, 200, 200))


def render_cubes(offsets, angle=0.0):
    """Return an observation of 50 mm cubes, of which the first is the target."""
    points = WORKSPACE.to_world(np.stack(np.indices(WORKSPACE.shape), -1)) @ [1, 1j]
    points = (points - CENTER) * np.exp(-1j * angle)
    masks = [
        np.maximum(abs((points - offset).real), abs((points - offset).imag)) < 0.025 for offset in offsets
    ]
    color = np.zeros((*WORKSPACE.shape, 3), np.uint8)
    for mask, rgb in zip(masks, COLORS, strict=False):
        color[mask] = rgb
    return Observation(WORKSPACE, 0.05 * np.any(masks, axis=0), color, masks[0])


@given(
    st.sampled_from([0.0, 0.03, 0.1]), st.floats(0, 0.15), st.floats(-3, 3), st.floats(-3, 3), st.booleans()
)
def test_action_encoding_round_trips(length, distance, bearing, yaw, removes):
    parts = (
        length,
        distance * np.exp(1j * bearing),
        np.exp(1j * yaw),
        distance / 2,
        removes,
        0.7 * np.exp(1j * (yaw - bearing)),
    )
    actions = PlanarActions(*(torch.tensor([part]) for part in parts))
    for actual, expected in zip(PlanarActions.decode(actions.encode()), parts, strict=True):
        assert complex(actual) == pytest.approx(complex(expected), abs=1e-5)


@given(st.floats(-3, 3))
def test_crop_aligns_with_the_target_and_round_trips_actions(angle):
    crop = TargetCrop.from_observations([render_cubes(CROSS[:2], angle)], DiffusionPolicyConfig())
    assert np.angle((crop.axis / np.exp(1j * angle)) ** 4) == pytest.approx(0, abs=0.4)
    neighbor = CENTER + CROSS[1] * np.exp(1j * angle)
    actions = crop.to_crop(
        ActionBatch.from_actions(
            [Action("grasp", (neighbor.real, neighbor.imag, 0), 0.3, approach=(0, 0.6, -0.8))]
        )
    )
    pixel = complex(actions.position) / 0.004 + 32 + 32j
    assert crop.pixels[0, :, int(pixel.imag), int(pixel.real)].tolist() == [50, 85]
    assert complex(crop.to_world(actions).position) == pytest.approx(neighbor)
    assert complex(crop.to_world(actions).lean) == pytest.approx(-0.6j)


def test_crop_marks_walls_and_does_not_depend_on_the_pile_depth():
    tote, observation = pushgrasp.load_cell("tote"), render_cubes(CROSS[:2])

    def get_pixels(depth, action_size=9):
        raised = replace(observation, height=observation.height + depth)
        return TargetCrop.from_observations(
            [raised], DiffusionPolicyConfig(action_size=action_size), tote
        ).pixels[0]

    shallow, deep = get_pixels(0.02), get_pixels(0.14)
    assert (deep[1] == 0).sum() > 64
    np.testing.assert_array_equal(shallow[0, 16:48, 16:48], deep[0, 16:48, 16:48])
    assert np.ptp(deep[0, 16:48, 16:48]) == 50
    height, mask = get_pixels(0.14, action_size=7)
    assert (height == 120).all()
    assert mask.min() == 85


def create_constant_agent(observation, action, max_tilt, ranker=None):
    """Return an agent in the cell `table` whose model samples only `action`."""
    model, cell = DiffusionPolicyModel(DiffusionPolicyConfig()), pushgrasp.load_cell("table", None, max_tilt)
    crop = TargetCrop.from_observations([observation], model.config, cell)
    codes = crop.to_crop(ActionBatch.from_actions([action])).encode()
    model.plan = lambda *_: codes.expand(model.config.sample_count, 2, -1)
    return DiffusionAgent(model, ActionSpace(cell.gripper, cell=cell, max_tilt=max_tilt), Sampler(), ranker)


@pytest.mark.parametrize(("max_tilt", "expected_tilt"), [(45, 30), (20, 20), (0, 0)])
@pytest.mark.parametrize("is_ranked", [False, True])
def test_tilted_sample_is_snapped_within_the_tilt_limit(max_tilt, expected_tilt, is_ranked):
    observation = render_cubes(CROSS[:1])
    sample = Action("grasp", (0.5, 0, 0.02), 0.05, opening=0.085, approach=(0.03, 0.55, -0.835))
    ranker_model = AgentModel(AgentConfig(reward_type="return"))
    ranker = AffordancePredictor(ranker_model, torch.device("cpu")) if is_ranked else None
    decision = create_constant_agent(observation, sample, max_tilt, ranker).decide(observation)
    action, angle = decision.action, np.radians(expected_tilt)
    assert (action.primitive, action.opening) == ("grasp", pytest.approx(0.085))
    assert action.approach == pytest.approx((0, np.sin(angle), -np.cos(angle)), abs=1e-6)
    assert action.position[:2] == pytest.approx((0.5, 0), abs=0.01)
    assert 0.005 < action.position[2] < 0.04
    assert decision.samples[0] == action


def test_feasible_push_keeps_its_pose():
    observation = render_cubes(CROSS[:1])
    push = Action("push", (0.441, 0.003, 0), 0.07, end=(0.5308, 0.0093, 0))
    action = create_constant_agent(observation, push, 0).act(observation)
    assert (*action.position[:2], action.yaw) == pytest.approx((0.441, 0.003, 0.07), abs=1e-3)


def test_grasp_is_snapped_to_a_nearby_feasible_one():
    observation = render_cubes(CROSS[:1])
    feasible = Action("grasp", (0.501, 0.003, 0), 0.07, opening=0.085)
    action = create_constant_agent(observation, feasible, 0).act(observation)
    assert (*action.position[:2], action.yaw) == pytest.approx((0.5, 0.002, 0), abs=1e-5)
    decision = create_constant_agent(observation, replace(feasible, position=(0.5, 0.038, 0)), 0).decide(
        observation
    )
    assert 0.014 <= decision.action.position[1] < 0.03
    assert decision.samples[0] == decision.action


def test_tilted_grids_are_the_fallback_for_distant_samples():
    observation = render_cubes(CROSS[:1])
    agent = create_constant_agent(
        observation, Action("grasp", (0.5, 0.1, 0), 0, approach=(0, 0.5, -0.866)), 45
    )
    state = agent.evaluate_state(observation, agent.history)
    assert state.candidates.grid_indices.any()
    assert np.isfinite(state.candidates.logits).all()
    action = agent.select_action(state).action
    assert action.primitive == "grasp"
    assert action.tilt > 0
    assert abs(action.position[1]) < 0.06


def test_states_encode_the_effect_of_a_push():
    pushed_east = np.add(CROSS, (0.04, 0.04, 0, 0.04, 0))
    tracker = StateTracker()
    states = np.array(
        [
            tracker.encode_state(observation, extract_local_heightmap(observation))
            for observation in (render_cubes(CROSS), render_cubes(pushed_east))
        ]
    )
    met = compute_satisfied_labels(torch.from_numpy(states)[None])[0]
    assert {name for name, holds in zip(LABELS, met, strict=True) if holds} == {
        "ends-east",
        "keeps-north",
        "keeps-south",
        "shove",
    }
    assert Conditions.parse(["ends-east", "not-ends-north"]).is_target_positioned(states[1])
    assert not Conditions.parse(["Ends-East"]).is_target_positioned(states[0])


@pytest.mark.parametrize("agent", AGENTS)
def test_shipped_agents_grasp_a_free_target_and_push_an_enclosed_one(agent):
    policy = pushgrasp.load_policy(agent=agent)
    grasp = policy.act(render_cubes(CROSS[:1], 0.3))
    assert grasp.primitive == "grasp"
    assert abs(complex(*grasp.position[:2]) - CENTER) < 0.02
    decisions = []
    for _ in range(2):
        policy.reset(3)
        decisions.append(policy.decide(render_cubes(CROSS, 0.3)))
    assert decisions[0].action.primitive == "push"
    assert decisions[0].action == decisions[1].action
    assert len(decisions[0].samples) >= 8


@pytest.mark.parametrize(("side", "yaw"), [("east", 0), ("south", -np.pi / 2)])
def test_a_constraint_steers_the_push(side, yaw):
    policy = pushgrasp.load_policy(agent="decision-diffuser", steering=Steering(conditions=(f"ends-{side}",)))
    assert np.cos(policy.act(render_cubes(CROSS)).yaw - yaw) > 0.5


@pytest.mark.parametrize("agent", AGENTS)
def test_the_shield_is_obeyed(agent):
    policy = pushgrasp.load_policy(agent=agent, spec="always(grasps < 1)")
    assert policy.act(render_cubes(CROSS[:1])).primitive == "push"


@pytest.mark.parametrize("agent", AGENTS)
def test_a_hidden_target_is_searched_for(agent):
    observation = render_cubes(CROSS)
    decision = pushgrasp.load_policy(agent=agent).decide(
        Observation(WORKSPACE, observation.height, observation.color, np.zeros_like(observation.target))
    )
    assert decision.action.primitive == "push"
    assert decision.belief is not None
    assert (decision.samples is not None) == (agent == "diffusion")


def test_diffusion_policy_samples_an_opening_that_matches_the_width():
    policy = pushgrasp.load_policy(agent="diffusion", cell="table")
    openings = []
    for width in (0.015, 0.08):
        policy.reset()
        openings.append(policy.act(blocks((0, 0, 0.12, width, 0.04))).opening)
    assert openings[0] < 0.07 < openings[1]


@pytest.mark.slow
def test_diffusion_policy_removes_objects_from_a_buried_target():
    setup = pushgrasp.Setup(suite="buried", cell="table", agent="diffusion", backend="mujoco", masks="exact")
    with pushgrasp.Runner(setup) as runner:
        episodes = (
            pushgrasp.run_episode(runner.task, runner.policy, runner.cases[0], seed, SeedStream.VALIDATION)
            for seed in range(8)
        )
        steps = (record.step for episode in episodes for record in episode.step_records)
        assert any(step.action.primitive == "remove" and step.taken for step in steps)


def test_outcome_scores_low_once_a_kept_neighbor_has_moved():
    shifts, neighbor_shifts = np.array([[0.04, 0], [0.005, 0], [0.04, 0]]), np.zeros((3, 4))
    neighbor_shifts[2, 1] = neighbor_shifts[0, 3] = 0.03
    satisfied, short, violated = Conditions.parse(["ends-east", "keeps-north"]).score_outcomes(
        shifts, neighbor_shifts
    )
    assert satisfied == 1 > short > 5 * violated


def test_ranked_samples_grasp_across_the_free_axis():
    decision = pushgrasp.load_policy(agent="diffusion", steering=Steering(ranked=True)).decide(
        render_cubes(CROSS[:2])
    )
    assert decision.samples is not None
    assert decision.action.primitive == "grasp"
    assert abs(np.sin(decision.action.yaw)) > 0.8


@pytest.mark.parametrize(
    ("agent", "steering", "message"),
    [
        ("decision-diffuser", Steering(conditions=("ends-up",)), "choose from high-return"),
        ("decision-diffuser", Steering(conditions=("ends-east", "ends-west")), "cannot both hold"),
        ("decision-diffuser", Steering(ranked=True), "--ranked is for diffusion"),
        ("scripted", Steering(conditions=("shove",)), "is for decision-diffuser"),
    ],
)
def test_invalid_steering_is_refused(agent, steering, message):
    with pytest.raises(InputError, match=message):
        pushgrasp.load_policy(agent=agent, steering=steering)
