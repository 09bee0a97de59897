import tracemalloc
from dataclasses import asdict, replace

import pytest
from fixed_agents import WaitingAgent

import pushgrasp
from pushgrasp import Runner, Setup
from pushgrasp.evaluation.rollout import DETAILED_STEP_COUNT
from pushgrasp.storage import weights


def create_runner(**settings):
    return Runner(
        Setup(**{"suite": "packed", "agent": WaitingAgent, "masks": "exact", "max_actions": 1} | settings)
    )


def get_fingerprint(episode_seed=0, **settings):
    with create_runner(**settings) as runner:
        return runner.create_record(runner.episode(runner.cases[0], episode_seed))["fingerprint"]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"agent": "random", "gripper": "panda", "backend": "pybullet", "max_tilt": 30}, set()),
        ({"episode_seed": 1}, {"scene"}),
        ({"max_actions": 2}, {"limits"}),
        ({"noise": True}, {"sensing"}),
    ],
)
def test_fingerprint_identifies_episode_and_ignores_agent(changes, expected):
    baseline = get_fingerprint()
    assert {
        name for name, digest in get_fingerprint(**changes).items() if digest != baseline[name]
    } == expected


def test_fingerprint_matches_released_results():
    fingerprint = get_fingerprint(suite="tight", max_actions=None)
    expected = {"scene": "402bce16576f", "limits": "8f135d3af394", "cell": "728c76fa05ab"}
    assert fingerprint.items() >= expected.items()
    assert get_fingerprint(cell="bin")["cell"] != expected["cell"]


def test_fingerprint_covers_target_and_draw_selected_after_settling():
    with create_runner() as runner:
        episode = runner.episode(runner.cases[0], 0)
        other_target = replace(episode, scene=replace(episode.scene, target=episode.scene.target + 1))
        variants = (episode, other_target, replace(episode, draw_count=2))
        assert len({runner.create_record(variant)["fingerprint"]["target"] for variant in variants}) == 3


def test_memory_does_not_grow_with_episode_length():
    def measure_memory(action_count):
        with create_runner(max_actions=action_count) as runner:
            runner.episode(replace(runner.cases[0], limits=pushgrasp.Limits(1)), 0)
            tracemalloc.start()
            episode = runner.episode(runner.cases[0], 0)
            size = tracemalloc.get_traced_memory()[0]
            tracemalloc.stop()
        assert len(episode.step_records) == action_count
        return size

    assert measure_memory(4 * DETAILED_STEP_COUNT) < 1.1 * measure_memory(DETAILED_STEP_COUNT)


def test_checkpoint_cell_is_default(tmp_path):
    tensors, description = weights.load_tensors(
        weights.SHIPPED_WEIGHTS_DIRECTORY / "dqac.safetensors", "affordance"
    )

    def save_checkpoint(cell):
        path = tmp_path / weights.WEIGHTS_FILE
        weights.save_tensors(path, "affordance", tensors, description | {"cell": asdict(cell)})
        return cell

    cell = save_checkpoint(pushgrasp.load_cell("bin", "panda"))
    assert Runner(Setup(checkpoint=tmp_path)).cell == pushgrasp.load_policy(tmp_path).space.cell == cell
    assert Runner(Setup(checkpoint=tmp_path, gripper="rg2")).cell == pushgrasp.load_cell("bin", "rg2")
    assert Runner(Setup(checkpoint=tmp_path, cell="paper")).cell == pushgrasp.load_cell()
    assert Runner(Setup(checkpoint=tmp_path, suite="tote")).cell == pushgrasp.load_cell("tote")
    cell = save_checkpoint(pushgrasp.load_cell("paper", "2f85"))
    space = pushgrasp.load_policy(tmp_path).space
    assert (space.cell, space.gripper) == (None, cell.gripper)


def test_max_tilt_overrides_cell():
    settings = [{}, {"max_tilt": 20}, {"cell": "tote"}, {"cell": "tote", "max_tilt": 0}]
    assert [create_runner(**values).cell.max_tilt for values in settings] == [0, 20, 45, 0]
