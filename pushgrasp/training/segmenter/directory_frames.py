"""A user's labeled frames, read from a directory."""

from pathlib import Path

import numpy as np

from pushgrasp.core.errors import InputError
from pushgrasp.perception.capture import validate_image_size
from pushgrasp.perception.image_files import read_color, read_image
from pushgrasp.training.segmenter.labeled_frames import IGNORE_LABEL, LabeledFrame, add_photometric_noise

_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".npy")


class DirectoryFrameSource:
    """Reads `images/NAME.*`, `labels/NAME.png` and `classes.txt`, whose line k names label k."""

    is_single_instance = False

    def __init__(self, directory: Path) -> None:
        self.classes = _read_classes(directory / "classes.txt")
        label_paths = {path.stem: path for path in _list_images(directory / "labels")}
        self._path_pairs = []
        is_label_present = np.zeros(256, bool)
        for image_path in _list_images(directory / "images"):
            if image_path.stem not in label_paths:
                raise InputError(f"{image_path} has no label image labels/{image_path.stem}.png")
            self._path_pairs.append((image_path, label_paths[image_path.stem]))
            is_label_present[self._read_frame(-1).labels] = True
        for label, name in enumerate(self.classes, 1):
            if not is_label_present[label]:
                raise InputError(
                    f"no pixel in {directory / 'labels'} has label {label}, which is class {name!r}"
                )

    def sample_frame(self, rng: np.random.Generator) -> LabeledFrame:
        color, labels = self._read_frame(int(rng.integers(len(self._path_pairs))))
        return LabeledFrame(add_photometric_noise(color, rng), labels)

    def _read_frame(self, index: int) -> LabeledFrame:
        image_path, label_path = self._path_pairs[index]
        color, labels = read_color(image_path), read_image(label_path, palette=False)
        if labels.ndim != 2 or labels.dtype.kind == "f":
            raise InputError(
                f"{label_path} must hold one integer per pixel, got shape {labels.shape} and {labels.dtype}"
            )
        validate_image_size(f"label image {label_path}", labels, color)
        invalid_labels = labels[(labels < 0) | (labels > len(self.classes)) & (labels != IGNORE_LABEL)]
        if invalid_labels.size:
            raise InputError(
                f"{label_path} has label {invalid_labels[0]}, but classes.txt has {len(self.classes)} classes"
            )
        return LabeledFrame(color, labels.astype(np.uint8))


def _read_classes(path: Path) -> tuple[str, ...]:
    try:
        lines = path.read_text(encoding="utf-8-sig").lower().splitlines()
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(
            f"{path} must list the class names, one per line, as UTF-8 text ({error})"
        ) from error
    names = [name for line in lines if (name := line.partition("#")[0].strip())]
    # Labeling tools also list label 0, and labelme lists -1 before it.
    names = names[1:] if names and names[0] == "__ignore__" else names
    names = names[1:] if names and names[0].strip("_") == "background" else names
    if not 0 < len(set(names)) == len(names) < IGNORE_LABEL:
        raise InputError(f"{path} must name 1 to {IGNORE_LABEL - 1} classes, each once")
    return tuple(names)


def _list_images(directory: Path) -> list[Path]:
    paths = sorted(path for path in directory.glob("[!.]*") if path.suffix.lower() in _IMAGE_SUFFIXES)
    if not paths:
        raise InputError(f"{directory} holds no images")
    return paths
