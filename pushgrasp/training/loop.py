"""The loop that every trainer shares: budget, progress, logging, checkpoints and a graceful stop."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch

from pushgrasp.core.errors import InputError, PushGraspError
from pushgrasp.core.interrupts import StopRequested, check_stop, handle_stop_requests
from pushgrasp.storage.checkpoint import (
    Resumable,
    check_resumable,
    has_final_weights,
    restore_checkpoint,
    save_checkpoint,
)
from pushgrasp.storage.run import lock_run_directory, write_settings
from pushgrasp.storage.weights import Tensors

SAVE_INTERVAL = 30.0
"""Seconds between checkpoints. It is multiplied by the duration of the last save, if that exceeded 1 s."""
MAX_VALIDATION_COUNT = 8
MIN_VALIDATION_INTERVAL = 45.0
"""Seconds of training that must precede each validation except the final one."""
_PROGRESS_BAR_FORMAT = "{percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"

Scalars = Mapping[str, float]


@dataclass(frozen=True)
class Budget:
    """Training stops after `minutes` or after `steps`, whichever comes first."""

    minutes: float | None = None
    steps: int | None = None

    def __post_init__(self) -> None:
        if self.minutes is None and self.steps is None:
            raise InputError("a budget needs --minutes or --steps")
        for name, value in vars(self).items():
            if value is not None and not 0 < value < math.inf:
                raise InputError(f"--{name} must be a positive number, got {value}")

    def compute_progress(self, seconds: float, steps: int) -> float:
        """Return the fraction of the budget that is spent after `seconds` and `steps`; it can exceed 1."""
        return max(seconds / 60 / (self.minutes or math.inf), steps / (self.steps or math.inf))


class Trainer(Resumable, Protocol):
    """A learner that `run_training` drives.

    After Ctrl-C, `StopRequested` may be raised wherever `train_round` or `validate` runs a network, waits for
    workers or calls `check_stop`. The trainer's state must be consistent at those points.
    """

    def train_round(self, progress: float, remaining_steps: int | None) -> Scalars:
        """Train for one round of a second or two, and return the metrics to log.

        Args:
            progress: The fraction of the budget that is spent, from 0 to 1.
            remaining_steps: The most by which `steps` may grow, or None if there is no step budget.
        """

    def validate(self) -> tuple[Scalars, Mapping[str, np.ndarray]]:
        """Return the metrics and the (H, W, 3) uint8 images to log."""

    def close(self) -> None:
        """Terminate the trainer's workers."""


def split_step_budget(remaining_steps: int | None, worker_count: int, steps_per_worker: int) -> list[int]:
    """Return the number of steps of each job of one round. Each is positive, and they differ by at most 1."""
    total = worker_count * steps_per_worker
    total = total if remaining_steps is None else min(total, remaining_steps)
    return [len(range(index, total, worker_count)) for index in range(min(worker_count, total))]


def run_training(
    create_trainer: Callable[[], Trainer],
    output_directory: Path,
    budget: Budget,
    settings: Mapping[str, Any],
    resume: bool,
) -> bool:
    """Train into `output_directory`. Return False if Ctrl-C or SIGTERM stopped the run, after saving it.

    `create_trainer` is called once the directory is locked. `settings` are JSON values to store.
    """
    start_time = time.monotonic()
    from torch.utils.tensorboard import SummaryWriter
    from tqdm import tqdm

    with contextlib.ExitStack() as stack:
        stack.enter_context(lock_run_directory(output_directory, resume))
        check_resumable(output_directory)
        trainer = stack.enter_context(contextlib.closing(create_trainer()))
        start_time -= restore_checkpoint(output_directory, trainer)
        write_settings(output_directory, settings)
        writer = SummaryWriter(str(output_directory / "tensorboard"), purge_step=trainer.steps + 1)
        stack.enter_context(writer)
        progress = budget.compute_progress(time.monotonic() - start_time, trainer.steps)
        progress_bar = stack.enter_context(
            tqdm(total=1.0, initial=min(progress, 1.0), bar_format=_PROGRESS_BAR_FORMAT, mininterval=1)
        )
        stack.enter_context(handle_stop_requests())

        def save_and_schedule() -> float:
            """Save a checkpoint, and return the time at which the next one is due."""
            save_time = time.monotonic()
            save_checkpoint(output_directory, trainer, save_time - start_time, settings)
            return time.monotonic() + SAVE_INTERVAL * max(time.monotonic() - save_time, 1)

        next_save_time, last_validation_time = time.monotonic() + SAVE_INTERVAL, time.monotonic()
        validation_count = max(min(MAX_VALIDATION_COUNT, int(budget.minutes or MAX_VALIDATION_COUNT)), 1)
        validation_metrics: Scalars = {}
        with contextlib.suppress(StopRequested):
            while progress < 1 or not trainer.steps:
                remaining_steps = None if budget.steps is None else budget.steps - trainer.steps
                with _check_stop_in_forward_passes():
                    metrics = dict(trainer.train_round(min(progress, 1.0), remaining_steps))
                _check_finite(metrics, output_directory)
                previous_progress = progress
                progress = budget.compute_progress(time.monotonic() - start_time, trainer.steps)
                if progress >= 1 or time.monotonic() > next_save_time:
                    next_save_time = save_and_schedule()
                is_validation_due = (
                    int(progress * validation_count) > int(previous_progress * validation_count)
                    and time.monotonic() - last_validation_time > MIN_VALIDATION_INTERVAL
                )
                if progress >= 1 or is_validation_due:
                    with _check_stop_in_forward_passes():
                        validation_metrics, images = trainer.validate()
                    metrics, last_validation_time = {**metrics, **validation_metrics}, time.monotonic()
                    for name, image in images.items():
                        writer.add_image(name, image, trainer.steps, dataformats="HWC")
                for name, value in {**metrics, "time/minutes": (time.monotonic() - start_time) / 60}.items():
                    writer.add_scalar(name, value, trainer.steps)
                postfix = {"steps": trainer.steps, **dict(list(validation_metrics.items())[:2])}
                progress_bar.set_postfix(postfix, refresh=False)
                progress_bar.update(min(progress, 1.0) - progress_bar.n)
        is_finished = progress >= 1 and trainer.steps > 0
        # A resumed run can finish with no round, after a kill that preceded the export of its weights.
        if not is_finished or not has_final_weights(output_directory, budget.minutes, budget.steps):
            save_and_schedule()
        return is_finished


def _check_finite(metrics: Scalars, output_directory: Path) -> None:
    for name, value in metrics.items():
        if not math.isfinite(value):
            raise PushGraspError(f"{name} is not finite; {output_directory} keeps its last valid checkpoint")


@contextlib.contextmanager
def _check_stop_in_forward_passes() -> Iterator[None]:
    """Call `check_stop` before every layer, as one round of a large network takes minutes."""
    check_stop()
    with torch.nn.modules.module.register_module_forward_pre_hook(lambda *_: check_stop()):
        yield


def flatten_state(**components: torch.nn.Module | torch.optim.Optimizer) -> Tensors:
    """Return the tensors of networks and optimizers, each named `<keyword>/<tensor name>`."""
    tensors: Tensors = {}
    for prefix, component in components.items():
        state = component.state_dict()
        if isinstance(component, torch.optim.Optimizer):
            state = {
                f"{index}.{key}": value
                for index, parameter_state in state["state"].items()
                for key, value in parameter_state.items()
            }
        tensors |= {f"{prefix}/{name}": tensor for name, tensor in state.items()}
    return tensors


def unflatten_state(tensors: Tensors, **components: torch.nn.Module | torch.optim.Optimizer) -> None:
    """Load networks and optimizers from the `tensors` that `flatten_state` returned for the same keywords."""
    for prefix, component in components.items():
        state = {
            name.removeprefix(f"{prefix}/"): tensor
            for name, tensor in tensors.items()
            if name.startswith(f"{prefix}/")
        }
        if isinstance(component, torch.optim.Optimizer):
            _load_optimizer_state(component, state)
        else:
            component.load_state_dict(state)


def _load_optimizer_state(optimizer: torch.optim.Optimizer, tensors: Tensors) -> None:
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    parameter_states: dict[int, Tensors] = {}
    for name, tensor in tensors.items():
        index, key = name.split(".")
        # A fused optimizer needs its moments in the memory layout of their parameter.
        parameter_states.setdefault(int(index), {})[key] = (
            tensor if key == "step" else torch.empty_like(parameters[int(index)]).copy_(tensor)
        )
    param_groups = optimizer.state_dict()["param_groups"]
    optimizer.load_state_dict({"state": parameter_states, "param_groups": param_groups})
