import runpy
from pathlib import Path

import numpy as np
import pytest

import pushgrasp


@pytest.mark.slow
def test_example_trains_and_acts_on_target(tmp_path, monkeypatch):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "fcn_grasper.py"))
    monkeypatch.chdir(tmp_path)
    example["train"](grasps=2)
    target = np.zeros((224, 224), dtype=bool)
    target[40:56, 150:166] = True
    color = np.zeros((224, 224, 3), np.uint8)
    observation = pushgrasp.Observation(pushgrasp.Workspace(), 0.05 * target, color, target)
    policy = example["Grasper"]()
    policy.reset()
    assert policy.act(observation).position[:2] == pytest.approx(observation.target_centre, abs=0.02)
    with pytest.raises(SystemExit, match="already exists"):
        example["train"](grasps=2)
