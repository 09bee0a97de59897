"""Episodes in Diffusion Policy's Zarr layout.

`data/<name>` holds one row per step, with all episodes concatenated; `meta/episode_ends` holds each episode's
exclusive end index, and `episode/<name>` one row per episode. Rows past the last end belong to an interrupted
append, and are ignored.
"""

import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from pushgrasp.core.errors import InputError

FORMAT_VERSION = 3
MAX_READ_BYTES = 4 * 2**30
_ENDS_PATH = "meta/episode_ends"
_ARRAYS_WITH_NAN = ("height", "target_position")
_CHUNK_BYTES = 2**20
_COMPRESSOR: Any = {"id": "blosc", "cname": "zstd", "clevel": 1, "shuffle": 1}

RowShapes = Mapping[str, tuple[int | None, ...]]
"""The shape of one row of each array; None matches any length."""


@dataclass(frozen=True, eq=False)
class Episodes:
    """Complete episodes in memory: `arrays` with one row per step, and each episode's exclusive end index."""

    arrays: dict[str, np.ndarray]
    ends: np.ndarray
    episode_arrays: dict[str, np.ndarray] = field(default_factory=dict)
    """Arrays with one row per episode. They are written, but `DatasetReader` does not read them."""

    def get_window_indices(self, offsets: Iterable[int]) -> np.ndarray:
        """Return the row indices at `offsets` from each step, clipped to its episode: (steps, offsets)."""
        lengths = np.diff(self.ends, prepend=0)
        first, last = np.repeat(self.ends - lengths, lengths), np.repeat(self.ends - 1, lengths)
        return np.clip(np.arange(len(first))[:, None] + list(offsets), first[:, None], last[:, None])


class DatasetReader:
    """A Zarr directory or zip file, version 2 or 3, validated to hold arrays with rows of `shapes`."""

    def __init__(self, path: Path, shapes: RowShapes) -> None:
        self.path = path
        if not path.exists():
            raise InputError(f"{path}: no such dataset")
        with _translate_errors(path):
            store = zarr.storage.ZipStore(path, mode="r") if zipfile.is_zipfile(path) else path
            root = zarr.open_group(store, mode="r")
            self.attributes: dict[str, Any] = dict(root.attrs)
            _check_version(path, self.attributes)
            self.names = sorted(zarr.open_group(store, path="data", mode="r").array_keys())
            if missing_names := sorted(set(shapes) - set(self.names)):
                raise InputError(
                    f"{path} lacks data/{', data/'.join(missing_names)}; it has {', '.join(self.names)}"
                )
            self._arrays = {name: zarr.open_array(store, path=f"data/{name}", mode="r") for name in shapes}
            self.ends = self._read_ends(zarr.open_array(store, path=_ENDS_PATH, mode="r"))
            for name, array in self._arrays.items():
                self._validate_array(name, array, shapes[name])

    def read(self, first_index: int = 0, episode_count: int | None = None) -> Episodes:
        """Return up to `episode_count` episodes from `first_index` on, or all of them for None."""
        ends = self.ends[first_index:][:episode_count]
        start = int(self.ends[first_index - 1]) if first_index else 0
        row_bytes = sum(array.nbytes // array.shape[0] for array in self._arrays.values())
        if (total_bytes := row_bytes * int(ends[-1] - start)) > MAX_READ_BYTES:
            raise InputError(
                f"{self.path}: one read may have at most 4 GiB, got {total_bytes / 2**30:.0f} GiB"
            )
        with _translate_errors(self.path):
            arrays = {name: np.asarray(array[start : ends[-1]]) for name, array in self._arrays.items()}
        for name, values in arrays.items():
            # NaN marks an unobserved pixel or an unknown position.
            if (
                values.dtype.kind == "f"
                and (np.isinf(values) if name in _ARRAYS_WITH_NAN else ~np.isfinite(values)).any()
            ):
                raise InputError(f"{self.path}: data/{name} holds values that are not finite")
        return Episodes(arrays, ends - start)

    def _read_ends(self, array: zarr.Array) -> np.ndarray:
        if array.ndim != 1 or array.dtype.kind not in "iu" or array.nbytes > MAX_READ_BYTES:
            raise InputError(
                f"{self.path}: {_ENDS_PATH} must be a list of integers, got {array.shape} {array.dtype}"
            )
        ends = _read_committed_ends(array)
        if not len(ends):
            raise InputError(f"{self.path} holds no episodes")
        if (np.diff(ends, prepend=0) <= 0).any():
            raise InputError(f"{self.path} is damaged: {_ENDS_PATH} must be positive and strictly increasing")
        return ends

    def _validate_array(self, name: str, array: zarr.Array, expected_shape: tuple[int | None, ...]) -> None:
        row_shape = array.shape[1:]
        is_shape_valid = array.ndim == len(expected_shape) + 1 and all(
            expected in (None, actual) for expected, actual in zip(expected_shape, row_shape, strict=True)
        )
        if not is_shape_valid or array.dtype.kind not in "biuf":
            raise InputError(
                f"{self.path}: data/{name} has rows of {row_shape} {array.dtype}, "
                f"expected numbers of shape {expected_shape}"
            )
        is_from_pushgrasp = "pushgrasp_version" in self.attributes
        if array.shape[0] < self.ends[-1] or (array.shape[0] > self.ends[-1] and not is_from_pushgrasp):
            raise InputError(
                f"{self.path} is damaged: data/{name} has {array.shape[0]} rows, "
                f"but the episodes end at {self.ends[-1]}"
            )
        # Zarr reads a missing chunk as zeros. Other writers may omit all-zero chunks of flags and masks.
        needs_all_chunks = is_from_pushgrasp or (row_shape and array.dtype.kind == "f")
        chunk_count = np.ceil(np.divide((self.ends[-1], *row_shape), array.chunks)).prod()
        if needs_all_chunks and array.nchunks_initialized < chunk_count:
            raise InputError(f"{self.path} is damaged: some chunks of data/{name} are missing")


class DatasetWriter:
    """Appends to a Zarr 2 directory, which it creates if necessary. Each append is atomic."""

    def __init__(self, path: Path, attributes: Mapping[str, Any]) -> None:
        self.path = path
        with _translate_errors(path):
            self._root = zarr.open_group(path, mode="a", zarr_format=2)
            _check_version(path, self._root.attrs)
            self._root.attrs.update({**attributes, "pushgrasp_version": FORMAT_VERSION})
            self.ends = _read_committed_ends(self._open_array(_ENDS_PATH, np.zeros(0, np.int64)))

    def read_last_row(self, name: str, default: Any) -> Any:
        """Return the last row of `data/<name>`, or `default` if the dataset is empty."""
        if not len(self.ends):
            return default
        with _translate_errors(self.path):
            return zarr.open_array(self.path, path=f"data/{name}", mode="r")[int(self.ends[-1]) - 1]

    def append(self, episodes: Episodes, default_rows: Mapping[str, Any] | None = None) -> None:
        """Append `episodes`. In an array that is new, earlier steps get its entry of `default_rows`, or 0."""
        start = int(self.ends[-1]) if len(self.ends) else 0
        for name, values in episodes.arrays.items():
            self._write_rows(f"data/{name}", start, values, (default_rows or {}).get(name, 0))
        for name, values in episodes.episode_arrays.items():
            self._write_episode_rows(f"episode/{name}", values)
        self._write_rows(_ENDS_PATH, len(self.ends), start + episodes.ends)
        self.ends = np.concatenate([self.ends, start + episodes.ends])

    def _write_rows(self, name: str, start: int, values: np.ndarray, default_row: Any = 0) -> None:
        with zarr.config.set({"array.write_empty_chunks": True}):
            array = self._open_array(name, values)
        if (missing_count := start - array.shape[0]) > 0:
            padding = np.full((missing_count, *values.shape[1:]), default_row, values.dtype)
            start, values = start - missing_count, np.concatenate([padding, values])
        array.resize((start + len(values), *values.shape[1:]))
        array[start:] = values

    def _write_episode_rows(self, name: str, values: np.ndarray) -> None:
        """Append `values`. In a new array, earlier episodes take no space, and read as NaN, 0 or ""."""
        array = self._open_array(name, values, np.nan if values.dtype.kind == "f" else values.dtype.type())
        array.resize((len(self.ends) + len(values), *values.shape[1:]))
        array[len(self.ends) :] = values

    def _open_array(self, name: str, template: np.ndarray, fill_value: Any = 0) -> zarr.Array:
        """Open the array `name`. A missing one is created with the dtype and row shape of `template`."""
        row_shape = template.shape[1:]
        rows_per_chunk = min(max(_CHUNK_BYTES // (template.itemsize * int(np.prod(row_shape))), 1), 4096)
        if name not in self._root:
            self._root.create_array(
                name,
                shape=(0, *row_shape),
                chunks=(rows_per_chunk, *row_shape),
                dtype=template.dtype,
                fill_value=fill_value,
                compressors=_COMPRESSOR,
            )
        return zarr.open_array(self.path, path=name, mode="r+")


def _check_version(path: Path, attributes: Mapping[str, Any]) -> None:
    if (version := attributes.get("pushgrasp_version", 0)) > FORMAT_VERSION:
        raise InputError(f"{path} comes from a newer pushgrasp (format version {version}): upgrade")


def _read_committed_ends(ends: zarr.Array) -> np.ndarray:
    """Return `ends` without trailing zeros. Ends are written last, so a zero marks an interrupted append."""
    return np.trim_zeros(np.asarray(ends[:], dtype=np.int64), "b")


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    """Raise Zarr's errors as an `InputError` that names `path`."""
    try:
        yield
    except InputError:
        raise
    except (OSError, KeyError, TypeError, ValueError, RuntimeError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path} is damaged, or is not a Zarr dataset with data/ and {_ENDS_PATH} ({str(error)[:200]})"
        ) from error
