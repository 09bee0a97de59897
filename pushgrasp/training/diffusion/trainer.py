"""Train either diffusion agent from datasets."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from pushgrasp.agents.affordance.model import read_agent_config
from pushgrasp.agents.decision_diffuser.model import DecisionDiffuserConfig, DecisionDiffuserModel
from pushgrasp.agents.diffusion_policy.model import DiffusionPolicyConfig, DiffusionPolicyModel
from pushgrasp.agents.registry import find_weights
from pushgrasp.agents.sampling.config import GeometryConfig
from pushgrasp.cells.loading import load_cell
from pushgrasp.core.defaults import get_explicit_values
from pushgrasp.core.errors import InputError
from pushgrasp.core.parallel.workers import Workers
from pushgrasp.networks.device import find_device
from pushgrasp.networks.diffusion.actions import ACTION_SIZE, VERTICAL_SIZE
from pushgrasp.networks.diffusion.denoiser import DenoiserConfig
from pushgrasp.networks.diffusion.policy import Horizons
from pushgrasp.scenes.suites import SeedStream
from pushgrasp.storage.checkpoint import STATE_FILE
from pushgrasp.storage.records import parse_record
from pushgrasp.storage.weights import (
    WEIGHTS_FILE,
    Tensors,
    load_module_state,
    load_tensors,
    read_description,
    save_tensors,
)
from pushgrasp.training.diffusion.collect import record_episodes
from pushgrasp.training.diffusion.collection_config import CollectionConfig
from pushgrasp.training.diffusion.demonstrations import (
    open_demonstrations,
    read_collection_config,
    read_demonstrations,
    read_vertical_demonstrations,
)
from pushgrasp.training.diffusion.imitation import ImitationObjective
from pushgrasp.training.diffusion.planning import PlanningObjective
from pushgrasp.training.loop import Scalars, flatten_state, unflatten_state
from pushgrasp.training.optimizers import AveragedAdamW
from pushgrasp.training.settings import Settings

UPDATES_PER_ROUND = 25
COLLECTION_FRACTION = 0.5
"""The fraction of a time budget that is spent collecting demonstrations when no dataset is given."""
UPDATES_PER_EPISODE, MAX_EPISODE_COUNT = 4, 100_000
FINE_TUNING_RATE_FACTOR = 0.3
"""The factor on the learning rate of a run with `settings.init`."""


def build_model(settings: Settings, action_size: int) -> DiffusionPolicyModel | DecisionDiffuserModel:
    """Return the untrained model of `settings.agent`, initialized from `settings.seed`."""
    torch.manual_seed(int(SeedStream.TRAINING.create_rng(settings.seed).integers(2**63)))
    is_diffusion_policy = settings.agent == DiffusionPolicyModel.agent
    denoiser = (DiffusionPolicyConfig() if is_diffusion_policy else DecisionDiffuserConfig()).denoiser
    if settings.denoiser == "transformer":
        denoiser = DenoiserConfig("transformer", denoiser.widths[:1] * 2)
    if is_diffusion_policy:
        horizons = Horizons(*settings.horizons) if settings.horizons else DiffusionPolicyConfig().horizons
        geometry = _read_geometry(settings) if action_size > VERTICAL_SIZE else GeometryConfig()
        return DiffusionPolicyModel(DiffusionPolicyConfig(horizons, denoiser, action_size, geometry=geometry))
    config = DecisionDiffuserConfig(denoiser=denoiser)
    if settings.horizons:
        observed, predicted, executed = settings.horizons
        if executed != 1:
            raise InputError(
                f"decision-diffuser replans after each push: --horizons must end with 1, got {executed}"
            )
        config = replace(config, history=observed, horizon=observed + predicted)
    return DecisionDiffuserModel(config)


def _read_geometry(settings: Settings) -> GeometryConfig:
    """Return the demonstrator's masks: those of the first dataset that records any, or the default agent's.

    The grasp limits stay at their defaults, as Diffusion Policy has no scorer to reject marginal grasps.
    """
    for path in map(Path, settings.data):
        if stored := open_demonstrations(path)[0].attributes.get("geometry"):
            geometry = parse_record(GeometryConfig, stored, path)
            break
    else:
        geometry = read_agent_config(find_weights(None, None)).geometry
    default = GeometryConfig()
    return replace(geometry, grasp_margin=default.grasp_margin, min_grasp_depth=default.min_grasp_depth)


def _load_initial_weights(model: DiffusionPolicyModel, init: str) -> None:
    """Load the weights that `init` names. Action values that they lack get zero weights."""
    path = find_weights(None if init == "shipped" else init, model.agent)
    tensors, description = load_tensors(path, model.agent)
    config = parse_record(DiffusionPolicyConfig, description.get("config"), path)
    for name in ("denoiser", "horizons"):
        if (stored := getattr(config, name)) != getattr(model.config, name):
            raise InputError(f"--init {path} has {stored}: give the --{name} that trained it")
    for name, expected in model.state_dict().items():
        if name in tensors and tensors[name].ndim == expected.ndim:
            # The values that later versions added come last along every action axis.
            differences = np.subtract(expected.shape, tensors[name].shape).clip(0)[::-1]
            tensors[name] = functional.pad(
                tensors[name], [int(size) for end in differences for size in (0, end)]
            )
    load_module_state(model, tensors, path)


def _read_action_size(run_directory: Path) -> int:
    """Return the action size of the run that is being resumed, or the current one for a new run."""
    if not (run_directory / STATE_FILE).exists():
        return ACTION_SIZE
    return read_description(run_directory / STATE_FILE)["trainer"]["action_size"]


class DiffusionTrainer:
    """Implements `Trainer`; a step is one update. Without `settings.data` it first collects a dataset."""

    def __init__(self, settings: Settings, output_directory: Path) -> None:
        if settings.data and (settings.objects or settings.backend):
            raise InputError("--objects and --backend apply to collecting, which --data replaces")
        if settings.init is not None and settings.agent != DiffusionPolicyModel.agent:
            raise InputError(f"--init does not apply to the {settings.agent} agent")
        self._action_size = _read_action_size(output_directory)
        self._supports_tilt = (
            settings.agent == DiffusionPolicyModel.agent and self._action_size > VERTICAL_SIZE
        )
        if settings.max_tilt and not self._supports_tilt:
            raise InputError(
                f"{settings.agent} acts only vertically: --max-tilt must be 0, got {settings.max_tilt:g}"
            )
        self._settings, self._output_directory = settings, output_directory
        self._dataset_paths = [Path(path) for path in settings.data]
        configs = [read_collection_config(open_demonstrations(path)[0]) for path in self._dataset_paths]
        # By default, the run's cell is the one in which its first dataset was collected.
        first_config = next(filter(None, configs), CollectionConfig())
        gripper = settings.gripper or (None if settings.cell else first_config.gripper)
        cell = load_cell(settings.cell or first_config.cell, gripper, settings.max_tilt)
        self._cell = replace(cell, robot=None)
        model = build_model(settings, self._action_size).to(find_device(settings.device))
        if settings.init is not None and not (output_directory / STATE_FILE).exists():
            assert isinstance(model, DiffusionPolicyModel)
            _load_initial_weights(model, settings.init)
        training = model.config.training
        learning_rate = training.learning_rate * (1 if settings.init is None else FINE_TUNING_RATE_FACTOR)
        self._optimizer = AveragedAdamW(model, learning_rate, training.weight_decay)
        self._objective: ImitationObjective | PlanningObjective | None = None
        self._workers: Workers | None = None
        self._episode_counts: Iterator[int] | None = None
        self._start_progress = 0.0
        """The run's progress at its first update, where the learning-rate schedule starts."""

    @property
    def steps(self) -> int:
        return self._optimizer.update_count

    def train_round(self, progress: float, remaining_steps: int | None) -> Scalars:
        is_collecting = not self._settings.data and not self.steps
        if is_collecting and (episode_count := self._collect_round(progress)) is not None:
            return {"data/episodes": episode_count}
        if self._objective is None:
            self.close()
            self._objective = self._load_objective()
        self._start_progress = min(self._start_progress if self.steps else progress, 0.9)
        schedule_progress = (progress - self._start_progress) / (1 - self._start_progress)
        torch.manual_seed(
            int(SeedStream.TRAINING.create_rng(self._settings.seed, self.steps).integers(2**63))
        )
        metrics = defaultdict(list)
        for _ in range(min(UPDATES_PER_ROUND, remaining_steps or UPDATES_PER_ROUND)):
            losses = self._objective.compute_losses()
            self._optimizer.update(torch.stack([*losses.values()]).sum(), schedule_progress)
            for name, loss in losses.items():
                metrics[f"loss/{name}"].append(loss.item())
        return {name: float(np.mean(values)) for name, values in metrics.items()}

    def validate(self) -> tuple[Scalars, dict[str, np.ndarray]]:
        """Return no metrics: learning is offline, and `pushgrasp evaluate` can read a run in progress."""
        return {}, {}

    def get_state(self) -> tuple[Tensors, dict[str, Any]]:
        values = {
            "steps": self.steps,
            "start_progress": self._start_progress,
            "action_size": self._action_size,
        }
        return flatten_state(**self._get_components()), values

    def restore_state(self, tensors: Tensors, values: dict[str, Any]) -> None:
        unflatten_state(tensors, **self._get_components())
        self._optimizer.update_count, self._start_progress = values["steps"], values["start_progress"]

    def export_weights(self, provenance: dict[str, Any]) -> None:
        if self.steps:
            model, path = self._optimizer.average, self._output_directory / WEIGHTS_FILE
            description = {"agent": model.agent, "config": asdict(model.config), **provenance}
            description["cell"] = asdict(self._cell)
            save_tensors(path, model.agent, model.state_dict(), description, half=True)

    def close(self) -> None:
        if self._workers is not None:
            self._workers.close()
        self._workers = None

    def _get_components(self) -> dict[str, Any]:
        optimizer = self._optimizer
        return {"network": optimizer.network, "average": optimizer.average, "optimizer": optimizer.optimizer}

    def _collect_round(self, progress: float) -> int | None:
        """Record one round of episodes. Return the dataset's size, or None if it is complete."""
        settings = self._settings
        if self._episode_counts is None:
            self._workers = Workers(settings.workers, settings.ray)
            count = math.ceil(settings.steps / UPDATES_PER_EPISODE) if settings.steps else MAX_EPISODE_COUNT
            options = get_explicit_values(settings, ("cell", "gripper", "objects", "object_unit", "backend"))
            max_tilt = settings.max_tilt if self._supports_tilt else 0.0
            config = CollectionConfig(seed=settings.seed, max_tilt=max_tilt, **options)
            path = self._output_directory / "demonstrations"
            self._episode_counts = record_episodes(path, config, count, self._workers)
            next(self._episode_counts)
        elif progress > COLLECTION_FRACTION:
            return None
        return next(self._episode_counts, None)

    def _load_objective(self) -> ImitationObjective | PlanningObjective:
        model = self._optimizer.network
        paths = self._dataset_paths or [self._output_directory / "demonstrations"]
        episodes = (
            itertools.chain.from_iterable(map(read_demonstrations, paths))
            if self._supports_tilt
            else read_vertical_demonstrations(paths)
        )
        if isinstance(model, DiffusionPolicyModel):
            return ImitationObjective(model, episodes)
        return PlanningObjective(model, episodes)
