"""Helpers shared by the tests of object files."""

import io
from pathlib import Path

import numpy as np
from PIL import Image

from pushgrasp.scenes.scene import Scene

OBJECT_DIRECTORIES = Path(__file__).parent / "scenes" / "object_directories"
"""Small directories in the layouts that people download."""
BOX_EXTENT = (0.04, 0.05, 0.06)
BOX_OBJ = (OBJECT_DIRECTORIES / "texture-urdf" / "a" / "a.obj").read_text()
"""A box of `BOX_EXTENT`, with texture coordinates and no material."""


def write_files(directory, contents):
    """Write each text or bytes value of `contents` to its relative path in `directory`."""
    for name, content in contents.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)


def encode_png(pixels):
    """Return a PNG file of `pixels`, shape (H, W, 3), or of one RGB color."""
    pixels, file = np.array(pixels, np.uint8), io.BytesIO()
    Image.fromarray(pixels if pixels.ndim == 3 else np.tile(pixels, (4, 4, 1))).save(file, "png")
    return file.getvalue()


def get_mean_color(body):
    """Return the mean RGB color of the texture of `body`, as a tuple of integers."""
    return tuple(body.shape.visual_mesh.texture.mean(axis=(0, 1)).round().astype(int).tolist())


def create_scene(body):
    """Return a scene in which `body` rests at the center of the `paper` workspace."""
    return Scene("", (body.translate(np.array([0.5, 0, body.shape.extent[2] / 2])),))
