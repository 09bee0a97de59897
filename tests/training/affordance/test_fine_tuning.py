"""`train --init`."""

import numpy as np
import pytest
import torch
from heightmaps import blocks

from pushgrasp import InputError, Settings, load_policy, train
from pushgrasp.agents.affordance.config import AgentConfig
from pushgrasp.agents.affordance.model import AgentModel
from pushgrasp.agents.affordance.predictor import AffordancePredictor
from pushgrasp.training.affordance.fine_tuning import load_initial_weights


def test_adding_inputs_and_outputs_keeps_the_push_map(tmp_path):
    narrow, wide = (
        AgentModel(AgentConfig().reduce_to_two_maps(use_occlusion_channel=False)),
        AgentModel(AgentConfig()),
    )
    narrow.save(tmp_path / "narrow.safetensors", {})
    load_initial_weights(wide, tmp_path / "narrow.safetensors")
    crops = np.random.default_rng(0).integers(0, 255, (2, 64, 64, 6), np.uint8)
    before, after = (
        AffordancePredictor(model, torch.device("cpu")).predict_maps(crops)[0] for model in (narrow, wide)
    )
    np.testing.assert_allclose(after, before, atol=0.02)


def test_changing_the_network_is_refused(tmp_path):
    (tmp_path / "config.toml").write_text("[agent.network]\nstem = 8")
    with pytest.raises(InputError, match="another network"):
        train(tmp_path / "run", Settings(config=tmp_path / "config.toml", init="shipped"))


@pytest.mark.slow
def test_short_fine_tuning_keeps_the_shipped_maps(tmp_path):
    (tmp_path / "config.toml").write_text("[schedule]\nvalidation_episodes = 1\nround_actions = 10")
    train(tmp_path / "run", Settings(config=tmp_path / "config.toml", init="shipped", cell="table", steps=10))
    observation = blocks((0, 0, 0.05, 0.05, 0.05), (0, 0.06, 0.15, 0.05, 0.05))
    before, after = (
        load_policy(run, cell="table").decide(observation).maps for run in (None, tmp_path / "run")
    )
    assert np.abs(after.values - before.values)[before.feasible].mean() < 0.05
