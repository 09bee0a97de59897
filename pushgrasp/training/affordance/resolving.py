"""Derive the complete training config from a user's options and config tables."""

from dataclasses import replace
from pathlib import Path

from pushgrasp.agents.affordance.config import MAP_AGENTS, AgentConfig
from pushgrasp.agents.affordance.model import read_agent_config
from pushgrasp.agents.registry import find_weights, read_checkpoint_cell
from pushgrasp.cells.loading import load_cell
from pushgrasp.core.errors import InputError, create_choice_error
from pushgrasp.sim.simulator import DEFAULT_BACKEND, find_backend
from pushgrasp.training.affordance.config import (
    FINE_TUNING,
    SEARCH_SCHEDULE,
    TrainingConfig,
)
from pushgrasp.training.affordance.paper_preset import create_paper_config
from pushgrasp.training.config_files import Tables, apply_tables
from pushgrasp.training.curriculum import SEARCH_MIX, TOTE_MIX
from pushgrasp.training.limits import check_memory
from pushgrasp.training.settings import SEARCH_AGENT, Settings

TOTE_TILT_FRACTION = 0.8
USER_CELL_FRACTION = 0.6
"""The fraction of everyday scenes that use the run's cell, if the user gave a cell or a gripper."""


def resolve_training_config(settings: Settings, tables: Tables | None = None) -> TrainingConfig:
    """Return the config of a run: the preset, then the initial weights' agent, `tables` and the ablations."""
    config = _get_base_config(settings)
    if tables:
        config = apply_tables(config, tables, settings.config or Path("config"))
    config = _apply_ablations(_apply_custom_components(config, settings), settings.ablate)
    config = _resolve_procedure(config, settings)
    schedule, crop_size = config.schedule, config.agent.crop.size
    check_memory(
        schedule.batch_size,
        schedule.replay_capacity,
        crop_size,
        crop_size * config.agent.network.upsampling_factor,
    )
    cell = settings.cell or read_checkpoint_cell(config.init)
    return replace(
        config,
        cell=replace(load_cell(cell, settings.gripper, settings.max_tilt), robot=None),
        backends=_get_backend_names(settings.backend or DEFAULT_BACKEND),
        objects=str(settings.objects) if settings.objects else None,
        object_unit=settings.object_unit,
        meshes=settings.meshes,
        seed=settings.seed,
    )


def get_default_config(settings: Settings) -> TrainingConfig:
    """Return a config whose tables hold the values that `settings` imply without a config file."""
    return _apply_ablations(_apply_custom_components(_get_base_config(settings), settings), settings.ablate)


def _get_base_config(settings: Settings) -> TrainingConfig:
    config = _get_preset(settings)
    if settings.init is not None:
        path = find_weights(None if settings.init == "shipped" else settings.init, settings.agent).resolve()
        schedule = replace(config.schedule, **FINE_TUNING)  # type: ignore[arg-type]
        config = replace(config, agent=read_agent_config(path), schedule=schedule, init=str(path))
    cell = load_cell(settings.cell or read_checkpoint_cell(config.init), max_tilt=settings.max_tilt)
    if cell.max_tilt and settings.agent in MAP_AGENTS and settings.preset != "paper":
        randomization = replace(config.randomisation, tilt_fraction=TOTE_TILT_FRACTION)
        config = replace(config, scenes=TOTE_MIX, randomisation=randomization)
    if (settings.cell or settings.gripper) and settings.preset != "paper":
        randomization = replace(config.randomisation, run_cell_object_fraction=USER_CELL_FRACTION)
        config = replace(config, randomisation=randomization)
    return config


def _get_preset(settings: Settings) -> TrainingConfig:
    if settings.agent == SEARCH_AGENT:
        return TrainingConfig(schedule=SEARCH_SCHEDULE, scenes=SEARCH_MIX)
    if settings.agent not in MAP_AGENTS:
        raise create_choice_error("agent for config tables", settings.agent, (*MAP_AGENTS, SEARCH_AGENT))
    agent = MAP_AGENTS[settings.agent]
    return create_paper_config(agent) if settings.preset == "paper" else TrainingConfig(agent)


def _resolve_procedure(config: TrainingConfig, settings: Settings) -> TrainingConfig:
    """Return `config`, in which `paper` remains set only if `PaperTrainer` applies."""
    if config.paper is not None and settings.preset != "paper":
        raise InputError(f"{settings.config}: the [paper] table needs --preset paper")
    agent = config.agent
    is_published_agent = not (agent.removals or agent.grasp_scorer_hidden_size or agent.predicts_returns)
    # `schedule.epsilon` belongs to the default procedure, which also trains every other kind of agent.
    return config if is_published_agent and config.schedule.epsilon is None else replace(config, paper=None)


def _apply_custom_components(config: TrainingConfig, settings: Settings) -> TrainingConfig:
    """Record the names of the user's network and reward, without importing them."""
    agent = replace(config.agent, custom_network=settings.network or config.agent.custom_network)
    rewards = replace(config.rewards, custom_reward=settings.reward or config.rewards.custom_reward)
    return replace(config, agent=agent, rewards=rewards)


def _apply_ablations(config: TrainingConfig, ablations: tuple[str, ...]) -> TrainingConfig:
    agent = _ablate_agent(config.agent, ablations)
    # The planar model does not simulate the descent, so it can label only pushes known to be feasible.
    supports_planar_model = (
        agent.geometric_masks and agent.predicts_probabilities and agent.selector != "grasp"
    )
    # Its labels are those of the built-in rewards, and would outnumber those of a custom one.
    if supports_planar_model and not config.rewards.custom_reward and "no-rehearsal" not in ablations:
        return replace(config, agent=agent)
    return replace(config, agent=agent, schedule=replace(config.schedule, surrogate_samples_per_action=0))


def _ablate_agent(agent: AgentConfig, ablations: tuple[str, ...]) -> AgentConfig:
    if "plain-blocks" in ablations:
        agent = replace(agent, network=replace(agent.network, blocks="plain", channel_attention=False))
    if "no-residual-scalars" in ablations:
        agent = replace(agent, network=replace(agent.network, residual_scalars=False))
    if "no-dqac" in ablations and agent.selector == "dqac":
        agent = replace(agent, selector="threshold" if agent.predicts_probabilities else "larger")
    if "no-grip-network" in ablations:
        agent = replace(agent, grasp_scorer_hidden_size=0)
    return agent.reduce_to_two_maps(geometric_masks=False) if "no-geometric-masks" in ablations else agent


def _get_backend_names(name: str) -> tuple[str, ...]:
    if name == "both":
        return ("pybullet", "mujoco")
    if find_backend(name).shared:
        raise InputError(f"the {name} back end cannot train: use pybullet, mujoco or both")
    return (name,)
