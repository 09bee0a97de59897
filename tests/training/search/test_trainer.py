"""`train --agent search`."""

import numpy as np
import pytest
from heightmaps import blocks

from pushgrasp import Settings, load_policy, train
from pushgrasp.storage.weights import WEIGHTS_FILE, read_description


@pytest.mark.slow
def test_run_has_an_exact_step_budget_resumes_and_serves_any_agent(tmp_path):
    (config_path := tmp_path / "short.toml").write_text(
        "[schedule]\nround_actions = 3\nbatch = 4\npasses = 1"
    )
    run_directory = tmp_path / "run"
    assert train(run_directory, Settings(agent="search", config=config_path, steps=5, workers=1))
    assert read_description(run_directory / WEIGHTS_FILE)["steps"] == 5
    assert train(run_directory, Settings(steps=6), resume=True)
    assert read_description(run_directory / WEIGHTS_FILE)["steps"] == 6
    observation = blocks((0.1, 0, 0.1, 0.05, 0.075), (0.1, 0, 0.1, 0.1, 0.05), named=False)
    trained, shipped = (
        load_policy(agent="scripted", search=rule).decide(observation) for rule in (run_directory, "belief")
    )
    assert trained.action.primitive == "push"
    assert not np.allclose(trained.belief, shipped.belief)
