"""Locating the textures, material libraries and buffers that an object file refers to."""

import io
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from PIL import Image

from pushgrasp.core.errors import InputError
from pushgrasp.scenes.loaders.model import check_file

MAX_ASSET_BYTES = 64 * 2**20
_IMAGE_SUFFIXES = frozenset(
    (".png", ".jpg", ".jpeg", ".bmp", ".tga", ".tif", ".tiff", ".gif", ".webp", ".dds", ".exr", ".ktx2")
)
_TEXTURE_DIRECTORIES = (".", "textures", "materials/textures", "../textures", "../materials/textures", "..")
"""Searched for a file's base name, relative to the mesh. Gazebo models use `../materials/textures`."""
_MAP_OPTION = re.compile(r"-([a-z]+)((?:\s+(?:[-+]?\d*\.?\d+|on|off|[rgbmlz])(?=\s))+)\s+")


class AssetResolver:
    """A resolver for trimesh's loaders that records each failure, which those loaders would suppress."""

    def __init__(self, directory: Path) -> None:
        self._directories = [directory]
        self.searched_paths: set[Path] = set()
        self.errors: list[str] = []

    def get(self, reference: str) -> bytes:
        """Return the contents of the file that `reference` names, or raise `FileNotFoundError`."""
        name = split_map_options(reference)[1]
        try:
            return self._read(name)
        except InputError as error:
            self.errors.append(str(error))
            raise FileNotFoundError(str(error)) from error

    __getitem__ = get

    def _read(self, name: str) -> bytes:
        path = next(filter(None, map(self._find_file, self._list_candidates(name))), None)
        is_image = Path(name).suffix.lower() in _IMAGE_SUFFIXES
        if path is None:
            raise InputError(f"the {'texture' if is_image else 'referenced file'} {name} is missing")
        check_file(path, MAX_ASSET_BYTES, "referenced")
        try:
            content = path.read_bytes()
            if is_image:
                Image.open(io.BytesIO(content))
        except (OSError, Image.DecompressionBombError) as error:
            raise InputError(f"the referenced file {name} is unreadable or corrupt") from error
        # A material library's textures are relative to that library.
        if path.suffix.lower() == ".mtl":
            self._directories.insert(0, path.parent)
        return content

    def _list_candidates(self, name: str) -> Iterator[Path]:
        name = name.replace("\\", "/").removeprefix("file://")
        for path in map(Path, dict.fromkeys((name, unquote(name)))):
            for directory in self._directories:
                yield directory / path
                yield from (directory / subdirectory / path.name for subdirectory in _TEXTURE_DIRECTORIES)

    def _find_file(self, path: Path) -> Path | None:
        """Return `path` in any letter case, as files written on Windows ignore case."""
        self.searched_paths.add(path)
        try:
            if not path.is_file():
                path = next(
                    sibling
                    for sibling in path.parent.iterdir()
                    if sibling.name.lower() == path.name.lower() and sibling.is_file()
                )
        except OSError, StopIteration:
            return None
        self.searched_paths.add(path)
        return path


def split_map_options(statement: str) -> tuple[dict[str, list[str]], str]:
    """Return the options and the file name of an MTL texture statement, such as `-s 2 2 1 wood.png`."""
    options, statement = {}, statement.strip()
    while match := _MAP_OPTION.match(statement):
        options[match[1]], statement = match[2].split(), statement[match.end() :]
    return options, statement.strip('"')
