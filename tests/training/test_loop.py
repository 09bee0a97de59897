"""The training loop: budgets, signals, checkpoints and the run directory."""

import errno
import os
import signal

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pushgrasp import InputError, PushGraspError
from pushgrasp.cli.main import main
from pushgrasp.core.parallel.workers import JobBatch
from pushgrasp.storage import weights
from pushgrasp.storage.checkpoint import STATE_FILE
from pushgrasp.storage.run import lock_run_directory
from pushgrasp.training import loop
from pushgrasp.training.loop import Budget, run_training, split_step_budget


class FakeTrainer:
    """Takes up to `round_size` steps per round, and calls `on_third_step`, whose result is the loss."""

    def __init__(self, on_third_step=lambda: 0.0, output_directory=None, round_size=1):
        self.steps, self._on_third_step = 0, on_third_step
        self._output_directory, self._round_size = output_directory, round_size

    def train_round(self, progress, remaining_steps):
        self.steps += min(self._round_size, remaining_steps)
        return {"loss": self._on_third_step() or 0.0 if self.steps == 3 else 0.0}

    def validate(self):
        return {}, {}

    def get_state(self):
        return {"weight": torch.ones(1)}, {"steps": self.steps}

    def restore_state(self, tensors, values):
        self.steps = values["steps"]

    def export_weights(self, provenance):
        if self._output_directory is not None:
            path = self._output_directory / weights.WEIGHTS_FILE
            weights.save_tensors(path, "any", {"a": torch.ones(1)}, provenance)

    def close(self):
        pass


def read_step_count(directory):
    return weights.read_description(directory / STATE_FILE)["trainer"]["steps"]


def test_step_budget_is_exact_also_after_resuming(tmp_path):
    for steps, resume in ((24, False), (31, True), (31, True)):
        assert run_training(lambda: FakeTrainer(round_size=10), tmp_path, Budget(steps=steps), {}, resume)
        assert read_step_count(tmp_path) == steps


@given(st.none() | st.integers(0, 200), st.integers(1, 9), st.integers(1, 30))
def test_split_step_budget_is_exact_and_balanced(remaining_steps, worker_count, steps_per_worker):
    budgets = split_step_budget(remaining_steps, worker_count, steps_per_worker)
    round_size = worker_count * steps_per_worker
    assert sum(budgets) == (round_size if remaining_steps is None else min(round_size, remaining_steps))
    assert len(budgets) == min(worker_count, sum(budgets))
    assert max(budgets, default=0) - min(budgets, default=0) <= 1


def test_sigint_saves_and_the_run_resumes(tmp_path):
    interrupted = FakeTrainer(lambda: os.kill(os.getpid(), signal.SIGINT))
    assert not run_training(lambda: interrupted, tmp_path, Budget(steps=9), {}, resume=False)
    assert read_step_count(tmp_path) == 3
    assert run_training(lambda: FakeTrainer(pytest.fail), tmp_path, Budget(steps=9), {}, resume=True)
    assert read_step_count(tmp_path) == 9


def run_network_forever():
    while True:
        torch.nn.Identity()(0)


def wait_for_workers_forever():
    JobBatch(1, timeout=600).wait_for_results()


@pytest.mark.parametrize("block_forever", [run_network_forever, wait_for_workers_forever])
def test_sigterm_saves_in_the_middle_of_a_round(tmp_path, block_forever):
    trainer = FakeTrainer(lambda: os.kill(os.getpid(), signal.SIGTERM) or block_forever())
    assert not run_training(lambda: trainer, tmp_path, Budget(steps=9), {}, resume=False)
    assert read_step_count(tmp_path) == 3
    assert torch.nn.Identity()(1) == 1


def test_resuming_never_replaces_weights_that_the_run_did_not_write(tmp_path):
    def train_until(steps, resume=True):
        trainer = FakeTrainer(output_directory=tmp_path)
        return run_training(lambda: trainer, tmp_path, Budget(steps=steps), {}, resume)

    weights_path, state_path = tmp_path / weights.WEIGHTS_FILE, tmp_path / STATE_FILE
    record_path = tmp_path / ".published.json"
    train_until(1, resume=False)
    first_weights, first_record = weights_path.read_bytes(), record_path.read_bytes()
    train_until(2)
    second_weights = weights_path.read_bytes()
    for replacement in (first_weights, second_weights[:-1] + b"\0", b"user data"):
        weights_path.write_bytes(replacement)
        with pytest.raises(InputError, match="not the file that this run wrote"):
            train_until(3)
        assert weights_path.read_bytes() == replacement
    weights_path.write_bytes(second_weights)
    moved_state = state_path.rename(tmp_path / "moved")
    with pytest.raises(InputError, match="lacks state"):
        train_until(3)
    moved_state.rename(state_path)
    # A kill can come between writing the weights and their export record, or before both.
    for content in (second_weights, first_weights):
        weights_path.write_bytes(content)
        record_path.write_bytes(first_record)
        assert train_until(2)
        assert weights.read_description(weights_path)["steps"] == 2


def test_nan_stops_training_before_it_replaces_the_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "SAVE_INTERVAL", 0)
    with pytest.raises(PushGraspError, match="loss is not finite"):
        run_training(lambda: FakeTrainer(lambda: float("nan")), tmp_path, Budget(steps=9), {}, resume=False)
    with pytest.raises(PushGraspError, match="not finite"):
        weights.save_tensors(tmp_path / STATE_FILE, "any", {"weight": torch.tensor([torch.nan])}, {})
    assert read_step_count(tmp_path) == 2


def test_full_disk_leaves_the_last_checkpoint_intact(tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(loop, "SAVE_INTERVAL", 0)
    trainer = FakeTrainer(lambda: monkeypatch.setattr(os, "fsync", raise_disk_full))
    with pytest.raises(OSError, match="No space"):
        run_training(lambda: trainer, tmp_path, Budget(steps=9), {}, resume=False)
    assert read_step_count(tmp_path) == 2
    assert not list(tmp_path.glob(".*partial"))


def test_run_directory_is_neither_overwritten_nor_shared(tmp_path, capsys):
    with lock_run_directory(tmp_path, resume=False), pytest.raises(InputError, match="another run"):
        run_training(FakeTrainer, tmp_path, Budget(steps=1), {}, resume=False)
    (tmp_path / "notes.txt").write_text("user data")
    assert main(["train", "--out", str(tmp_path)]) == 2
    assert "not empty" in capsys.readouterr().err
    assert main(["train", "--out", str(tmp_path), "--resume"]) == 2
