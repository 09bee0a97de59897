"""Run training from a user's settings: merge the options, choose the trainer, and start the loop."""

import json
import logging
import shutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

from pushgrasp.agents.registry import AGENTS, DIFFUSION_AGENTS, FIXED_AGENTS
from pushgrasp.cells.loading import load_cell
from pushgrasp.core.defaults import get_explicit_values
from pushgrasp.core.errors import InputError, create_choice_error
from pushgrasp.core.importing import check_import_consent
from pushgrasp.storage.checkpoint import STATE_FILE
from pushgrasp.storage.records import parse_record
from pushgrasp.storage.run import (
    SETTINGS_FILE,
    check_unchanged,
    lock_run_directory,
    read_settings,
    write_settings,
)
from pushgrasp.storage.seeds import check_seeds, get_seed_directory, is_run_finished, read_seeds, write_seeds
from pushgrasp.storage.weights import SEEDS_FILE
from pushgrasp.training.affordance.config import TrainingConfig
from pushgrasp.training.affordance.paper_preset import PAPER_STEPS
from pushgrasp.training.affordance.paper_trainer import PaperTrainer
from pushgrasp.training.affordance.resolving import get_default_config, resolve_training_config
from pushgrasp.training.affordance.trainer import AffordanceTrainer
from pushgrasp.training.config_files import Tables, is_run_settings, read_config, subtract_tables
from pushgrasp.training.limits import OPTION_RANGES, check_ranges
from pushgrasp.training.loop import Budget, Trainer, run_training
from pushgrasp.training.search.trainer import SearchTrainer
from pushgrasp.training.settings import (
    CUSTOM_OPTIONS,
    DEFAULT_MINUTES,
    RESUME_OVERRIDES,
    SEARCH_AGENT,
    Settings,
)

TRAINABLE_AGENTS = (*(name for name in AGENTS if name not in FIXED_AGENTS), SEARCH_AGENT)


def train(
    out: str | Path, settings: Settings | None = None, resume: bool = False, seeds: Sequence[int] = ()
) -> bool:
    """Train a policy. Return True if it finished, and False if a signal stopped it; it can then be resumed.

    Args:
        out: The run directory, which must be new or empty unless resuming.
        settings: What to train, and for how long.
        resume: Continue the run in `out`. Only the budget, `workers`, `device` and `ray` may change.
        seeds: Train one run for each of these in turn, in `out`/seed-N, each with the whole budget.
    """
    output_directory, settings = Path(out), settings or Settings()
    if resume:
        stored_seeds = read_seeds(output_directory)
        if seeds and (output_directory / SETTINGS_FILE).exists():
            raise InputError(f"--seeds cannot be added on --resume: {output_directory} holds a single run")
        if seeds and stored_seeds and sorted(seeds) != sorted(stored_seeds):
            raise InputError(f"--seeds cannot change on --resume: the runs have {stored_seeds}")
        seeds = stored_seeds
    if seeds:
        return _train_seeds(output_directory, settings, resume, seeds)
    return _train_run(output_directory, settings, resume)


def _train_seeds(output_directory: Path, settings: Settings, resume: bool, seeds: Sequence[int]) -> bool:
    """Store the settings of every seed's run, so that each can be resumed, and then train them in turn."""
    check_seeds(seeds, "--seeds")
    if get_explicit_values(settings, ["seed"]):
        raise InputError(f"--seed {settings.seed} does not apply to the runs of --seeds {list(seeds)}")
    runs = {seed: get_seed_directory(output_directory, seed) for seed in seeds}
    records = {run: _resolve_run(run, replace(settings, seed=seed), resume)[-1] for seed, run in runs.items()}
    with lock_run_directory(output_directory, resume):
        for run, record in records.items():
            with lock_run_directory(run, resume):
                write_settings(run, record)
        write_seeds(output_directory, seeds)
        try:
            for run in runs.values():
                if not is_run_finished(run):
                    print(f"Training {run}", file=sys.stderr)
                    if not _train_run(
                        run, Settings(network=settings.network, reward=settings.reward), resume=True
                    ):
                        return False
        except InputError:
            # As for a single run, a corrected command must find an empty directory if nothing was trained.
            if not resume and not any((run / STATE_FILE).exists() for run in runs.values()):
                (output_directory / SEEDS_FILE).unlink()
                for run in runs.values():
                    shutil.rmtree(run)
            raise
    return True


def _resolve_run(
    output_directory: Path, settings: Settings, resume: bool
) -> tuple[Settings, Budget, TrainingConfig | None, dict[str, Any]]:
    """Return a run's options, its budget, its config (None for a diffusion agent) and the record to store."""
    stored = read_settings(output_directory) if resume else None
    options, tables = merge_options(settings, stored, output_directory)
    budget = Budget(options.minutes, options.steps)
    record = {"chosen": json.loads(json.dumps(asdict(options), default=str))}
    if options.agent in DIFFUSION_AGENTS:
        return options, budget, None, record
    if stored is None:
        config = resolve_training_config(options, tables)
    else:
        config = parse_record(TrainingConfig, stored.get("resolved"), output_directory / SETTINGS_FILE)
    source = output_directory if resume else options.config or options.init
    check_import_consent("--network", config.agent.custom_network, settings.network, source)
    check_import_consent("--reward", config.rewards.custom_reward, settings.reward, source)
    return options, budget, config, record | {"resolved": asdict(config)}


def _train_run(output_directory: Path, settings: Settings, resume: bool) -> bool:
    options, budget, config, record = _resolve_run(output_directory, settings, resume)

    def create_trainer() -> Trainer:
        if config is None:
            from pushgrasp.training.diffusion.trainer import DiffusionTrainer

            return DiffusionTrainer(options, output_directory)
        if options.agent == SEARCH_AGENT:
            return SearchTrainer(config, output_directory, options.workers, options.ray)
        if config.paper is not None:
            if options.ray or (options.workers or 1) > 1:
                logging.getLogger("pushgrasp").warning(
                    "--preset paper trains in one process, without workers"
                )
            return PaperTrainer(config, output_directory, options.device)
        return AffordanceTrainer(
            config, output_directory, options.workers, options.device, budget.minutes is None, options.ray
        )

    return run_training(create_trainer, output_directory, budget, record, resume)


def merge_options(
    settings: Settings, stored: dict[str, Any] | None = None, run_directory: Path = Path()
) -> tuple[Settings, Tables]:
    """Return the validated options of a run, and the config tables that refine them.

    The explicit values of `settings` override those of its config file. To resume, pass the `stored` settings
    of `run_directory`, which then replace the config file.
    """
    names = [field.name for field in fields(Settings)]
    overrides, tables = _resolve_paths(get_explicit_values(settings, names)), Tables()
    if stored is not None:
        options = parse_record(Settings, stored.get("chosen"), run_directory / SETTINGS_FILE)
        check_unchanged(options, overrides, RESUME_OVERRIDES)
    elif "config" in overrides:
        options, tables = read_config(overrides["config"])
        if tables and is_run_settings(overrides["config"]):
            # Keep only what that run's options did not imply, or the tables would undo every new option.
            tables = subtract_tables(tables, asdict(get_default_config(options)))
        # An overridden value is not resolved, as the file that it names need not exist.
        file_values = get_explicit_values(options, [name for name in names if name not in overrides])
        options = replace(options, **_resolve_paths(file_values))
    else:
        options = Settings()
    if overrides.keys() & {"minutes", "steps"}:
        options = replace(options, minutes=None, steps=None)
    options = replace(options, **overrides)
    _validate_options(options, tables)
    if options.minutes is None and options.steps is None:
        is_paper = options.preset == "paper"
        options = (
            replace(options, steps=PAPER_STEPS) if is_paper else replace(options, minutes=DEFAULT_MINUTES)
        )
    return options, tables


def _resolve_paths(values: dict[str, Any]) -> dict[str, Any]:
    """Return option `values` with absolute paths and a loaded cell, to resume from any directory."""
    converters: dict[str, Callable[[Any], Any]] = {
        "config": lambda path: Path(path).resolve(),
        "objects": lambda path: Path(path).resolve(),
        "init": lambda path: path if path == "shipped" else str(Path(path).resolve()),
        "cell": lambda cell: replace(load_cell(cell), robot=None),
        "ablate": tuple,
        "horizons": tuple,
        **dict.fromkeys(("meshes", "data"), lambda paths: tuple(str(Path(path).resolve()) for path in paths)),
    }
    return {name: converters[name](value) if name in converters else value for name, value in values.items()}


def _validate_options(options: Settings, tables: Tables) -> None:
    if options.agent in FIXED_AGENTS:
        raise InputError(f"the {options.agent} agent learns nothing: evaluate it as it is")
    if options.agent not in TRAINABLE_AGENTS:
        raise create_choice_error("agent", options.agent, TRAINABLE_AGENTS)
    check_ranges(vars(options), OPTION_RANGES)
    if options.agent in DIFFUSION_AGENTS:
        unsupported = ["preset", "ablate", "meshes", *CUSTOM_OPTIONS]
        if tables:
            raise InputError(
                f"the [{min(tables)}] table of --config does not apply to the {options.agent} agent"
            )
    else:
        unsupported = ["data", "denoiser", "horizons"]
        unsupported += ["init", "preset", "ablate", *CUSTOM_OPTIONS] if options.agent == SEARCH_AGENT else []
    for name in unsupported:
        if getattr(options, name) != getattr(Settings, name):
            raise InputError(f"--{name} does not apply to the {options.agent} agent")
    for name in CUSTOM_OPTIONS:
        if (value := getattr(options, name)) is not None and value.partition(":")[0] in ("", "__main__"):
            raise InputError(
                f"--{name} must be module:Name in a module that workers can import, got {value!r}"
            )
    if options.network and (ablations := {"plain-blocks", "no-residual-scalars"} & {*options.ablate}):
        raise InputError(f"--ablate {min(ablations)} changes RGSA-Net, which --network replaces")
