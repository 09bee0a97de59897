"""`train --network` and `--reward`: training, resuming, and the rule that no file causes an import."""

import re
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from pushgrasp import InputError, Settings, load_policy, train
from pushgrasp.agents.affordance.config import AgentConfig
from pushgrasp.agents.affordance.model import AgentModel
from pushgrasp.core.action import GRASP, PUSH
from pushgrasp.storage.run import write_settings
from pushgrasp.training.affordance.rewards import ActionOutcome, RewardConfig, create_reward

DOCUMENT = (Path(__file__).parents[2] / "docs" / "extending.md").read_text()
REWARD_SOURCE = re.findall(r"```python\n(def compute_reward.*?)```", DOCUMENT, re.S)[0]
SOURCE = """
from torch import nn

def build_network(input_count, output_count):
    return nn.Conv2d(input_count, output_count, 3, padding=1)

def build_unpadded(input_count, output_count):
    return nn.Conv2d(input_count, output_count, 3)

def build_rgb_only(input_count, output_count):
    return nn.Conv2d(3, output_count, 1)

class NanReward:
    def __call__(self, outcome):
        return float("nan")
"""
NETWORK, REWARD = "my_parts:build_network", "my_parts:compute_reward"


@pytest.fixture(autouse=True)
def user_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("my_parts.py").write_text(SOURCE + REWARD_SOURCE)
    yield
    sys.modules.pop("my_parts", None)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("my_parts:build_unpadded", r"to \(2, 3, 64, 64\), got \(2, 3, 62, 62\)"),
        ("my_parts:build_rgb_only", r"fails on input shape \(2, 6, 64, 64\)"),
        ("my_parts:NanReward", r"cannot create the network my_parts:NanReward\(6, 3\)"),
        ("builtins:max", "must be a torch.nn.Module, got int"),
    ],
)
def test_invalid_network_is_reported(name, message):
    with pytest.raises(InputError, match=message):
        AgentModel(AgentConfig(custom_network=name))


def test_checkpoint_imports_its_network_only_when_it_is_named_again():
    path = Path("weights.safetensors")
    AgentModel(AgentConfig(custom_network=NETWORK)).save(path, {})
    del sys.modules["my_parts"]
    for network in (None, "other:Network"):
        with pytest.raises(InputError, match=f"needs --network {NETWORK}"):
            load_policy(path, network=network)
    with pytest.raises(InputError, match=f"needs --network {NETWORK}"):
        train("run", Settings(init=str(path)))
    assert "my_parts" not in sys.modules
    assert load_policy(path, network=NETWORK).model.maps.module.kernel_size == (3, 3)


@pytest.mark.parametrize(
    "text",
    [
        f'network = "{NETWORK}"',
        f'reward = "{REWARD}"',
        f'[agent]\ncustom_network = "{NETWORK}"',
        f'[rewards]\ncustom_reward = "{REWARD}"',
    ],
)
def test_config_file_causes_no_import(text):
    Path("config.toml").write_text(f"version = 2\n{text}")
    with pytest.raises(InputError, match=r"config.toml needs --(network|reward) my_parts:"):
        train("run", Settings(config=Path("config.toml")))
    assert "my_parts" not in sys.modules


def test_resuming_causes_no_import():
    Path("run").mkdir()
    record = {"chosen": {"reward": REWARD}, "resolved": {"rewards": {"custom_reward": REWARD}}}
    write_settings(Path("run"), record)
    with pytest.raises(InputError, match=f"run needs --reward {REWARD}"):
        train("run", resume=True)
    assert "my_parts" not in sys.modules


def test_reward_function_labels_the_maps_and_the_selector():
    reward = create_reward("graspability", RewardConfig(custom_reward=REWARD))
    push = ActionOutcome(PUSH, False, True, False, np.array([0.2, 0.5]))
    assert reward.compute_selector_reward(push) == -0.05
    assert reward.compute_map_label(push) == pytest.approx(-0.05 + 0.8 * 0.5)
    assert reward.compute_map_label(replace(push, primitive=GRASP)) == 0
    assert reward.compute_map_label(replace(push, primitive=GRASP, lifted_target=True)) == 1
    with pytest.raises(InputError, match="must be finite"):
        create_reward("paper", RewardConfig(custom_reward="my_parts:NanReward")).compute_map_label(push)
