"""`train --seeds`, with a trainer that takes no time, and the commands that take its directory."""

import json
import os
import signal
from pathlib import Path

import pytest
import torch
from fixed_agents import CUBE_SCENE

from pushgrasp import InputError, compare
from pushgrasp.agents.registry import find_weights
from pushgrasp.cli.main import main
from pushgrasp.evaluation.curves import plot
from pushgrasp.storage.curve import CurveRow, write_curve
from pushgrasp.storage.weights import WEIGHTS_FILE, read_description, save_tensors

SEED_AGENT = """
from fixed_agents import CenterGraspAgent, WaitingAgent

def create_agent(checkpoint):
    return CenterGraspAgent() if str(checkpoint).endswith("seed-0") else WaitingAgent()
"""


class FakeTrainer:
    """Takes one step per round, and raises SIGINT at `interrupt_at`, a (seed, steps) pair."""

    interrupt_at = None

    def __init__(self, config, output_directory, worker_count, device, *_):
        if device == "cuda":
            raise InputError("no GPU")
        self.steps, self._seed, self._directory = 0, config.seed, output_directory
        self.created_seeds.append(config.seed)

    def train_round(self, progress, remaining_steps):
        self.steps += 1
        if (self._seed, self.steps) == self.interrupt_at:
            os.kill(os.getpid(), signal.SIGINT)
        return {}

    def validate(self):
        return {}, {}

    def get_state(self):
        write_curve(self._directory, [CurveRow(self.steps, 2, self._seed, 2, 0, 0)])
        return {"weight": torch.ones(1)}, {"steps": self.steps}

    def restore_state(self, tensors, values):
        self.steps = values["steps"]

    def export_weights(self, provenance):
        save_tensors(self._directory / WEIGHTS_FILE, "any", {"weight": torch.ones(1)}, provenance)

    def close(self):
        pass


@pytest.fixture(autouse=True)
def _use_fake_trainer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("pushgrasp.training.train.AffordanceTrainer", FakeTrainer)
    monkeypatch.setattr(FakeTrainer, "created_seeds", [], raising=False)


def run_command(command):
    return main(command.split())


def read_step_counts():
    return [read_description(path)["steps"] for path in sorted(Path("run").glob(f"seed-*/{WEIGHTS_FILE}"))]


def test_resuming_continues_every_unfinished_seed_with_the_last_budget(monkeypatch, capsys):
    monkeypatch.setattr(FakeTrainer, "interrupt_at", (1, 2))
    assert run_command("train --seeds 0 1 2 --steps 3 --out run") == 0
    assert read_step_counts() == [3, 2]
    assert run_command("evaluate --checkpoint run --out evaluation") == 2
    assert "seeds [1, 2] of run have not finished" in capsys.readouterr().err
    assert run_command("train --out run --resume") == 0
    assert read_step_counts() == [3, 3, 3]
    assert FakeTrainer.created_seeds == [0, 1, 1, 2]

    monkeypatch.setattr(FakeTrainer, "interrupt_at", (0, 4))
    assert run_command("train --seeds 0 1 2 --steps 5 --out run --resume") == 0
    assert read_step_counts() == [4, 3, 3]
    assert run_command("train --out run --resume") == 0
    assert read_step_counts() == [5, 5, 5]
    (row,) = plot(["run"])["rows"]
    assert (row["method"], row["runs"], row["success_rate"], row["success_rate_max"]) == ("run", 3, 0.5, 1)
    with pytest.raises(InputError, match="one run for each seed"):
        find_weights("run", None)


def test_invalid_options_are_refused_and_change_nothing(capsys):
    def check_refusal(options, message):
        assert run_command(f"train --out run {options}") == 2
        assert message in capsys.readouterr().err

    check_refusal("--seeds 0 0", "distinct")
    check_refusal("--seeds 0 -1", "seed must be in")
    check_refusal("--seeds 0 1 --seed 0", "--seed 0 does not apply")
    check_refusal("--seeds 0 1 --device cuda", "no GPU")
    check_refusal("--seeds 0 1 --resume", "no run to resume")
    assert run_command("train --seeds 0 1 --steps 1 --out run") == 0
    check_refusal("--seeds 0 1", "not empty")
    check_refusal("--seeds 0 2 --resume", "--seeds cannot change")
    check_refusal("--agent vpg --resume", "--agent cannot change")
    assert read_step_counts() == [1, 1]


@pytest.mark.slow
def test_evaluate_and_compare_take_the_seeds_as_one_method(tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(tmp_path)
    Path("seed_agent.py").write_text(SEED_AGENT)
    Path("cube.txt").write_text(CUBE_SCENE)
    evaluate = "evaluate --scenes cube.txt --rounds 1 --max-actions 2 --masks exact --workers 1"
    evaluate += " --agent seed_agent:create_agent"
    assert run_command("train --seeds 0 1 --steps 1 --out run") == 0
    assert run_command(f"{evaluate} --checkpoint run --out both") == 0
    assert "| mean " in capsys.readouterr().out
    summary = json.loads(Path("both/results.json").read_text())["suites"]["scenes"]
    assert (summary["policies"], summary["success_rate"], summary["mean_actions"]) == (2, 0.5, 1.5)

    pooled, single = compare(["both", "both/seed-0"])["rows"]
    assert (pooled["method"], pooled["policies"], single["policies"]) == ("both", 2, 1)
    assert [pooled["success_rate_low"], pooled["success_rate_high"]] == summary["success_interval"]
    named = compare(["both/seed-0", "both/seed-1", "both/seed-0"], names=["both", "both", "seed-0"])
    assert named["rows"] == [pooled, single]

    assert run_command(f"{evaluate} --checkpoint run --seed 1 --out more") == 0
    joined, _ = compare(["both", "more", "both/seed-0"])["rows"]
    assert (joined["method"], joined["policies"]) == ("both + more", 2)
    Path("more/seed-1/results.json").replace("both/seed-1/results.json")
    with pytest.raises(InputError, match="has changed since"):
        compare(["both", "both/seed-0"])
