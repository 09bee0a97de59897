"""A replay buffer of named arrays."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from pushgrasp.storage.weights import load_tensors, save_tensors

Rows = dict[str, np.ndarray]
_KIND = "replay"


def stack_rows(rows: list[dict[str, Any]]) -> Rows:
    """Return one array for each key of `rows`."""
    return {name: np.array([row[name] for row in rows]) for name in (rows[0] if rows else ())}


class ReplayBuffer:
    """A ring buffer, stored in `directory` as a series of chunks so that a save writes only new rows."""

    def __init__(self, capacity: int, directory: Path) -> None:
        self.capacity, self._directory = capacity, directory
        self.added_count = 0
        self._arrays: Rows = {}
        self._chunks: list[tuple[int, int]] = []

    def __len__(self) -> int:
        return min(self.added_count, self.capacity)

    def add(self, rows: Rows) -> None:
        """Append `rows`, overwriting the oldest ones once the buffer is full."""
        count = len(next(iter(rows.values()), ()))
        for name, values in rows.items():
            if name not in self._arrays:
                self._arrays[name] = np.empty((self.capacity, *values.shape[1:]), values.dtype)
            self._arrays[name][np.arange(self.added_count, self.added_count + count) % self.capacity] = values
        self.added_count += count

    def sample(self, count: int, rng: np.random.Generator, recency_exponent: float = 1.0) -> Rows:
        """Sample `count` rows with replacement. A `recency_exponent` above 1 favors new rows."""
        ages = (rng.random(count) ** recency_exponent * len(self)).astype(int)
        return self._take(self.added_count - 1 - ages)

    def get_all_rows(self) -> Rows:
        """Return the buffer's rows, oldest first."""
        return self._take(np.arange(self.added_count - len(self), self.added_count))

    def save(self) -> list[tuple[int, int]]:
        """Write the unsaved rows, and return the chunk ranges that `restore` needs."""
        oldest = self.added_count - self.capacity
        start = max(self._chunks[-1][1] if self._chunks else 0, oldest)
        if start < self.added_count:
            rows = self._take(np.arange(start, self.added_count))
            tensors = {name: torch.from_numpy(values) for name, values in rows.items()}
            save_tensors(self._get_chunk_path(start, self.added_count), _KIND, tensors, {})
            self._chunks.append((start, self.added_count))
        self._chunks = [chunk for chunk in self._chunks if chunk[1] > oldest]
        return list(self._chunks)

    def prune(self) -> None:
        """Delete the chunk files that the last `save` did not return."""
        for path in set(self._directory.glob("*.safetensors")) - {
            self._get_chunk_path(*chunk) for chunk in self._chunks
        }:
            path.unlink()

    def restore(self, chunks: list[tuple[int, int]]) -> None:
        """Read the `chunks` that `save` returned."""
        self._chunks = [(start, stop) for start, stop in chunks]
        for start, stop in self._chunks:
            self.added_count = start
            tensors, _ = load_tensors(self._get_chunk_path(start, stop), _KIND)
            self.add({name: tensor.numpy() for name, tensor in tensors.items()})

    def _take(self, positions: np.ndarray) -> Rows:
        return {name: values[positions % self.capacity] for name, values in self._arrays.items()}

    def _get_chunk_path(self, start: int, stop: int) -> Path:
        return self._directory / f"{start:09}-{stop:09}.safetensors"
