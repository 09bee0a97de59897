import shutil

from heightmaps import blocks

from pushgrasp import load_policy
from pushgrasp.agents.registry import find_weights


def test_paper_checkpoint_is_the_shipped_preset_unless_that_path_exists(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    policy = load_policy("paper")
    assert policy.model.config.reward_type == "paper"
    assert policy.act(blocks((0, 0, 0.04, 0.04, 0.04))).primitive == "grasp"
    (tmp_path / "paper").mkdir()
    shutil.copy(find_weights(None, None), tmp_path / "paper" / "weights.safetensors")
    assert load_policy("paper").model.config.reward_type != "paper"
