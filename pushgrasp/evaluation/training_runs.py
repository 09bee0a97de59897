"""The evaluation of the training runs that are passed to `pushgrasp compare`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pushgrasp.core.errors import InputError
from pushgrasp.evaluation.evaluate import evaluate
from pushgrasp.evaluation.labels import check_names, derive_names
from pushgrasp.evaluation.networks import assign_networks
from pushgrasp.evaluation.report import RESULTS_FILE
from pushgrasp.evaluation.settings import Evaluation
from pushgrasp.storage.weights import SEEDS_FILE, WEIGHTS_FILE

EVALUATION_DIRECTORY = "evaluation"


def evaluate_runs(
    directories: Sequence[Path], names: Sequence[str], settings: Evaluation, networks: Sequence[str]
) -> tuple[list[Path], Sequence[str]]:
    """Evaluate the training runs among `directories`, and return the directories and names to compare."""
    runs = list(dict.fromkeys(filter(_is_training_run, directories)))
    if not runs:
        if networks or settings != Evaluation():
            raise InputError("--suite, --rounds and --network apply only to directories of `train`")
        return list(directories), names
    if len(directories) < 2:
        raise InputError(f"compare needs at least two directories, got {len(directories)}")
    check_names(names, len(directories))
    for run, network in zip(runs, assign_networks(runs, networks), strict=True):
        evaluate(
            replace(settings, checkpoint=run, network=network), run / EVALUATION_DIRECTORY, progress=True
        )
    evaluations = [path / EVALUATION_DIRECTORY if path in runs else path for path in directories]
    return evaluations, names or derive_names([[path] for path in directories])


def _is_training_run(directory: Path) -> bool:
    has_weights = any((directory / name).is_file() for name in (WEIGHTS_FILE, SEEDS_FILE))
    return has_weights and not (directory / RESULTS_FILE).exists()
