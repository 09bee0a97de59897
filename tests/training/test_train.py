"""Complete training runs. The config files here have version 1, so they also cover the migration."""

import json
from dataclasses import replace

import pytest
import torch

from pushgrasp import InputError, Runner, Settings, Setup, load_cell, load_policy, train
from pushgrasp.agents.affordance.model import AgentModel
from pushgrasp.agents.registry import read_checkpoint_cell
from pushgrasp.storage.checkpoint import STATE_FILE
from pushgrasp.storage.curve import read_curve, write_curve
from pushgrasp.storage.weights import WEIGHTS_FILE, read_description

pytestmark = pytest.mark.slow

SHORT_ROUNDS = """version = 1
workers = 1
device = "cpu"
[agent.network]
stem = 4
stages = [8, 8]
[schedule]
batch = 8
round_actions = 5
validation_episodes = 1
rehearsed = 1
[scenes]
heap = 0
buried = 0
tote = 0
"""
SCENE_KINDS = ("packed", "loose", "covered", "pile", "stacked", "heap", "standing", "buried", "laden")


@pytest.fixture
def config_path(tmp_path):
    (path := tmp_path / "short.toml").write_text(SHORT_ROUNDS)
    return path


def read_state(run_directory):
    return read_description(run_directory / STATE_FILE)["trainer"]


def read_settings_file(run_directory):
    return json.loads((run_directory / "settings.json").read_text())["settings"]


def test_settings_of_a_run_reproduce_it_and_resuming_keeps_them(tmp_path, config_path):
    first, second = tmp_path / "first", tmp_path / "second"
    assert train(first, Settings(config=config_path, steps=12, seed=3, cell="bin", max_tilt=20))
    assert train(second, Settings(config=first / "settings.json"))
    assert read_settings_file(second)["resolved"] == read_settings_file(first)["resolved"]
    expected, actual = (AgentModel.load(run / WEIGHTS_FILE).state_dict() for run in (first, second))
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
    assert read_checkpoint_cell(first) == load_cell("bin", max_tilt=20)

    before, curve = read_state(first), read_curve(first)
    assert [row.steps for row in curve] == [5, 10, 12]
    assert curve == read_curve(second)
    # A kill between writing the curve and the state leaves rows that the state does not include.
    write_curve(first, [*curve, curve[-1]._replace(steps=14), curve[-1]._replace(steps=17)])
    assert train(first, Settings(steps=before["steps"] + 3), resume=True)
    assert read_state(first)["updates"] > before["updates"]
    assert read_settings_file(first)["chosen"]["seed"] == 3
    assert read_curve(first)[:-1] == curve
    assert read_curve(first)[-1].steps == 15
    assert list((first / "tensorboard").iterdir())


@pytest.mark.parametrize(
    "options", [{"agent": "git"}, {"agent": "grasp-only", "ablate": ("no-geometric-masks",)}]
)
def test_baselines_train_and_load(tmp_path, config_path, options):
    assert train(tmp_path / "run", Settings(config=config_path, steps=1, **options))
    assert load_policy(tmp_path / "run", agent=options["agent"]).model.config.name == options["agent"]
    with pytest.raises(InputError, match=f"holds a {options['agent']} agent"):
        load_policy(tmp_path / "run", agent="dqac")


def test_short_run_learns_to_grasp(tmp_path):
    disabled_scenes = "".join(f"{kind} = 0\n" for kind in SCENE_KINDS)
    (tmp_path / "lone.toml").write_text(
        "[agent.network]\nstem = 8\nstages = [8, 8]\n[schedule]\nvalidation_episodes = 1\nrehearsed = 0\n"
        "passes = 2\n"
        f"[randomisation]\nown_cell_everyday = 1\nexact = 1\n[scenes]\n{disabled_scenes}"
    )
    train(tmp_path / "run", Settings(config=tmp_path / "lone.toml", cell="table", steps=600))
    curve = read_curve(tmp_path / "run")
    _, episodes, successes, actions, grasps, grasp_successes = map(sum, zip(*curve, strict=True))
    assert 0 < successes <= episodes
    assert successes + 6 * (episodes - successes) <= actions <= 6 * episodes
    assert 0 < grasp_successes <= grasps <= 600
    trained = AgentModel.load(tmp_path / "run" / WEIGHTS_FILE)
    torch.manual_seed(0)
    AgentModel(trained.config).save(tmp_path / "untrained.safetensors", {})

    def count_first_action_successes(checkpoint):
        setup = Setup(suite="lone", cell="table", masks="exact", checkpoint=checkpoint)
        with Runner(replace(setup, max_actions=1)) as runner:
            return sum(runner.episode(runner.cases[0], seed).outcome == "success" for seed in range(30))

    before, after = map(count_first_action_successes, (tmp_path / "untrained.safetensors", tmp_path / "run"))
    assert after >= max(22, before + 5)
