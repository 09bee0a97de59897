"""Self-describing tensor files: safetensors, with a versioned JSON description in the header."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import safetensors

from pushgrasp.core.errors import InputError, PushGraspError
from pushgrasp.storage.atomic import write_atomically
from pushgrasp.storage.migrations import FORMAT_VERSION, migrate_description, migrate_tensors

if TYPE_CHECKING:
    import torch

SHIPPED_WEIGHTS_DIRECTORY = Path(__file__).parent.parent / "weights"
"""The directory of the weights that ship with the package."""
WEIGHTS_FILE = "weights.safetensors"
"""The name of the policy's weights file in a run directory."""
SEEDS_FILE = "training-seeds.json"
"""The file that marks a directory with one run for each seed, and no weights of its own."""

Tensors = dict[str, "torch.Tensor"]


def save_tensors(
    path: Path,
    kind: str,
    tensors: Mapping[str, torch.Tensor],
    description: Mapping[str, Any],
    half: bool = False,
) -> None:
    """Write `tensors` atomically, from any device, as a file of this `kind` with a JSON `description`.

    With `half`, floats are stored in 16 bits. Raises `PushGraspError`, and writes nothing, if a value is not
    finite.
    """
    import safetensors.torch
    import torch

    cpu_tensors = {}
    for name, tensor in tensors.items():
        tensor = tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
        if tensor.is_floating_point():
            tensor = tensor.half() if half else tensor
            if not tensor.isfinite().all():
                raise PushGraspError(f"tensor {name} is not finite, so {path} was not written")
        cpu_tensors[name] = tensor
    header = json.dumps({**description, "kind": kind, "version": FORMAT_VERSION})
    write_atomically(path, safetensors.torch.save(cpu_tensors, {"pushgrasp": header}))


def read_description(path: Path) -> dict[str, Any]:
    """Return the description and `kind` of a file that `save_tensors` wrote, with the current keys."""
    return migrate_description(_read_stored_description(path))


def load_tensors(path: Path, kind: str) -> tuple[Tensors, dict[str, Any]]:
    """Return the CPU tensors and the description of a file of this `kind`, with the current keys."""
    import safetensors.torch

    description = _read_stored_description(path)
    if description.get("kind") != kind:
        raise InputError(f"{path} holds {description.get('kind')!r}, expected {kind!r}")
    tensors = safetensors.torch.load(path.read_bytes())
    return migrate_tensors(tensors, description), migrate_description(description)


def load_module_state(module: torch.nn.Module, tensors: Mapping[str, torch.Tensor], source: Path) -> None:
    """Load `tensors` into `module`. Raises `InputError`, naming `source`, if they are invalid for it."""
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise InputError(f"{source} holds values that are not finite")
    try:
        module.load_state_dict(tensors)
    except RuntimeError as error:
        raise InputError(
            f"{source} does not fit the network that it describes: {str(error)[:200]}"
        ) from error


def _read_stored_description(path: Path) -> dict[str, Any]:
    if not path.is_file():
        if (path.parent / SEEDS_FILE).is_file():
            raise InputError(f"{path.parent} holds one run for each seed: give one of its seed-N directories")
        raise InputError(f"{path}: no such file")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            description = json.loads((file.metadata() or {})["pushgrasp"])
        is_newer = description["version"] > FORMAT_VERSION
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is truncated, or is not a safetensors file ({error})") from error
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} was not written by pushgrasp") from error
    if is_newer:
        raise InputError(
            f"{path} has format version {description['version']}, and this pushgrasp reads up to "
            f"{FORMAT_VERSION}: upgrade pushgrasp"
        )
    return description
