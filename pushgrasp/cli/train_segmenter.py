"""`pushgrasp train-segmenter`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import tyro

from pushgrasp.cells.option import CellOption
from pushgrasp.core.errors import InputError
from pushgrasp.scenes.units import ObjectUnit

if TYPE_CHECKING:
    from pushgrasp.training.segmenter.labeled_frames import FrameSource

_DEFAULT_STEPS = 8000


@dataclass(frozen=True)
class Options:
    """Train SegNet on colors, on a directory of objects, or on your own labeled frames."""

    out: Path
    """A new directory for segnet.safetensors."""
    frames: Path | None = None
    """Your own frames: a directory with images/, labels/ and classes.txt."""
    objects: Path | None = None
    """A directory of URDF, MJCF or mesh files, which SegNet learns by name from rendered frames."""
    object_unit: ObjectUnit = "m"
    """The length unit of the bare meshes in --objects. URDF and MJCF files define their own scale."""
    minutes: float | None = None
    """The wall-clock budget."""
    steps: int | None = None
    """The maximum number of updates; 8000 unless --minutes is given."""
    cell: CellOption = None
    """paper, table, one-camera, bin, tote, or a TOML file. Objects are rendered from its cameras."""
    seed: int = 0
    """Determines the frames and the initial weights."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """The device on which the network trains."""
    pretrained: Annotated[bool, tyro.conf.arg(help_behavior_hint="")] = True
    """Train on --objects without the pretrained encoder, which the first use downloads from Hugging Face
    (timm/mobilenetv3_large_100.ra_in1k, 22 MB)."""


def run(options: Options) -> None:
    from pushgrasp.storage.run import lock_run_directory

    if options.out.is_file() or any(options.out.glob("[!.]*")):
        raise InputError(f"{options.out} is not empty: choose another --out")
    source = _create_frame_source(options)

    # Imported last, so that invalid input is reported before this slow import.
    from pushgrasp.training.segmenter.trainer import SegNetTraining, train_segmenter

    steps = _DEFAULT_STEPS if options.steps is None and options.minutes is None else options.steps
    training = SegNetTraining(steps, options.seed, options.minutes)
    training = training.enlarge_for_objects(options.pretrained) if options.objects else training
    with lock_run_directory(options.out, resume=False):
        path = train_segmenter(source, options.out, training, options.device)
    print(f"Wrote {path}, for the classes {', '.join(source.classes)}")


def _create_frame_source(options: Options) -> FrameSource:
    from pushgrasp.cells.loading import load_cell
    from pushgrasp.scenes.objects import load_objects
    from pushgrasp.training.segmenter.directory_frames import DirectoryFrameSource
    from pushgrasp.training.segmenter.labeled_frames import ColorFrameSource
    from pushgrasp.training.segmenter.object_frames import ObjectFrameSource

    if options.frames and options.objects:
        raise InputError("give --frames or --objects, not both")
    cell = load_cell(options.cell)
    if options.objects:
        return ObjectFrameSource(load_objects(options.objects, options.object_unit), cell)
    return DirectoryFrameSource(options.frames) if options.frames else ColorFrameSource(cell)
