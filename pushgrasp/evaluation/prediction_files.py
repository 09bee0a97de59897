"""The output files of a prediction. A robot may poll for action.json, so a stale one is renamed first."""

import json
from collections.abc import Iterable
from itertools import chain, count
from pathlib import Path
from typing import Any

from pushgrasp.core.interrupts import defer_signals
from pushgrasp.storage.results import check_output_conflicts, write_result

ACTION_FILE, OVERLAY_FILE = "action.json", "overlay.png"
_ARCHIVE_PREFIX = "previous-"


def archive_prediction(directory: Path, inputs: Iterable[Path | None] = ()) -> None:
    """Rename the latest prediction in `directory` to `previous-*`, and an older one to `previous-N-*`.

    Files that are among the `inputs` of the next prediction are not renamed.
    """
    input_paths = {path.resolve() for path in inputs if path}
    if names := [
        name for name in _list_files(directory, "") if (directory / name).resolve() not in input_paths
    ]:
        with defer_signals():
            _archive_files(directory, _list_files(directory, _ARCHIVE_PREFIX), _ARCHIVE_PREFIX)
            _archive_files(directory, names, "")
    check_output_conflicts(directory, ACTION_FILE, OVERLAY_FILE)


def write_prediction(directory: Path, fields: dict[str, Any], overlay: bytes, mask: bytes) -> list[Path]:
    """Write the two PNG files and then the action, so that all three exist once action.json does."""
    archive_prediction(directory)
    # The directory may hold the input frame, including the user's mask.png.
    names = chain(["mask.png"], (f"mask-{index}.png" for index in count(2)))
    mask_name = next(name for name in names if not (directory / name).exists())
    write_result(directory, {OVERLAY_FILE: overlay, mask_name: mask})
    text = json.dumps({**fields, "mask": mask_name}, indent=1, allow_nan=False)
    write_result(directory, {ACTION_FILE: text + "\n"})
    return [directory / ACTION_FILE, directory / OVERLAY_FILE, directory / mask_name]


def _list_files(directory: Path, prefix: str) -> list[str]:
    """Return the unprefixed file names of the prediction stored with `prefix`; empty if there is none."""
    try:
        fields = json.loads((directory / (prefix + ACTION_FILE)).read_bytes())
        names = [ACTION_FILE, OVERLAY_FILE, Path(fields.get("mask", ".")).name]
    except OSError, ValueError, TypeError, AttributeError:
        return []
    return [name for name in names if "primitive" in fields and (directory / (prefix + name)).is_file()]


def _archive_files(directory: Path, names: list[str], old_prefix: str) -> None:
    """Replace `old_prefix` of each of `names` by the first archive prefix that none of them uses."""
    for new_prefix in chain([_ARCHIVE_PREFIX], (f"{_ARCHIVE_PREFIX}{index}-" for index in count(1))):
        if not any((directory / (new_prefix + name)).exists() for name in names):
            break
    for name in names:
        (directory / (old_prefix + name)).rename(directory / (new_prefix + name))
